"""Python and NumPy numbers as the bytes of a C type, if they fit it."""

from __future__ import annotations

import math
import numbers
import operator
import struct
from typing import Any

import numpy as np

from ..._signals import unless_interrupt
from .._allocation._dtypes import DType
from .._core._frameworks import imported

CODES = {
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "bool": "?",
}
"""The `struct` module's code for each dtype that has one."""


def pack_number(dtype: DType, value: Any) -> bytes:
    if dtype.kind in "biu":
        try:
            number = int(value) if isinstance(value, np.bool_) else operator.index(value)
        except unless_interrupt(TypeError):
            raise TypeError(f"expected an integer, got {kind_of(value)}") from None
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= number <= high:
            raise ValueError(f"{number} is out of range ({low} to {high})")
        return number.to_bytes(dtype.itemsize, "little", signed=low < 0)
    if dtype.kind == "c" and isinstance(value, numbers.Complex):
        part = np.dtype(f"f{dtype.itemsize // 2}")
        return pack_number(part, value.real) + pack_number(part, value.imag)
    is_small_float = isinstance(value, np.generic) and type(value).__module__ == "ml_dtypes"
    if not (isinstance(value, numbers.Real) or is_small_float):
        raise TypeError(
            f"expected a {'number' if dtype.kind == 'c' else 'real number'}, got {kind_of(value)}"
        )
    try:
        if dtype.type.__module__ == "numpy":
            return struct.pack("<" + dtype.char, value)
        if math.isfinite(value) and abs(float(value)) > float(imported("ml_dtypes").finfo(dtype).max):
            raise OverflowError
        return np.array(float(value), dtype).tobytes()
    except unless_interrupt(OverflowError, struct.error):
        raise ValueError(f"{value} is out of range for {dtype}") from None


def kind_of(value: object) -> str:
    """What a message calls a value that was refused."""
    name = type(value).__name__
    return f"{name} of length {len(value)}" if isinstance(value, tuple | list) else name
