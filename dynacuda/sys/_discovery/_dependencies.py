"""What has to be opened with a library, so that the loader does not take another installation's files."""

from __future__ import annotations

import os

from .._libraries import ROWS, Row
from .._settings._config import Request
from . import _installation, _os, _places
from ._candidates import beside, candidates
from ._library_file import Copy


class Dependencies:
    """The libraries that one copy links to. The loader binds each by its soname, to the first file opened."""

    def __init__(self, copy: Copy) -> None:
        self.files: list[str] = []  # To open before the copy.
        self.holders: list[str] = []  # Other installations' files that have taken a soname already.
        self.conflict = ""  # Why one of those cannot serve the copy.
        if copy.row.needs and copy.majors and not _os.bound(copy.path):
            for name in copy.row.needs:
                self._add(copy, ROWS[name])

    def _add(self, copy: Copy, row: Row) -> None:
        own = next((other for other in beside(row, copy.path) if other.majors & copy.majors), None)
        wanted = own or next((c for c in candidates(Request(row, {})) if c.majors & copy.majors), None)
        if wanted is None:
            return  # If this release needs it at all, the loader will say so.
        name = os.path.basename(wanted.path)
        held = _os.bound(f"{name.partition('.so.')[0]}.so.{wanted.number}" if _os.SYSTEM == "linux" else name)
        if not held:
            self.files.append(wanted.path)
        elif own and copy.row.kind != "separate" and not _os.same_file(held, own.path):
            self.holders.append(held)
            holder = Copy(row, held, _places.IN_PROCESS)
            holder.identify(_os.open_file(held))
            has, needs = holder.rank()[0], own.rank()[0]
            # Within a major, a later dependency serves an earlier library. One package's halves must match.
            if has < needs or (has > needs and row.package == copy.row.package):
                self.conflict = (
                    f"it needs its own {own}, but {holder} is already loaded under the same name, "
                    "and a process can hold only one"
                )


def parts(copy: Copy) -> list[str]:
    """The files beside a library that it will open by name, where the loader would not look for them."""
    # A folder may hold the parts of several releases. Each is named after its release or its major.
    major, minor = copy.release or (0, 0)
    endings = (f".so.{major}.{minor}", f".so.{major}", f"_{major}{minor}.dll", f"_{major}.dll")
    found = []
    for part in copy.row.parts:
        paths = _installation.files_in(os.path.dirname(copy.path), [part])
        found += [path for path in paths if path.endswith(endings) or f"{endings[0]}." in path][:1]
    return found


def open_parts(copy: Copy) -> None:
    for path in parts(copy):
        try:
            _os.open_file(path)
        except OSError:
            pass  # If the library needs it after all, it reports that when it is used.
