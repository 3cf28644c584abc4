"""The one place that orders work behind earlier uses of what it touches."""

from __future__ import annotations

from _thread import RLock
from collections.abc import Callable, Collection, Sequence
from itertools import permutations
from typing import Any

from ..._errors import CaptureError, ClosedError, UnsupportedError
from ...sys import driver
from ._current import make_current
from ._held_arrays import Hold, hold, release_held_arrays
from ._interrupts import Scope, Steps
from ._locks import TRY, Held, release, take
from ._process import callback_threads, process
from ._queue import PER_THREAD, Queue, is_capturing
from ._release import drain, dropped
from ._resource import Foreign, Resource
from ._usage import Usage, Writers
from ._waits import after_waiting

Use = tuple[Usage, Queue, bool]
"""What is used, on which queue, and whether it is written."""


class Work(Scope[int]):
    """`with Work(queue, reads, writes) as stream:` is the place to enqueue on the `CUstream` `stream`.

    Inside, the context is current, the stream waits for all conflicting uses, and no other thread can
    come between. `outside` work is never captured. `on_host` names an operation that a capture forbids.
    With `wait`, the block's end waits for the stream.
    """

    __slots__ = ("queue", "reads", "writes", "is_outside", "on_host", "wait", "keep", "partners")

    def __init__(
        self,
        queue: Queue,
        reads: Sequence[Resource],
        writes: Sequence[Resource],
        *,
        outside: bool = False,
        on_host: str | None = None,
        wait: bool = False,
        keep: object = None,
    ) -> None:
        self.queue = queue
        self.reads = reads
        self.writes = writes
        self.is_outside = outside
        self.on_host = on_host
        self.wait = wait
        self.keep = keep
        self.partners: Collection[Queue] = ()
        """The queues that it is tied to, by waits in both directions."""

    def steps(self) -> Steps[int]:
        queue, works = self.queue, (self,)
        if self.wait:
            release_held_arrays(queue)  # Puts their event ahead of the wait.
        if dropped:
            drain("never", 2)
        held: Held = []
        is_waited_for = False
        unlock, context = map(RLock.release, held), make_current(queue.context.handle)
        try:
            next(context)
            stream = self._admit(held)
            try:
                try:
                    if self.wait:
                        queue.require_no_foreign_capture(self.on_host or "waiting for a copy")
                        is_waited_for = True
                    yield stream
                finally:
                    if self.partners:
                        _hand_back(works)
            finally:
                if self.partners:
                    _hand_back(works)
            if self.wait:
                _wait_unlocked(queue, stream, held)
        except BaseException:
            if is_waited_for and held:  # The host memory of a copy must not be freed under it.
                driver.cuStreamSynchronize(stream)
            raise
        finally:
            _ = [*unlock, *context]
        if self.wait:
            after_waiting()

    def _admit(self, held: Held) -> int:
        queue = self.queue
        while True:  # Until no other thread has changed the situation before the locks were taken.
            member = None if self.is_outside else queue.member
            if member is not None:
                if self.on_host:
                    raise CaptureError(f"{self.on_host} is not possible on a stream that is being captured")
                stream = member.admit(self.reads, self.writes, held)
            else:
                take(held, (queue,))
                if queue.fast_key is not None and claim(queue, self.reads, self.writes):
                    stream = queue.handle
                else:
                    release(held)
                    stream = queue.handle if _lock_and_order((self,), held) else None
            if stream is not None:
                return stream
            release(held)


class JointWork(Scope[list[int]]):
    """Works on different queues as one, for a C call that enqueues on all of them. It gives their streams."""

    __slots__ = ("_works",)

    def __init__(self, works: Sequence[Work]) -> None:
        self._works = works

    def steps(self) -> Steps[list[int]]:
        works = self._works
        if len(works) == 1:
            with works[0] as stream:
                yield [stream]
            return
        held: Held = []
        unlock = map(RLock.release, held)
        with works[0].queue.context.current():
            try:
                while True:
                    if _lock_and_order(works, held):
                        break
                    release(held)
                    self._require_no_capture()
                try:
                    try:
                        yield [work.queue.handle or 0 for work in works]
                    finally:
                        self._join()
                finally:
                    self._join()
            finally:
                _ = [*unlock]

    def _require_no_capture(self) -> None:
        if [work for work in self._works if work.queue.member is not None]:
            raise UnsupportedError("in a capture, all communicators of a group must use one stream")

    def _join(self) -> None:
        # An allocation remembers only its last writer, which must therefore follow its other users here.
        for work, other in permutations(self._works, 2):
            if not {*other.reads, *other.writes}.isdisjoint(work.writes):
                work.queue.follow(other.queue)
                other.queue.follow(work.queue)
        _hand_back(self._works)
        self._works = ()


