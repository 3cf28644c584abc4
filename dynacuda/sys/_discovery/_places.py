"""The places in which a library is looked for, best first."""

from __future__ import annotations

import os
import sys

from ..._signals import unless_interrupt
from .._libraries import LibraryFacts
from . import _installation, _os
from ._installation import join, listing

# The top of the file system. Tests move it, to search a tree of their own.
TOP = "/"

IN_PROCESS = "this process"
LOADER = "the system's loader"


def sites() -> list[str]:
    return list({os.path.abspath(entry): None for entry in sys.path if isinstance(entry, str)})


def _variable(name: str) -> list[str]:
    # A relative entry would load code from whichever folder the user happens to be in.
    return [entry for entry in os.environ.get(name, "").split(os.pathsep) if os.path.isabs(entry)]


def _children(folder: str, start: str) -> list[str]:
    return [join(folder, name) for name in sorted(listing(folder)) if name.startswith(start)]


def python_environment(facts: LibraryFacts) -> list[str]:
    folders = [folder for site in sites() for folder in _installation.wheel_folders(site, facts)]
    for prefix in (sys.prefix, sys.base_prefix, *_variable("CONDA_PREFIX")):
        if os.path.isdir(join(prefix, "conda-meta")):
            folders += _installation.folders_under(prefix, facts)
    return folders


def cuda_home(facts: LibraryFacts) -> list[str]:
    roots = _variable("CUDA_HOME") + _variable("CUDA_PATH")
    return [folder for root in roots for folder in _installation.folders_under(root, facts)]


def system(facts: LibraryFacts) -> list[str]:
    if _os.SYSTEM == "windows":
        programs = os.environ.get("PROGRAMFILES", "C:\\Program Files")
        roots = _children(join(programs, "NVIDIA GPU Computing Toolkit/CUDA"), "v")
        folders = _variable("PATH")
        for release in _children(join(programs, "NVIDIA/CUDNN"), "v"):
            for build in _children(join(release, "bin"), ""):
                folders += [build, join(build, "x64")]
    else:
        roots = _children(join(TOP, "usr/local"), "cuda") + _children(join(TOP, "opt"), "cuda")
        usual = ("usr/local/lib", f"usr/lib/{_installation.MACHINE}-linux-gnu", "usr/lib64", "usr/lib")
        folders = _variable("LD_LIBRARY_PATH") + _cached_folders(facts) + [join(TOP, name) for name in usual]
    return folders + [folder for root in roots for folder in _installation.folders_under(root, facts)]


def _cached_folders(facts: LibraryFacts) -> list[str]:
    """Where ldconfig saw the library. Asking the loader instead would open copies only to pass them over."""
    try:
        with open(join(TOP, "etc/ld.so.cache"), "rb") as file:
            strings = file.read().split(b"\0/")
    except unless_interrupt(OSError):
        return []
    names = [f"/lib{stem}.so.".encode() for stem in facts.stems["linux"]]
    paths = [b"/" + text.partition(b"\0")[0] for text in strings[1:]]
    return [os.path.dirname(os.fsdecode(path)) for name in names for path in paths if name in path]


TIERS = {
    "the Python environment": python_environment,
    "CUDA_HOME and CUDA_PATH": cuda_home,
    "the system's folders": system,
}


def driver_files(facts: LibraryFacts) -> list[str]:
    """The driver's own name first, since that is the copy which every other library will bind to."""
    stem = facts.stems[_os.SYSTEM][0]
    if _os.SYSTEM == "windows":
        name = f"{stem}.dll"
        folders = [join(os.environ.get("PROGRAMFILES", "C:\\Program Files"), "NVIDIA Corporation/NVSMI")]
    else:
        name = f"lib{stem}.so.1"
        multiarch = f"usr/lib/{_installation.MACHINE}-linux-gnu"
        usual = ["usr/lib/wsl/lib", f"{multiarch}/nvidia", f"{multiarch}/tegra", multiarch, "usr/lib64"]
        folders = [
            join(TOP, folder) for folder in (*usual, "usr/local/nvidia/lib64", "run/opengl-driver/lib")
        ]
    return [name, *(path for folder in folders if os.path.isfile(path := join(folder, name)))]
