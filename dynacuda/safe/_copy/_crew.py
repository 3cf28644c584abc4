"""Threads that wait between copies, for those too short to pay for starting any.

The caller does whatever no other thread has taken, and waits only for threads that have begun. So nothing
depends on one that is slow to wake, has just ended, could not start, or was lost to a fork or an exit.
They are `_thread`'s, for the reason that `_staging` gives.
"""

from __future__ import annotations

import _thread
from _queue import Empty, SimpleQueue
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..._signals import WithLock, unless_interrupt

T = TypeVar("T")

_IDLE_SECONDS = 1.0
# One each, since threads that share a queue wake one after another.
_mailboxes: defaultdict[int, SimpleQueue[tuple[list[Callable[[int], None]], WithLock]]]
_mailboxes = defaultdict(SimpleQueue)
_members: set[int] = set()


def share(job: Callable[[Iterator[T], int], None], pieces: list[T], threads: int) -> None:
    """Call `job(remaining pieces, number)` on up to `threads` threads, of which the caller is number 0.

    However it ends, no thread is in `job` afterwards. It empties `pieces`.
    """
    remaining, locks = iter(pieces), [WithLock() for _ in range(1, threads)]
    errors: list[BaseException] = []

    def assist(number: int) -> None:
        try:
            job(remaining, number)
        except BaseException as error:
            errors.append(error)
            pieces.clear()

    offer: list[Callable[[int], None]] = [assist]

    def finish() -> None:
        offer.clear()
        pieces.clear()
        for lock in locks:
            with lock:
                pass

    try:
        _invite(offer, locks)
        job(remaining, 0)
        finish()
    except BaseException as first:
        latest = first
        while True:
            try:
                finish()
                break
            except BaseException as interrupt:  # A further one waits its turn.
                latest = interrupt
        try:
            raise latest
        finally:
            del latest  # A cycle through the traceback would keep the caller's arrays alive.
    if errors:
        del errors[1:]
        raise errors.pop()


def _invite(offer: list[Callable[[int], None]], locks: list[WithLock]) -> None:
    for number, lock in enumerate(locks, 1):
        mailbox = _mailboxes[number]
        if number in _members or try_start(_serve, number):
            mailbox.put((offer, lock))


def _serve(number: int) -> None:
    if number in _members:  # Another had been started, but had not begun.
        return
    _members.add(number)
    try:
        while True:
            offer, lock = _mailboxes[number].get(timeout=_IDLE_SECONDS)
            with lock:
                for assist in offer:
                    assist(number)
                    del assist
    except Empty:
        pass
    finally:
        _members.discard(number)


def try_start(job: Callable[..., None], *arguments: object) -> bool:
    """Run `job` on a new thread, if one can start."""
    try:
        _thread.start_new_thread(job, arguments)
    except unless_interrupt(RuntimeError):  # At exit, and at the limit of threads.
        return False
    return True
