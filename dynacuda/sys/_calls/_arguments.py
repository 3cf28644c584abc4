"""What a checked call accepts for a pointer, a handle or a struct."""

from __future__ import annotations

import ctypes

from ..._signals import unless_interrupt
from .._declared._host_memory import allocator, array_of
from .._declared._types import ffi
from . import _values
from ._out import Out

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._declared._declarations import Declarations, Function

    Reader = Callable[[Any], Any] | None

_BYTES = ffi.typeof("char[]")
_typeof = ffi.typeof


def describe(function: Function, index: int) -> str:
    parameter = function.parameters[index]
    return f"{function.name}, argument {index + 1} ({f'{parameter.type} {parameter.name}'.strip()})"


def reader(item: Any) -> Reader:
    """How to get the Python value of `slot[0]`, whose type is `item`. None if it is right as it is."""
    if item.kind == "pointer" and item.item.cname == "char":
        return lambda slot: ffi.string(slot[0]).decode(errors="replace") if slot[0] else None
    if item.kind == "function" or (item.kind == "pointer" and item.item.kind == "void"):
        uintptr = ffi.typeof("uintptr_t")
        return lambda slot: int(ffi.cast(uintptr, slot[0]))
    if item.kind == "array":
        return lambda slot: list(slot[0])  # cffi's inner array would not keep the slot alive.
    return None


class Argument:
    """One parameter of a function."""

    def __init__(self, api: Declarations, function: Function, index: int) -> None:
        self.api, self.function, self.index = api, function, index
        self.ctype = function._ctype.args[index]
        self.spelling = ""

    def refuse(self, why: object, kind: type[Exception] = TypeError) -> Exception:
        return kind(f"{describe(self.function, self.index)}: {why}")

    def plain_spelling(self) -> str:
        self.spelling = self.spelling or self.api._plain_spelling(self.function.parameters[self.index].type)
        return self.spelling

    def adapt(self, value: Any) -> Any:
        """For a handle, or for a struct that is passed by value."""
        return self._adapted(self.ctype, value, self.plain_spelling())

    def _adapted(self, ctype: Any, value: Any, spelling: str) -> Any:
        try:
            return _values.adapted(ctype, value, spelling, self.api._spelled_fields)
        except unless_interrupt(TypeError, ValueError, OverflowError, KeyError) as error:
            raise self.refuse(error.args[0], type(error)) from None


