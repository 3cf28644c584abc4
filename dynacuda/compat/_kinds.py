"""How each kind of C value is passed to a function, stored in memory and read back."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from ._classes import Handle, Members, Struct, as_pointer, is_integer
from ._kernel_arguments import kernel_arguments
from ._memory import Block, Pointer, as_integer, buffer_pointer, pointer_to


class Kind:
    """`ctype` is the ctypes type of the value. `owner` is the block that `address` lies in."""

    ctype: Any
    cls: Any = None  # The class that a module offers for this type.

    @property
    def size(self) -> int:
        return ctypes.sizeof(self.ctype)

    def argument(self, value: Any) -> Any:
        raise NotImplementedError

    def load(self, address: int, owner: Block) -> Any:
        return self.ctype.from_address(address).value

    def store(self, address: int, value: Any, owner: Block) -> None:
        self.ctype.from_address(address).value = self.argument(value).value

    def load_list(self, address: int | None, length: int, owner: Block) -> list[Any]:
        return [self.load(address + i * self.size, owner) for i in range(length)] if address else []

    def store_list(self, values: Sequence[Any], room: int = 0) -> Pointer:
        block = Block(max(len(values), room) * self.size)
        for i, value in enumerate(values):
            self.store(block.address + i * self.size, value, block)
        return pointer_to(block.address if values else 0, block, len(values))


class Integer(Kind):
    def __init__(self, size: int, is_signed: bool) -> None:
        bits = 8 * size
        self.ctype = getattr(ctypes, f"c_{'' if is_signed else 'u'}int{bits}")
        self.limits = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if is_signed else (0, 2**bits - 1)

    def argument(self, value: Any) -> Any:
        return self.ctype(as_integer(value, *self.limits))


class Plain(Kind):
    """A float or a bool, which ctypes converts rightly."""

    def __init__(self, ctype: Any) -> None:
        self.ctype = ctype

    def argument(self, value: Any) -> Any:
        return self.ctype(value)


class Enumerated(Kind):
    def __init__(self, cls: Any, base: Integer) -> None:
        self.cls, self.members, self.ctype = cls, Members(cls), base.ctype

    def argument(self, value: Any) -> Any:
        return self.ctype(as_integer(value, -(2**31), 2**32 - 1))

    def load(self, address: int, owner: Block) -> Any:
        return self.members.get(super().load(address, owner))


class Handled(Kind):
    def __init__(self, cls: type[Handle]) -> None:
        self.cls = self.ctype = cls
        # The plain ctypes integer, which is made without running Python code.
        self.by_value: Any = next(base for base in cls.__mro__ if not issubclass(base, Handle))

    def argument(self, value: Any) -> Any:
        if isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
            value = ctypes.cast(value, ctypes.c_void_p).value
        return self.by_value(0 if value is None else as_integer(value, *self.cls._limits))

    def load(self, address: int, owner: Block) -> Any:
        view = self.cls.from_address(address)
        view._owner = owner
        return view


class Address(Kind):
    """`void *`."""

    ctype = ctypes.c_uint64

    def argument(self, value: Any) -> Pointer:
        return Pointer(as_integer(value)) if is_integer(value) else as_pointer(value)

    def store(self, address: int, value: Any, owner: Block) -> None:
        pointer = owner.kept[address] = self.argument(value)
        self.ctype.from_address(address).value = pointer.value or 0


class Source(Address):
    """`const void *`. A NumPy integer is data for cuda.bindings 13.0, and an address for 13.3."""

    def argument(self, value: Any) -> Pointer:
        if not is_integer(value):
            return as_pointer(value)
        if not hasattr(value, "dtype"):
            return Pointer(as_integer(value))
        if value.itemsize == self.size:
            warnings.warn(
                f"A {value.dtype} scalar is read as data, not as an address. "
                "Pass int(value) for the address, or numpy.array([value]) for the data.",
                RuntimeWarning,
                stacklevel=4,
            )
        return as_pointer(value)


class KernelArguments(Address):
    def argument(self, value: Any) -> Pointer:
        return kernel_arguments(value)


class Text(Address):
    """`char *`."""

    def argument(self, value: Any) -> Pointer:
        if value is not None and not isinstance(value, bytes | bytearray):
            raise TypeError(f"expected bytes, not {type(value).__name__}")
        return as_pointer(value)

    def load(self, address: int, owner: Block) -> Any:
        return ctypes.c_char_p.from_address(address).value


class OptionValue(Address):
    """The `void *` that goes with a JIT option: a number itself, or the address of anything else."""

    def argument(self, value: Any) -> Pointer:
        if isinstance(value, list | tuple):
            return Address().store_list(value)
        is_number = isinstance(value, float) or is_integer(value)
        return Pointer(as_integer(value, -(2**31))) if is_number else as_pointer(value)


class Items(Address):
    """A pointer to one item or to several. `count` gives the number that a struct says it points to."""

    def __init__(self, find_item: Callable[[], Kind], count: tuple[int, Kind] | None = None) -> None:
        self.find_item, self.count = find_item, count

    @cached_property
    def item(self) -> Kind:
        return self.find_item()  # Late, since a struct may point to its own kind.

    def argument(self, value: Any) -> Pointer:
        item = self.item
        if isinstance(value, list | tuple):
            if len(value) == 1 and isinstance(item, Record):  # In place, so that what C writes is seen.
                return pointer_to(item.checked(value[0])._address, value[0]._owner, 1)
            # Room for the five axes of a tensor map, whose lists have no count of their own.
            return item.store_list(value, room=5)
        if value is None or isinstance(value, int):
            return as_pointer(value)
        if isinstance(item, Record):
            return pointer_to(item.checked(value)._address, value._owner, 1)
        if isinstance(value, Handle) and isinstance(item, Handled) and value._family == item.cls._family:
            return pointer_to(value.getPtr(), value, 1)
        raise TypeError(f"expected a list, not {type(value).__name__}")

    def store(self, address: int, value: Any, owner: Block) -> None:
        if isinstance(value, list | tuple):  # A struct has its own copy, even of one item.
            pointer = owner.kept[address] = self.item.store_list(value)
            self.ctype.from_address(address).value = pointer.value or 0
        else:
            super().store(address, value, owner)

    def load(self, address: int, owner: Block) -> Any:
        start, kept = super().load(address, owner), owner.kept.get(address)
        if kept is not None and kept.value == start and isinstance(kept.target, Block):
            return self.item.load_list(start, kept.length or 1, kept.target)
        if self.count is None:  # A pointer to a number may be the device's, so it is not followed.
            return self.item.load_list(start, 1, owner) if isinstance(self.item, Record) else start
        distance, kind = self.count
        return self.item.load_list(start, kind.load(address + distance, owner), owner)


class Bytes(Kind):
    """`char[n]`. A name ends at its null character."""

    def __init__(self, length: int, is_name: bool = False) -> None:
        self.ctype, self.is_name = ctypes.c_char * length, is_name

    def load(self, address: int, owner: Block) -> Any:
        data = self.ctype.from_address(address)
        return data.value if self.is_name else data.raw

    def store(self, address: int, value: Any, owner: Block) -> None:
        data = bytes(as_integer(byte, -128, 255) & 255 for byte in value)
        if len(data) > self.size or (len(data) < self.size and not self.is_name):
            raise ValueError(f"expected {self.size} bytes, not {len(data)}")
        self.ctype.from_address(address).raw = data.ljust(self.size, b"\0")


class Array(Kind):
    def __init__(self, item: Kind, length: int) -> None:
        self.item, self.length, self.ctype = item, length, ctypes.c_char * (item.size * length)

    def load(self, address: int, owner: Block) -> Any:
        return self.item.load_list(address, self.length, owner)

    def store(self, address: int, value: Any, owner: Block) -> None:
        if len(value) != self.length:
            raise ValueError(f"expected {self.length} items, not {len(value)}")
        for i, each in enumerate(value):
            self.item.store(address + i * self.item.size, each, owner)


class Record(Kind):
    def __init__(self, cls: type[Struct]) -> None:
        self.cls, self.ctype = cls, ctypes.c_char * cls._size

    @cached_property
    def by_value(self) -> Any:
        """What these libraries pass by value holds no floats, so a struct of words travels the same way."""
        words = [(f"word{i}", ctypes.c_uint32) for i in range(-(-self.size // 4))]
        return type(self.cls._tag, (ctypes.Structure,), {"_fields_": words})

    def checked(self, value: Any) -> Struct:
        if not isinstance(value, Struct) or (value._tag, value._size) != (self.cls._tag, self.cls._size):
            raise TypeError(f"expected {self.cls.__name__}, not {type(value).__name__}")
        return value

    def argument(self, value: Any) -> Any:
        return self.by_value.from_address(self.checked(value)._address)

    def load(self, address: int, owner: Block) -> Any:
        view = object.__new__(self.cls)
        view._address, view._owner = address, owner
        return view

    def store(self, address: int, value: Any, owner: Block) -> None:
        start = self.checked(value)._address
        ctypes.memmove(address, start, self.size)
        moved = {at - start: kept for at, kept in value._owner.kept.items() if 0 <= at - start < self.size}
        owner.kept = {at: kept for at, kept in owner.kept.items() if not 0 <= at - address < self.size}
        owner.kept |= {address + offset: kept for offset, kept in moved.items()}


def writable(value: Any, needed: int = 0) -> Pointer:
    """A `char *` that C fills. Programs pass `b" " * size` for these, and read it afterwards."""
    pointer = buffer_pointer(value)
    if (pointer.length or 0) < needed:
        raise ValueError(f"the buffer has {pointer.length} bytes, and {needed} will be written")
    if isinstance(value, bytes) and len(value) < 2:
        # The interpreter shares one object for each such value: writing to it would change every `b" "`.
        return buffer_pointer(bytearray(2))
    return pointer
