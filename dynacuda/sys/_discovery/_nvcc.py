"""Finding nvcc, in the places and under the pins of the libraries, and the host compiler that it needs."""

from __future__ import annotations

import functools
import os
import sys

from ..._errors import LibraryNotFoundError
from ..._signals import unless_interrupt
from .._settings._config import config
from .._settings._pin import Pin
from .._version import Version
from . import _headers, _installation, _places
from ._installation import join
from ._search import driver_release

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._settings._config import Settings

_FILE = "nvcc.exe" if sys.platform == "win32" else "nvcc"


class Nvcc:
    """One copy of nvcc. Raises `OSError` if the file is not one."""

    def __init__(self, path: str, place: str) -> None:
        self.path = path
        self.place = place
        self.build = self.ask("--version").partition(", V")[2].partition("\n")[0].strip()
        """Its whole version, such as 13.0.88."""
        try:
            self.version = Version.parse(self.build)
        except unless_interrupt(ValueError):
            raise OSError("it is not nvcc") from None

    @property
    def library_path(self) -> str:
        """Where a library of the same installation would be."""
        return join(os.path.dirname(os.path.realpath(self.path)), "../lib/library")

    def ask(self, option: str) -> str:
        """What it prints for an option that compiles nothing."""
        status = os.stat(self.path)
        return _printed(self.path, option, status.st_ino, status.st_mtime_ns)


@functools.lru_cache(maxsize=64)
def _printed(path: str, option: str, *_identity: int) -> str:
    import subprocess

    return subprocess.run([path, option], stdin=subprocess.DEVNULL, capture_output=True).stdout.decode(
        "latin-1"
    )


def find_nvcc() -> Nvcc:
    """The newest nvcc of the first place that has a fitting one. Raises `LibraryNotFoundError`."""
    settings = config()._settings
    asked = settings.get("versions.nvcc") or settings.get("cuda_version")
    pin = Pin(asked[0], "nvrtc", asked[1]) if asked else None
    driver = None if "paths.nvcc" in settings else driver_release(settings)
    found: list[Nvcc] = []
    reasons: dict[str, str] = {}

    def can_run(nvcc: Nvcc) -> bool:
        return driver is None or nvcc.version.major <= driver.major

    for place, paths in _candidates(settings):
        here = []
        for path in paths:
            try:
                here.append(Nvcc(path, place))
            except unless_interrupt(OSError) as error:
                reasons[path] = error.strerror or str(error)
        for nvcc in sorted(here, key=lambda each: each.version, reverse=True):
            is_allowed = pin is None or pin.allows(nvcc.version)
            if is_allowed and can_run(nvcc):
                return nvcc
            found.append(nvcc)
            reason = f"the driver runs only up to CUDA {driver}" if is_allowed else f"the pin is {pin}"
            reasons[nvcc.path] = f"it is {nvcc.version}, and {reason}"
    # As for libraries, a pin overrides the driver's limit.
    if pinned := [nvcc for nvcc in found if pin and pin.allows(nvcc.version)]:
        return pinned[0]
    if config().fallback == "latest" and (usable := list(filter(can_run, found))):
        import warnings

        newest = max(usable, key=lambda each: each.version)
        warnings.warn(
            f"No nvcc meets the pin {pin}. Falling back to {newest.path}.", RuntimeWarning, stacklevel=2
        )
        return newest
    lines = ["No usable nvcc was found.", *(f"  {path}: {reason}" for path, reason in reasons.items())]
    if only := settings.get("paths.nvcc") or settings.get("root"):
        lines.append(f"Searched only {only[0]}, set by {only[1]}.")
    else:
        lines.append("Searched the Python environment, CUDA_HOME, CUDA_PATH, PATH and the system's folders.")
        if (pin and not pin.allows_major(13)) or (driver and driver.major < 13):
            major = pin.low.major if pin and pin.low.major else 12
            lines.append(
                "NVIDIA's wheels hold nvcc only from CUDA 13. Install the CUDA Toolkit, or: "
                f"conda install -c conda-forge cuda-nvcc cuda-version={major}"
            )
        else:
            lines.append('To install it: pip install "dynacuda[nvcc-cu13]"')
    raise LibraryNotFoundError("\n".join([*lines, "To use a particular file, set DYNACUDA_NVCC_PATH."]))


def find_nvdisasm() -> str:
    """The first in the places where nvcc is looked for. Any release reads the cubins of earlier ones."""
    name, settings = _FILE.replace("nvcc", "nvdisasm"), dict(config()._settings)
    beside = settings.pop("paths.nvcc", None)
    paths = [join(os.path.dirname(beside[0]), name)] if beside else []
    paths += [path for _, found in _candidates(settings, name) for path in found]
    for path in filter(os.path.isfile, paths):
        return path
    raise LibraryNotFoundError(
        "No nvdisasm was found in the Python environment, CUDA_HOME, CUDA_PATH, PATH or system folders. "
        "To install it: pip install nvidia-cuda-nvdisasm"
    )


def host_compiler(named: str = "") -> str:
    """The C++ compiler for nvcc to preprocess with. `named` is what `-ccbin` says: a file or a folder."""
    import shutil

    named = named or os.environ.get("NVCC_CCBIN", "")
    usual = ["cl"] if sys.platform == "win32" else ["g++", "clang++", "c++"]
    if os.path.isdir(named):
        names = [os.path.join(named, name) for name in usual]
    else:  # conda's compilers have long names, and say them in CXX.
        names = [named] if named else [*usual, os.environ.get("CXX", "")]
    if path := next(filter(None, map(shutil.which, names)), None):
        return os.path.abspath(path)
    if named:
        raise LibraryNotFoundError(f"There is no host compiler at {named}, which -ccbin or NVCC_CCBIN names.")
    fix = (
        "Install Visual Studio's C++ build tools, and start Python from their x64 command prompt"
        if sys.platform == "win32"
        else "Install g++ (apt install g++, dnf install gcc-c++, conda install -c conda-forge gxx)"
    )
    raise LibraryNotFoundError(
        f"nvcc needs a host compiler, and PATH has no {' or '.join(usual)}. {fix}, or name one in NVCC_CCBIN."
    )


def _candidates(settings: Settings, name: str = _FILE) -> Iterator[tuple[str, list[str]]]:
    """Each place, best first, with its files."""
    seen: set[str] = set()

    def files(folders: list[str]) -> list[str]:
        paths = filter(os.path.isfile, (join(folder, name) for folder in folders))
        new = {real: path for path in paths if (real := os.path.realpath(path)) not in seen}
        seen.update(new)
        return list(new.values())

    def under(roots: list[str]) -> list[str]:
        homes = [
            home
            for root in roots
            for home in (root, join(root, "Library"), *_installation.wheel_homes(root, "nvidia/cuda_nvcc"))
        ]
        return files([join(home, "bin") for home in homes])

    if path := settings.get("paths.nvcc"):
        yield path[1], [path[0]]
    elif root := settings.get("root"):
        yield root[1], under([root[0]])
    else:
        yield "the Python environment", under([*_places.sites(), *_headers.conda_prefixes()])
        yield (
            "CUDA_HOME and CUDA_PATH",
            under(_places._variable("CUDA_HOME") + _places._variable("CUDA_PATH")),
        )
        yield "PATH", files(_places._variable("PATH"))
        yield "the system's folders", under(_headers.toolkit_roots())
