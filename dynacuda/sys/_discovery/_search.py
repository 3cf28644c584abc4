"""Choosing one copy of a library and opening it."""

from __future__ import annotations

import ctypes
import os
from itertools import chain

from ..._errors import LibraryNotFoundError
from ..._signals import unless_interrupt
from .._declared._declarations import versions
from .._libraries import KNOWN_LIBRARIES
from .._settings._config import LibraryRequest
from .._version import Version
from . import _gpus, _opened, _os
from ._candidates import candidates, files_beside
from ._dependencies import Dependencies, identify, open_parts
from ._library_file import LibraryFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from .._settings._config import Settings


class LibrarySearch:
    """One search for a library, given the driver's release and the CUDA major of the other defaults."""

    def __init__(self, request: LibraryRequest, driver: Version | None = None, major: int = 0) -> None:
        self.request = request
        self.facts = request.facts
        bound_to_cuda = self.facts.kind in ("toolkit", "separate") and not request.path
        self.driver = driver if bound_to_cuda else None
        self.major = major if bound_to_cuda and not request.singled_out else 0
        self.useful_major = self.major or (driver.major if driver else 0)
        self.tried: list[LibraryFile] = []
        self.opened: list[str] = []  # Real paths of the files that this search brought into the process.
        self.warning = ""
        self.architectures: Callable[[], list[int]] = _gpus.architectures
        self._untried = candidates(request)
        self._broken: set[LibraryFile] = set()

    def run(self, *, prefer: LibraryRequest | None = None) -> LibraryFile:
        """Open the best copy, if possible one that meets `prefer` too. Raises `LibraryNotFoundError`."""
        request = self.request
        pin = request.pin or request.cuda_pin
        preferred = (file for file in self._all_files() if not file.missed_pin(prefer)) if prefer else ()
        files = chain(preferred, self._for_old_gpus(), self._all_files())
        chosen = self._open_first(files, pinned=True, runnable=True)
        # A pin overrides the driver's limit, but in a range a copy that can run comes first.
        if chosen is None and (request.cuda_pin if self.facts.kind == "separate" else pin):
            chosen = self._open_first(self._all_files(), pinned=True, runnable=False)
        if chosen is None and pin and request.fallback:
            chosen = self._open_first(
                sorted(self._all_files(), key=LibraryFile.rank, reverse=True), pinned=False, runnable=True
            )
            self.warning = f"No {self.facts.name} meets the pin {pin}. Falling back to {chosen}."
        if chosen is None:
            from ._advice import not_found_message

            error = LibraryNotFoundError(not_found_message(request, self.tried, self.useful_major))
            is_excluded = any(file.missed_pin(request) for file in self.tried)
            vars(error)["_is_due_to_a_setting"] = bool(request.path or request.root or is_excluded)
            raise error
        chosen.singled_out = request.singled_out
        return chosen

    def passed_over(self, chosen: LibraryFile | None) -> list[LibraryFile]:
        """Every other copy on this machine, each with its reason."""
        others = [file for file in self._all_files() if file is not chosen and not _is_absent(file)]
        others = [file for file in others if not (chosen and _os.same_file(file.path, chosen.path))]
        for file in others:
            same_place = chosen and chosen.place == file.place
            ahead = "the chosen one is at least as new" if same_place else "a better place has one"
            file.reason = file.reason or self._objection(file, pinned=True, runnable=True) or ahead
        return others

    def was_meant_for_use(self, file: LibraryFile) -> bool:
        """Whether a copy that was passed over belongs to the release in use, as far as its names tell."""
        return not self._objection(file, pinned=True, runnable=False)

    def _for_old_gpus(self) -> Iterator[LibraryFile]:
        """The copies from before CUDA 13, if there is a choice and the GPUs need one of those."""
        if self.major or not _gpus.may_be_too_old(self.driver) or _gpus.are_known_to_be_served():
            return
        files = [file for file in self._all_files() if not self._objection(file, pinned=True, runnable=True)]
        older = [file for file in files if 0 < min(file.majors, default=0) <= _gpus.LAST_MAJOR_BEFORE_TURING]
        if older and older[0] is not files[0] and _gpus.are_too_old(self.architectures()):
            for file in files:
                if file not in older:
                    file.reason = "it is for a CUDA that no longer supports these GPUs"
            yield from older

    def _all_files(self) -> Iterator[LibraryFile]:
        yield from list(self.tried)
        for file in self._untried:
            self.tried.append(file)
            yield file

    def _open_first(
        self, files: Iterable[LibraryFile], *, pinned: bool, runnable: bool
    ) -> LibraryFile | None:
        for file in files:
            if file in self._broken:
                continue
            file.reason = self._objection(file, pinned, runnable)
            if file.reason:
                continue
            dependencies = Dependencies(file)
            if dependencies.holders and not (self.request.path or self.request.root):
                holder = dependencies.holders[-1]
                for other in (
                    other for other in files_beside(self.facts, holder) if other.majors & file.majors
                ):
                    if self._open_if_suitable(other, Dependencies(other), pinned, runnable):
                        file.reason = f"{holder} is loaded from another installation"
                        return other
            if self._open_if_suitable(file, dependencies, pinned, runnable):
                return file
        return None

    def _open_if_suitable(
        self, file: LibraryFile, dependencies: Dependencies, pinned: bool, runnable: bool
    ) -> bool:
        """Open a copy, and keep it open if it is as good as its files said."""
        file.reason = self._objection(file, pinned, runnable) or dependencies.conflict
        if file.reason:
            return False
        handles: list[ctypes.CDLL] = []
        files = [*dependencies.files, file.path]
        new = [] if self.facts.kind == "driver" else [path for path in files if not _os.path_bound_to(path)]
        try:
            for path in files:
                handles.append(_os.open_file(path))
            if not os.path.isabs(file.path):
                file.path = _os.path_of(handles[-1])
            identify(file, handles[-1])
            file.reason = self._objection(file, pinned, runnable)
        except unless_interrupt(OSError) as error:
            file.reason = (error.strerror or str(error)).removeprefix(f"{file.path}: ")
            if path != files[-1]:
                file.reason = f"it needs {path}: {file.reason.removeprefix(f'{path}: ')}"
            self._broken.add(file)
        if file.reason:
            for dll in reversed(handles):  # Or their sonames would capture the next copy's dependencies.
                _os.close(dll)
            return False
        open_parts(file)
        self.opened = [os.path.realpath(path) for path in new]
        return True

    def _objection(self, file: LibraryFile, pinned: bool, runnable: bool) -> str:
        oldest = versions(self.facts.name)[0]
        if file.release is not None and file.release < oldest:
            return f"it is older than {oldest}, the first release that dynacuda knows"
        if pinned and (miss := file.missed_pin(self.request)):
            return miss
        if runnable and self.driver and min(file.majors, default=0) > self.driver.major:
            return f"the driver runs only up to CUDA {self.driver}"
        if self.major and file.majors and self.major not in file.majors:
            return f"the default libraries in use are from CUDA {self.major}"
        return ""


def driver_release(settings: Settings) -> Version | None:
    """The driver's release, without making it the default in use: it can still be pinned afterwards."""
    if "driver" in _opened.defaults:
        return _opened.defaults["driver"].release
    paths = {key: value for key, value in settings.items() if key == "paths.driver"}
    try:
        return LibrarySearch(LibraryRequest(KNOWN_LIBRARIES["driver"], paths)).run().release
    except LibraryNotFoundError:
        return None


def _is_absent(file: LibraryFile) -> bool:
    """Whether this is only a name, for which the system's loader found no file."""
    if os.path.isabs(file.path) or "needed by" in file.reason:  # That is musl, missing a dependency.
        return False
    glibc_or_windows = file.reason.startswith(("cannot open", "Could not find"))
    return glibc_or_windows or (file.path in file.reason and "no such file" in file.reason.lower())
