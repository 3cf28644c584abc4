"""The CUDA headers that go with a compiler: its own installation's, then those of a compatible one."""

from __future__ import annotations

import os
import sys

from .._version import Version
from . import _installation, _places
from ._installation import join, listing
from ._releases import Numbers, numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


class HeaderSet:
    """Headers that come together. `sign` is one of them, and `folder` their wheel's before CUDA 13."""

    def __init__(self, sign: str, wheel: str, folder: str, conda: str) -> None:
        self.sign = sign
        self.folder = folder
        self.conda = conda
        self._wheel = wheel

    def wheel(self, major: int) -> str:
        """The package that holds them, without its `-cu12`."""
        return self._wheel if major >= 13 else self._wheel.replace("crt", "nvcc")


RUNTIME = HeaderSet("cuda_runtime_api.h", "nvidia-cuda-runtime", "nvidia/cuda_runtime", "cuda-cudart-dev")
CRT = HeaderSet("crt/host_defines.h", "nvidia-cuda-crt", "nvidia/cuda_nvcc", "cuda-crt")
CCCL = HeaderSet("nv/target", "nvidia-cuda-cccl", "nvidia/cuda_cccl", "cuda-cccl")
CURAND = HeaderSet("curand_kernel.h", "nvidia-curand", "nvidia/curand", "libcurand-dev")
CUBLAS = HeaderSet("cublas_v2.h", "nvidia-cublas", "nvidia/cublas", "libcublas-dev")
PROFILER = HeaderSet(
    "cuda_profiler_api.h", "nvidia-cuda-profiler-api", "nvidia/cuda_profiler_api", "cuda-profiler-api"
)
DEVICE_RUNTIME = HeaderSet("libcudadevrt.a", "nvidia-cuda-runtime", RUNTIME.folder, "cuda-cudart-static")
FOR_DEVICE_CODE = (RUNTIME, CRT, CCCL, CURAND)
FOR_HOST_CODE = (*FOR_DEVICE_CODE, CUBLAS, PROFILER)


def include_dirs(path: str, release: Version, sets: tuple[HeaderSet, ...] = FOR_DEVICE_CODE) -> list[str]:
    """The folders to search, for the compiler at `path`. Another CUDA major's are never taken."""
    found = (folder_of(headers, path, release) for headers in sets)
    return list(dict.fromkeys(filter(None, found)))


def folder_of(headers: HeaderSet, path: str, release: Version) -> str:
    """The best folder that holds `headers`, or ""."""
    homes = _homes(headers, path, release)
    return next((folder for home in homes if (folder := _folder_in(home, headers))), "")


def device_runtime(path: str, release: Version) -> str:
    """The archive that kernels which launch kernels are linked with, for the linker at `path`, or ""."""
    folders = [*_installation.library_folders(), "lib/x64"]
    names = [f"{folder}/{name}" for folder in folders for name in ("libcudadevrt.a", "cudadevrt.lib")]
    files = (join(home, name) for home in _homes(DEVICE_RUNTIME, path, release) for name in names)
    return next(filter(os.path.isfile, files), "")


def how_to_install(headers: HeaderSet, path: str, release: Version) -> str:
    """A command that puts `headers` where the compiler at `path` finds them."""
    major, minor = release.major, release.minor
    if major >= 12 and _conda_records(_installation.home_of(path)):
        return f"conda install -c conda-forge {headers.conda} cuda-version={major}.{minor}"
    wheel = headers.wheel(major)
    if headers is CURAND:  # Its versions are not CUDA's.
        wanted = wheel if major >= 13 else f"{wheel}-cu{major}"
    elif major >= 13:
        wanted = f"{wheel}=={major}.*" if headers is CUBLAS else f"{wheel}>={major},<{major}.{minor + 1}"
    else:
        wanted = f"{wheel}-cu{major}" + (f"<{major}.{minor + 1}" if major == 12 else "")
    # pip would do nothing about a wheel that it has installed, though another has overwritten its files.
    start = (wheel if major >= 13 else f"{wheel}-cu{major}").replace("-", "_") + "-"
    again = any(name.startswith(start) for site in _sites(path) for name in listing(site))
    return f'pip install {"--force-reinstall --no-deps " * again}"{wanted}"'


