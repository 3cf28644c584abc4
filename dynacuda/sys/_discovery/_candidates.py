"""The copies of a library that this machine has, best first. None is opened."""

from __future__ import annotations

import os

from .._libraries import Row
from .._settings._config import Request
from . import _installation, _opened, _os, _places
from ._library_file import Copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def candidates(request: Request) -> Iterator[Copy]:
    """Every copy that the request could take. Later tiers are read only when they are reached."""
    row = request.row
    stems = row.stems[_os.SYSTEM]
    seen: set[str] = set()
    if request.path:
        yield Copy(row, *request.path)
    elif row.kind == "driver":
        yield from (Copy(row, path, "the system's loader") for path in _places.driver_files(row))
    elif request.root:
        yield from _in_folders(row, _installation.folders_under(request.root[0], row), request.root[1], seen)
    elif stems:
        loaded = [
            path
            for path in _os.loaded_files(stems)
            if _installation.number_in(os.path.basename(path), stems) is not None
            and path not in _opened.private
        ]
        yield from _newest_first(row, loaded, _places.IN_PROCESS, seen)
        for place, folders in _places.TIERS.items():
            yield from _in_folders(row, folders(row), place, seen)


def beside(row: Row, path: str) -> list[Copy]:
    """The copies in the installation that holds another file."""
    folders = [os.path.dirname(path), *_installation.folders_under(_installation.root_of(path), row)]
    return _in_folders(row, folders, f"the installation of {path}, which is loaded", set())


def _in_folders(row: Row, folders: list[str], place: str, seen: set[str]) -> list[Copy]:
    stems = row.stems[_os.SYSTEM]
    paths = [path for folder in dict.fromkeys(folders) for path in _installation.files_in(folder, stems)]
    return _newest_first(row, paths, place, seen)


def _newest_first(row: Row, paths: list[str], place: str, seen: set[str]) -> list[Copy]:
    copies = []
    for path in paths:
        real = os.path.realpath(path)
        if real not in seen:
            seen.add(real)
            copies.append(Copy(row, path, place))
    return sorted(copies, key=Copy.rank, reverse=True) if len(copies) > 1 else copies
