"""A capture in progress, on one or several streams.

Each captured stream hands its timeline to a side stream, where allocations, frees and other streams'
waits go on as usual. Captured work is ordered among the capture's members by a second set of usage
records, and against the outside when the graph is launched.
"""

from __future__ import annotations

from _thread import RLock, get_ident
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._errors import CaptureError, CudaError, Error, UnsupportedError
from ..._signals import WithLock
from ...sys import OUT, driver
from ._current import RELAXED
from ._locks import Held, Outlasting, outlast, take
from ._process import process
from ._queue import LEGACY, Queue, is_capturing
from ._resource import Foreign, Resource, own
from ._usage import NOBODY, Usage
from ._work import Use, Work, order

if TYPE_CHECKING:
    from ._context_state import ContextState
    from ._stream_owner import StreamOwner

Spares = dict[int, dict[Resource, object]]
"""By size, the temporaries dropped on one stream of a capture, or in one conditional block."""


@dataclass(eq=False, slots=True)
class Step:
    """One captured piece of work. A bound launch also leaves its node, so that it can be updated."""

    position: int
    reads: Sequence[Resource]
    writes: Sequence[Resource]
    launch: object = None
    node: int = 0


_BEGINNING = "beginning a capture"


class Member(Queue):
    """A stream's part in a capture. All members share the capture's lock."""

    __slots__ = ("capture", "base", "side", "block_stream", "spares")

    def __init__(self, capture: Capture, base: StreamOwner, side: Resource) -> None:
        super().__init__(base.queue.context, base.handle, capture.lock)
        self.word = None  # A conditional block changes the handle.
        self.capture, self.base, self.side = capture, base, side
        self.block_stream: Resource | None = None
        """Takes the work inside conditional blocks."""
        self.spares: Spares = {}

    def admit(self, reads: Sequence[Resource], writes: Sequence[Resource], held: Held) -> int | None:
        """Take the lock, order a piece of work and give its stream. `None` if the capture has just ended."""
        capture, queue = self.capture, self.base.queue
        reads, writes = _with_origins(reads), _with_origins(writes)
        if capture.unwritten:
            capture.keep_contents([resource.usage for resource in reads])
            for resource in writes:
                capture.unwritten.pop(resource.usage, None)
        fresh = [
            item for item in writes if item.usage not in capture.written and not isinstance(item, Foreign)
        ]
        unread = [
            item.usage for item in fresh if item.usage.home is queue and item.usage not in capture.shadows
        ]
        if fresh:
            # Other streams lose their fast path to it, so their slow path can refuse a premature use.
            with Work(queue, (), fresh, outside=True):
                pass
        take(held, (self,))
        if capture.is_over or queue.member is not self:
            return None
        capture.require_whole()
        if capture.branching not in (None, self):
            capture.require_outside_blocks("work on another stream")
        uses: list[Use] = [(capture.shadow(resource), self, True) for resource in writes]
        uses += [(capture.shadow(resource), self, resource.is_exclusive) for resource in reads]
        if not order(uses, held):
            return None
        capture.written.update([resource.usage for resource in fresh])
        capture.written_first.update(set(unread).difference([resource.usage for resource in reads]))
        reads, writes = ([resource.lasting() for resource in resources] for resources in (reads, writes))
        capture.steps.append(Step(len(capture.steps), reads, writes))
        return self.handle


def _with_origins(resources: Sequence[Resource]) -> list[Resource]:
    """Foreign memory must still be there, and may be a view of dynacuda's own."""
    foreign = [resource for resource in resources if isinstance(resource, Foreign)]
    for resource in foreign:
        resource.prepare()
    return [*resources, *filter(None, [resource.origin for resource in foreign])]


