"""Which value of a dict or a tuple goes to which member of a struct."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._compiler._signature import CType, Field
from ._numbers import kind_of

CONTAINERS = (Mapping, tuple, list)
"""What can give a struct's fields."""


class Members:
    """The fields of one struct. Of those that overlap, as in a union, one is given."""

    def __init__(self, struct: CType) -> None:
        self._spelling = struct.spelling
        self._fields = fields = struct.fields or ()
        self._by_name = {field.name: field for field in fields}
        self._masks = {field.name: _bit_mask(field) for field in fields}
        self.positional: list[Field] = []
        """What a tuple fills: as in C, a union's first member."""
        taken = 0
        for field in fields:
            if not taken & self._masks[field.name]:
                taken |= self._masks[field.name]
                self.positional.append(field)

    def match(self, value: Any) -> list[tuple[Field, Any]]:
        if isinstance(value, Mapping):
            return self._by_names(value)
        # A named tuple in another order than the struct's would go wrong silently.
        if (names := getattr(value, "_fields", None)) and self._by_name.keys() >= set(names):
            return self._by_names(dict(zip(names, value, strict=True)))
        for fields in (self.positional, [field for field in self.positional if not field.is_optional]):
            if len(value) == len(fields):
                return list(zip(fields, value, strict=True))
        raise TypeError(
            f"{self._spelling} has {len(self.positional)} fields ({_names(self.positional)}), "
            f"but got a {kind_of(value)}"
        )

    def _by_names(self, value: Mapping[Any, Any]) -> list[tuple[Field, Any]]:
        taken = 0
        for name in value:
            if name not in self._by_name:
                raise TypeError(f"{self._spelling} has no field {name!r}; it has {_names(self._fields)}")
            if taken & (mask := self._masks[name]):
                other = next(other for other in value if self._masks[other] & mask)
                raise TypeError(f"the fields {other!r} and {name!r} share memory in a union; give only one")
            taken |= mask
        for field in self._fields:
            if not (taken & self._masks[field.name] or field.is_optional):
                raise TypeError(f"the field {field.name!r} of {self._spelling} is missing")
        return [(field, value[field.name]) for field in self._fields if field.name in value]


def elements(field: Field, value: Any) -> Iterator[tuple[str, int, Any]]:
    """The name, offset and value of a member, or of each element of one that is an array."""
    found = [(field.name, value)]
    for length in field.shape:
        for name, row in found:
            is_sequence = isinstance(row, tuple | list | range) or (isinstance(row, np.ndarray) and row.ndim)
            if not is_sequence or len(row) != length:
                raise TypeError(f"the field {name!r} is an array of {length}, but got {kind_of(row)}")
        found = [(f"{name}[{index}]", item) for name, row in found for index, item in enumerate(row)]
    for index, (name, item) in enumerate(found):
        yield name, field.offset + index * field.type.size, item


def _bit_mask(field: Field) -> int:
    start, width = field.bits or (0, 0 if field.is_empty else 8 * field.size)
    return (1 << width) - 1 << 8 * field.offset + start


def _names(fields: Sequence[Field]) -> str:
    return ", ".join(field.name for field in fields) or "none"
