"""A stream's timeline, and its lock."""

from __future__ import annotations

from _thread import RLock
from collections import deque
from collections.abc import Callable
from itertools import repeat, starmap
from typing import TYPE_CHECKING

from ..._errors import CaptureError, ClosedError
from ..._signals import WithLock, unless_interrupt
from ...sys import driver
from ...sys._calls._bare import word
from ._current import relaxed_mode
from ._free_lists import FreeLists
from ._held_arrays import HeldArrays
from ._interrupts import Scope, Steps
from ._locks import Held, take
from ._recorded_event import RecordedEvent, is_ready
from ._release import wait_for_device

if TYPE_CHECKING:
    from ._capture import Member
    from ._context_state import ContextState
    from ._stream_owner import StreamOwner

LEGACY, PER_THREAD = 1, 2
"""The handles of CUDA's two default streams."""


class Queue:
    """The work on one stream. Checking, enqueueing and marking happen together, under `lock`.

    It outlives the stream, since a long-lived array remembers every queue that read it. Once it is retired,
    all that stays is an event at its tail.
    """

    __slots__ = (
        *("context", "handle", "lock", "trying", "is_held_here", "key", "fast_key", "epoch", "waits"),
        *("handoff", "tail", "owner", "member", "mirror", "is_foreign", "is_exposed", "free_lists", "held"),
        *("events", "timing_events", "word", "waiting", "trying_to_wait", "is_waited_for_here"),
        *("wait_mode", "tensors", "torch_stream", "cupy_pool", "lender"),
    )

    def __init__(self, context: ContextState, handle: int | None, lock: RLock | None = None) -> None:
        self.context = context
        self.handle = handle
        """`None` once retired. During a capture it is a side stream, which takes the uncaptured work."""
        self.lock = lock = lock or RLock()
        self.trying = starmap(lock.acquire, repeat((False,)))
        """`for is_taken in trying:` tries the lock, with no point for an interrupt before the `try`."""
        self.is_held_here: Callable[[], bool] = lock._is_owned  # type: ignore[attr-defined]
        self.key = object()
        """Stands for the stream in the tables of fast paths, which must not keep it alive."""
        self.fast_key: object = self.key
        """`key` while fast paths may enqueue here, else `None`."""
        self.epoch = object()
        """Replaced whenever this queue loses a right to some resource."""
        self.waits: list[RLock] = []
        """Each is held by a thread that waits for the stream, which no capture may begin under."""
        self.waiting = WithLock()
        """The one that the fast path holds. It does not take `lock`, so a capture holds this as it begins."""
        self.trying_to_wait = starmap(self.waiting.acquire, repeat((False,)))
        self.is_waited_for_here: Callable[[], bool] = self.waiting._is_owned  # type: ignore[attr-defined]
        self.handoff: RecordedEvent | None = None
        """Recorded anew for each stream that follows this one."""
        self.events: deque[RecordedEvent] = deque(maxlen=4)
        """The latest that `Stream.record` gave out, to be recorded again once they are dropped."""
        self.timing_events: deque[RecordedEvent] = deque(maxlen=4)
        self.word = word(handle) if handle and handle > PER_THREAD else None
        """While there is a `fast_key`, the handle for bare calls. A default stream has none."""
        self.wait_mode = relaxed_mode()
        """Needs `waiting`."""
        self.tail: RecordedEvent | None = None
        self.owner: Callable[[], StreamOwner | None] = lambda: None
        self.member: Member | None = None
        """This stream's part in a capture."""
        self.mirror: Queue | None = None
        """The per-thread default stream, if this queue stands in for it."""
        self.is_foreign = False
        self.lender: Callable[[], tuple[int, int]] | None = None
        """The `__cuda_stream__` of a borrowed stream that its library can close."""
        self.is_exposed = False
        """Whether another library may capture it: its handle was given out, or it joined such a capture."""
        self.free_lists = FreeLists()
        self.held = HeldArrays()
        self.tensors: dict[int, object] = {}
        """By address, what is known of the PyTorch tensors that were used here. It keeps none alive."""
        self.torch_stream: object = None
        """PyTorch's object for this stream, or False if it does not own the stream."""
        self.cupy_pool: tuple[object, dict[int, object], int | None] = None, {}, None
        """The last CuPy pool that served this stream alone, its table of streams, and this one's key."""

    def switch(self, handle: int, member: Member | None) -> None:
        """Carry on in another stream, which already follows this one. Needs the lock."""
        self.epoch = object()
        self.fast_key = self.key if member is None and self.mirror is None else None
        self.handle, self.member = handle, member

    def expose(self) -> None:
        if not self.is_exposed:
            self.is_exposed, self.epoch = True, object()

    def notice_closing(self) -> None:
        """Retire if the stream's library has closed it, since any call with its handle could then crash.

        This comes before each use that the program did not ask for by naming the stream.
        """
        if (lender := self.lender) is None:
            return
        try:
            if self.torch_stream or int(lender()[1]):  # PyTorch destroys none of its own.
                return
        except unless_interrupt(Exception):
            pass
        self._unlist()  # The wait may look at each listed queue.
        wait_for_device(self.context)  # Its work goes on, and no event can mark the end any more.
        self.retire()

    def retire(self) -> None:
        self._unlist()
        self.handle = self.fast_key = self.lender = None

    def _unlist(self) -> None:
        handle = self.handle
        # A foreign stream may have been adopted again since its last owner went.
        if handle is not None and self.context.queues.get(handle) is self:
            self.context.library_streams.pop(handle, None)
            self.context.queues.pop(handle, None)

    def locked(self) -> Scope[int]:
        """Hold the lock, with the context current, and give the handle."""
        return _Locked(self)

    def waiters(self) -> list[RLock]:
        """The locks that threads hold while they wait for the stream."""
        return [self.waiting, *self.waits]

    def follow(self, other: Queue) -> None:
        """Make later work here wait for what `other` has queued. Needs both locks."""
        assert self.handle is not None
        if (event := other.handoff) and self.fast_key and other.fast_key and self.word and other.word:
            bare = self.context.bare
            if not (bare.record(event.word, other.word) or bare.wait(self.word, event.word, 0)):
                return
        other.lead(self.context, self.handle)

    def lead(self, context: ContextState, stream: int) -> None:
        """Make later work on a `CUstream` wait for what is queued here. Needs the lock."""
        event = self.tail
        if (handle := self.handle) is not None:
            event = self.handoff
            # A stream names its context, unless it is a default one. Making it current would cost 2 us.
            if event is None or handle <= PER_THREAD or driver.cuEventRecord(event.handle, handle):
                with self.context.current():
                    if event is None:
                        event = self.handoff = RecordedEvent(self.context, handle)
                    else:
                        driver.checked.cuEventRecord(event.handle, handle)
        if event is not None and (stream <= PER_THREAD or driver.cuStreamWaitEvent(stream, event.handle, 0)):
            with context.current():
                driver.checked.cuStreamWaitEvent(stream, event.handle, 0)

    def is_captured_elsewhere(self) -> bool:
        """Whether another library is capturing this stream. Needs the lock and the context."""
        return self.handle is not None and is_capturing(self.handle)

    def require_no_foreign_capture(self, operation: str) -> None:
        """Needs the lock and the context."""
        if (self.is_foreign or self.is_exposed) and self.is_captured_elsewhere():
            raise CaptureError(f"{operation} is not possible on a stream that another library is capturing")

    def attempt(self, action: Callable[[int | None], object]) -> bool:
        """Call `action(handle)` with the lock and the context, unless that would wait or be captured.

        This is for housekeeping, and so runs even in the middle of a call on the same thread.
        """
        if self.context.was_reset():
            return False
        self.notice_closing()
        for is_taken in self.trying:
            if not is_taken:
                break
            try:
                with self.context.current():
                    if self.is_captured_elsewhere():
                        return False
                    action(self.handle)
                return True
            finally:
                self.lock.release()
        return False

    def try_mark_tail(self, tails: list[RecordedEvent]) -> bool:
        """Add an event that follows all the work here, if any is unfinished."""

        def mark(handle: int | None) -> None:
            if handle is None:
                tails.extend(filter(None, [self.tail]))
            elif not is_ready(driver.cuStreamQuery(handle), "cuStreamQuery"):
                tails.append(RecordedEvent(self.context, handle))

        if self.handle is None:
            mark(None)
            return True
        return self.attempt(mark)

    def is_idle(self) -> bool:
        answers: list[int] = []
        if not self.is_held_here():
            self.attempt(lambda handle: answers.append(0 if handle is None else driver.cuStreamQuery(handle)))
        return bool(answers) and answers[0] != driver.CUDA_ERROR_NOT_READY

    def drop_events(self) -> None:
        """Needs the lock, or that the stream is retired."""
        self.handoff = None
        self.events.clear()
        self.timing_events.clear()

    def is_spent(self) -> bool:
        """Whether it is retired, and its work done."""
        return self.handle is None and self.tail is None


class _Locked(Scope[int]):
    __slots__ = ("_queue",)

    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def steps(self) -> Steps[int]:
        queue = self._queue
        held: Held = []
        unlock = map(RLock.release, held)
        with queue.context.current():
            try:
                take(held, (queue,))
                if queue.handle is None:
                    raise ClosedError("this stream has been released")
                yield queue.handle
            finally:
                _ = [*unlock]


def is_capturing(stream: int) -> bool:
    """Whether anyone is capturing a `CUstream`, or a use of it would spoil a capture. Needs its context."""
    status = driver.new("CUstreamCaptureStatus")
    code = driver.cuStreamIsCapturing(stream, status)
    if code and code != driver.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
        raise driver._error(code, "cuStreamIsCapturing")
    return bool(code or status[0])