class Capture:
    def __init__(self, context: ContextState) -> None:
        self.context = context
        self.thread = get_ident()
        self.lock = WithLock()
        self.graph = own(context, driver.checked.cuGraphDestroy)
        self.untouched = Queue(context, None, self.lock)
        """The home of what the capture has not used yet."""
        self.members: list[Member] = []
        self.is_linear = True
        self.branching: Member | None = None
        """The stream on which a conditional block is open."""
        self.block: object = None
        """The innermost of those blocks."""
        self.steps: list[Step] = []
        self.written: set[Usage] = set()
        self.written_first: set[Usage] = set()
        """What the graph writes before it reads, so that no launch needs what it held before."""
        self.shadows: dict[Usage | None, Usage] = {}
        self.watches: dict[Resource, object] = {}
        """The weak references that notice dropped temporaries."""
        self.unwritten: dict[Usage, Callable[[], None]] = {}
        """For each new array in a temporary's memory, what would keep its contents from being overwritten."""
        self.saves: list[tuple[Resource, Resource, int]] = []
        """What each launch must copy first: the target, the source and the bytes."""
        self.failure: BaseException | None = None
        self.is_over = False

    def is_on_this_thread(self) -> bool:
        return self.thread == get_ident()

    def shadow(self, resource: Resource) -> Usage:
        # Two imports of foreign memory may overlap, so all of it shares one record.
        key = None if isinstance(resource, Foreign) else resource.usage
        if key not in self.shadows:
            self.shadows[key] = Usage(self.untouched)
        return self.shadows[key]

    def keep_contents(self, usages: Iterable[Usage]) -> None:
        """The graph has not written these arrays, and so must leave them as they were before its launch."""
        for usage in list(usages):
            if keep := self.unwritten.pop(usage, None):
                keep()

    def require_whole(self) -> None:
        if isinstance(failure := self.failure, CudaError):
            raise type(failure)(str(failure), failure.code, failure.name, failure.function)
        if failure is not None:
            raise CaptureError(f"this capture is lost: {failure!r} interrupted a conditional block")

    def require_outside_blocks(self, operation: str) -> None:
        if self.branching is not None:
            raise CaptureError(f"{operation} is not possible inside capture_if or capture_while")

    def begin(self, origin: StreamOwner) -> None:
        """Whatever happens, `end` must follow."""
        process.require_cuda()
        process.captures.append(self)
        outlast(self.context.primary.device_waits, _BEGINNING)
        with self.lock:
            self._enlist(origin, lambda stream: driver.checked.cuStreamBeginCapture(stream, RELAXED))

    def includes(self, stream: int) -> bool:
        """Whether a `CUstream` that is being captured is part of this capture."""
        with Queue(self.context, 0, self.lock).locked():
            if self.is_over or not self.members:
                return False
            return capture_front(stream)[0] == capture_front(self.members[0].base.handle)[0]

    def join(self, owner: StreamOwner, event: int) -> None:
        """Make a stream wait for a `CUevent` of this capture, which it enters if it has not yet."""

        def wait(stream: int | None) -> None:
            driver.checked.cuStreamWaitEvent(stream, event, 0)

        with Queue(self.context, 0, self.lock).locked():
            if self.is_over:
                raise CaptureError("this event was recorded in a capture that has ended")
            self.require_outside_blocks("waiting for another stream")
            member = owner.queue.member
            if member is not None and member.capture is self:
                with member.context.current():
                    wait(member.handle)
            elif owner.queue.context.ordinal != self.context.ordinal:
                raise UnsupportedError("all streams of a capture must be on one device")
            else:
                self._enlist(owner, wait)
                self.is_linear = False

    def gather(self, member: Member) -> None:
        """Make `member` follow all that was captured so far. Needs the lock."""
        for other in self.members:
            if other is not member:
                member.follow(other)
        for usage in self.shadows.values():
            usage.home, usage.readers = member, NOBODY

    def end(self) -> None:
        """Finish `graph`, or note the `failure`, and give the streams back. It can be run again."""
        if self not in process.captures or process.is_forked or process.is_exiting:
            return
        with self.lock:
            self.is_over = True
            if self.members:
                self.is_linear &= len(self.members) == 1
                with self.context.current():
                    self._stop_driver(self.members[0])
            while True:
                if not self.members:
                    break
                _restore(self.members[-1])
                self.members.pop()
            self.shadows, self.written, self.written_first, self.watches = {}, set(), set(), {}
            self.branching = self.block = None
        process.captures.remove(self)

    def forget(self) -> None:
        """Keep nothing alive, although an event may keep this."""
        self.steps, self.saves, self.unwritten, self.failure = [], [], {}, None
        del self.graph

    def _stop_driver(self, origin: Member) -> None:
        if (member := self.branching) is not None:
            self.failure = self.failure or CaptureError("the capture ended first")
            if member.block_stream is not None:
                stop_capturing(member.block_stream.handle, own(self.context, driver.checked.cuGraphDestroy))
            member.handle, self.branching = member.base.handle, None
        try:
            if is_capturing(origin.base.handle):
                self.gather(origin)
        except CudaError:
            pass  # Ending the capture then fails too, and says why.
        error = stop_capturing(origin.base.handle, self.graph)
        self.failure = self.failure or error

    def _enlist(self, owner: StreamOwner, begin: Callable[[int], object]) -> None:
        """The queue's own handle is never a stream that is being captured, so housekeeping can use it."""
        queue, context = owner.queue, owner.queue.context
        if owner.handle == LEGACY:
            raise UnsupportedError("CUDA cannot capture the legacy default stream; create a stream")
        with queue.locked() as handle:
            if queue.member is not None or queue.is_captured_elsewhere():
                raise CaptureError("this stream is already being captured")
            with Outlasting(queue.waiters(), _BEGINNING):
                side = context.new_stream(driver.checked.cuStreamGetPriority(handle, OUT))
                member = Member(self, owner, side)
                queue.lead(context, side.handle)
                owner.shortcuts.clear()
                try:
                    self.members.append(member)
                    queue.switch(side.handle, member)
                    begin(handle)
                except BaseException:
                    if not is_capturing(handle):
                        _restore(member)
                        self.members.remove(member)
                    raise