def is_at_home(queue: Queue, reads: Sequence[Resource], writes: Sequence[Resource]) -> bool:
    """Whether no use has blockers or a detour. The generated launch has this inline, and is tested on it."""
    for resource in writes:
        if resource.usage.home is not queue:
            return False
    for resource in reads:
        if resource.usage.home is not queue and queue not in resource.usage.readers:
            return False
    return True


def claim(queue: Queue, reads: Sequence[Resource], writes: Sequence[Resource]) -> bool:
    """Order uses on a queue whose lock is held. False if one has a detour, or if another lock is busy."""
    uses: list[Use] = []
    foreign: list[Any] = []
    for resource in writes:
        if resource.usage.home is not queue:
            if resource.is_foreign:
                foreign.append(resource)
            elif resource.detour(queue) is not None:
                return False
            else:
                uses.append((resource.usage, queue, True))
    for resource in reads:
        if resource.usage.home is not queue and queue not in resource.usage.readers:
            if resource.is_foreign:
                foreign.append(resource)
            elif resource.detour(queue) is not None:
                return False
            else:
                uses.append((resource.usage, queue, resource.is_exclusive))
    if foreign:
        for resource in foreign:
            if resource.origin is not None or resource.detour(queue) is not queue:
                return False
        if any(arrays := [resource.prepare() for resource in foreign]):
            hold(queue, *arrays)
    if not uses:
        return True
    if process.captures:
        return False
    usage, _, is_write = uses[0]
    if len(uses) == 1 and (home := usage.home) is not None and not home.is_held_here():
        for is_taken in home.trying:  # `order` with one blocker, whose lock needs no list.
            if is_taken:
                try:
                    if usage.home is home:
                        _follow(queue, home)
                        usage.grant(queue, is_write)
                        return True
                finally:
                    home.lock.release()
            break
    held: Held = []
    unlock = map(RLock.release, held)
    try:
        return order(uses, held)
    finally:
        _ = [*unlock]


def try_enqueue(
    queue: Queue,
    reads: Sequence[Resource],
    writes: Sequence[Resource],
    raw: Callable[..., int],
    *arguments: object,
) -> bool:
    """`Work` at a fifth of its cost, for one driver call that only enqueues and takes the stream last.

    False if the work needs more than a `claim`, or if the call fails. `Work` then does it, or explains.
    """
    if queue.fast_key is None or callback_threads or queue.is_held_here():
        return False
    for is_taken in queue.trying:
        if not is_taken:
            break
        try:
            if queue.fast_key is None or not claim(queue, reads, writes):
                break
            if (stream := queue.handle or 0) > PER_THREAD:  # Which names its context.
                return not raw(*arguments, stream)
            context, status = queue.context, 0
            push, pop, popped = context.switch
            try:
                return not ((status := push(context.handle)) or raw(*arguments, stream))
            finally:
                if not status and pop(popped):
                    pop(popped)
        finally:
            queue.lock.release()
    return False


def enqueue(
    queue: Queue, reads: Sequence[Resource], writes: Sequence[Resource], function: Any, *arguments: int
) -> None:
    """Order and make one checked call that takes integers, with the stream last."""
    if not try_enqueue(queue, reads, writes, function._raw, *arguments):
        with Work(queue, reads, writes) as stream:
            function(*arguments, stream)


def order(uses: list[Use], held: Held) -> bool:
    """Insert the waits and note the uses, whose queues are locked. Blockers' locks are added to `held`.

    False if one of those is busy. The uses before it stay noted, which does no harm.
    """
    followed = []
    for usage, queue, is_write in uses:
        while blockers := usage.blockers(queue, is_write):
            count = len(held)
            for other in blockers:
                if other is not queue and other.lock not in held:
                    if other.is_held_here():
                        return False
                    held += filter(TRY, (other.lock,))
                    if other.lock not in held:
                        return False
            if len(held) > count and usage.blockers(queue, is_write) != blockers:
                continue  # Another thread used it before the locks were taken.
            for other in _possible_writers(queue, blockers) if type(blockers) is Writers else blockers:
                if other is not queue and (queue, other) not in followed:
                    _follow(queue, other)
                    followed.append((queue, other))
            usage.grant(queue, is_write)
            break
    return True


def _possible_writers(queue: Queue, writers: Writers) -> list[Queue]:
    """A mere borrower is left out if a wait for it would spoil another library's capture."""
    lender, *borrowers = writers
    is_captured = is_captured_elsewhere(queue)
    return [lender, *[other for other in borrowers if is_captured_elsewhere(other) == is_captured]]


