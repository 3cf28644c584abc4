"""Allocations, and the part of one that an array shows."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._core._queue import Queue
from .._core._release import Release
from .._core._resource import Resource
from .._core._stream_owner import StreamOwner
from .._core._work import Work
from ._layout import Layout

MemoryKind = Literal["device", "pinned", "managed"]


class Memory(Resource):
    """One allocation. Uses are ordered for the whole of it, whichever part they touch."""

    __slots__ = ("owner",)
    kind: MemoryKind = "device"
    follows_library = False
    """Whether work on it runs on another library's current stream by default."""

    def __init__(self, owner: StreamOwner, release: Release) -> None:
        super().__init__(release)
        self.owner = owner
        """Its own stream, which also says its device."""

    def own_stream(self) -> StreamOwner:
        return self.owner

    def detour(self, queue: Queue) -> Queue | None:
        # Device memory never has a user on another device, so being at home implies the right device.
        own = self.owner.queue
        return own if self.kind == "device" and own.context.ordinal != queue.context.ordinal else None

    def is_reachable_from(self, queue: Queue) -> bool:
        """Whether a kernel on `queue` may use it."""
        return self.kind != "device" or self.owner.queue.context.ordinal == queue.context.ordinal

    def give_up(self) -> None:
        """Order every use on its own stream, and never free it."""
        with Work(self.owner.queue, (), (self,), on_host="giving an array up"):
            self.usage.cancel()

    def note_export(self, consumer: Queue | None) -> None:
        """Another library uses it on `consumer`, or on an unknown stream, which the release must follow."""
        release = self.usage
        release.leave_free_list()
        if consumer is None:
            release.is_lent = True
        elif consumer not in release.consumers:
            release.consumers = [*[user for user in release.consumers if not user.is_spent()], consumer]


class Span(NamedTuple):
    """An array's contents. Holding it keeps them alive, even if another thread closes the array."""

    memory: Memory
    ptr: int
    layout: Layout

    def overlaps(self, other: Span) -> bool:
        if not (self.layout.size and other.layout.size):
            return False
        (low, high), (other_low, other_high) = self.layout.extent(), other.layout.extent()
        return self.ptr + low < other.ptr + other_high and other.ptr + other_low < self.ptr + high
