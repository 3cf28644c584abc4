"""The forms of `kernelParams`: an address, a buffer of addresses, None, or `(values, types)`."""

from __future__ import annotations

import ctypes
import enum
import struct
import sys
from array import array
from collections.abc import Callable
from ctypes import addressof, c_int, c_void_p
from typing import Any

from .._signals import unless_interrupt
from ._classes import Handle, as_pointer
from ._memory import Pointer, as_integer

_SCALARS = frozenset(
    getattr(ctypes, f"c_{name}")
    for name in "bool char wchar byte ubyte short ushort int uint long ulong longlong ulonglong float double".split()  # noqa: E501, SIM905
)


def kernel_arguments(given: Any) -> Pointer:
    if not isinstance(given, tuple):
        return as_pointer(given)
    if len(given) != 2 or not isinstance(given[0], tuple) or not isinstance(given[1], tuple):
        raise TypeError("expected a pair of tuples: the values, and their ctypes types")
    values, types = given
    if len(values) != len(types):
        raise TypeError(f"there are {len(values)} values and {len(types)} types")
    stored, addresses = [], array("Q")
    for value, ctype in zip(values, types):  # noqa: B905 (strict= costs 0.1 µs)
        if ctype is None:
            if not isinstance(value, Handle):
                if hasattr(value, "getPtr"):
                    addresses.append(value.getPtr())
                    continue
                value = _self_described(value)
        elif ctype in _SCALARS:
            try:
                value = ctype(value)
            except unless_interrupt(TypeError):
                if type(value) not in _SCALARS:
                    raise
                value = ctype(value.value)
        elif ctype is c_void_p:
            value = c_void_p(value if type(value) is int else _address(value))
        else:
            raise TypeError(f"{ctype!r} is not a ctypes number, c_void_p or None")
        stored.append(value)
        addresses.append(addressof(value))
    pointer = Pointer(addresses.buffer_info()[0])
    pointer.target = addresses, stored, values
    return pointer


def _self_described(value: Any) -> Any:
    if isinstance(value, ctypes.Structure):
        return value
    if isinstance(value, enum.Enum):
        return c_int(value.value)
    raise TypeError(
        f"the type None is for a handle, a struct or an enum. A {type(value).__name__} needs a ctypes type"
    )


def _address(value: Any) -> int | None:
    if isinstance(value, c_void_p):
        return value.value
    return int(value.getPtr()) if hasattr(value, "getPtr") else as_integer(value)


class Packers(dict[tuple[Any, ...], Callable[[Any], Any]]):
    """`kernel_arguments` without its loop, for each tuple of types. The loop would add 1 µs to a launch.

    A packer returns the table of addresses and its buffer, which it uses again once the caller has let go.
    So it needs no `addressof`, which runs every audit hook that any library in the process has added.
    It raises for all but the usual values, and the caller then takes the general way.
    """

    def __missing__(self, types: tuple[Any, ...]) -> Callable[[Any], Any]:
        if not isinstance(types, tuple):
            raise TypeError
        guards, values, layout = ["type(values) is tuple"], [], ""
        for i, ctype in enumerate(types):
            if ctype is None:
                guards.append(f"isinstance(v{i}, Handle)")
            elif ctype is c_void_p:
                guards.append(f"type(v{i}) is int")
            elif ctype not in _SCALARS:
                raise TypeError
            code = "Q" if ctype is None else ctype._type_
            layout += f"{code}{8 - struct.calcsize(code)}x"
            values.append(f"v{i}.value" if ctype is None else f"v{i}")
        source = _PACKER.format(
            names="".join(f"v{i}, " for i in range(len(types))),
            guards=" and ".join(guards),
            values=", ".join(values),
        )
        scope: dict[str, Any] = {"buffer": array("Q", [0] * len(types))}
        first = scope["buffer"].buffer_info()[0]
        scope["table"] = array("Q", range(first, first + 8 * len(types), 8)).tobytes() or None
        scope |= {"Handle": Handle, "getrefcount": sys.getrefcount, "fill": struct.Struct(layout).pack_into}
        exec(compile(source, "<kernel arguments>", "exec"), scope)
        if len(self) >= _MOST_PACKERS:
            self.clear()
        packer: Callable[[Any], Any] = scope["pack"]
        self[types] = packer
        return packer


# The three references are the global, `taken` and the argument. Another is a launch that is under way.
_PACKER = """
def pack(given):
    values, _ = given
    ({names}) = values
    taken = buffer
    if not ({guards} and getrefcount(buffer) == 3):
        raise TypeError
    fill(taken, 0, {values})
    return table, taken
"""
_MOST_PACKERS = 1024
packers = Packers()
DECLINED = TypeError, ValueError, LookupError, OverflowError, struct.error
"""What a packer raises."""
