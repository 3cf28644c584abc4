"""Asking an open library for its version, and turning that into a release. Nothing here starts CUDA."""

from __future__ import annotations

import ctypes

from .._libraries import LibraryFacts
from .._version import Version
from . import _os

Numbers = tuple[int, ...]

_NO_GPUS_NO_ATTACH = 3
_STUB = 34
# CUPTI's interface numbers before 13.0. Those below 20 each served several releases.
_CUPTI = {
    20: (12, 2),
    21: (12, 3),
    22: (12, 4),
    23: (12, 5),
    24: (12, 6),
    26: (12, 8),
    27: (12, 9),
    28: (12, 9),
}


def numbers(text: str) -> Numbers:
    """The leading numbers of a dotted version."""
    found = []
    for part in text.split("."):
        if not (part.isascii() and part.isdigit()):
            break
        found.append(int(part))
    return tuple(found)


def release_of(facts: LibraryFacts, own: Numbers) -> Version:
    """The release that ships this version of the library. 0.0 stands for one older than any known."""
    if not facts.starts:
        return Version(*own[:2])
    release = Version(0)
    for entry in facts.starts.split():
        name, _, first = entry.partition(":")
        if own >= numbers(first):
            release = Version.parse(name)
    return Version(release.major + 1) if own[0] > numbers(first)[0] else release


def majors_of(facts: LibraryFacts, number: int) -> set[int]:
    """The CUDA majors in which the library's file carries this number. Empty if it says nothing."""
    if not facts.starts:
        return {number} if facts.kind == "toolkit" and 7 <= number < 100 else set()
    entries = (entry.partition(":") for entry in facts.starts.split())
    return {numbers(name)[0] for name, _, first in entries if numbers(first)[0] == number}


def ask_release(facts: LibraryFacts, dll: ctypes.CDLL) -> Version | None:
    """The release as the library reports it, or None if it cannot.

    Raises `OSError` for a file that is not the library.
    """
    if facts.definition:
        return facts.definition.ask_release(dll)
    if facts.asked == "nvjitlink":
        return _ask_nvjitlink(dll)
    if not _os.address(dll, facts.marker):
        raise OSError(f"it is not {facts.name}: it does not export {facts.marker}")
    own: Numbers = ()
    match facts.asked:
        case "packed":
            value = ctypes.c_int()
            if dll[facts.marker](ctypes.byref(value)) == _STUB:
                raise OSError(
                    "it is the toolkit's stub, which is only for linking; take it off the library path"
                )
            own = _unpack(value.value, 1000, 10)
        case "nvml" if _os.address(dll, "nvmlInitWithFlags") and not dll.nvmlInitWithFlags(
            _NO_GPUS_NO_ATTACH
        ):
            # NVML answers only between these two calls, which count its users and do not start CUDA.
            own = _unpack(_get(dll, facts.marker), 1000, 10)
            dll.nvmlShutdown()
        case "runtime" if _os.address(dll, "cudaInitDevice"):
            # That symbol came in 12.0. Before it, asking for the version starts CUDA.
            own = _unpack(_get(dll, facts.marker), 1000, 10)
        case "pair":
            own = _pair(dll, facts.marker)
        case "property":
            own = tuple(_get(dll, facts.marker, part) for part in range(3))
        case "cufile":
            own = _unpack(_get(dll, "cuFileGetVersion"), 1000, 10)
        case "cupti":
            level = _get(dll, facts.marker)
            own = _unpack(level, 10000, 100) if level >= 130000 else _CUPTI.get(level, ())
        case "nccl":
            code = _get(dll, facts.marker)
            own = _unpack(code, 10000 if code >= 10000 else 1000, 100)
        case "cutensor":
            own = _unpack(dll[facts.marker](), 10000, 100)
    return release_of(facts, own) if any(own) else None


def cuda_major_built_for(facts: LibraryFacts, dll: ctypes.CDLL) -> int:
    """The CUDA major that a separate library was built for, or 0 if it does not say."""
    symbol = f"{facts.name}GetCudartVersion"
    return int(dll[symbol]()) // 1000 if _os.address(dll, symbol) else 0


def _ask_nvjitlink(dll: ctypes.CDLL) -> Version:
    if _os.address(dll, "nvJitLinkVersion"):
        return Version(*_pair(dll, "nvJitLinkVersion"))
    for minor in (3, 2, 1, 0):  # The first releases tell it only by their symbols.
        if _os.address(dll, f"__nvJitLinkCreate_12_{minor}"):
            return Version(12, minor)
    raise OSError("it is not nvjitlink: it does not export nvJitLinkVersion")


def _get(dll: ctypes.CDLL, symbol: str, *arguments: int) -> int:
    value = ctypes.c_int()
    if _os.address(dll, symbol):
        dll[symbol](*arguments, ctypes.byref(value))
    return value.value


def _pair(dll: ctypes.CDLL, symbol: str) -> Numbers:
    major, minor = ctypes.c_int(), ctypes.c_int()
    dll[symbol](ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _unpack(code: int, per_major: int, per_minor: int) -> Numbers:
    return code // per_major, code % per_major // per_minor
