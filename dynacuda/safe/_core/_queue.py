"""A stream's timeline (`Queue`) and its lifetime (`StreamOwner`).

They are apart because a long-lived array remembers every queue that read it, and must not keep all
those streams alive. When the owner goes, the queue is retired: all that stays is an event at its tail.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ..._errors import CaptureError, Error, StateError
from ...sys import OUT, driver
from ._free import free
from ._process import process
from ._release import Blocking, Release, drain, submit
from ._resource import Marker, Resource, is_ready

if TYPE_CHECKING:
    from .._allocation._layout import Layout
    from ._capture import Member
    from ._context_state import ContextState

LEGACY, PER_THREAD = 1, 2
"""The handles of CUDA's two default streams."""

# Foreign arrays are let go in batches, so that a loop over the same arrays makes no event call.
_MAX_HELD, _MAX_HELD_BYTES = 64, 64 << 20

_ranks = itertools.count()


class Queue:
    """The work on one stream. Checking, enqueueing and marking happen together, under `lock`."""

    __slots__ = (
        *("context", "handle", "lock", "holder", "rank", "key", "route", "epoch", "tail", "owner"),
        *("member", "mirror", "is_foreign", "free_lists", "held", "held_bytes", "buffer", "config"),
        *("is_exposed", "tensors"),
    )
    # The launch fast path's scratch space, made on first use.
    buffer: bytearray
    config: Any

    def __init__(self, context: ContextState, handle: int | None) -> None:
        self.context = context
        self.handle = handle
        """`None` once retired. During a capture it is a side stream, which takes the uncaptured work."""
        self.lock = threading.Lock()
        self.holder: int | None = None
        """The thread inside a `Work` on this queue."""
        self.rank = next(_ranks)
        """Several locks are taken in this order."""
        self.key = object()
        self.route: object = self.key
        """`key` while fast paths may enqueue here, else `None`."""
        self.epoch = object()
        """Replaced whenever this queue loses a right to some resource."""
        self.tail: Marker | None = None
        self.owner: Callable[[], StreamOwner | None] = lambda: None
        self.member: Member | None = None
        """This stream's part in a capture."""
        self.mirror: Queue | None = None
        """The per-thread default stream, if this queue stands in for it."""
        self.is_foreign = False
        self.is_exposed = False
        """Whether its handle was given out."""
        self.free_lists: dict[int, list[int]] = {}
        """Addresses of dropped allocations, by size."""
        self.held: dict[int, object] = {}
        """Foreign arrays that queued work may use."""
        self.held_bytes = 0
        self.tensors: dict[int, object] = {}
        """PyTorch tensors whose storage is in `held`, which saves the launch fast path asking for it."""

    def refresh_route(self) -> None:
        is_plain = self.handle is not None and self.member is None and self.mirror is None
        self.route = self.key if is_plain else None

    def switch(self, handle: int, member: Member | None) -> None:
        """Carry on in another stream, which already follows this one. Needs the lock."""
        self.handle, self.member, self.epoch = handle, member, object()
        self.refresh_route()

    def require_not_held(self) -> None:
        if self.holder == threading.get_ident():
            raise StateError("this stream is in use by the `enqueue` block that this call is in")

    def acquire(self) -> None:
        if self.holder is not None:
            self.require_not_held()
        self.lock.acquire()

    @contextmanager
    def locked(self) -> Iterator[int]:
        """Hold the lock, with the context current, and give the handle."""
        with self.context:
            self.acquire()
            try:
                assert self.handle is not None
                yield self.handle
            finally:
                self.lock.release()

    def follow(self, other: Queue) -> None:
        """Make later work here wait for what `other` has queued. Needs both locks."""
        assert self.handle is not None
        if other.handle is not None:
            link(other.context, other.handle, self.context, self.handle)
        elif other.tail is not None:
            with self.context:
                driver.checked.cuStreamWaitEvent(self.handle, other.tail.handle, 0)

    def is_captured_elsewhere(self) -> bool:
        """Whether another library is capturing this stream. Needs the lock and the context."""
        status = driver.new("CUstreamCaptureStatus")
        code = driver.cuStreamIsCapturing(self.handle, status)
        if code and code != driver.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
            raise driver._error(code, "cuStreamIsCapturing")
        return bool(code or status[0])

    def require_no_foreign_capture(self, operation: str) -> None:
        """Another library's graph cannot keep our temporaries alive. Needs the lock and the context."""
        if self.is_foreign and self.is_captured_elsewhere():
            raise CaptureError(f"{operation} is not possible on a stream that another library is capturing")

    def attempt(self, action: Callable[[int | None], object]) -> bool:
        """Call `action(handle)` with the lock and the context, unless that would wait or be captured."""
        if not self.lock.acquire(blocking=False):
            return False
        try:
            with self.context:
                if self.handle is not None and self.is_captured_elsewhere():
                    return False
                action(self.handle)
            return True
        finally:
            self.lock.release()

    def try_mark_tail(self, tails: list[Marker]) -> bool:
        """Add an event that follows all the work here, if any is unfinished."""

        def mark(handle: int | None) -> None:
            if handle is None:
                tails.extend(filter(None, [self.tail]))
            elif not is_ready(driver.cuStreamQuery(handle), "cuStreamQuery"):
                tails.append(Marker(self.context, handle))

        if self.handle is None:
            mark(None)
            return True
        return self.attempt(mark)

    def is_idle(self) -> bool:
        answers: list[int] = []
        self.attempt(lambda handle: answers.append(0 if handle is None else driver.cuStreamQuery(handle)))
        return bool(answers) and answers[0] != driver.CUDA_ERROR_NOT_READY

    def is_spent(self) -> bool:
        """Whether it is retired, and its work done."""
        return self.handle is None and self.tail is None

    def hold(self, key: int, foreign: object, nbytes: int) -> None:
        """Keep `foreign` alive for the work just queued. Needs the lock."""
        if key in self.held:
            return
        # The batch ends before the newcomer, so that a loop over a few large arrays never ends one.
        if len(self.held) >= _MAX_HELD or (self.held_bytes > _MAX_HELD_BYTES and len(self.held) >= 4):
            self._let_go(self._mark_batch())
        self.held[key] = foreign
        self.held_bytes += nbytes

    def hold_tensor(self, tensor: Any) -> None:
        """`hold` a PyTorch tensor's storage, all of which even a small view keeps alive."""
        storage = tensor.untyped_storage()
        if id(storage) not in self.held:
            self.hold(id(storage), storage, storage.nbytes())
        if len(self.tensors) >= _MAX_HELD:
            self.tensors = {}
        self.tensors[id(tensor)] = tensor

    def try_let_go(self) -> None:
        if self.held and self.lock.acquire(blocking=False):
            try:
                self._let_go()
            finally:
                self.lock.release()

    def _mark_batch(self) -> Marker | None:
        """An event at the tail, if one can be had. It never raises, because the work is already queued."""
        # The release cannot record it: in a loop of launches, releases run only while this lock is held.
        with suppress(Error), self.context:
            if self.handle is not None and not self.is_captured_elsewhere():
                return Marker(self.context, self.handle)
        return None

    def _let_go(self, tail: Marker | None = None) -> None:
        held = self.held, self.tensors
        self.held, self.tensors, self.held_bytes = {}, {}, 0
        release = Release(self.context, users=[self], keep=held)
        if tail is not None:
            release.users, release.tails = [], [tail]
        submit(release)

    def flush_free_lists(self, allowance: int = 0) -> None:
        """Return cached memory to the driver, all but `allowance` bytes of the smallest blocks."""
        addresses = []
        for size, blocks in sorted(self.free_lists.items()):
            kept = min(len(blocks), allowance // size)
            allowance -= kept * size
            try:
                for _ in range(len(blocks) - kept):
                    addresses.append(blocks.pop())
            except IndexError:
                pass  # Another thread took the rest.
        if addresses:
            free(self.context, addresses, [self])

    def synchronize(self) -> None:
        with self.locked() as handle:
            if self.member is not None:
                raise CaptureError("a stream cannot be waited for while it is being captured")
        self.wait_on_host(handle)

    def wait_on_host(self, handle: int) -> None:
        """Wait, without the lock, and then release what was waiting for this stream."""
        if self.held:
            self.try_let_go()
            drain("never")  # Puts their event ahead of the wait.
        with self.context:
            if self.mirror is not None:
                driver.checked.cuStreamSynchronize(PER_THREAD)
            driver.checked.cuStreamSynchronize(handle)
        drain("if idle")
        process.require_results()


def link(source: ContextState, source_stream: int, target: ContextState, target_stream: int) -> None:
    """Make later work on one stream wait for what another has queued."""
    calls = driver.checked
    with source:
        event = calls.cuEventCreate(OUT, driver.CU_EVENT_DISABLE_TIMING)
        try:
            calls.cuEventRecord(event, source_stream)
            if target is source:
                calls.cuStreamWaitEvent(target_stream, event, 0)
            else:
                with target:
                    calls.cuStreamWaitEvent(target_stream, event, 0)
        finally:
            if driver.cuEventDestroy(event):
                submit(Release(source, calls.cuEventDestroy, event))


class StreamOwner(Resource):
    """Keeps a stream open: for its `Stream`, and for the arrays, bound launches and graphs made on it."""

    __slots__ = ("queue", "shapes", "cache", "stream", "borrowers")

    def __init__(self, context: ContextState, handle: int, *, is_owned: bool, keep: object = None) -> None:
        self.queue = queue = Queue(context, handle)
        queue.is_foreign = not is_owned
        queue.owner = weakref.ref(self)
        self.shapes: dict[Any, dict[Any, tuple[Layout, list[int]]]] = {}
        """The allocation fast path's table: dtype, then shape, as callers spell them."""
        self.cache: dict[Hashable, Any] = {}
        self.stream: Callable[[], Any] = lambda: None
        self.borrowers = 0
        super().__init__(_Retirement(queue, keep))
        context.queues[handle] = queue

    def move_out(self) -> int:
        """Carry on in a new stream of our own, and return the old one's handle."""
        queue = self.queue
        context = queue.context
        successor = context.new_stream()
        try:
            with queue.locked() as handle:
                if queue.member is not None:
                    raise CaptureError("a stream cannot be given up while it is being captured")
                link(context, handle, context, successor)
                self.handle, queue.is_foreign, queue.key = successor, False, object()
                queue.switch(successor, None)
                context.queues[successor] = context.queues.pop(handle)
        except BaseException:
            submit(Release(context, driver.checked.cuStreamDestroy, successor))
            raise
        return handle


class _Retirement(Release):
    __slots__ = ("queue",)

    def __init__(self, queue: Queue, keep: object) -> None:
        super().__init__(queue.context, handle=queue.handle or 0, keep=keep)
        self.queue = queue

    def advance(self, blocking: Blocking) -> bool:
        queue = self.queue
        if not queue.attempt(self._retire):
            return False
        queue.flush_free_lists()
        queue.try_let_go()
        if queue.held or (queue.tail is not None and not queue.tail.is_done()):
            return False
        return queue.attempt(self._forget)

    def _forget(self, handle: int | None) -> None:
        """The queue may be remembered for long, and must not keep its event or its context alive."""
        self.queue.tail, self.queue.context = None, self.context.primary

    def _retire(self, handle: int | None) -> None:
        if handle is None:
            return
        queue = self.queue
        if driver.cuStreamQuery(handle):
            queue.tail = Marker(queue.context, handle)
        # A foreign stream may have been adopted again since its last owner went.
        if queue.context.queues.get(handle) is queue:
            del queue.context.queues[handle]
        if not queue.is_foreign:
            driver.checked.cuStreamDestroy(handle)
        queue.handle = queue.route = None