def stop_capturing(stream: int, graph: Resource) -> Error | None:
    """End a stream's capture, if it has one, into `graph`. The context must be current."""
    state, error = driver.new("CUstreamCaptureStatus"), None
    target = driver.cast("CUgraph *", graph.usage.slot)
    for _ in range(2):  # Even if the first call fails and leaves the stream capturing.
        if not target[0] and (driver.cuStreamIsCapturing(stream, state) or state[0]):  # noqa: SIM102
            if status := driver.cuStreamEndCapture(stream, target):
                error = error or driver._error(status, "cuStreamEndCapture")
    graph.handle = target[0]
    return error


def _restore(member: Member) -> None:
    queue, handle = member.base.queue, member.base.handle
    held: Held = []
    unlock = map(RLock.release, held)
    try:
        held += filter(RLock.acquire, (queue.lock,))
        if queue.member is member:
            try:
                queue.lead(member.context, handle)
            except CudaError:
                driver.cuStreamSynchronize(member.side.handle)
            queue.switch(handle, None)
    finally:
        _ = [*unlock]
    member.spares = {}


def capture_front(stream: int) -> tuple[int, list[int]]:
    """The graph that `stream` is being captured into, and the nodes that its next one will follow."""
    if driver.has("cuStreamGetCaptureInfo_v3"):
        state, _, graph, nodes, _, count = driver.checked.cuStreamGetCaptureInfo_v3(stream, *[OUT] * 6)
    else:
        state, _, graph, nodes, count = driver.checked.cuStreamGetCaptureInfo_v2(stream, *[OUT] * 5)
    if state != driver.CU_STREAM_CAPTURE_STATUS_ACTIVE:
        raise driver._error(driver.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "cuStreamGetCaptureInfo")
    nodes = driver.cast("CUgraphNode *", nodes or 0)
    return graph, [nodes[index] for index in range(count)]
