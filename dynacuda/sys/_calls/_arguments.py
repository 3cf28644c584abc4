"""What a checked call accepts for a pointer, and `OUT`."""

from __future__ import annotations

import ctypes

from ..._public_names import public
from .._declared._host_memory import allocator, array_of
from .._declared._types import ffi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, Protocol

    from .._declared._declarations import Function

    Reader = Callable[[Any], Any] | None

    class Outs(Protocol):
        """`OUT(n)`, which the stubs tell from `OUT` by `_is_one`."""

        _is_one: Literal[False]


_BYTES = ffi.typeof("char[]")


@public(".sys")
class Out:
    """Stands for a pointer that a checked call should allocate, and return the contents of.

    `OUT` is one value. `OUT(n)` is a list of n, a string in n bytes, or n bytes for `void *`.
    """

    __slots__ = ("_count",)
    _is_one: Literal[True]  # For type checkers alone.

    def __init__(self, count: int | None = None) -> None:
        self._count = count

    def __call__(self, count: int) -> Outs:
        if not hasattr(count, "__index__"):
            raise TypeError(f"OUT(n) takes a number of elements, not {count!r}.")
        if count < 0:
            raise ValueError(f"OUT({count}): the number of elements cannot be negative.")
        return Out(count.__index__())  # type: ignore[return-value]

    def __reduce__(self) -> str | tuple[Any, ...]:
        from copy import copy

        if self._count is not None:
            return OUT, (self._count,)
        # Older pickles give an equal object, which a name cannot stand for. Copying OUT gives OUT itself.
        return "OUT" if self is OUT else (copy, (OUT,))

    def __repr__(self) -> str:
        return "OUT" if self._count is None else f"OUT({self._count})"


OUT = Out()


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


class Pointer:
    """One pointer parameter of a function."""

    def __init__(self, function: Function, index: int) -> None:
        self.function, self.index = function, index
        self.ctype = function._ctype.args[index]
        self.is_const = function.parameters[index]._is_const
        self.item: Any = self.ctype.item if self.ctype.kind == "pointer" else None
        try:
            self.size = ffi.sizeof(self.item) if self.item else 0
        except (ValueError, TypeError, ffi.error):  # void, or a struct that is only declared.
            self.size = 0
        self.is_text = self.item is not None and self.item.cname == "char"
        self.takes_bytes = self.is_text or (self.item is not None and self.item.kind == "void")
        self.buffer_types: set[type] = set()  # Those that got past the other cases before.
        self.holds_one = self.size > 0 and not self.is_text and not self.is_const

    def refuse(self, why: str, kind: type[Exception] = TypeError) -> Exception:
        return kind(f"{describe(self.function, self.index)}: {why}")

    def convert(self, value: Any, slots: list[tuple[Any, Reader]]) -> Any:
        """The cffi argument for a value. An `OUT` is also added to `slots`."""
        if value is None:
            return ffi.NULL
        if type(value) in self.buffer_types:
            return self._buffer(value)
        if isinstance(value, ffi.CData):
            return value
        if isinstance(value, Out):
            slots.append(self._slot(value._count))
            return slots[-1][0]
        if isinstance(value, bool):
            raise self.refuse("a bool is not an address")
        if hasattr(value, "__index__") and not hasattr(value, "__len__"):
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
        return self._buffer(value)

    def _encode(self, text: str) -> bytes:
        if "\0" in text:
            raise self.refuse("C would cut this string short at its null character", ValueError)
        return text.encode(errors="surrogateescape")

    def _sequence(self, values: list[Any] | tuple[Any, ...]) -> list[Any]:
        """cffi copies a list into an array for the length of the call, and the list keeps strings alive."""
        item = self.item
        if not self.size:
            raise self.refuse("the type of a list's elements is unknown here. Pass a buffer")
        if item.kind != "pointer":
            return list(values)

        def element(value: Any) -> Any:
            if isinstance(value, (str, bytes)):
                return ffi.new("char[]", self._encode(value) if isinstance(value, str) else value)
            return ffi.cast(item, value or 0) if value is None or isinstance(value, int) else value

        return [element(value) for value in values]

    def _buffer(self, value: Any) -> Any:
        try:
            data = ffi.from_buffer(_BYTES, value, not self.is_const)
        except TypeError:
            raise self.refuse(
                f"it takes an address, a buffer, cffi data, None or OUT, not {type(value).__name__}"
            ) from None
        except (BufferError, ValueError) as error:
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
