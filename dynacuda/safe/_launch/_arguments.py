"""Checking a launch's arguments against the kernel's signature, and turning them into bytes."""

from __future__ import annotations

import ctypes
import functools
import numbers
import operator
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._errors import ClosedError
from .._allocation._array_base import ArrayBase
from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import element_key
from .._allocation._span import Span
from .._compiler._signature import CType, Signature
from .._core._interrupts import is_interrupt
from .._interop._foreign_arrays import foreign_span
from ._conversion import Argument, Converter, KernelArgument, refusal_in
from ._numbers import CODES, kind_of, pack_number
from ._structs import CONTAINERS, Members, elements
from ._waivers import Waived

_NOT_WAIVED = Waived(None)
_NULL: Argument = bytes(8), (), ()
_RAW = (np.generic, ctypes.Structure, ctypes.Union, bytes)


class HeldArray(NamedTuple):
    """A pointer within one argument."""

    offset: int
    path: str
    """Empty for the argument itself, or else such as `.rows[1]`."""
    span: Span | None
    """`None` for a null pointer."""
    is_written: bool
    pointer: CType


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
        raise refusal_in(describe(signature, len(arguments)), error) from None
    return arguments


def converter(expected: CType) -> Converter:
    """The check for one parameter or member, with all that can be worked out beforehand."""
    if expected.is_inferred:
        return functools.partial(_inferred, expected, converter(replace(expected, is_inferred=False)))
    if expected.kind == "pointer":
        return _function_address if _is_function_pointer(expected) else _Pointer(expected).convert
    if expected.kind in ("struct", "vector"):
        from ._by_value import ByValue

        return ByValue(expected, converter).convert
    code = CODES.get(expected.dtype or "") if expected.kind == "scalar" else None
    if code is None or code == "?":
        return functools.partial(_convert, expected)
    pack = struct.Struct("<" + code).pack
    kind: type = float if code in "efd" else int
    limits: Any = (np.finfo if kind is float else np.iinfo)(expected.dtype)
    low, high = kind(limits.min), kind(limits.max)

    def number(value: Any) -> Argument:
        return (
            (pack(value), (), ())
            if type(value) is kind and low <= value <= high
            else _convert(expected, value)
        )

    return number


def _convert(expected: CType, value: Any) -> Argument:
    if isinstance(value, KernelArgument):
        return value._as_argument(expected)
    if expected.kind == "scalar":
        return pack_number(as_dtype(expected.dtype), value), (), ()
    if expected.kind == "tensor_map":
        raise TypeError(f"expected a tensor map from dynacuda.safe.tma, got {kind_of(value)}")
    return _unknown(expected, value)


def arrays_in(expected: CType, value: Any, path: str = "", offset: int = 0) -> Iterator[HeldArray]:
    """The pointers in an argument that has passed its converter. A raw address is not among them."""
    if expected.kind == "struct" and isinstance(value, CONTAINERS):
        for field, member in Members(expected).match(value):
            if field.type.kind in ("pointer", "struct"):
                for name, at, item in elements(field, member):
                    yield from arrays_in(field.type, item, f"{path}.{name}", offset + at)
    elif expected.kind in ("pointer", "unknown") and not _is_function_pointer(expected):
        array = value.array if isinstance(value, Waived) else value
        is_written = expected.target is None or not expected.target.is_const
        if array is None:
            yield HeldArray(offset, path, None, is_written, expected)
        elif isinstance(array, ArrayBase):
            yield HeldArray(offset, path, array._span(), is_written, expected)
        elif not isinstance(array, (*_RAW, numbers.Number, KernelArgument, *CONTAINERS)):
            yield HeldArray(offset, path, _foreign_span(array), is_written, expected)


