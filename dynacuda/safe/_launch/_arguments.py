"""Checking a launch's arguments against the kernel's signature, and turning them into bytes."""

from __future__ import annotations

import ctypes
import functools
import math
import numbers
import operator
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._errors import ClosedError
from .._allocation._array_base import ArrayBase
from .._allocation._dtypes import DType, alignment_of, as_dtype
from .._allocation._layout import element_key
from .._allocation._span import Span
from .._compiler._signature import CType, Signature
from .._core._handle import Handle
from .._core._interrupts import is_interrupt
from .._core._resource import Resource
from .._interop._foreign_arrays import foreign_span

Argument = tuple[bytes, Sequence[Resource], Sequence[Resource]]
"""A parameter's bytes, and what the kernel reads and writes through them."""
Converter = Callable[[Any], Argument]

_NULL: Argument = bytes(8), (), ()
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


class KernelArgument(Handle):
    """A handle that can be passed to a kernel, such as a texture."""

    __slots__ = ()

    def _as_argument(self, expected: CType) -> Argument:
        """Raises `TypeError` or `ValueError` with a message that continues "argument 1 of f (T x) "."""
        raise NotImplementedError


def describe(signature: Signature, position: int) -> str:
    return f"argument {position + 1} of {signature.name} ({signature.parameters[position]})"


def convert_all(
    signature: Signature, converters: list[Converter], values: Sequence[object]
) -> list[Argument]:
    parameters = signature.parameters
    if len(values) != len(parameters):
        message = f"{signature} takes {len(parameters)} arguments, but {len(values)} were given"
        if len(values) < len(parameters):
            message += f"; argument {len(values) + 1} ({parameters[len(values)]}) is missing"
        raise TypeError(message)
    arguments: list[Argument] = []
    try:
        arguments += map(operator.call, converters, values)
    except (TypeError, ValueError, ClosedError) as error:
        if is_interrupt(error):
            raise
        kind = next(kind for kind in (TypeError, ValueError, ClosedError) if isinstance(error, kind))
        raise kind(f"{describe(signature, len(arguments))}: {error}") from None
    return arguments


def converter(expected: CType) -> Converter:
    """`convert` for one parameter, with all that can be worked out beforehand."""
    if expected.kind == "pointer":
        return _Pointer(expected).convert
    code = CODES.get(expected.dtype or "") if expected.kind == "scalar" else None
    if code is None or code == "?":
        return functools.partial(convert, expected)
    pack = struct.Struct("<" + code).pack
    kind: type = float if code in "efd" else int
    limits: Any = (np.finfo if kind is float else np.iinfo)(expected.dtype)
    low, high = kind(limits.min), kind(limits.max)

    def number(value: Any) -> Argument:
        return (
            (pack(value), (), ())
            if type(value) is kind and low <= value <= high
            else convert(expected, value)
        )

    return number


def convert(expected: CType, value: Any) -> Argument:
    if isinstance(value, KernelArgument):
        return value._as_argument(expected)
    if expected.kind == "unknown":
        return _unknown(expected, value)
    if expected.kind == "scalar":
        return _scalar(as_dtype(expected.dtype), value), (), ()
    if expected.kind == "vector":
        return _vector(expected, value), (), ()
    if expected.kind == "tensor_map":
        raise TypeError(f"expected a tensor map from dynacuda.safe.tma, got {_kind(value)}")
    return _struct(expected, value), (), ()


class _Pointer:
    __slots__ = ("expected", "target", "is_read", "dtypes")

    def __init__(self, expected: CType) -> None:
        self.expected, target = expected, expected.target
        self.target = None if target is None or target.kind in ("void", "unknown") else target
        self.is_read = target is not None and target.is_const
        self.dtypes: set[object] = set()
        """The keys of the dtypes that have been found to fit."""

    def convert(self, value: object) -> Argument:
        if isinstance(value, ArrayBase):
            memory, ptr, layout = value._resource or value._live(), value._ptr, value._layout
        elif value is None:
            return _NULL
        elif isinstance(value, KernelArgument):
            return value._as_argument(self.expected)
        else:
            memory, ptr, layout = _foreign_span(value)
        if (target := self.target) is not None:
            if layout.read_key not in self.dtypes:
                _check_elements(target, layout.dtype)
                self.dtypes.add(element_key(layout.dtype))
            if ptr % target.alignment and layout.size:
                raise ValueError(
                    f"the array's address is not a multiple of {target.alignment}, as this type needs"
                )
        if not layout.is_contiguous:
            raise ValueError(
                f"the array is not contiguous (shape {layout.shape}, strides {layout.strides}); pass a copy"
            )
        if self.is_read:
            return ptr.to_bytes(8, "little"), (memory,), ()
        if layout.is_readonly:
            raise ValueError("the array is read-only, but the kernel may write through this pointer")
        return ptr.to_bytes(8, "little"), (), (memory,)


def _foreign_span(value: object) -> Span:
    span = None if isinstance(value, numbers.Number) else foreign_span(value)
    if span is None:
        hint = ""
        if isinstance(value, numbers.Integral):
            hint = "; an integer is never a pointer (see Array.unsafe_from_pointer)"
        elif hasattr(value, "__len__"):
            hint = " on the host; copy it with stream.to_device() first"
        raise TypeError(f"expected a GPU array, got {_kind(value)}{hint}")
    return span


