"""The names under which public values pickle, which must outlast any move of their files."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Member = TypeVar("Member", bound=Callable[..., object])

PACKAGE = __name__.rpartition(".")[0]
"""Not "dynacuda" in a vendored copy."""


def public(module: str = "") -> "Callable[[Member], Member]":
    """Make a class or function pickle as a member of the package, or of its `module` such as ".sys"."""

    def rename(member: "Member") -> "Member":
        member.__module__ = PACKAGE + module
        return member

    return rename


def keep_pickles_loading(old_module: str, module: str, *names: str) -> None:
    """Serve `names` from a private module that stored pickles mention, and whose file is gone."""

    def find(name: str) -> "Any":
        if name not in names:
            raise AttributeError(f"module {PACKAGE + old_module!r} has no attribute {name!r}")
        return getattr(__import__(PACKAGE + module, fromlist=[name]), name)

    alias = sys.modules[PACKAGE + old_module] = type(sys)(PACKAGE + old_module)
    vars(alias)["__getattr__"] = find
