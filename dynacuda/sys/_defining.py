"""The facts about a library that is not built in, from the head of its table."""

from __future__ import annotations

from .._errors import ConfigError
from ._declared import _declarations, _table
from ._discovery import _os
from ._discovery._releases import numbers
from ._libraries import Definition, LibraryFacts
from ._version import Version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from ctypes import CDLL

    ReadVersion = Callable[[CDLL], str | tuple[int, int]]


def check_name(name: str) -> None:
    if not (name.isascii() and name.isidentifier() and name == name.lower() and name[0] != "_"):
        raise ConfigError(f"{name!r:.80} is not a name in lower case, such as 'npp'. Give one with --name.")
    if name in _declarations.LIBRARIES or name in ("cuda", "nvcc"):
        raise ConfigError(f"{name!r} is the name of something built in. Give another with --name.")


def facts_of(table: _table.Table, folders: list[str], read_version: ReadVersion | None) -> LibraryFacts:
    name, status, describe, package = (
        " ".join(table.head.get(key, [])) for key in ("name", "status", "describe", "package")
    )
    check_name(name)
    stem, *siblings = table.head["files"]

    def ask_release(dll: CDLL) -> Version | None:
        symbols = (symbol for release in table.versions[::-1] for symbol in table.all("function", release))
        if not any(_os.address(dll, symbol) for symbol in symbols):
            raise OSError(f"it is not {name}: it exports none of its functions")
        if read_version is None:
            return None
        answer = read_version(dll)
        own = answer if isinstance(answer, tuple) else numbers(str(answer))
        if not own:
            raise OSError(f"read_version gave {answer!r:.80}, which is not a version such as '2.1'")
        return Version(*own[:2])

    facts = LibraryFacts(
        name,
        linux=stem,
        windows=f"{stem} lib{stem}",  # MinGW keeps the prefix.
        package=package,
        folder=f"nvidia/{package.removeprefix('nvidia-').replace('-', '_') or name}",
        may_be_unnumbered=True,
        kind="separate",
        marker="",
        status=status,
        text=describe,
    )
    facts.definition = Definition(folders, siblings, table.head.get("needs", []), ask_release)
    return facts
