"""The `reads=` and `writes=` lists of launches, callbacks and `Stream.enqueue`."""

from __future__ import annotations

from collections.abc import Iterable

from .._allocation._array_base import ArrayBase
from .._allocation._span import Memory
from .._core._handle import Handle
from .._core._resource import Resource
from .._core._stream_owner import StreamOwner
from .._interop._foreign_arrays import required_span
from .._interop._stream_choice import require_reachable


def declared_resources(
    reads: Iterable[object], writes: Iterable[object], owner: StreamOwner
) -> tuple[list[Resource], list[Resource]]:
    memories: list[Memory] = []
    resources = listed(reads, "reads", memories), listed(writes, "writes", memories)
    for memory in memories:
        if memory.usage.home is not owner.queue:
            require_reachable(memory, owner)
    return resources


def listed(items: Iterable[object], name: str, memories: list[Memory]) -> list[Resource]:
    """What the items use. The memory of those that are arrays is also added to `memories`."""
    if type(items) is not list and hasattr(items, "shape"):
        raise TypeError(f"{name}= takes a list of arrays, not one array")
    resources: list[Resource] = []
    for item in items:
        if isinstance(item, ArrayBase):
            memory, layout = item._resource or item._live(), item._layout
        elif isinstance(item, Handle):
            resources += item._used_resources()
            continue
        elif item is None:
            continue
        else:
            memory, _, layout = required_span(item)
        if layout.is_readonly and name == "writes":
            raise ValueError("an array that is to be written is read-only")
        resources.append(memory)
        memories.append(memory)
    return resources
