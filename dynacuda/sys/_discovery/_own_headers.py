"""The header folders for host code that uses one copy of a library."""

from __future__ import annotations

import os

from .._declared._declarations import versions
from .._version import Version
from . import _headers, _installation
from ._library_file import LibraryFile


def include_dirs(file: LibraryFile) -> list[str]:
    """The library's own folder, and then CUDA's of the same major."""
    assert file.release is not None
    home = _installation.home_of(file.path)
    own = ["extras/CUPTI/include"] * (file.facts.name == "cupti") + ["nvvm/include"] * (
        file.facts.name == "nvvm"
    )
    # The driver lies among the system's libraries, whose headers are not CUDA's.
    own += ["include"] * (file.facts.kind != "driver")
    folders = [folder for name in own if os.path.isdir(folder := _installation.join(home, name))]
    if file.facts.kind in ("toolkit", "tool"):
        return list(dict.fromkeys([*folders, *cuda_include_dirs([file.release], file.path)]))
    # The driver runs programs of earlier majors too. A separate library may not tell which it is for.
    releases = newest_of_each_major()
    if file.facts.kind == "driver":
        releases = [min(release, file.release) for release in releases]
    elif file.majors:
        releases = [release for release in releases if release.major in file.majors]
    return list(dict.fromkeys([*folders, *cuda_include_dirs(releases, file.path)]))


def newest_of_each_major() -> list[Version]:
    """Newest first."""
    return sorted({release.major: release for release in versions("runtime")}.values(), reverse=True)


def cuda_include_dirs(releases: list[Version], path: str) -> list[str]:
    """CUDA's headers for the first of these releases that has any, those beside `path` by preference."""
    found = (_headers.include_dirs(path, release, _headers.FOR_HOST_CODE) for release in releases)
    return next(filter(None, found), [])
