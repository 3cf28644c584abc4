"""Names that a package imports when they are first asked for, so that a process loads only what it uses."""

from __future__ import annotations

import sys
from importlib import import_module

from ._errors import StateError
from ._public_names import PACKAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_loaded: dict[str, ModuleType] = {PACKAGE: sys.modules[PACKAGE]}
"""The package's modules, as of the last first use."""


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
        module = _import(home_of[name], package)
        if name not in vars(module):
            raise StateError(
                f"{name} is being loaded by the call that a signal handler or a __del__ interrupted"
            )
        value = namespace[name] = vars(module)[name]
        return value

    return find


def _import(name: str, package: str) -> ModuleType:
    """`mock.patch.dict(sys.modules)` forgets what was imported under it, which must not be loaded twice."""
    if sys.modules.get(PACKAGE) is _loaded[PACKAGE]:
        sys.modules.update({each: _loaded[each] for each in _loaded.keys() - sys.modules.keys()})
    module = import_module(name, package)
    _loaded.update({each: found for each, found in sys.modules.copy().items() if _is_ours(each, found)})
    return module


def _is_ours(name: str, module: ModuleType | None) -> bool:
    """Not one that another thread is still importing, which may yet fail."""
    return name.startswith(PACKAGE + ".") and not getattr(
        getattr(module, "__spec__", None), "_initializing", True
    )
