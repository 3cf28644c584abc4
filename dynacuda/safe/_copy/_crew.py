"""Threads that wait between copies, since waking one takes a fraction of the time of starting one.

The caller does whatever no other thread has taken, and waits only for threads that have begun. So nothing
depends on one that is slow to wake, has just ended, could not start, or was lost to a fork or an exit.
They are `_thread`'s, for the reason that `_staging` gives.
"""

from __future__ import annotations

import _thread
from _queue import Empty, SimpleQueue
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from ..._signals import WithLock, unless_interrupt
from .._core._locks import assistants

T = TypeVar("T")

_IDLE_SECONDS = 1.0
# One each, since threads that share a queue wake one after another.
_mailboxes: defaultdict[int, SimpleQueue[tuple[list[Callable[[int], None]], WithLock]]]
_mailboxes = defaultdict(SimpleQueue)
_members: set[int] = set()


def share(
    job: Callable[[Iterator[T], int], None], pieces: deque[T], threads: int, supply: Iterable[T] = ()
) -> None:
    """Call `job(remaining pieces, number)` on up to `threads` threads, of which the caller is number 0.

    Before it wakes each thread, the caller adds a piece from `supply`, and after the last, all the rest.
    However it ends, no thread is in `job` afterwards. It empties `pieces`.
    """
    take, locks = partial(_take, pieces), [WithLock() for _ in range(1, threads)]
    errors: list[BaseException] = []

    def assist(number: int) -> None:
        try:
            job(iter(take, None), number)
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
        _invite(offer, locks, pieces, iter(supply))
        job(iter(take, None), 0)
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


def _take(pieces: deque[T]) -> T | None:
    try:
        return pieces.popleft()
    except unless_interrupt(IndexError):
        return None


def _invite(
    offer: list[Callable[[int], None]], locks: list[WithLock], pieces: deque[T], supply: Iterator[T]
) -> None:
    for number, lock in enumerate(locks, 1):
        pieces += islice(supply, 1)
        mailbox = _mailboxes[number]
        if number in _members or try_start(_serve, number):
            mailbox.put((offer, lock))
    pieces += supply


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


def _assist(job: Callable[..., None], arguments: tuple[object, ...]) -> None:
    try:
        assistants.add(_thread.get_ident())
        job(*arguments)
    finally:
        assistants.discard(_thread.get_ident())


def try_start(job: Callable[..., None], *arguments: object) -> bool:
    """Run `job` on a new thread, if one can start."""
    try:
        _thread.start_new_thread(_assist, (job, arguments))
    except unless_interrupt(RuntimeError):  # At exit, and at the limit of threads.
        return False
    return True
