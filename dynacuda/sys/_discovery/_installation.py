"""How installations are laid out: NVIDIA's wheels, conda environments and toolkits, on Linux and Windows.

An installation is known by its root. For wheels that is the folder on `sys.path`.
"""

from __future__ import annotations

import os
import sys

from ..._signals import unless_interrupt
from .._libraries import LibraryFacts
from . import _os
from ._releases import Numbers, numbers

MACHINE = (
    ("aarch64" if "ARM64" in sys.version else "x86_64") if sys.platform == "win32" else os.uname().machine
)


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except unless_interrupt(OSError):
        return []


def join(root: str, relative: str) -> str:
    return os.path.normpath(os.path.join(root, relative))


def targets() -> list[str]:
    """This machine's folders under a toolkit's `targets`. Arm servers use sbsa, and Jetson aarch64."""
    return [f"targets/{name}-linux" for name in (("sbsa", MACHINE) if MACHINE == "aarch64" else (MACHINE,))]


def library_folders() -> list[str]:
    """Where a toolkit, a conda environment or a wheel keeps its libraries, from its root."""
    if _os.SYSTEM == "windows":
        arches = ["arm64"] if MACHINE == "aarch64" else ["x64", "x86_64"]
        folders = [*(f"bin/{arch}" for arch in arches), "bin", "lib"]
        return [*folders, "extras/CUPTI/lib64", f"extras/CUPTI/lib/{arches[0]}"]
    folders = [f"{target}/lib" for target in targets()]
    return ["lib64", "lib", *folders, f"lib/{MACHINE}-linux-gnu", "extras/CUPTI/lib64"]


def wheel_homes(site: str, folder: str) -> list[str]:
    """The folders in which a wheel may have unpacked: one for each major from 13 on, or its own."""
    merged = [name for name in listing(join(site, "nvidia")) if name[:2] == "cu" and name[2:].isdigit()]
    return [*(join(site, f"nvidia/{name}") for name in sorted(merged, reverse=True)), join(site, folder)]


def wheel_folders(site: str, facts: LibraryFacts) -> list[str]:
    homes = filter(os.path.isdir, wheel_homes(site, facts.folder))
    return [join(home, folder) for home in homes for folder in (*library_folders(), *facts.subfolders)]


def folders_under(root: str, facts: LibraryFacts) -> list[str]:
    """Every folder in which an installation of any kind may hold the library."""
    prefixes = [root, join(root, "Library")] if _os.SYSTEM == "windows" else [root]
    own = [join(prefix, folder) for prefix in prefixes for folder in (*library_folders(), *facts.subfolders)]
    return [*own, *wheel_folders(root, facts), root]


def home_of(path: str) -> str:
    """The folder that holds a library's `lib` and `include`."""
    folder = os.path.dirname(path)
    for ending in sorted(library_folders(), key=len, reverse=True):
        if folder.endswith(os.sep + os.path.normpath(ending)):
            return folder[: -len(ending) - 1].removesuffix(f"{os.sep}nvvm") or os.sep
    return folder


def site_of(path: str) -> str:
    """The folder on `sys.path` that a library's wheel was installed into, or "" if it is not a wheel's."""
    parent, name = os.path.split(home_of(path))
    if os.path.basename(parent) == "nvidia" and not name.startswith("cuda-") and name != "cuda":
        return os.path.dirname(parent)
    return parent if name == "cutensor" else ""


def root_of(path: str) -> str:
    return site_of(path) or home_of(path)


def number_in(name: str, stems: list[str]) -> Numbers | None:
    """The version in a library's file name, which may be empty. None if the name is another file's."""
    for stem in stems:
        if _os.SYSTEM == "linux":
            # A bare libNAME.so is for the linker, and is often a stub.
            if name.startswith(f"lib{stem}.so.") and (found := numbers(name[len(stem) + 7 :])):
                return found if len(found) == name.count(".") - 1 else None
        elif name.lower().startswith(stem.lower()) and name.lower().endswith(".dll"):
            rest = name[len(stem) : -4].removeprefix("64")
            if not rest:
                return ()
            if rest[0] == "_" and rest.replace("_", "").replace(".", "").isdigit():
                major = numbers(rest[1:].partition("_")[0])[:1]
                # nvrtc64_120_0.dll and cudart64_110.dll run the major and a minor together.
                return tuple(number // 10 if 100 <= number < 1000 else number for number in major)
    return None


def files_in(folder: str, stems: list[str]) -> list[str]:
    """The library's files in a folder, each under its shortest name."""
    start = tuple(f"lib{stem}.so." for stem in stems) if _os.SYSTEM == "linux" else ""
    names = [
        name for name in listing(folder) if name.startswith(start) and number_in(name, stems) is not None
    ]
    return [os.path.join(folder, name) for name in sorted(names, key=lambda name: (len(name), name))]


def files_of(facts: LibraryFacts, folder: str, stems: list[str] | None = None) -> list[str]:
    """As `files_in`, and also a bare libNAME.so where the library may have no other name."""
    stems = stems or facts.stems[_os.SYSTEM]
    bare = [os.path.join(folder, f"lib{stem}.so") for stem in stems if facts.may_be_unnumbered]
    return [*files_in(folder, stems), *(filter(os.path.isfile, bare) if _os.SYSTEM == "linux" else ())]


def wheel_record(home: str, package: str, majors: set[int]) -> tuple[Numbers, int]:
    """The version of the wheel unpacked in `home` and its CUDA major, as far as pip recorded them."""
    parent, name = os.path.split(home)
    merged = name[:2] == "cu" and name[2:].isdigit()
    start = package.replace("-", "_")
    found = []
    for entry in listing(parent if name == "cutensor" else os.path.dirname(parent)):
        if entry.startswith(start) and entry.endswith(".dist-info"):
            suffix, _, version = entry[len(start) :].partition("-")
            if merged and not suffix:
                found.append((numbers(version), int(name[2:])))
            elif not merged and suffix[:3] == "_cu" and suffix[3:].isdigit():
                found.append((numbers(version), int(suffix[3:])))
    # Wheels for CUDA 11 and 12 share a folder, and `pip install --target` leaves old records behind.
    found = [record for record in found if record[1] in majors or not majors]
    return found[0] if len(found) == 1 else ((), int(name[2:]) if merged else 0)


def header_release(home: str) -> Numbers:
    """The release of the runtime headers in `home`, or () if there are none."""
    for folder in ("", *targets()):
        try:
            with open(os.path.join(home, folder, "include", "cuda_runtime_api.h"), "rb") as file:
                code = int(file.read(32768).partition(b"#define CUDART_VERSION")[2].split(None, 1)[0])
        except unless_interrupt(OSError, IndexError, ValueError):
            continue
        return code // 1000, code % 1000 // 10
    return ()
