"""Memory beyond a stream's own: pinned, managed, pooled, growable, shared and imported."""

from dynacuda.safe._memory_external import unsafe_import_external
from dynacuda.safe._memory_host import advise, managed, pinned, prefetch, register
from dynacuda.safe._memory_ipc import SharedArray, share, shareable
from dynacuda.safe._memory_pool import Pool, Statistics, statistics
from dynacuda.safe._memory_virtual import GrowableMemory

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
