"""What has to be opened with a library, so that the loader does not take another installation's files."""

from __future__ import annotations

import ctypes
import os
from itertools import chain

from ..._signals import unless_interrupt
from .._libraries import KNOWN_LIBRARIES, LibraryFacts
from .._settings._config import LibraryRequest
from . import _installation, _opened, _os, _places
from ._candidates import candidates, files_beside
from ._library_file import LibraryFile

# On Linux a library finds these through its own run path. Windows has no such thing, and `LoadLibrary` does
# not search the folders of `os.add_dll_directory` either, but it takes a file that is already open.
_OPENED_BY_NAME_ON_WINDOWS = {
    "cublaslt": ("nvrtc",),
    "cudnn": ("nvrtc",),
    "cufft": ("nvrtc", "nvjitlink"),
}
_PARTS_ON_WINDOWS = {"cudnn": "cudnn_*64_{}.dll", "cupti": "nvperf_*.dll"}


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
    folder, found = os.path.dirname(file.path), []
    if _os.SYSTEM == "windows" and file.facts.name in _PARTS_ON_WINDOWS:
        from fnmatch import filter as matching

        names = matching(_installation.listing(folder), _PARTS_ON_WINDOWS[file.facts.name].format(major))
        return [os.path.join(folder, name) for name in sorted(names)]
    for part in file.facts.parts:
        paths = _installation.files_in(folder, [part])
        found += [path for path in paths if path.endswith(endings) or f"{endings[0]}." in path][:1]
    return found


def identify(file: LibraryFile, dll: ctypes.CDLL) -> None:
    """`LibraryFile.identify`, which alone would end a Windows process in cuDNN."""
    if _os.SYSTEM != "windows" or file.facts.name != "cudnn" or (file.number or 0) < 9:
        return file.identify(dll)
    # From 9 on it hands every call to a part, and exits if it finds none. Asking that part directly also
    # leaves nothing open that would capture the next copy, should this one be passed over.
    name = f"cudnn_graph64_{file.number}.dll"
    try:
        part = _os.open_file(os.path.join(os.path.dirname(file.path), name))
    except unless_interrupt(OSError) as error:
        raise OSError(f"it needs {name} beside it: {error}") from None
    try:
        file.identify(part)
    finally:
        file.dll = dll
        _os.close(part)


def open_parts(file: LibraryFile) -> None:
    for path in parts(file):
        _try_to_open(path)
    if _os.SYSTEM == "windows":
        for other in _opened_by_name(file):
            if _try_to_open(other.path):
                _opened.private.add(os.path.realpath(other.path))  # It must not become the default for this.
                for path in _installation.files_in(os.path.dirname(other.path), other.facts.parts):
                    _try_to_open(path)


def _opened_by_name(file: LibraryFile) -> list[LibraryFile]:
    """The other libraries that one loads by bare name, and that are not in the process yet."""
    found = []
    users = (file.facts.name, *file.facts.needs)
    for name in {name: None for user in users for name in _OPENED_BY_NAME_ON_WINDOWS.get(user, ())}:
        facts = KNOWN_LIBRARIES[name]
        copies = chain(files_beside(facts, file.path), candidates(LibraryRequest(facts, {})))
        other = next((copy for copy in copies if copy.majors & file.majors), None)
        if other and not _os.path_bound_to(os.path.basename(other.path)):
            found.append(other)
    return found


def _try_to_open(path: str) -> bool:
    try:
        _os.open_file(path)
    except unless_interrupt(OSError):
        return False  # If the library needs it after all, it reports that when it is used.
    return True