def element_dtypes(target: CType) -> list[DType]:
    """The dtypes of the arrays that a pointer to a scalar, a vector or a pointer takes."""
    if target.kind == "pointer":
        return [np.dtype(np.uint64), np.dtype(np.int64)]
    dtype = as_dtype(target.dtype)
    if target.spelling.removeprefix("const ") == "char":
        return [dtype, np.dtype(np.uint8), np.dtype("S1")]
    if target.lanes == 2 and dtype in (np.float32, np.float64):  # cuComplex is float2.
        return [dtype, np.dtype(f"c{target.size}")]
    if dtype.kind == "c":
        return [dtype, np.dtype(f"f{target.size // 2}")] if "2" in target.spelling else [dtype]
    return [dtype]


def _check_elements(target: CType, dtype: DType) -> None:
    if target.kind in ("struct", "tensor_map"):
        _check_struct(target, dtype)
    elif dtype not in (accepted := element_dtypes(target)):
        raise TypeError(f"expected an array of {accepted[0]}, got {dtype}")


@functools.lru_cache(256)
def _check_struct(expected: CType, dtype: DType) -> None:
    if dtype.type is not np.void and dtype.fields is None:
        raise TypeError(f"expected a structured dtype of {expected.size} bytes, got {dtype}")
    if dtype.itemsize != expected.size:
        raise TypeError(
            f"the C type has {expected.size} bytes, but {dtype} has {dtype.itemsize}; "
            "np.dtype(..., align=True) pads as C does"
        )
    if dtype.fields is None:
        return
    alignment = alignment_of(dtype)
    # C may ask for more than NumPy can say: through alignas, or for a field that is a vector.
    is_explained = expected.alignment > 8 or any(
        field[0].shape and field[0].itemsize % expected.alignment == 0 for field in dtype.fields.values()
    )
    if alignment > expected.alignment > 1 or (alignment < expected.alignment and not is_explained):
        raise TypeError(
            f"the C type is aligned to {expected.alignment} bytes, but the fields of {dtype} to {alignment}; "
            f"if the two do match, view the data as 'V{expected.size}'"
        )


def _struct(expected: CType, value: object) -> bytes:
    if isinstance(value, ctypes.Structure | ctypes.Union):
        found = ctypes.sizeof(value), ctypes.alignment(value)
        if found[0] != expected.size or found[1] != min(expected.alignment, max(found[1], 8)):
            raise TypeError(
                f"the C type has size {expected.size} and alignment {expected.alignment}, "
                f"but {type(value).__name__} has {found[0]} and {found[1]}"
            )
        return bytes(value)
    if isinstance(value, bytes):
        if len(value) == expected.size:
            return value
        value = np.void(value)
    if not (isinstance(value, np.void | np.ndarray) and value.size == 1):
        raise TypeError(f"expected a NumPy structured scalar or a ctypes.Structure, got {_kind(value)}")
    _check_struct(expected, as_dtype(value.dtype))
    return value.tobytes()


def _vector(expected: CType, value: Any) -> bytes:
    dtype = as_dtype(expected.dtype)
    if isinstance(value, complex | np.complexfloating) and expected.lanes == 2:
        value = (value.real, value.imag)
    if not isinstance(value, tuple | list | np.ndarray) or len(value) != expected.lanes:
        raise TypeError(f"expected a tuple of {expected.lanes} numbers, got {_kind(value)}")
    return b"".join(_scalar(dtype, lane) for lane in value).ljust(expected.size, b"\0")


def _scalar(dtype: DType, value: Any) -> bytes:
    if dtype.kind in "biu":
        try:
            number = int(value) if isinstance(value, np.bool_) else operator.index(value)
        except TypeError:
            raise TypeError(f"expected an integer, got {_kind(value)}") from None
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= number <= high:
            raise ValueError(f"{number} is out of range ({low} to {high})")
        return number.to_bytes(dtype.itemsize, "little", signed=low < 0)
    if dtype.kind == "c" and isinstance(value, numbers.Complex):
        part = np.dtype(f"f{dtype.itemsize // 2}")
        return _scalar(part, value.real) + _scalar(part, value.imag)
    is_small_float = isinstance(value, np.generic) and type(value).__module__ == "ml_dtypes"
    if not (isinstance(value, numbers.Real) or is_small_float):
        raise TypeError(f"expected a {'number' if dtype.kind == 'c' else 'real number'}, got {_kind(value)}")
    try:
        if dtype.type.__module__ == "numpy":
            return struct.pack("<" + dtype.char, value)
        if math.isfinite(value) and abs(float(value)) > float(sys.modules["ml_dtypes"].finfo(dtype).max):
            raise OverflowError
        return np.array(float(value), dtype).tobytes()
    except (OverflowError, struct.error):
        raise ValueError(f"{value} is out of range for {dtype}") from None


def _unknown(expected: CType, value: Any) -> Argument:
    """A parameter of which only the size is known."""
    if isinstance(value, int | float | complex) and not isinstance(value, np.generic):
        if expected.dtype is None:
            raise TypeError(
                "this binary does not tell the parameter's type, so a Python number is ambiguous; "
                "pass a NumPy scalar, such as np.int32(n)"
            )
        return _scalar(as_dtype(expected.dtype), value), (), ()
    if isinstance(value, np.generic | ctypes.Structure | ctypes.Union | bytes):
        argument: Argument = (value.tobytes() if isinstance(value, np.generic) else bytes(value)), (), ()
    else:
        argument = _Pointer(expected).convert(value)
    if len(argument[0]) != expected.size:
        raise TypeError(f"expected {expected.size} bytes, got {len(argument[0])} from {_kind(value)}")
    return argument


def _kind(value: object) -> str:
    name = type(value).__name__
    return f"{name} of length {len(value)}" if isinstance(value, tuple | list) else name
