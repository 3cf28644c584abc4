"""Lets the launch fast path take a struct as a dict or a tuple, by treating its fields as parameters.

Converting it the plain way costs several launches' time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._compiler._signature import CType
from ._structs import Members


class Slot(NamedTuple):
    """One value that is packed whole. `source` is the expression that fetches it."""

    source: str
    type: CType
    offset: int
    value: object


class Unpacked:
    """The form of one launch's arguments, which have passed every check."""

    def __init__(self, types: Sequence[CType], offsets: Sequence[int], values: Sequence[object]) -> None:
        self.slots: list[Slot] = []
        self.conditions: list[str] = []
        """Hold for arguments of the same form. Empty if there is nothing to unpack."""
        self.keys: list[str] = []
        """The fields' names, which the generated text only refers to, as `field0` and so on."""
        for position, (ctype, offset, value) in enumerate(zip(types, offsets, values, strict=False)):
            self._add(f"a{position}", ctype, offset, value, is_member=False)

    def _add(self, source: str, ctype: CType, offset: int, value: Any, *, is_member: bool = True) -> None:
        if type(value) is tuple and ctype.kind == "vector" and is_member:
            width = ctype.size // ctype.lanes
            lane = CType(ctype.spelling, "scalar", width, width, ctype.dtype)
            self._add_array(source, lane, offset, value, (ctype.lanes,))
            return
        is_plain = type(value) in (dict, tuple) and ctype.fields is not None
        members = Members(ctype).match(value) if is_plain else []
        if not is_plain or any(field.bits or _is_whole(field.shape, item) for field, item in members):
            self.slots.append(Slot(source, ctype, offset, value))
            return
        self._require(source, value)
        for index, (field, item) in enumerate(members):
            key = self._key(field.name) if type(value) is dict else index
            if item is value:  # The struct is one array, and was given as its elements.
                self._add_array(source, field.type, offset + field.offset, item, field.shape)
            elif field.is_empty and not field.shape and type(item) in (dict, tuple) and not item:
                self._require(f"{source}[{key}]", item)
            else:
                self._add_array(f"{source}[{key}]", field.type, offset + field.offset, item, field.shape)

    def _add_array(self, source: str, ctype: CType, offset: int, value: Any, shape: tuple[int, ...]) -> None:
        if not shape:
            self._add(source, ctype, offset, value)
            return
        self._require(source, value)
        step = ctype.size
        for length in shape[1:]:
            step *= length
        for index, item in enumerate(value):
            self._add_array(f"{source}[{index}]", ctype, offset + index * step, item, shape[1:])

    def _require(self, source: str, value: Any) -> None:
        self.conditions.append(f"type({source}) is {type(value).__name__} and len({source}) == {len(value)}")

    def _key(self, name: str) -> str:
        self.keys.append(name)
        return f"field{len(self.keys) - 1}"


def _is_whole(shape: tuple[int, ...], value: Any) -> bool:
    """Whether an array member is long, or is given other than as tuples or lists."""
    if not shape:
        return False
    return (
        type(value) not in (tuple, list) or len(value) > 16 or any(_is_whole(shape[1:], row) for row in value)
    )