def refuse_if_captured(resource: Resource) -> None:
    for capture in list(process.captures):
        if capture.is_on_this_thread() and resource.usage in capture.written:
            raise CaptureError(
                "this array is written by the capture in progress, so it has no value yet. To use it on "
                "another stream inside the capture, first join that stream with `other.wait(stream)`."
            )


def _lock_and_order(works: Sequence[Work], held: Held) -> bool:
    """Take the locks and insert the waits. False if another thread changed the situation meanwhile."""
    uses: list[Use] = []
    plans = [(work, *_plan(work, uses)) for work in works]
    used = {queue for work, partners, _ in plans for queue in (work.queue, *partners)}
    needed = used.union(*[usage.blockers(queue, is_write) for usage, queue, is_write in uses])
    take(held, needed)
    for work in works:
        if work.queue.member is not None and not work.is_outside:
            return False
        if work.queue.handle is None:
            raise ClosedError("this stream has been released")
    if not order(uses, held):
        return False
    for work, partners, arrays in plans:
        for partner in partners:
            _follow(work.queue, partner)
        if arrays:
            hold(work.queue, *arrays)
        work.partners = partners
    release(held, [queue.lock for queue in used])
    return True


def _plan(work: Work, uses: list[Use]) -> tuple[set[Queue], list[Hold]]:
    """Add the work's uses, and return its partners and the foreign arrays that it must hold."""
    queue, arrays = work.queue, []
    partners = {queue.mirror} if queue.mirror else set()
    for resources, is_write in ((work.writes, True), (work.reads, False)):
        for resource in resources:
            if process.captures and not work.is_outside:
                refuse_if_captured(resource)
            target = resource.detour(queue) or queue
            if target is not queue:
                partners.add(target)
            if not isinstance(resource, Foreign):
                uses.append((resource.usage, target, is_write or resource.is_exclusive))
                continue
            if array := resource.prepare():
                arrays.append(array)
            # Another library's graph runs at times that dynacuda does not know, so there is nothing to note.
            if (origin := resource.origin) is not None and not is_captured_elsewhere(queue):
                if process.captures and not work.is_outside:
                    refuse_if_captured(origin)
                home = origin.detour(queue) or queue
                partners.update({home} - {queue})
                uses.append((origin.usage, home, is_write or origin.is_exclusive))
    return partners, arrays


def _follow(queue: Queue, other: Queue) -> None:
    """Follow, unless the wait would cross the edge of another library's capture, and spoil it."""
    is_shared = queue.is_foreign or queue.is_exposed or other.is_foreign or other.is_exposed
    if is_shared:
        other.notice_closing()
        if not other.is_spent() and is_captured_elsewhere(queue) != is_captured_elsewhere(other):
            raise CaptureError(
                "another library is capturing one of the streams concerned, so it cannot wait for an array's "
                "earlier uses. Use the array once on that stream before the capture begins, and only there."
            )
    queue.follow(other)


def is_captured_elsewhere(queue: Queue) -> bool:
    """`Queue.is_captured_elsewhere` for a caller that has no context current."""
    if queue.handle is None or not (queue.is_foreign or queue.is_exposed):
        return False
    if queue.handle > PER_THREAD:
        return is_capturing(queue.handle)
    with queue.context.current():
        return is_capturing(queue.handle)


def _hand_back(works: Sequence[Work]) -> None:
    for work in works:
        for partner in work.partners:
            partner.follow(work.queue)
        work.partners = ()


def wait_if_possible(queue: Queue) -> None:
    """Wait for a stream, unless that would spoil a capture or the stream is busy on another thread."""
    queue.notice_closing()
    held: Held = []
    unlock = map(RLock.release, held)
    with queue.context.current():
        try:
            held += filter(TRY, (queue.lock,))
            # The owner keeps the stream from being destroyed during the wait.
            if held and (_owner := queue.owner()) and queue.handle and not queue.is_captured_elsewhere():
                _wait_unlocked(queue, queue.handle, held)
        finally:
            _ = [*unlock]


def _wait_unlocked(queue: Queue, stream: int, held: Held) -> None:
    """Wait for the stream, while other threads may enqueue on it but not capture it."""
    lock, synchronize, _keeps_side_stream = RLock(), driver.cuStreamSynchronize, queue.member
    with lock:
        try:
            queue.waits.append(lock)
            try:
                release(held)
            finally:
                status = synchronize(stream)
            if status := status or (queue.mirror is not None and synchronize(PER_THREAD)):
                raise driver._error(status, "cuStreamSynchronize")
        finally:
            queue.waits.remove(lock)
