"""One copy of a library on disk: what its files say about it, and opening it with what it needs."""

from __future__ import annotations

import ctypes
import os

from ..._signals import unless_interrupt
from .._declared._declarations import versions
from .._libraries import LibraryFacts
from .._version import Version
from . import _installation, _os, _places, _releases

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._settings._config import LibraryRequest


class LibraryFile:
    """A candidate for a library. Until it is opened, its release is read from names and may be unknown."""

    dll: ctypes.CDLL

    def __init__(self, facts: LibraryFacts, path: str, place: str) -> None:
        self.facts = facts
        self.path = path
        self.place = place
        self.release: Version | None = None
        self.majors: set[int] = set()  # The CUDA majors that it may be for. Empty if unknown.
        self.number: int | None = None  # The one in its soname.
        self.reason = ""  # Why it was passed over.
        self.singled_out = False
        if facts.kind != "driver":
            self._read_names()

    def _read_names(self) -> None:
        facts, stems = self.facts, self.facts.stems[_os.SYSTEM]
        named = _installation.number_in(os.path.basename(self.path), stems) or ()
        full = _installation.number_in(os.path.basename(os.path.realpath(self.path)), stems) or ()
        if not facts.names_tell_release:
            named = full = ()
        self.number = named[0] if named else None
        self.majors = _releases.majors_of(facts, named[0]) if named else set()
        # Two numbers are a soname: libnvrtc.so.11.2 is every NVRTC from 11.2 to 11.8. NVTX's file is always
        # number 1, and CUPTI's is named after a year.
        own = full if len(full) > 2 and facts.kind != "tool" and full[0] < 100 else ()
        if facts.definition and len(full) > 1:
            own = full
        if _installation.site_of(self.path):
            home = _installation.home_of(self.path)
            is_merged = os.path.basename(home)[2:].isdigit()
            package = facts.package if is_merged else facts.package_before_13
            recorded, major = _installation.wheel_record(home, package, self.majors)
            if major:
                own, self.majors = own or recorded, {major}
        if own:
            self._set_release(_releases.release_of(facts, own))

    def _set_release(self, release: Version) -> None:
        self.release = release
        if self.facts.kind != "separate":
            self.majors = {release.major}

    def _from_headers(self) -> Version | None:
        own = _installation.header_release(_installation.home_of(self.path))
        fits = own and self.facts.kind in ("toolkit", "tool") and (own[0] in self.majors or not self.majors)
        return Version(*own) if fits else None

    def rank(self) -> tuple[Version, int]:
        """Larger for a newer copy."""
        major = max(self.majors, default=0)
        guess = Version(self.number or 0) if self.facts.kind == "separate" else Version(major)
        return self.release or self._from_headers() or guess, major

    def identify(self, dll: ctypes.CDLL) -> None:
        """Take the release from the open library. Raises `OSError` if it is not this library."""
        facts = self.facts
        release = _releases.ask_release(facts, dll) or self.release or self._from_headers()
        if release is None and facts.definition and self.number is not None:
            same = (version for version in versions(facts.name) if version.major == self.number)
            release = next(same, Version(self.number))
        if release is None:  # Nothing tells, so take the least that it can be.
            known = versions(facts.name)
            release = next((version for version in known if version.major in self.majors), known[0])
        self._set_release(release)
        if facts.kind == "separate" and (major := _releases.cuda_major_built_for(facts, dll)):
            self.majors = {major}
        self.dll = dll

    def missed_pin(self, request: LibraryRequest) -> str:
        """How this copy is known to miss the request's pins, or ""."""
        pin, release = request.pin, self.release
        if request.cuda_pin and self.majors and not any(map(request.cuda_pin.allows_major, self.majors)):
            return f"the pin is CUDA {request.cuda_pin}"
        if pin is None:
            return ""
        if release is None:
            majors = (
                ({self.number} if self.number else set()) if self.facts.kind == "separate" else self.majors
            )
            fits = not majors or any(map(pin.allows_major, majors))
        else:
            fits = release.major >= pin.low.major if self.facts.kind == "driver" else pin.allows(release)
        return "" if fits else f"the pin is {pin}"

    def address(self, symbol: str) -> int:
        """Zero if the file does not export it."""
        return _os.address(self.dll, symbol)

    def api_release(self, request: LibraryRequest) -> Version:
        """The release whose declarations to use: the copy's own, but for a driver no later than the pin."""
        assert self.release is not None
        pin = request.pin
        if pin is None or self.facts.kind != "driver" or self.release < pin.high:
            return self.release
        return max(version for version in versions(self.facts.name) if version < pin.high)

    def conflict(self, old: LibraryRequest, new: LibraryRequest) -> str:
        """Why this copy, chosen for `old`, would not do for `new`, or ""."""
        if new.path and not _os.same_file(new.path[0], self.path):
            return f"the new path is {new.path[0]}"
        if new.root and new.root != old.root:
            folders = _installation.folders_under(new.root[0], self.facts)
            folders += self.facts.definition.folders if self.facts.definition else []
            files = [path for folder in folders for path in _installation.files_of(self.facts, folder)]
            if not any(_os.same_file(path, self.path) for path in files):
                return f"the new root is {new.root[0]}"
        # A copy that was taken as a fallback missed the old pin too.
        if self.missed_pin(new) not in ("", self.missed_pin(old)):
            return self.missed_pin(new)
        if self.api_release(new) != self.api_release(old):
            return f"its API is that of {self.api_release(old)}, not {self.api_release(new)}"
        return ""

    def __str__(self) -> str:
        if self.release is not None and self.release.major:
            return f"{self.path} ({'' if self.facts.kind == 'separate' else 'CUDA '}{self.release})"
        return (
            f"{self.path} (CUDA {' or '.join(map(str, sorted(self.majors)))})" if self.majors else self.path
        )


def usual_driver(request: LibraryRequest) -> LibraryFile | None:
    """The driver that a `LibrarySearch` would try first, opened, if no setting has a say and it will do.

    Importing the search would add a tenth to a first driver call. On any doubt it decides, and says why.
    """
    facts = request.facts
    if facts.name != "driver" or request.pin or request.path:
        return None
    try:
        dll = _os.open_file(path := _places.driver_files(facts)[0])
    except unless_interrupt(OSError, IndexError):
        return None
    file = LibraryFile(facts, path if os.path.isabs(path) else _os.path_of(dll), _places.LOADER)
    try:
        file.identify(dll)
    except unless_interrupt(OSError):
        pass
    if file.release is not None and file.release >= versions(facts.name)[0]:
        return file
    _os.close(dll)
    return None
