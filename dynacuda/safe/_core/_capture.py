"""A capture in progress, on one or several streams.

Each captured stream hands its timeline to a side stream, where allocations, frees and other streams'
waits go on as usual. Captured work is ordered among the capture's members by a second set of usage
records, and against the outside when the graph is launched.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._errors import CaptureError, Error, UnsupportedError
from ...sys import OUT, driver
from ._process import process
from ._queue import LEGACY, Queue, StreamOwner, link
from ._release import Release, drain, submit
from ._resource import NOBODY, Marker, Resource, Usage
from ._work import Foreign, Use, Work, order

if TYPE_CHECKING:
    from .._launch._launch import Launch
    from ._context_state import ContextState


@dataclass
class Step:
    """One captured piece of work. A bound launch also leaves its node, so that it can be updated."""

    reads: Sequence[Resource]
    writes: Sequence[Resource]
    launch: Launch | None = None
    node: int = 0


class Member(Queue):
    """A stream's part in a capture. All members share the capture's lock."""

    __slots__ = ("capture", "base")

    def __init__(self, capture: Capture, base: StreamOwner, handle: int) -> None:
        super().__init__(base.queue.context, handle)
        self.capture = capture
        self.base = base
        self.lock = capture.lock

    def admit(self, reads: Sequence[Resource], writes: Sequence[Resource]) -> bool:
        """Take the lock and order a piece of work. False if the capture has ended meanwhile."""
        capture = self.capture
        fresh = [item for item in writes if item not in capture.written and not isinstance(item, Foreign)]
        if fresh:
            # Other streams lose their fast path to it, so their slow path can refuse a premature use.
            with Work(self.base.queue, (), fresh, outside=True):
                pass
        for member in capture.members:
            member.require_not_held()
        self.lock.acquire()
        try:
            if capture.is_over:
                self.lock.release()
                return False
            if capture.bodies and capture.bodies[-1] is not self:
                capture.require_outside_bodies("work on another stream")
            uses: list[Use] = [(capture.shadow(resource), self, True) for resource in writes]
            uses += [(capture.shadow(resource), self, resource.is_exclusive) for resource in reads]
            order(uses)
        except BaseException:
            self.lock.release()
            raise
        capture.written.update(writes)
        capture.steps.append(Step(reads, writes))
        return True


class Capture:
    def __init__(self, origin: StreamOwner) -> None:
        self.context = origin.queue.context
        self.thread = threading.get_ident()
        self.lock = threading.Lock()
        self.members: list[Member] = []
        self.bodies: list[Member] = []
        """The stream of each conditional block that is open."""
        self.steps: list[Step] = []
        self.written: set[Resource] = set()
        self.shadows: dict[object, Usage] = {}
        self.is_over = False
        process.captures.append(self)
        try:
            mode = driver.CU_STREAM_CAPTURE_MODE_RELAXED
            self._enlist(origin, lambda stream: driver.checked.cuStreamBeginCapture(stream, mode))
        except BaseException:
            process.captures.remove(self)
            drain("never")
            raise

    def shadow(self, resource: Resource) -> Usage:
        # Two imports of foreign memory may overlap, so all of it shares one record.
        key = None if isinstance(resource, Foreign) else resource
        if key not in self.shadows:
            usage = self.shadows[key] = Usage()
            usage.home, usage.readers = self.context.unused, NOBODY
        return self.shadows[key]

    def require_outside_bodies(self, operation: str) -> None:
        if self.bodies:
            raise CaptureError(f"{operation} is not possible inside capture_if or capture_while")

    def join(self, owner: StreamOwner, marker: Marker) -> None:
        """Make a stream wait for an event of this capture, which it enters if it has not yet."""

        def wait(stream: int | None) -> None:
            driver.checked.cuStreamWaitEvent(stream, marker.handle, 0)

        for entered in self.members:
            entered.require_not_held()
        with self.lock:
            if self.is_over:
                raise CaptureError("this event was recorded in a capture that has ended")
            self.require_outside_bodies("waiting for another stream")
            member = owner.queue.member
            if member is not None and member.capture is self:
                with member.context:
                    wait(member.handle)
            elif owner.queue.context.ordinal != self.context.ordinal:
                raise UnsupportedError("all streams of a capture must be on one device")
            else:
                self._enlist(owner, wait)

    def gather(self, member: Member) -> None:
        """Make `member` follow all that was captured so far. Needs the lock."""
        for other in self.members:
            if other is not member:
                member.follow(other)
        for usage in self.shadows.values():
            usage.home, usage.readers = member, NOBODY

    def end(self) -> int:
        """Give the streams back, whatever happens, and return the `CUgraph`."""
        origin = self.members[0]
        try:
            with self.lock:
                self.is_over = True
                try:
                    self.gather(origin)
                except Error:
                    pass  # Ending the capture then fails too, and says why.
                return end_capture(self.context, origin.base.handle)
        finally:
            members, self.members, self.shadows, self.written = self.members, [], {}, set()
            for member in members:
                _restore(member)
            process.captures.remove(self)

    def _enlist(self, owner: StreamOwner, begin: Callable[[int], object]) -> None:
        queue, context = owner.queue, owner.queue.context
        if owner.handle == LEGACY:
            raise UnsupportedError("CUDA cannot capture the legacy default stream; create a stream")
        with context:
            side = context.new_stream(driver.checked.cuStreamGetPriority(queue.handle, OUT))
        try:
            with queue.locked() as handle:
                if queue.member is not None or queue.is_captured_elsewhere():
                    raise CaptureError("this stream is already being captured")
                link(context, handle, context, side)
                begin(handle)
                self.members.append(Member(self, owner, handle))
                queue.switch(side, self.members[-1])
        except BaseException:
            submit(Release(context, driver.checked.cuStreamDestroy, side))
            raise


def end_capture(context: ContextState, stream: int) -> int:
    """The captured graph. If that fails, the stream still stops capturing."""
    try:
        with context:
            return int(driver.checked.cuStreamEndCapture(stream, OUT))
    except Error:
        status, graph = driver.new("CUstreamCaptureStatus"), driver.new("CUgraph")
        with context:
            driver.cuStreamIsCapturing(stream, status)
            if status[0] and not driver.cuStreamEndCapture(stream, graph):
                driver.cuGraphDestroy(graph[0])
        raise


def _restore(member: Member) -> None:
    queue, context = member.base.queue, member.context
    with queue.lock:
        side = queue.handle
        assert side is not None
        try:
            link(context, side, context, member.base.handle)
        except Error:
            driver.cuStreamSynchronize(side)
        queue.switch(member.base.handle, None)
    submit(Release(context, driver.checked.cuStreamDestroy, side))


def capture_front(stream: int) -> tuple[int, list[int]]:
    """The graph that `stream` is being captured into, and the nodes that its next one will follow."""
    if driver.has("cuStreamGetCaptureInfo_v3"):
        _, _, graph, nodes, _, count = driver.checked.cuStreamGetCaptureInfo_v3(stream, *[OUT] * 6)
    else:
        _, _, graph, nodes, count = driver.checked.cuStreamGetCaptureInfo_v2(stream, *[OUT] * 5)
    nodes = driver.cast("CUgraphNode *", nodes or 0)
    return graph, [nodes[index] for index in range(count)]
