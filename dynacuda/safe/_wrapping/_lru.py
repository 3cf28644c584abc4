"""A cache of plans that stays small, however many shapes a program goes through."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The values that were used last. Threads need no lock: at worst, two of them make the same value."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.values: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self.values.pop(key, None)
        if value is None:
            value = make()
        self.values[key] = value
        if len(self.values) > self.capacity:
            self.values.popitem(last=False)
        return value
