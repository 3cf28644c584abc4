"""What to tell a user whose library was not found."""

from __future__ import annotations

import os
import sys

from .._declared._declarations import versions
from .._libraries import LibraryFacts
from .._settings._config import LibraryRequest
from .._version import Version
from . import _os, _places
from ._library_file import LibraryFile


def not_found_message(request: LibraryRequest, tried: list[LibraryFile], major: int) -> str:
    """The whole message. `major` is the newest CUDA major that would be of use, or 0."""
    facts = request.facts
    if request.path:
        return f"Cannot load {facts.name} from {tried[0]}, set by {request.path[1]}: {tried[0].reason}."
    lines = [f"No usable {facts.name} library was found.", *(f"  {file}: {file.reason}" for file in tried)]
    if request.root:
        lines.append(f"Searched only {request.root[0]}, set by {request.root[1]}.")
    elif facts.kind != "driver" and facts.stems[_os.SYSTEM]:
        lines.append(f"Searched {_places.IN_PROCESS}, and:")
        if facts.definition:
            lines.append(f"  its own folders: {', '.join(facts.definition.folders)}")
        for place, folders in _places.TIERS.items():
            there = dict.fromkeys(os.path.realpath(f) for f in folders(facts) if os.path.isdir(f))
            lines.append(f"  {place}: {', '.join(there) or 'nothing there'}")
    lines += [fix(request, major), f"To use a particular file, set DYNACUDA_{facts.name.upper()}_PATH."]
    if any(file.missed_pin(request) for file in tried) and not request.fallback:
        lines.append("To take the newest one when a pin is unmet, set DYNACUDA_FALLBACK=latest.")
    return "\n".join(lines)


def fix(request: LibraryRequest, major: int) -> str:
    """How to get the library, in one line."""
    facts = request.facts
    if request.path:
        return f"Correct or remove {request.path[1]}."
    if sys.platform == "darwin":
        return "NVIDIA makes no CUDA for macOS."
    if not facts.stems[_os.SYSTEM]:
        return "NVIDIA does not make it for Windows."
    if facts.kind == "driver":
        return "It comes with NVIDIA's display driver: install or update that, or give the container a GPU."
    if request.root:
        return f"Install it there, or change {request.root[1]}."
    if facts.name == "nvtx" and _os.SYSTEM == "windows":
        return "NVIDIA's Windows wheels hold only its headers. Set DYNACUDA_NVTX_PATH to nvToolsExt64_1.dll."
    if facts.definition:
        stem = facts.stems[_os.SYSTEM][0]
        wanted = (
            f"the package {facts.package}" if facts.package else f"lib{stem}.so, or {stem}.dll on Windows"
        )
        return f"Install {wanted}, or name its folder in define(folders=...)."
    pin = request.cuda_pin if facts.kind == "separate" else request.pin
    known = versions("driver" if facts.kind == "separate" else facts.name)
    if pin and pin.high <= known[0]:
        return f"It first came with CUDA {known[0]}."
    allowed = [release for release in known if not pin or pin.allows(release)] or known
    major = max([release for release in allowed if release.major <= major] or allowed).major
    low, high = (request.pin.low, request.pin.high) if request.pin else (Version(0), Version(10**6))
    if facts.kind != "separate" and major >= 13:  # The major is no longer part of the package's name.
        wanted = facts.package + _range(facts, max(low, Version(major)), min(high, Version(major + 1)))
    else:
        wanted = f"{facts.package_before_13}-cu{major}{_range(facts, low, high)}"
    return f'To install it: pip install "{wanted}"'


def _range(facts: LibraryFacts, low: Version, high: Version) -> str:
    """The library's own versions in the releases from `low` up to `high`, as pip spells a range."""
    starts = [entry.split(":") for entry in facts.starts.split()]
    bounds = []
    for operator, bound in ((">=", low), ("<", high)):
        own = [first for name, first in starts if Version.parse(name) >= bound] if starts else [str(bound)]
        if own and 0 < bound.major < 1000:
            bounds.append(operator + own[0])
    return ",".join(bounds)
