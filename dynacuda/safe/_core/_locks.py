"""Taking the locks of several queues, with no deadlock, and no hang when a call runs inside another."""

from __future__ import annotations

from _thread import RLock, get_ident
from collections.abc import Collection
from operator import methodcaller
from typing import TYPE_CHECKING

from ..._errors import StateError
from ._interrupts import Scope, Steps
from ._process import process

if TYPE_CHECKING:
    from ._queue import Queue

Held = list[RLock]
"""The locks that one call has taken. `*map(RLock.release, held)`, made beforehand, frees all in one step."""

TRY = methodcaller("acquire", False)
_IS_OWNED = methodcaller("_is_owned")
_awaited: dict[int, RLock] = {}
"""By thread, the lock that a call waits for while an outer call on that thread holds another."""
assistants: set[int] = set()
"""The threads that help with a large copy, whose caller holds a lock and waits for them."""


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


class Outlasting(Scope[None]):
    """Takes the locks that threads hold while they wait for the GPU, and so begins once those waits end."""

    __slots__ = ("_waits", "_operation")

    def __init__(self, waits: Collection[RLock], operation: str) -> None:
        self._waits, self._operation = list(waits), operation

    def steps(self) -> Steps[None]:
        held: Held = []
        unlock = map(RLock.release, held)
        try:
            self._take_all(held)
            yield
        finally:
            _ = [*unlock]

    def _take_all(self, held: Held) -> None:
        if any(map(_IS_OWNED, self._waits)):
            raise StateError(f"{self._operation} is not possible inside a call that waits for the GPU")
        held += filter(TRY, self._waits)
        for lock in self._waits:
            if lock not in held:
                _wait_for(held, lock)


def outlast(waits: Collection[RLock], operation: str) -> None:
    """Return once those waits have ended. It holds one lock at a time, since other threads do the same."""
    for lock in list(waits):
        with Outlasting([lock], operation):
            pass


def _wait_for(held: Held, lock: RLock) -> None:
    thread = get_ident()
    if thread in assistants:
        raise StateError("this stream is in use by a large copy, on one of whose threads this __del__ runs")
    everyone = [
        *process.queues(),
        *(member for capture in list(process.captures) for member in capture.members),
    ]
    outer = [*filter(_IS_OWNED, [each for queue in everyone for each in (queue.lock, *queue.waiters())])]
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
