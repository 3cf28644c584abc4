"""A stream's lifetime."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from ..._errors import CaptureError
from ...sys import driver
from ...sys._calls._bare import word
from ._held_arrays import release_held_arrays
from ._locks import Outlasting
from ._queue import PER_THREAD, Queue
from ._recorded_event import RecordedEvent
from ._release import Blocking, Release
from ._resource import Resource, own

if TYPE_CHECKING:
    from ._context_state import ContextState


class StreamOwner(Resource):
    """Keeps a stream open: for its `Stream`, and for the arrays, bound launches and graphs made on it."""

    __slots__ = (
        *("queue", "stream_queue", "retirement", "shortcuts"),
        *("user_cache", "library_cache", "stream", "borrowers"),
    )

    def __init__(self, context: ContextState, stream: Resource | int, keep: object = None) -> None:
        """`stream` is a bare handle if it is borrowed, and then stays valid as long as `keep` lives."""
        handle = stream if isinstance(stream, int) else stream.handle
        self.queue = queue = Queue(context, handle)
        self.stream_queue = queue
        """A name that no other resource has, so that a fast path that reads it needs no test of the type."""
        queue.is_foreign = isinstance(stream, int)
        if hasattr(keep, "close") and handle > PER_THREAD:
            queue.lender = getattr(keep, "__cuda_stream__", None)
        queue.owner = weakref.ref(self)
        self.shortcuts: dict[object, dict[object, object]] = {}
        """The allocation fast path's table, by dtype and then shape as callers spell them."""
        self.user_cache: dict[Hashable, object] = {}
        self.library_cache: dict[Hashable, object] = {}
        """The handles, plans and workspaces of dynacuda's own modules."""
        self.stream: Callable[[], object] = lambda: None
        """A weak reference to its public face."""
        self.borrowers = 0
        self.retirement = _Retirement(queue, None if isinstance(stream, int) else stream, keep)
        super().__init__(self.retirement)
        context.queues[handle] = queue

    def take_over(self) -> None:
        """Destroy the borrowed stream in the end."""
        self.retirement.stream = own(self.queue.context, driver.checked.cuStreamDestroy, self.handle)
        self.queue.is_foreign, self.queue.lender = False, None

    def move_out(self) -> int:
        """Carry on in a new stream of our own, and give up the old one's handle."""
        queue = self.queue
        context = queue.context
        successor, key = context.new_stream(), object()
        successor_word = word(successor.handle)
        with queue.locked() as handle, Outlasting(queue.waiters(), "giving the stream up"):
            if queue.member is not None:
                raise CaptureError("a stream cannot be given up while it is being captured")
            queue.require_no_foreign_capture("giving the stream up")
            queue.lead(context, successor.handle)
            # No call, and so no interrupt, comes among these.
            old, self.retirement.stream = self.retirement.stream, successor
            if old is not None:
                old.usage.function = None
            self.handle = queue.handle = successor.handle
            queue.word = successor_word
            queue.key = queue.fast_key = queue.epoch = key
            queue.is_foreign, queue.lender = False, None
            context.queues[successor.handle] = queue
            if handle in context.queues and context.queues[handle] is queue:
                del context.queues[handle]
        return handle


class _Retirement(Release):
    __slots__ = ("queue", "stream")

    def __init__(self, queue: Queue, stream: Resource | None, keep: object) -> None:
        super().__init__(queue.context, handle=queue.handle, keep=keep)
        self.queue, self.stream = queue, stream

    def advance(self, blocking: Blocking) -> bool:
        queue = self.queue
        if queue.is_held_here() or not queue.attempt(self._retire):
            return False
        self.stream = None
        queue.drop_events()
        queue.free_lists.flush()
        release_held_arrays(queue)
        if queue.held.arrays or (queue.tail is not None and not queue.tail.is_done()):
            return False
        return queue.attempt(self._forget)

    def _retire(self, handle: int | None) -> None:
        if handle is None:
            return
        queue = self.queue
        if driver.cuStreamQuery(handle):
            queue.tail = RecordedEvent(queue.context, handle)
        queue.retire()

    def _forget(self, handle: int | None) -> None:
        """The queue may be remembered for long, and must not keep its event or its context alive."""
        self.queue.tail, self.queue.context = None, self.context.primary