class _Pointer:
    __slots__ = ("expected", "target", "is_read", "dtypes")

    def __init__(self, expected: CType) -> None:
        self.expected, target = expected, expected.target
        self.target = None if target is None or target.kind in ("void", "unknown") else target
        self.is_read = target is not None and target.is_const
        self.dtypes: set[object] = set()
        """The keys of the dtypes that have been found to fit."""

    def convert(self, value: object) -> Argument:
        waived = _NOT_WAIVED
        if type(value) is Waived:
            waived, value = value, value.array
        if isinstance(value, ArrayBase):
            memory, ptr, layout = value._resource or value._live(), value._ptr, value._layout
        elif value is None:
            return _NULL
        elif isinstance(value, KernelArgument):
            return value._as_argument(self.expected)
        else:
            memory, ptr, layout = _foreign_span(value)
        if (target := self.target) is not None:
            if not (waived.any_dtype or (layout.read_key or element_key(layout.dtype)) in self.dtypes):
                _check_elements(target, layout.dtype)
                self.dtypes.add(element_key(layout.dtype))
            if ptr % target.alignment and layout.size:
                raise ValueError(
                    f"the array's address is not a multiple of {target.alignment}, as this type needs"
                )
        if not (layout.is_contiguous or waived.any_strides):
            raise ValueError(
                f"the array is not contiguous (shape {layout.shape}, strides {layout.strides}); "
                "pass a copy, or dynacuda.strided(array) if the kernel knows the strides"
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
        elif isinstance(value, Mapping):
            hint = "; for a pointer to structs, upload records of the target's .numpy_dtype"
        elif hasattr(value, "__len__"):
            hint = " on the host; copy it with stream.to_device() first"
        raise TypeError(f"expected a GPU array, got {kind_of(value)}{hint}")
    return span


def element_dtypes(target: CType) -> list[DType]:
    """The dtypes of the arrays that a pointer to a scalar, a vector or a pointer takes."""
    if target.kind == "pointer":
        return [np.dtype(np.uint64), np.dtype(np.int64)]
    dtype = as_dtype(target.dtype)
    if set(target.spelling.split()) - {"const", "volatile"} == {"char"}:  # Which is unsigned on Arm.
        return [np.dtype(np.int8), np.dtype(np.uint8), np.dtype("S1")]
    if target.lanes == 2 and dtype in (np.float32, np.float64):  # cuComplex is float2.
        return [dtype, np.dtype(f"c{target.size}")]
    if dtype.kind == "c":
        return [dtype, np.dtype(f"f{target.size // 2}")] if "2" in target.spelling else [dtype]
    return [dtype]


def _check_elements(target: CType, dtype: DType) -> None:
    has_lanes = target.lanes > 1 or (target.dtype or "").startswith("complex")
    try:
        if target.kind in ("struct", "tensor_map") and dtype.type is not np.void and dtype.names is None:
            from .._compiler._types import atomic_dtype  # Which would slow the first launch of any kernel.

            if (number := atomic_dtype(target)) is None:
                _check_records(target, dtype)
            elif dtype != as_dtype(number):
                raise TypeError(f"expected an array of {number}, got {dtype}")
        elif target.kind in ("struct", "tensor_map") or (has_lanes and dtype.names is not None):
            _check_records(target, dtype)
        elif dtype not in (accepted := element_dtypes(target)):
            raise TypeError(f"expected an array of {accepted[0]}, got {dtype}")
    except TypeError as error:
        if is_interrupt(error):
            raise
        raise TypeError(f"{error}; to pass its bytes as they are, use dynacuda.reinterpret(array)") from None


def _check_records(target: CType, dtype: DType) -> None:
    from ._records import check_dtype

    check_dtype(target, dtype)


def _is_function_pointer(ctype: CType) -> bool:
    target = ctype.target
    return target is not None and target.kind == "unknown" and target.spelling.endswith(")")


def _function_address(value: Any) -> Argument:
    if value is None:
        return _NULL
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if isinstance(value, bool) or not isinstance(value, int | np.uint64 | np.int64):
        raise TypeError(
            f"expected the address of a device function, got {kind_of(value)}. Store it in a __device__ "
            "variable of this program, and pass program.get_global(name, 'uint64').to_numpy()[0]"
        )
    return pack_number(np.dtype(np.uint64), value), (), ()


def _inferred(expected: CType, convert: Converter, value: Any) -> Argument:
    """Code from elsewhere also takes a value's raw bits, unless its symbol shows them to be another kind."""
    if isinstance(value, np.generic) and value.itemsize == expected.size:
        is_wide_float = expected.kind == "scalar" and expected.dtype in ("float32", "float64")
        is_raw = value.dtype.type is np.void and expected.kind != "vector"
        is_small_float = (
            expected.kind == "scalar" and "float" in (expected.dtype or "") and value.dtype.kind == "i"
        )
        if is_raw or (value.dtype.kind in "iu" and not (is_wide_float or is_small_float)):
            return value.tobytes(), (), ()
    elif isinstance(value, _RAW[1:]) and expected.kind != "vector":
        return _unknown(expected, value)
    return convert(value)


def _unknown(expected: CType, value: Any) -> Argument:
    """A parameter of which only the size is known, and perhaps whether PTX declares it a float."""
    is_float = (expected.dtype or "").startswith("float")
    if isinstance(value, int | float | complex) and not isinstance(value, np.generic):
        if not is_float:
            raise TypeError(
                "this binary does not tell the parameter's type, so a Python number is ambiguous; pass a "
                "NumPy scalar, such as np.int32(n), or give load_program the kernel's signature"
            )
        return pack_number(as_dtype(expected.dtype), value), (), ()
    if is_float and not isinstance(value, (np.void, *_RAW[1:])):
        return pack_number(as_dtype(expected.dtype), value), (), ()
    if expected.dtype is not None and isinstance(value, np.float32 | np.float64):
        raise TypeError(f"the PTX declares an integer or a pointer, got {kind_of(value)}")
    if isinstance(value, _RAW):
        argument: Argument = (value.tobytes() if isinstance(value, np.generic) else bytes(value)), (), ()
    elif isinstance(value, CONTAINERS) and (expected.size, len(value)) == (1, 0):
        argument = b"\0", (), ()
    else:
        argument = _Pointer(expected).convert(value)
    if len(argument[0]) != expected.size:
        raise TypeError(f"expected {expected.size} bytes, got {len(argument[0])} from {kind_of(value)}")
    return argument
