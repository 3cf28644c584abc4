"""Taking the locks of several queues, with no deadlock, and no hang when a call runs inside another."""

from __future__ import annotations

from _thread import RLock, get_ident
from collections.abc import Collection
from operator import methodcaller
from typing import TYPE_CHECKING

from ..._errors import StateError
from ._process import process

if TYPE_CHECKING:
    from ._queue import Queue

Held = list[RLock]
"""The locks that one call has taken. `*map(RLock.release, held)`, made beforehand, frees all in one step."""

TRY = methodcaller("acquire", False)
_awaited: dict[int, RLock] = {}
"""By thread, the lock that a call waits for while an outer call on that thread holds another."""


def take(held: Held, queues: Collection[Queue]) -> None:
    """Add the queues' locks to the empty `held`. It waits for one lock at a time, while it holds none."""
    locks = []
    for queue in queues:
        if queue.is_held_here():
            raise StateError(
                "this stream is in use by the call that this one is in: an `enqueue` block, "
                "or a call that a signal handler or a __del__ has interrupted"
            )
        locks.append(queue.lock)
    held += filter(TRY, locks)
    while len(held) < len(locks):
        busy = [lock for lock in locks if lock not in held][0]  # noqa: RUF015
        release(held)
        _wait_for(held, busy)
        held += filter(TRY, [lock for lock in locks if lock is not busy])


def release(held: Held, keep: Collection[RLock] = ()) -> None:
    for index in range(len(held) - 1, -1, -1):
        if (lock := held[index]) not in keep:
            del held[index]
            lock.release()


def _wait_for(held: Held, lock: RLock) -> None:
    everyone = [
        *process.queues(),
        *(member for capture in list(process.captures) for member in capture.members),
    ]
    outer = [queue.lock for queue in everyone if queue.is_held_here()]
    thread = get_ident()
    try:
        if outer:
            _awaited[thread] = lock
            if not set(outer).isdisjoint(list(_awaited.values())):
                raise StateError(
                    "two threads each need, inside an `enqueue` block, a signal handler or a __del__, "
                    "the stream that the other is using"
                )
        held += filter(RLock.acquire, (lock,))
    finally:
        _awaited.pop(thread, None)
