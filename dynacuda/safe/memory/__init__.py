"""Memory beyond a stream's own: pinned, managed, pooled, growable, shared and imported."""

from ._external import unsafe_import_external
from ._host import advise, managed, pinned, prefetch, register
from ._ipc import SharedArray, share, shareable
from ._pool import Pool, Statistics, statistics
from ._virtual import GrowableMemory

__all__ = [
    "GrowableMemory",
    "Pool",
    "SharedArray",
    "Statistics",
    "advise",
    "managed",
    "pinned",
    "prefetch",
    "register",
    "share",
    "shareable",
    "statistics",
    "unsafe_import_external",
]
