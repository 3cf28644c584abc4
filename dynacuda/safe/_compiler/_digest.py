"""SHA-256, by which the cache and saved programs know their contents."""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..._signals import unless_interrupt

# `hashlib` loads OpenSSL, which takes 4 ms. Python's own code is several times slower, but is done with this
# many bytes in a tenth of that.
_SMALL = 1 << 16
_BUILT_IN = "_sha2" if sys.version_info >= (3, 12) else "_sha256"


def sha256(data: bytes | memoryview) -> bytes:
    return bytes(_hasher(_BUILT_IN if len(data) <= _SMALL else "hashlib")(data).digest())


@functools.cache
def _hasher(module: str) -> Callable[[bytes | memoryview], Any]:
    try:
        found: Any = import_module(module)
    except unless_interrupt(ImportError):  # Python can be built without its own.
        import hashlib

        return hashlib.sha256
    return found.sha256  # type: ignore[no-any-return]