def _folder_in(home: str, headers: HeaderSet) -> str:
    # conda on Windows has CCCL under `targets`, and CUDA 13 moved it into a folder of its own.
    folders = [*(f"{target}/include" for target in _installation.targets()), "include", "include/targets/x64"]
    folders = [f"{folder}/cccl" for folder in folders if headers is CCCL] + folders
    paths = (join(home, folder) for folder in folders)
    return next((path for path in paths if os.path.isfile(os.path.join(path, headers.sign))), "")


def _sites(path: str) -> list[str]:
    return list(dict.fromkeys(filter(None, [_installation.site_of(path), *_places.sites()])))


def _homes(headers: HeaderSet, path: str, release: Version) -> Iterator[str]:
    """The installations of this CUDA major: the compiler's own, then the others, nearest release first."""

    def wheels(sites: list[str]) -> list[tuple[str, Numbers]]:
        homes = (home for site in sites for home in _installation.wheel_homes(site, headers.folder))
        return [(home, _wheel_release(home, headers, release)) for home in homes if os.path.isdir(home)]

    def fitting(found: list[tuple[str, Numbers]]) -> list[str]:
        # Headers that are newer than the compiler may use what it lacks, so the older come first.
        same = [(home, its[1] - release.minor) for home, its in found if its[:1] == (release.major,)]
        return [home for home, _ in sorted(same, key=lambda each: (each[1] > 0, abs(each[1])))]

    site, home = _installation.site_of(path), _installation.home_of(path)
    yield from fitting(wheels([site]) if site else [(home, _toolkit_release(home))])
    toolkits = [(root, _toolkit_release(root)) for root in toolkit_roots()]
    yield from fitting([*wheels(_places.sites()), *toolkits])


def conda_prefixes() -> list[str]:
    prefixes = [sys.prefix, sys.base_prefix, *_places._variable("CONDA_PREFIX")]
    return [prefix for prefix in prefixes if os.path.isdir(join(prefix, "conda-meta"))]


def toolkit_roots() -> list[str]:
    """The conda environments and toolkits of this machine, in the order in which libraries are looked for."""
    conda = conda_prefixes()
    roots = [*conda, *(join(prefix, "Library") for prefix in conda)]
    roots += _places._variable("CUDA_HOME") + _places._variable("CUDA_PATH")
    programs = os.environ.get("PROGRAMFILES", "C:\\Program Files")
    roots += _places._children(join(programs, "NVIDIA GPU Computing Toolkit/CUDA"), "v")
    for parent in ("usr/local", "opt"):
        roots += _places._children(join(_places.TOP, parent), "cuda")
    return list(dict.fromkeys(filter(os.path.isdir, [*roots, join(_places.TOP, "usr")])))


def _conda_records(home: str) -> list[str]:
    parent, name = os.path.split(home)
    prefix = parent if name == "Library" else os.path.dirname(parent) if name.endswith("-linux") else home
    return listing(join(prefix, "conda-meta"))


def _toolkit_release(home: str) -> Numbers:
    if release := _installation.header_release(home):
        return release
    records = (name.split("-")[2] for name in _conda_records(home) if name.startswith("cuda-version-"))
    return next(((*numbers(version), 0)[:2] for version in records), ())


def _wheel_release(home: str, headers: HeaderSet, release: Version) -> Numbers:
    """Where the wheel does not tell its minor release, it is taken to be the compiler's."""
    if found := _installation.header_release(home):
        return found
    wheel = headers.wheel(release.major)
    version, major = _installation.wheel_record(home, wheel, {release.major})
    if major < 13 and _is_overwritten(os.path.dirname(os.path.dirname(home)), wheel, major):
        return ()
    return version[:2] if len(version) > 1 and version[0] == major else (major, release.minor)


def _is_overwritten(site: str, wheel: str, major: int) -> bool:
    """The wheels for CUDA 11 and 12 unpack into one folder, so pip's list of files must tell whose it is."""
    start = wheel.replace("-", "_") + "_cu"
    records = [name for name in listing(site) if name.startswith(start) and name.endswith(".dist-info")]
    own = [name for name in records if name.startswith(f"{start}{major}-")]
    if len(own) in (0, len(records)):
        return False
    from importlib.metadata import PathDistribution
    from pathlib import Path

    files = PathDistribution(Path(site, own[0])).files or ()
    return any(
        not os.path.isfile(path := join(site, str(file))) or os.path.getsize(path) != file.size
        for file in files
        if "include" in file.parts and file.size
    )