class Pointer(Argument):
    """A parameter that is a pointer."""

    def __init__(self, api: Declarations, function: Function, index: int) -> None:
        super().__init__(api, function, index)
        self.is_const = function.parameters[index]._is_const
        self.item: Any = self.ctype.item if self.ctype.kind == "pointer" else None
        try:
            self.size = ffi.sizeof(self.item) if self.item else 0
        except unless_interrupt(ValueError, TypeError, ffi.error):  # void, or a struct that is only declared.
            self.size = 0
        self.is_text = self.item is not None and self.item.cname == "char"
        self.takes_bytes = self.is_text or (self.item is not None and self.item.kind == "void")
        self.buffer_types: set[type] = set()  # Those that got past the other cases before.
        self.holds_one = self.size > 0 and not self.is_text and not self.is_const
        self.is_record = self.size > 0 and self.ctype.item.kind in ("struct", "union")

    def convert(self, value: Any, slots: list[tuple[Any, Reader]]) -> Any:
        """The cffi argument for a value. An `OUT` is also added to `slots`."""
        if value is None:
            return ffi.NULL
        if type(value) in self.buffer_types:
            return self._buffer(value)
        if isinstance(value, ffi.CData):
            return (
                self._shared_record(value) if self.is_record and _typeof(value) is not self.ctype else value
            )
        if isinstance(value, Out):
            slots.append(self._slot(value._count))
            return slots[-1][0]
        if isinstance(value, bool):
            raise self.refuse("a bool is not an address")
        if hasattr(type(value), "handle") and isinstance(own := self.adapt(value), ffi.CData):
            return own
        if _values.is_address(value):
            if not 0 <= value < 2**64:
                raise self.refuse(f"{value} is not an address", OverflowError)
            return ffi.cast(self.ctype, value.__index__())
        if isinstance(value, (ctypes.c_void_p, ctypes.c_char_p, ctypes._Pointer, ctypes._CFuncPtr)):  # type: ignore[attr-defined]
            raise self.refuse("a ctypes pointer could mean its value or its own address. Pass an int")
        if self.item is None:
            raise self.refuse(
                "it takes an address or None. Wrap a Python function with the library's callback()"
            )
        if isinstance(value, str):
            if not self.is_const or self.item.cname not in ("char", "wchar_t"):
                raise self.refuse("only a const char * takes a str")
            return self._encode(value) if self.is_text else value
        if isinstance(value, (list, tuple)):
            return self._sequence(value)
        if isinstance(value, dict) and self.is_record:
            if not self.is_const:
                raise self.refuse(
                    "what the function writes into a dict would be lost. Make the struct with new()"
                )
            return self._sequence([value])
        return self._buffer(value)

    def _shared_record(self, value: Any) -> Any:
        """Takes a struct that was made with another library's `new`."""
        given = _typeof(value)
        if given.kind in ("pointer", "array") and given.item is not self.item:  # noqa: SIM102
            if _values.is_same_record(self.item, given.item):
                # The destructor's reference keeps a temporary alive for the call.
                return ffi.gc(ffi.cast(self.ctype, value), lambda _: value)
        return value

    def _encode(self, text: str) -> bytes:
        if "\0" in text:
            raise self.refuse("C would cut this string short at its null character", ValueError)
        return text.encode(errors="surrogateescape")

    def _sequence(self, values: list[Any] | tuple[Any, ...]) -> Any:
        """cffi copies a list into an array for the length of the call, and the list keeps strings alive."""
        item = self.item
        if not self.size:
            raise self.refuse("the type of a list's elements is unknown here. Pass a buffer")
        if item.kind != "pointer" and all(type(value) in (int, float) for value in values):
            return list(values)
        spelling = self.api._plain_spelling(self.plain_spelling().rpartition("*")[0].strip())

        def element(value: Any) -> Any:
            if isinstance(value, (str, bytes)) and item.kind == "pointer":
                return ffi.new("char[]", self._encode(value) if isinstance(value, str) else value)
            if item.kind == "pointer" and (value is None or isinstance(value, int)):
                return ffi.cast(item, value or 0)
            return self._adapted(item, value, spelling)

        return [element(value) for value in values]

    def _buffer(self, value: Any) -> Any:
        try:
            data = ffi.from_buffer(_BYTES, value, not self.is_const)
        except unless_interrupt(TypeError):
            raise self.refuse(
                f"it takes an address, a buffer, cffi data, None or OUT, not {type(value).__name__}"
            ) from None
        except unless_interrupt(BufferError, ValueError) as error:
            wanted = "contiguous" if self.is_const else "contiguous and writable, not read-only"
            raise self.refuse(f"the buffer must be {wanted} ({error})") from None
        if 0 < len(data) < self.size:
            raise self.refuse(
                f"the buffer has {len(data)} bytes, and one element takes {self.size}", ValueError
            )
        self.buffer_types.add(type(value))
        return data if self.takes_bytes else ffi.from_buffer(self.ctype, value)

    def _slot(self, count: int | None) -> tuple[Any, Reader]:
        item = self.item
        if self.is_const or item is None:
            raise self.refuse("the function does not write there, so it cannot be OUT")
        if count is None and self.holds_one:  # An unpickled OUT. Checked calls deal with OUT itself inline.
            return allocator(item)(self.ctype), reader(item)
        if count is None:
            raise self.refuse("OUT needs a size here. Write OUT(n)")
        if self.is_text:
            return ffi.new("char[]", count + 1), lambda slot: ffi.string(slot).decode(errors="replace")
        if not self.size:
            return ffi.new("char[]", count), lambda slot: ffi.buffer(slot)[:]
        array = allocator(item)(array_of(item), count)
        if item.kind in ("struct", "union"):
            return array, lambda slot: slot  # Its elements do not keep it alive.
        read = reader(item)
        return array, lambda slot: [read([value]) for value in slot] if read else list(slot)
