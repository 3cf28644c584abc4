"""The CUDA headers that belong with a library, for kernels to include."""

from __future__ import annotations

import os

from .._version import Version
from . import _installation, _places
from ._installation import join

# The wheels that kernels include from: package, its folder before CUDA 13, and a file that shows it is there.
_WHEELS = (
    ("nvidia-cuda-runtime", "nvidia/cuda_runtime", "cuda_fp16.h"),
    ("nvidia-cuda-nvcc", "nvidia/cuda_nvcc", "crt"),
    ("nvidia-cuda-cccl", "nvidia/cuda_cccl", "nv/target"),
    ("nvidia-curand", "nvidia/curand", "curand_kernel.h"),
)


def include_dirs(path: str, release: Version) -> list[str]:
    """The header folders of the installation that holds `path`. Another CUDA major's are never taken."""
    site = _installation.site_of(path)
    if site:
        # Wheels of one environment may be spread over sys.path.
        sites = [site, *_places.sites()]
        folders = [folder for wheel in _WHEELS for folder in _wheel_headers(sites, release.major, *wheel)[:1]]
    else:
        home = _installation.home_of(path)
        matches = _installation.header_release(home)[:1] == (release.major,)
        folders = (
            [join(home, f"{target}/include") for target in (*_installation.targets(), ".")] if matches else []
        )
        folders = [folder for folder in folders if os.path.isfile(join(folder, "cuda_runtime_api.h"))][:1]
    # CUDA 13 moved CCCL into a folder of its own.
    folders += [join(folder, "cccl") for folder in folders]
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _wheel_headers(sites: list[str], major: int, package: str, folder: str, sign: str) -> list[str]:
    found = []
    for site in sites:
        for home in _installation.wheel_homes(site, folder):
            if any(
                os.path.exists(join(home, f"{include}/{sign}")) for include in ("include", "include/cccl")
            ):
                release = _installation.header_release(home) or (
                    _installation.wheel_record(home, package, {major})[1],
                )
                if release[0] == major:
                    found.append(join(home, "include"))
    return found
