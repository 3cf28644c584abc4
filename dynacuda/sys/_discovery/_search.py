"""Choosing one copy of a library and opening it."""

from __future__ import annotations

import ctypes
import os
from itertools import chain

from ..._errors import LibraryNotFoundError
from .._declared._declarations import versions
from .._settings._config import Request
from .._version import Version
from . import _os
from ._candidates import beside, candidates
from ._dependencies import Dependencies, open_parts
from ._library_file import Copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator


class Search:
    """One search for a library, given the driver's release and the CUDA major of the other defaults."""

    def __init__(self, request: Request, driver: Version | None = None, major: int = 0) -> None:
        self.request = request
        self.row = request.row
        bound_to_cuda = self.row.kind in ("toolkit", "separate") and not request.path
        self.driver = driver if bound_to_cuda else None
        self.major = major if bound_to_cuda and not request.singled_out else 0
        self.useful_major = self.major or (driver.major if driver else 0)
        self.tried: list[Copy] = []
        self.opened: list[str] = []  # Real paths of the files that this search brought into the process.
        self.warning = ""
        self._untried = candidates(request)
        self._broken: set[Copy] = set()

    def run(self, *, prefer: Request | None = None) -> Copy:
        """Open the best copy, if possible one that meets `prefer` too. Raises `LibraryNotFoundError`."""
        request = self.request
        pin = request.pin or request.cuda_pin
        preferred = (copy for copy in self._all() if not copy.outside(prefer)) if prefer else ()
        chosen = self._first(chain(preferred, self._all()), pinned=True, runnable=True)
        # A pin overrides the driver's limit, but in a range a copy that can run comes first.
        if chosen is None and (request.cuda_pin if self.row.kind == "separate" else pin):
            chosen = self._first(self._all(), pinned=True, runnable=False)
        if chosen is None and pin and request.fallback:
            chosen = self._first(
                sorted(self._all(), key=Copy.rank, reverse=True), pinned=False, runnable=True
            )
            self.warning = f"No {self.row.name} meets the pin {pin}. Falling back to {chosen}."
        if chosen is None:
            from ._advice import not_found

            raise LibraryNotFoundError(not_found(request, self.tried, self.useful_major))
        chosen.singled_out = request.singled_out
        return chosen

    def passed_over(self, chosen: Copy | None) -> list[Copy]:
        """Every other copy on this machine, each with its reason."""
        others = [copy for copy in self._all() if copy is not chosen and not _is_absent(copy)]
        others = [copy for copy in others if not (chosen and _os.same_file(copy.path, chosen.path))]
        for copy in others:
            same_place = chosen and chosen.place == copy.place
            ahead = "the chosen one is at least as new" if same_place else "a better place has one"
            copy.reason = copy.reason or self._objection(copy, pinned=True, runnable=True) or ahead
        return others

    def _all(self) -> Iterator[Copy]:
        yield from list(self.tried)
        for copy in self._untried:
            self.tried.append(copy)
            yield copy

    def _first(self, copies: Iterable[Copy], *, pinned: bool, runnable: bool) -> Copy | None:
        for copy in copies:
            if copy in self._broken:
                continue
            copy.reason = self._objection(copy, pinned, runnable)
            if copy.reason:
                continue
            dependencies = Dependencies(copy)
            if dependencies.holders and not (self.request.path or self.request.root):
                holder = dependencies.holders[-1]
                for other in (other for other in beside(self.row, holder) if other.majors & copy.majors):
                    if self._take(other, Dependencies(other), pinned, runnable):
                        copy.reason = f"{holder} is loaded from another installation"
                        return other
            if self._take(copy, dependencies, pinned, runnable):
                return copy
        return None

    def _take(self, copy: Copy, dependencies: Dependencies, pinned: bool, runnable: bool) -> bool:
        """Open a copy, and keep it open if it is as good as its files said."""
        copy.reason = self._objection(copy, pinned, runnable) or dependencies.conflict
        if copy.reason:
            return False
        handles: list[ctypes.CDLL] = []
        files = [*dependencies.files, copy.path]
        new = [] if self.row.kind == "driver" else [path for path in files if not _os.bound(path)]
        try:
            for path in files:
                handles.append(_os.open_file(path))
            if not os.path.isabs(copy.path):
                copy.path = _os.path_of(handles[-1])
            copy.identify(handles[-1])
            copy.reason = self._objection(copy, pinned, runnable)
        except OSError as error:
            copy.reason = (error.strerror or str(error)).removeprefix(f"{copy.path}: ")
            if path != files[-1]:
                copy.reason = f"it needs {path}: {copy.reason.removeprefix(f'{path}: ')}"
            self._broken.add(copy)
        if copy.reason:
            for dll in reversed(handles):  # Or their sonames would capture the next copy's dependencies.
                _os.close(dll)
            return False
        open_parts(copy)
        self.opened = [os.path.realpath(path) for path in new]
        return True

    def _objection(self, copy: Copy, pinned: bool, runnable: bool) -> str:
        oldest = versions(self.row.name)[0]
        if copy.release is not None and copy.release < oldest:
            return f"it is older than {oldest}, the first release that dynacuda knows"
        if pinned and (miss := copy.outside(self.request)):
            return miss
        if runnable and self.driver and min(copy.majors, default=0) > self.driver.major:
            return f"the driver runs only up to CUDA {self.driver}"
        if self.major and copy.majors and self.major not in copy.majors:
            return f"the default libraries in use are from CUDA {self.major}"
        return ""


def _is_absent(copy: Copy) -> bool:
    """Whether this is only a name, for which the system's loader found no file."""
    return not os.path.isabs(copy.path) and copy.reason.startswith(("cannot open", "Could not find"))
