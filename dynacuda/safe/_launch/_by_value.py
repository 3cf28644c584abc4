"""Structs and vectors as a kernel's arguments."""

from __future__ import annotations

import ctypes
import numbers
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._errors import ClosedError
from .._allocation._dtypes import as_dtype
from .._compiler._signature import CType, Field
from .._core._interrupts import is_interrupt
from .._core._resource import Resource
from ._conversion import Argument, Converter, KernelArgument, refusal_in
from ._numbers import kind_of, pack_number
from ._records import check_ctypes, check_dtype
from ._structs import CONTAINERS, Members, elements


class ByValue:
    """A struct or a vector, by value."""

    def __init__(self, expected: CType, converter: Callable[[CType], Converter]) -> None:
        self.converter = converter
        self.expected = expected
        self.fitting: set[object] = set()
        """The dtypes and ctypes classes that have been found to fit."""
        self.members: tuple[Members, dict[str, Converter]] | None = None
        self.doubt: str | None = None
        """The warning that the first short tuple gets."""

    def convert(self, value: Any) -> Argument:
        expected = self.expected
        if isinstance(value, np.void | np.ndarray) and value.size == 1 and value.dtype.kind == "V":
            if value.dtype not in self.fitting:
                check_dtype(expected, value.dtype)
                self.fitting.add(value.dtype)
            return value.tobytes(), (), ()
        if isinstance(value, ctypes.Structure | ctypes.Union):
            if type(value) not in self.fitting:
                check_ctypes(expected, type(value))
                self.fitting.add(type(value))
            return bytes(value), (), ()
        if isinstance(value, bytes):
            if len(value) != expected.size:
                raise TypeError(f"the C type has {expected.size} bytes, but the value has {len(value)}")
            return value, (), ()
        if isinstance(value, KernelArgument):
            return value._as_argument(expected)
        if expected.kind == "vector":
            return _vector(expected, value), (), ()
        if isinstance(value, CONTAINERS) and (
            expected.fields is not None or (expected.size, len(value)) == (1, 0)
        ):
            return self._fill(value)
        if _is_int128(expected):
            return _int128(expected, value), (), ()
        if expected.fields is None:
            raise TypeError(
                f"the fields of {expected.spelling} are not known, so expected a NumPy structured scalar, "
                f"a ctypes.Structure or bytes, got {kind_of(value)}"
            )
        names = ", ".join(field.name for field in expected.fields)
        ways = f"a dict or a tuple of its fields ({names}), " if names else "() for this empty struct, "
        raise TypeError(
            f"expected {ways}a NumPy structured scalar or a ctypes.Structure, got {kind_of(value)}"
        )

    def _fill(self, value: Any) -> Argument:
        if self.members is None:
            fields = self.expected.fields or ()
            members = Members(self.expected)
            self.doubt = members.doubt()
            self.members = members, {field.name: self._converter_of(field.type) for field in fields}
        members, converters = self.members
        data = bytearray(self.expected.size)
        reads: list[Resource] = []
        writes: list[Resource] = []
        for field, member in members.match(value):
            if field.shape and (whole := _whole_array(field, member)) is not None:
                data[field.offset : field.offset + field.size] = whole
                continue
            for name, at, item in elements(field, member):
                try:
                    packed, read, written = converters[field.name](item)
                    if field.bits is not None:
                        packed = _with_bits(field, packed, data[at : at + field.size])
                except (TypeError, ValueError, ClosedError) as error:
                    if is_interrupt(error):
                        raise
                    raise refusal_in(f"field {name!r}", error) from None
                if not field.is_empty:
                    data[at : at + len(packed)] = packed
                # The first array chooses the stream, and a launch looks at an argument's reads first.
                reads += read or (() if reads else written)
                writes += written
        if self.doubt and type(value) in (tuple, list) and len(value) < len(members.positional):
            warnings.warn(self.doubt, RuntimeWarning, stacklevel=1)
            self.doubt = None
        return bytes(data), reads, writes

    def _converter_of(self, member: CType) -> Converter:
        convert = self.converter(member)
        if member.kind != "scalar" or member.fields is None:
            return convert
        fill = ByValue(member, self.converter)._fill  # It is a complex number of the user's own.
        return lambda value: fill(value) if isinstance(value, CONTAINERS) else convert(value)


def _whole_array(field: Field, value: object) -> bytes | None:
    """The bytes of an array member that needs no conversion, element by element."""
    if field.type.kind != "scalar":
        return None
    if isinstance(value, bytes) and field.type.size == 1 and len(field.shape) == 1:
        if len(value) > field.size:
            raise ValueError(f"field {field.name!r}: {len(value)} bytes do not fit in {field.size}")
        return value.ljust(field.size, b"\0")
    if (
        isinstance(value, np.ndarray)
        and value.shape == field.shape
        and value.dtype == as_dtype(field.type.dtype)
    ):
        return value.tobytes()
    return None


def _with_bits(field: Field, packed: bytes, around: bytearray) -> bytes:
    """`around`, with the number that `packed` holds put into the bit-field."""
    start, width = field.bits or (0, 0)
    is_signed = _is_signed(field.type)
    number = int.from_bytes(packed, "little", signed=is_signed)
    low = -(1 << width - 1) if is_signed else 0
    # An enumeration's sign is the compiler's choice.
    is_builtin = field.type.spelling.rpartition(" ")[2] in ("char", "short", "int", "long", "__int128")
    high = (1 << width) - 1 + low * is_builtin
    if not low <= number <= high:
        raise ValueError(f"{number} is out of range ({low} to {high})")
    return (int.from_bytes(around, "little") | number % (1 << width) << start).to_bytes(len(around), "little")


def _is_int128(ctype: CType) -> bool:
    return ctype.spelling.rpartition(" ")[2] == "__int128"


def _is_signed(ctype: CType) -> bool:
    return "unsigned" not in ctype.spelling if _is_int128(ctype) else (ctype.dtype or "").startswith("int")


def _int128(expected: CType, value: Any) -> bytes:
    """NumPy has no such number, so the type counts as a struct."""
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"expected an integer, got {kind_of(value)}")
    low = -(1 << 127) * _is_signed(expected)
    if not low <= int(value) < low + (1 << 128):
        raise ValueError(f"{value} is out of range for {expected.spelling}")
    return int(value).to_bytes(16, "little", signed=low < 0)


def _vector(expected: CType, value: Any) -> bytes:
    dtype, names = as_dtype(expected.dtype), "xyzw"[: expected.lanes]
    if isinstance(value, complex | np.complexfloating) and expected.lanes == 2:
        value = (value.real, value.imag)
    elif isinstance(value, Mapping) and value.keys() == set(names):
        value = [value[name] for name in names]
    is_sequence = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)
    if not is_sequence or len(value) != expected.lanes:
        raise TypeError(f"expected a tuple of {expected.lanes} numbers, got {kind_of(value)}")
    return b"".join(pack_number(dtype, lane) for lane in value).ljust(expected.size, b"\0")
