"""The `reads=` and `writes=` lists of launches, callbacks and `Stream.enqueue`."""

from __future__ import annotations

from collections.abc import Iterable

from .._core._handle import Handle
from .._core._queue import StreamOwner
from .._core._resource import Resource
from .._interop._stream_choice import require_reachable
from .._objects._array import Array, asarray


def declared_resources(
    reads: Iterable[object], writes: Iterable[object], owner: StreamOwner
) -> tuple[list[Resource], list[Resource]]:
    return _resources(reads, owner, False), _resources(writes, owner, True)


def _resources(items: Iterable[object], owner: StreamOwner, is_write: bool) -> list[Resource]:
    if hasattr(items, "shape"):
        raise TypeError(f"{'writes' if is_write else 'reads'}= takes a list of arrays, not one array")
    resources: list[Resource] = []
    for item in items:
        if type(item) is not Array:
            if item is None:
                continue
            if isinstance(item, Handle):
                resources += item._used_resources()
                continue
            item = asarray(item)
        memory = item._resource or item._live()
        if is_write and item._layout.is_readonly:
            raise ValueError("an array that is to be written is read-only")
        if memory.home is not owner.queue:
            require_reachable(memory, owner)
        resources.append(memory)
    return resources
