"""Host numbers such as alpha and beta, which may change from call to call."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._allocation._dtypes import DType


class Scalar(NamedTuple):
    """A number as a routine is planned with it. Later calls give others, but zero only if this is zero."""

    name: str
    value: complex

    @property
    def is_zero(self) -> bool:
        return not self.value


def as_number(value: object, name: str) -> complex:
    """Python's own `int`, `float` or `complex`."""
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"{name} must be a number on the host, not {type(value).__name__}")
    return float(value) if isinstance(value, numbers.Real) else complex(value)


def packer(name: str, dtype: DType) -> Callable[[complex], bytes]:
    """The function that checks a number, and gives it as C reads a `dtype`."""
    is_complex, is_integer = dtype.kind == "c", dtype.kind == "i"
    pack = struct.Struct("=" + dtype.char.lower() * (1 + is_complex)).pack

    def packed(value: complex) -> bytes:
        if type(value) is complex and not is_complex:
            raise TypeError(f"{name} must be a real number, not complex")
        if is_integer:
            if value not in (0, 1):
                raise ValueError(f"{name} must be 0 or 1 in an int8 product, not {value}")
            return np.array(value, dtype).tobytes()
        if not abs(value) < 1e38:  # `struct` refuses what NumPy rounds to infinity.
            return np.array(value, dtype).tobytes()
        return pack(value.real, value.imag) if is_complex else pack(value)

    return packed
