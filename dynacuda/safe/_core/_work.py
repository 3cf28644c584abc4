"""Ordering one piece of work behind earlier uses of what it touches."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from operator import attrgetter
from threading import get_ident
from typing import TYPE_CHECKING

from ..._errors import CaptureError, ClosedError
from ._process import process
from ._queue import Queue
from ._resource import Resource, Usage

if TYPE_CHECKING:
    from ._capture import Member

Use = tuple[Usage, Queue, bool]
"""What is used, on which queue, and whether it is written."""


class Foreign(Resource):
    """Marks a resource whose uses are ordered through its `detour` alone."""

    __slots__ = ()

    def hold_on(self, queue: Queue) -> None:
        raise NotImplementedError


class Work:
    """`with Work(queue, reads, writes) as stream:` is the place to enqueue on the C handle `stream`.

    Inside, the context is current, the stream waits for all conflicting uses, and no other thread can
    come between. `outside` work is never captured. `on_host` names an operation that a capture forbids.
    """

    __slots__ = ("queue", "reads", "writes", "is_outside", "on_host", "partners", "member", "is_repeatable")

    def __init__(
        self,
        queue: Queue,
        reads: Sequence[Resource],
        writes: Sequence[Resource],
        *,
        outside: bool = False,
        on_host: str | None = None,
    ) -> None:
        self.queue = queue
        self.reads = reads
        self.writes = writes
        self.is_outside = outside
        self.on_host = on_host
        self.partners: Collection[Queue] = ()
        self.member: Member | None = None
        """Set while the work is being captured."""
        self.is_repeatable = True
        """Whether the same work needs no ordering again, until the queue's epoch changes."""

    def __enter__(self) -> int:
        queue = self.queue
        queue.context.__enter__()
        try:
            queue.acquire()
            if not self._is_at_home():
                queue.lock.release()
                while not self._admit():
                    pass
        except BaseException:
            queue.context.__exit__()
            raise
        target = self.member or queue
        target.holder = get_ident()
        assert target.handle is not None
        return target.handle

    def __exit__(self, *exception: object) -> None:
        queue = self.queue
        target = self.member or queue
        try:
            if self.member is None and not self.is_repeatable:
                self._hand_back()
        finally:
            target.holder = None
            target.lock.release()
            for partner in self.partners:
                partner.lock.release()
            queue.context.__exit__()

    def _is_at_home(self) -> bool:
        queue = self.queue
        if queue.route is None:
            return False
        for resource in self.writes:
            if resource.home is not queue:
                return False
        for resource in self.reads:
            if resource.home is not queue and queue not in resource.readers:
                return False
        return True

    def _hand_back(self) -> None:
        queue = self.queue
        for resource in (*self.reads, *self.writes):
            if isinstance(resource, Foreign):
                resource.hold_on(queue)
        for partner in self.partners:
            partner.follow(queue)

    def _admit(self) -> bool:
        """Take the locks and insert the waits. False if another thread changed the situation."""
        queue = self.queue
        member = None if self.is_outside else queue.member
        if member is not None:
            if self.on_host:
                raise CaptureError(f"{self.on_host} is not possible on a stream that is being captured")
            if member.admit(self.reads, self.writes):
                self.member, self.is_repeatable = member, False
            return self.member is not None

        uses, partners = self._plan()
        needed = {queue, *partners, *blockers(uses)}
        locked: list[Queue] = []
        try:
            for other in sorted(needed, key=attrgetter("rank")):
                other.acquire()
                locked.append(other)
            if (queue.member is not None and not self.is_outside) or not blockers(uses) <= needed:
                return False
            if queue.handle is None:
                raise ClosedError("this stream was already released by the garbage collector")
            order(uses)
            for partner in partners:
                queue.follow(partner)
            self.partners = partners
            locked = [other for other in locked if other is not queue and other not in partners]
            return True
        finally:
            for other in locked:
                other.lock.release()

    def _plan(self) -> tuple[list[Use], set[Queue]]:
        queue = self.queue
        uses: list[Use] = []
        partners = {queue.mirror} if queue.mirror else set()
        for resources, is_write in ((self.writes, True), (self.reads, False)):
            for resource in resources:
                if process.captures and not self.is_outside:
                    refuse_if_captured(resource)
                target = resource.detour(queue) or queue
                partners.add(target)
                if isinstance(resource, Foreign):
                    self.is_repeatable = False
                else:
                    uses.append((resource, target, is_write or resource.is_exclusive))
        partners.discard(queue)
        if partners:
            self.is_repeatable = False
        return uses, partners


class GuardedWork(Work):
    """`Work` around a user's code. Fast paths would hang on the lock, so they go where that is reported."""

    __slots__ = ()

    def __enter__(self) -> int:
        stream = Work.__enter__(self)
        if self.member is None:
            self.queue.route = None
            for partner in self.partners:
                partner.route, partner.holder = None, self.queue.holder
        return stream

    def __exit__(self, *exception: object) -> None:
        if self.member is None:
            self.queue.refresh_route()
            for partner in self.partners:
                partner.holder = None
                partner.refresh_route()
        Work.__exit__(self)


def blockers(uses: list[Use]) -> set[Queue]:
    return {other for usage, queue, is_write in uses for other in usage.blockers(queue, is_write)}


def order(uses: list[Use]) -> None:
    """Insert the waits and note the uses. Needs the locks of their queues and of their blockers."""
    waits = {
        (queue, other): None
        for usage, queue, is_write in uses
        for other in usage.blockers(queue, is_write)
        if other is not queue and (other.handle is not None or other.tail is not None)
    }
    for queue, other in waits:
        if queue.is_foreign and queue.is_captured_elsewhere():
            raise CaptureError(
                "another library is capturing this stream, so it cannot wait for an array's earlier uses. "
                "Use the array once on this stream before the capture begins."
            )
        queue.follow(other)
    for usage, queue, is_write in uses:
        usage.grant(queue, is_write)


def refuse_if_captured(resource: Resource) -> None:
    for capture in list(process.captures):
        if capture.thread == get_ident() and resource in capture.written:
            raise CaptureError(
                "this array is written by the capture in progress, so it has no value yet. To use it on "
                "another stream inside the capture, first join that stream with `other.wait(stream)`."
            )
