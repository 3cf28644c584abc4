"""C functions with no conversion of their arguments, for callers that have made those ready.

With arguments that were made once, such a call takes half the time of cffi's.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from .._declared._types import ffi

Bare = Callable[..., int]


class ReturningInt(ctypes._CFuncPtr):  # type: ignore[misc, name-defined]
    """With no `restype`, ctypes takes the result for an `int`, and spares two look-ups at each call."""

    _flags_ = ctypes.CFUNCTYPE(None)._flags_


def word(value: object) -> object:
    """A handle or a cffi pointer as a bare function's argument. It keeps nothing alive."""
    return ctypes.c_void_p.from_param(int(ffi.cast("uintptr_t", value)))
