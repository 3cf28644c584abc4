"""Recording, following and waiting for a stream, without `Work`, which would take several times as long.

They need no context, since a stream other than the default ones names its own. Each gives up on any doubt,
a failed call included, and `Work` then does the job or explains.
"""

from __future__ import annotations

from _thread import RLock
from sys import getrefcount

from ...sys import driver
from ._current import RELAXED
from ._process import callback_threads
from ._queue import PER_THREAD, Queue, is_capturing
from ._recorded_event import RecordedEvent


def _count_unshared() -> int:
    events = [object()]
    return getrefcount(events[0])


_UNSHARED = _count_unshared()


def try_record(queue: Queue, timing: bool) -> RecordedEvent | None:
    """Record the stream's oldest event again, if nothing else refers to it any more."""
    if callback_threads or queue.is_held_here():
        return None
    events = queue.timing_events if timing else queue.events
    for is_taken in queue.trying:
        if is_taken:
            try:
                if events and queue.fast_key and getrefcount(events[0]) == _UNSHARED:
                    event, stream = events[0], queue.handle
                    if not stream or stream <= PER_THREAD:
                        break
                    if (queue.is_foreign or queue.is_exposed) and is_capturing(stream):
                        break
                    if not driver.cuEventRecord(event.handle, stream):
                        events.rotate(-1)
                        return event
            finally:
                queue.lock.release()
        break
    return None


def try_follow(queue: Queue, other: Queue) -> bool:
    if callback_threads or queue is other or queue.is_held_here() or other.is_held_here():
        return False
    for is_taken in queue.trying:
        if not is_taken:
            break
        try:
            for is_other_taken in other.trying:
                if not is_other_taken:
                    break
                try:
                    event, source, target = other.handoff, other.handle or 0, queue.handle or 0
                    if not (queue.fast_key and other.fast_key and source > PER_THREAD < target):
                        break
                    if (queue.is_foreign or queue.is_exposed) and is_capturing(target):
                        break
                    if (other.is_foreign or other.is_exposed) and is_capturing(source):
                        break
                    if event is None:
                        queue.follow(other)
                        return True
                    handle = event.handle
                    return not (
                        driver.cuEventRecord(handle, source) or driver.cuStreamWaitEvent(target, handle, 0)
                    )
                finally:
                    other.lock.release()
            break
        finally:
            queue.lock.release()
    return False


def try_synchronize(queue: Queue) -> bool:
    """Not for a stream that another library might be capturing, or that holds foreign arrays."""
    if callback_threads or queue.is_foreign or queue.is_exposed or queue.held.arrays or queue.is_held_here():
        return False
    exchange, synchronize = driver.cuThreadExchangeStreamCaptureMode, driver.cuStreamSynchronize
    waits, mode, lock = queue.waits, queue.capture_mode, RLock()
    status = 0
    with lock:
        try:
            waits.append(lock)
            # A capture begins under the queue's lock, and looks at `waits` first.
            for is_taken in queue.trying:
                if not is_taken:
                    return False
                stream = queue.handle if queue.fast_key and waits[0] is lock else None
                queue.lock.release()
                break
            if not stream:
                return False
            mode[0] = RELAXED  # As the first waiter, this thread has `mode` to itself.
            try:
                if status := exchange(mode):
                    return False
                # Not left to `Work`: the driver may report a failure of earlier work only once.
                if failure := synchronize(stream):
                    raise driver._error(failure, "cuStreamSynchronize")
                return True
            finally:
                if not status and exchange(mode):
                    exchange(mode)
        finally:
            waits.remove(lock)
