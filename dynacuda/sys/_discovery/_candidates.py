"""The copies of a library that this machine has, best first. None is opened."""

from __future__ import annotations

import os

from .._libraries import LibraryFacts
from .._settings._config import LibraryRequest
from . import _installation, _opened, _os, _places
from ._library_file import LibraryFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def candidates(request: LibraryRequest) -> Iterator[LibraryFile]:
    """Every copy that the request could take. Later tiers are read only when they are reached."""
    facts = request.facts
    stems = facts.stems[_os.SYSTEM]
    seen: set[str] = set()
    own_folders = facts.definition.folders if facts.definition else []
    if request.path:
        yield LibraryFile(facts, *request.path)
    elif facts.kind == "driver":
        yield from (LibraryFile(facts, path, _places.LOADER) for path in _places.driver_files(facts))
    elif request.root:
        yield from _in_folders(
            facts, _installation.folders_under(request.root[0], facts), request.root[1], seen
        )
        # The root chooses among CUDA's installations, and must not hide what a package has brought along.
        yield from _in_folders(facts, own_folders, "define()", seen)
    elif stems:
        loaded = [
            path
            for path in _os.loaded_files(stems)
            if _is_named_for(facts, os.path.basename(path)) and path not in _opened.private
        ]
        yield from _newest_first(facts, loaded, _places.IN_PROCESS, seen)
        for folder in own_folders:
            yield from _in_folders(facts, [folder], "define()", seen)
        for place, folders in _places.TIERS.items():
            yield from _in_folders(facts, folders(facts), place, seen)


def files_beside(facts: LibraryFacts, path: str) -> list[LibraryFile]:
    """The copies in the installation that holds another file."""
    folders = [os.path.dirname(path), *_installation.folders_under(_installation.root_of(path), facts)]
    return _in_folders(facts, folders, f"the installation of {path}, which is loaded", set())


def _is_named_for(facts: LibraryFacts, name: str) -> bool:
    stems = facts.stems[_os.SYSTEM]
    is_bare = facts.may_be_unnumbered and name in [f"lib{stem}.so" for stem in stems]
    return is_bare or _installation.number_in(name, stems) is not None


def _in_folders(facts: LibraryFacts, folders: list[str], place: str, seen: set[str]) -> list[LibraryFile]:
    paths = [path for folder in dict.fromkeys(folders) for path in _installation.files_of(facts, folder)]
    return _newest_first(facts, paths, place, seen)


def _newest_first(facts: LibraryFacts, paths: list[str], place: str, seen: set[str]) -> list[LibraryFile]:
    files = []
    for path in paths:
        real = os.path.realpath(path)
        if real not in seen:
            seen.add(real)
            files.append(LibraryFile(facts, path, place))
    return sorted(files, key=LibraryFile.rank, reverse=True) if len(files) > 1 else files
