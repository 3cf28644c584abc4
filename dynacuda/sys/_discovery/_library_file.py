"""One copy of a library on disk: what its files say about it, and opening it with what it needs."""

from __future__ import annotations

import ctypes
import os

from .._declared._declarations import versions
from .._libraries import Row
from .._version import Version
from . import _installation, _os, _releases

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._settings._config import Request


class Copy:
    """A candidate for a library. Until it is opened, its release is read from names and may be unknown."""

    dll: ctypes.CDLL

    def __init__(self, row: Row, path: str, place: str) -> None:
        self.row = row
        self.path = path
        self.place = place
        self.release: Version | None = None
        self.majors: set[int] = set()  # The CUDA majors that it may be for. Empty if unknown.
        self.number: int | None = None  # The one in its soname.
        self.reason = ""  # Why it was passed over.
        self.singled_out = False
        if row.kind != "driver":
            self._read_names()

    def _read_names(self) -> None:
        row, stems = self.row, self.row.stems[_os.SYSTEM]
        named = _installation.number_in(os.path.basename(self.path), stems) or ()
        full = _installation.number_in(os.path.basename(os.path.realpath(self.path)), stems) or ()
        self.number = named[0] if named else None
        self.majors = _releases.majors_of(row, named[0]) if named else set()
        # Two numbers are a soname: libnvrtc.so.11.2 is every NVRTC from 11.2 to 11.8. NVTX's file is always
        # number 1, and CUPTI's is named after a year.
        own = full if len(full) > 2 and row.kind != "tool" and full[0] < 100 else ()
        if _installation.site_of(self.path):
            recorded, major = _installation.wheel_record(
                _installation.home_of(self.path), row.package, self.majors
            )
            if major:
                own, self.majors = own or recorded, {major}
        if own:
            self._learn(_releases.release_of(row, own))

    def _learn(self, release: Version) -> None:
        self.release = release
        if self.row.kind != "separate":
            self.majors = {release.major}

    def _from_headers(self) -> Version | None:
        own = _installation.header_release(_installation.home_of(self.path))
        fits = own and self.row.kind in ("toolkit", "tool") and (own[0] in self.majors or not self.majors)
        return Version(*own) if fits else None

    def rank(self) -> tuple[Version, int]:
        """Larger for a newer copy."""
        major = max(self.majors, default=0)
        guess = Version(self.number or 0) if self.row.kind == "separate" else Version(major)
        return self.release or self._from_headers() or guess, major

    def identify(self, dll: ctypes.CDLL) -> None:
        """Take the release from the open library. Raises `OSError` if it is not this library."""
        row = self.row
        release = _releases.ask(row, dll) or self.release or self._from_headers()
        if release is None:  # Nothing tells, so take the least that it can be.
            known = versions(row.name)
            release = next((version for version in known if version.major in self.majors), known[0])
        self._learn(release)
        if row.kind == "separate" and (major := _releases.built_for(row, dll)):
            self.majors = {major}
        self.dll = dll

    def outside(self, request: Request) -> str:
        """How this copy is known to miss the request's pins, or ""."""
        pin, release = request.pin, self.release
        if request.cuda_pin and self.majors and not any(map(request.cuda_pin.allows_major, self.majors)):
            return f"the pin is CUDA {request.cuda_pin}"
        if pin is None:
            return ""
        if release is None:
            majors = ({self.number} if self.number else set()) if self.row.kind == "separate" else self.majors
            fits = not majors or any(map(pin.allows_major, majors))
        else:
            fits = release.major >= pin.low.major if self.row.kind == "driver" else pin.allows(release)
        return "" if fits else f"the pin is {pin}"

    def api_release(self, request: Request) -> Version:
        """The release whose declarations to use: the copy's own, but for a driver no later than the pin."""
        assert self.release is not None
        pin = request.pin
        if pin is None or self.row.kind != "driver" or self.release < pin.high:
            return self.release
        return max(version for version in versions(self.row.name) if version < pin.high)

    def conflict(self, old: Request, new: Request) -> str:
        """Why this copy, chosen for `old`, would not do for `new`, or ""."""
        if new.path and not _os.same_file(new.path[0], self.path):
            return f"the new path is {new.path[0]}"
        if new.root and new.root != old.root:
            folders = _installation.folders_under(new.root[0], self.row)
            files = [
                path
                for folder in folders
                for path in _installation.files_in(folder, self.row.stems[_os.SYSTEM])
            ]
            if not any(_os.same_file(path, self.path) for path in files):
                return f"the new root is {new.root[0]}"
        # A copy that was taken as a fallback missed the old pin too.
        if self.outside(new) not in ("", self.outside(old)):
            return self.outside(new)
        if self.api_release(new) != self.api_release(old):
            return f"its API is that of {self.api_release(old)}, not {self.api_release(new)}"
        return ""

    def __str__(self) -> str:
        if self.release is not None and self.release.major:
            return f"{self.path} ({'' if self.row.kind == 'separate' else 'CUDA '}{self.release})"
        return (
            f"{self.path} (CUDA {' or '.join(map(str, sorted(self.majors)))})" if self.majors else self.path
        )
