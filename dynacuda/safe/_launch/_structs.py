"""Which value of a dict or a tuple goes to which member of a struct."""

from __future__ import annotations

import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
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
        self._needed = [field for field in self.positional if not field.is_optional]
        self._sole_array = len(self.positional) == 1 and bool(self.positional[0].shape)

    def match(self, value: Any) -> list[tuple[Field, Any]]:
        if isinstance(value, Mapping):
            return self._by_names(value)
        # A named tuple in another order than the struct's would go wrong silently.
        if (names := getattr(value, "_fields", None)) and self._by_name.keys() >= set(names):
            return self._by_names(dict(zip(names, value, strict=True)))
        if self._sole_array and self._is_its_array(value):
            return [(self.positional[0], value)]
        for fields in (self.positional, self._needed):
            if len(value) == len(fields):
                if names:
                    _check_places(names, [field.name for field in fields], self._by_name)
                return list(zip(fields, value, strict=True))
        raise TypeError(
            f"{self._spelling} has {len(self.positional)} fields ({_names(self.positional)}), "
            f"but got a {kind_of(value)}"
        )

    def doubt(self) -> str | None:
        """Why a tuple of only the needed fields may have been meant otherwise, if it may."""
        after = None
        for field in reversed(self.positional):
            if not field.is_optional:
                after = field
            elif (
                after is not None
                and (field.type.kind, field.shape) == (after.type.kind, after.shape)
                and not (field.is_empty or field.name.startswith("_"))
            ):
                return (
                    f"a tuple of {len(self._needed)} for {self._spelling} leaves {field.name!r} zero, and "
                    f"fills {_names(self._needed)}. Give every field, or a dict, to say which is meant"
                )
        return None

    def _is_its_array(self, value: Any) -> bool:
        """As in C, a struct that is one array, such as `std::array`, may do without the outer brackets."""
        if len(value) != 1:
            return len(value) != len(self._needed)
        is_row = isinstance(value[0], bytes) or (_is_sequence(value[0]) and len(value[0]) == 1)
        return self.positional[0].shape == (1,) and not is_row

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


def _check_places(names: Sequence[str], filled: Sequence[str], known: Container[str]) -> None:
    """A named tuple that goes by position is unlikely to mean a value that names one field for another."""
    for name, field in zip(names, filled, strict=True):
        if name != field and name in known:
            warnings.warn(
                f"the named tuple ({', '.join(names)}) has names that are not fields, so it goes by "
                f"position, and its {name!r} fills {field!r}",
                RuntimeWarning,
                stacklevel=1,
            )


def elements(field: Field, value: Any) -> Iterator[tuple[str, int, Any]]:
    """The name, offset and value of a member, or of each element of one that is an array."""
    found = [(field.name, value)]
    for length in field.shape:
        for name, row in found:
            if not _is_sequence(row) or len(row) != length:
                raise TypeError(f"the field {name!r} is an array of {length}, but got {kind_of(row)}")
        found = [(f"{name}[{index}]", item) for name, row in found for index, item in enumerate(row)]
    for index, (name, item) in enumerate(found):
        yield name, field.offset + index * field.type.size, item


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _bit_mask(field: Field) -> int:
    start, width = field.bits or (0, 0 if field.is_empty else 8 * field.size)
    return (1 << width) - 1 << 8 * field.offset + start


def _names(fields: Sequence[Field]) -> str:
    return ", ".join(field.name for field in fields) or "none"
