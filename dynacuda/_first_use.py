"""Names that a package imports when they are first asked for, so that a process loads only what it uses."""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def on_first_use(namespace: dict[str, Any], homes: dict[str, str]) -> Callable[[str], Any]:
    """The `__getattr__` of the package with these `globals()`. `homes` has each module's names, with spaces.

    A name is then stored in the package. So `package.name` suits a call that is made often, where an `import`
    statement would cost a microsecond each time. Ask for it before taking a lock, and never in a finalizer.
    """
    package = namespace["__name__"]
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = namespace[name] = getattr(import_module(home_of[name], package), name)
        return value

    return find
