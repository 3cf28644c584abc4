"""Recording, following and waiting for a stream, without `Work`, which would take several times as long.

They need no context, since a stream other than the default ones names its own. Each gives up on any doubt,
a failed call included, and `Work` then does the job or explains.
"""

from __future__ import annotations

from sys import getrefcount

from ...sys import driver
from ._current import RELAXED
from ._process import callback_threads
from ._queue import Queue, is_capturing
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
                if events and queue.fast_key and queue.word and getrefcount(events[0]) == _UNSHARED:
                    event = events[0]
                    if (queue.is_foreign or queue.is_exposed) and is_capturing(queue.handle or 0):
                        break
                    if not queue.context.bare.record(event.word, queue.word):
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
                    if not (queue.fast_key and other.fast_key and queue.word and other.word):
                        break
                    if (queue.is_foreign or queue.is_exposed) and is_capturing(queue.handle or 0):
                        break
                    if (other.is_foreign or other.is_exposed) and is_capturing(other.handle or 0):
                        break
                    if (event := other.handoff) is None:
                        queue.follow(other)
                        return True
                    bare = queue.context.bare
                    return not (bare.record(event.word, other.word) or bare.wait(queue.word, event.word, 0))
                finally:
                    other.lock.release()
            break
        finally:
            queue.lock.release()
    return False


def try_synchronize(queue: Queue) -> bool:
    """Not for a stream that another library might be capturing, or that holds foreign arrays."""
    if callback_threads or queue.is_foreign or queue.is_exposed or queue.held.arrays:
        return False
    if queue.is_held_here() or queue.is_waited_for_here():
        return False
    for is_taken in queue.trying_to_wait:
        if not is_taken:
            break
        try:
            if not (queue.fast_key and (stream := queue.word)):
                break
            bare, mode, status = queue.context.bare, queue.wait_mode, 0
            try:
                if status := bare.exchange(mode):
                    break
                # Not left to `Work`: the driver may report a failure of earlier work only once.
                if failure := bare.synchronize(stream):
                    raise driver._error(failure, "cuStreamSynchronize")
                return True
            finally:
                if not status and bare.exchange(mode) and bare.exchange(mode):
                    mode._obj.value = RELAXED
        finally:
            queue.waiting.release()
    return False
