"""The combinations to try, and which of their entries matter."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Config = dict[str, Any]
MAX_CANDIDATES = 10_000
FIELD = re.compile(r"\{(\w+)\}")


def combinations(
    name: str, space: Mapping[str, Sequence[object]], macros: Mapping[str, Sequence[object]]
) -> list[Config]:
    if twice := space.keys() & macros.keys():
        raise ValueError(f"{min(twice)!r} is both in space and in macros")
    entries = {**space, **macros}
    for entry, values in entries.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise TypeError(f"{entry!r} needs a list of values to try, not {values!r}")
        if entry in macros and not entry.isidentifier():
            raise ValueError(f"{entry!r} is no name for a macro")
    if missing := set(FIELD.findall(name)) - entries.keys():
        raise ValueError(f"the name {name!r} has the field {min(missing)!r}, which is not in space or macros")
    if (total := math.prod(map(len, entries.values()))) > MAX_CANDIDATES:
        raise ValueError(f"the space has {total:,} candidates, but at most {MAX_CANDIDATES:,} are tried")
    return [dict(zip(entries, values, strict=True)) for values in itertools.product(*entries.values())]


class Noting(Config):
    """A combination for a user's function. `used` are the entries that the function looks at."""

    def __init__(self, *items: Any, **more: Any) -> None:
        super().__init__(*items, **more)
        self.used: set[str] = set()

    def __getitem__(self, entry: str) -> Any:
        self.used.add(entry)
        return super().__getitem__(entry)

    def get(self, entry: str, default: Any = None, /) -> Any:
        self.used.add(entry)
        return super().get(entry, default)


def _using_all(method: Callable[..., object]) -> Callable[..., object]:
    def noting(self: Noting, *arguments: object) -> object:
        self.used.update(dict.keys(self))
        return method(self, *arguments)

    return noting


# With an `__iter__` of its own, `**config` and `dict(config)` go through these as well.
for _name in (
    *("__iter__", "__repr__", "__eq__", "__ne__", "__or__", "__ror__"),
    *("values", "items", "copy", "pop", "popitem", "setdefault"),
):
    setattr(Noting, _name, _using_all(getattr(dict, _name)))
