"""The bases of the handle and struct classes, and the enums."""

from __future__ import annotations

import ctypes
import enum
import textwrap
from typing import Any, ClassVar, NoReturn, Self

from ._memory import Block, Pointer, as_integer, buffer_pointer, pointer_to

BLANK: Any = ctypes.c_int.__new__
"""Makes a zeroed handle of any class without running Python code."""


class Handle:
    """A C handle or a named integer, such as `CUstream` or `CUdeviceptr`.

    Each is also a ctypes integer, so a call passes it, or writes into it, with no conversion.
    """

    _family: ClassVar[str]  # Handles of one family compare by value: `cudaStream_t` is a `CUstream`.
    _limits: ClassVar[tuple[int, int]]
    _is_pointer: ClassVar[bool]
    _owner: object
    value: int

    def __new__(cls, init_value: Any = 0, _ptr: int = 0) -> Self:
        handle: Self = cls.from_address(_ptr) if _ptr else BLANK(cls)  # type: ignore[attr-defined]
        if init_value and not (_ptr and cls._is_pointer):
            handle.value = as_integer(init_value, *cls._limits)
        return handle

    def __init__(self, init_value: Any = 0, _ptr: int = 0) -> None:
        pass

    def getPtr(self) -> int:
        """The address at which the value is stored."""
        return ctypes.addressof(self)  # type: ignore[arg-type]

    def __index__(self) -> int:
        return self.value

    __int__ = __index__

    def __bool__(self) -> bool:
        return True  # Even for device 0 and the null stream.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and (self._family, self.value) == (other._family, other.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.value,)

    def __repr__(self) -> str:
        return f"<{self._family} {hex(self.value) if self._is_pointer else self.value}>"


class Struct:
    """A C struct or union, with a property for each field. `_ptr` makes a view of one that exists."""

    __slots__ = ("_address", "_owner")
    _tag: ClassVar[str]
    _size: ClassVar[int]
    _fields: ClassVar[tuple[str, ...]]
    _pointers: ClassVar[dict[str, int]]  # The offsets of the fields that are pointers.
    _ones: ClassVar[tuple[int, ...]]  # The offsets of the `dim3` members, which start as 1.

    def __init__(self, _ptr: int = 0) -> None:
        self._owner = Block(0 if _ptr else self._size)
        self._address = as_integer(_ptr) or self._owner.address
        for offset in () if _ptr else self._ones:
            ctypes.c_uint.from_address(self._address + offset).value = 1

    def getPtr(self) -> int:
        """The address of the struct."""
        return self._address

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} may hold addresses, so it cannot be copied or pickled.")

    def __repr__(self) -> str:
        lines = []
        for name in self._fields:
            if name in self._pointers:  # Not followed: in a union it may be another member's bytes.
                value = hex(ctypes.c_uint64.from_address(self._address + self._pointers[name]).value)
            else:
                value = getattr(self, name)
            if isinstance(value, Struct):
                lines.append(f"{name} :\n{textwrap.indent(repr(value), '    ')}")
            else:
                lines.append(f"{name} : {value}")
        return "\n".join(lines)


class Members(dict[int, Any]):
    """An enum's members by value. A library newer than its declarations may give a value with no name."""

    def __init__(self, cls: type[enum.IntEnum]) -> None:
        super().__init__((member.value, member) for member in cls)
        self.cls = cls

    def __missing__(self, value: int) -> enum.IntEnum:
        member = int.__new__(self.cls, value)
        member._name_, member._value_ = f"UNKNOWN_{value}", value
        return member


def is_integer(value: Any) -> bool:
    """Whether this stands for one whole number. An array does not, even if it has only one element."""
    if hasattr(value, "__len__"):
        return False
    return hasattr(value, "__index__") or (hasattr(value, "__int__") and not hasattr(value, "__float__"))


def as_pointer(value: Any) -> Pointer:
    """What a `void *` takes: None, an address, a handle's value, a struct or a buffer."""
    if value is None:
        return Pointer()
    if isinstance(value, int | Handle):
        return Pointer(as_integer(value))
    if isinstance(value, Struct):
        return pointer_to(value._address, value)
    return buffer_pointer(value)
