"""Finding the streams that a call uses.

Before it enqueues, every path asks the queue whether this thread holds it. That question is overheard while
any thread watches, and costs nothing otherwise.
"""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Callable
from functools import partial

from ..._signals import WithLock
from .._core._process import process
from .._core._queue import Queue
from .._core._release import _draining

_lock = WithLock()
_watches: dict[object, tuple[int, dict[Queue, None]]] = {}
"""The thread of each, and the queues that it has used."""
_overheard: set[Queue] = set()


def queues_used_by(call: Callable[[], object]) -> list[Queue]:
    """In the order of their first use on this thread."""
    key = object()
    used: dict[Queue, None] = {}
    try:
        with _lock:
            _watches[key] = get_ident(), used
            for queue in process.queues():
                _overheard.add(queue)
                queue.is_held_here = partial(_asked, queue)
        call()
    finally:
        try:
            _stop(key)
        finally:
            _stop(key)
    return list(used)


def _asked(queue: Queue) -> bool:
    # A drain looks at streams that have nothing to do with the call.
    if not _draining._is_owned():  # type: ignore[attr-defined]
        for thread, used in list(_watches.values()):
            if thread == get_ident():
                used[queue] = None
    return bool(queue.lock._is_owned())  # type: ignore[attr-defined]


def _stop(key: object) -> None:
    with _lock:
        _watches.pop(key, None)
        if not _watches:
            for queue in list(_overheard):
                queue.is_held_here = queue.lock._is_owned  # type: ignore[attr-defined]
            _overheard.clear()
