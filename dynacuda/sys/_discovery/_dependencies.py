"""What has to be opened with a library, so that the loader does not take another installation's files."""

from __future__ import annotations

import os

from .._libraries import KNOWN_LIBRARIES, LibraryFacts
from .._settings._config import LibraryRequest
from . import _installation, _os, _places
from ._candidates import candidates, files_beside
from ._library_file import LibraryFile


class Dependencies:
    """The libraries that one copy links to. The loader binds each by its soname, to the first file opened."""

    def __init__(self, file: LibraryFile) -> None:
        self.files: list[str] = []  # To open before the copy.
        self.holders: list[str] = []  # Other installations' files that have taken a soname already.
        self.conflict = ""  # Why one of those cannot serve the copy.
        if file.facts.needs and file.majors and not _os.path_bound_to(file.path):
            for name in file.facts.needs:
                self._add(file, KNOWN_LIBRARIES[name])

    def _add(self, file: LibraryFile, facts: LibraryFacts) -> None:
        own = next((other for other in files_beside(facts, file.path) if other.majors & file.majors), None)
        wanted = own or next(
            (c for c in candidates(LibraryRequest(facts, {})) if c.majors & file.majors), None
        )
        if wanted is None:
            return  # If this release needs it at all, the loader will say so.
        name = os.path.basename(wanted.path)
        held = _os.path_bound_to(
            f"{name.partition('.so.')[0]}.so.{wanted.number}" if _os.SYSTEM == "linux" else name
        )
        if not held:
            self.files.append(wanted.path)
        elif own and file.facts.kind != "separate" and not _os.same_file(held, own.path):
            self.holders.append(held)
            holder = LibraryFile(facts, held, _places.IN_PROCESS)
            holder.identify(_os.open_file(held))
            has, needs = holder.rank()[0], own.rank()[0]
            # Within a major, a later dependency serves an earlier library. One package's halves must match.
            if has < needs or (has > needs and facts.package == file.facts.package):
                self.conflict = (
                    f"it needs its own {own}, but {holder} is already loaded under the same name, "
                    "and a process can hold only one"
                )


def parts(file: LibraryFile) -> list[str]:
    """The files beside a library that it will open by name, where the loader would not look for them."""
    # A folder may hold the parts of several releases. Each is named after its release or its major.
    major, minor = file.release or (0, 0)
    endings = (f".so.{major}.{minor}", f".so.{major}", f"_{major}{minor}.dll", f"_{major}.dll")
    found = []
    for part in file.facts.parts:
        paths = _installation.files_in(os.path.dirname(file.path), [part])
        found += [path for path in paths if path.endswith(endings) or f"{endings[0]}." in path][:1]
    return found


def open_parts(file: LibraryFile) -> None:
    for path in parts(file):
        try:
            _os.open_file(path)
        except OSError:
            pass  # If the library needs it after all, it reports that when it is used.
