"""`Work` on several streams at once, for a C call that enqueues on all of them.

Nesting `Stream.enqueue` blocks would take the streams' locks out of order, and could deadlock.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import permutations
from operator import attrgetter

from ..._errors import UnsupportedError
from ._work import Work, blockers, order


@contextmanager
def jointly(works: Sequence[Work]) -> Iterator[list[int]]:
    """Enter works on different queues as one, and give their `CUstream`s."""
    if len(works) == 1:
        with works[0] as stream:
            yield [stream]
        return
    while True:
        uses = []
        for work in works:
            planned, work.partners = work._plan()
            uses += planned
        needed = blockers(uses).union(*({work.queue, *work.partners} for work in works))
        with works[0].queue.context, ExitStack() as locks:
            for queue in sorted(needed, key=attrgetter("rank")):
                queue.acquire()
                locks.callback(queue.lock.release)
            if any(work.queue.member is not None for work in works):
                raise UnsupportedError("in a capture, all communicators of a group must use one stream")
            if not blockers(uses) <= needed:
                continue  # Another thread used one of the arrays meanwhile.
            # One at a time, because each use changes what the next must wait for.
            for use in uses:
                order([use])
            for work in works:
                for partner in work.partners:
                    work.queue.follow(partner)
            try:
                yield [work.queue.handle or 0 for work in works]
            finally:
                _hand_back(works)
            return


def _hand_back(works: Sequence[Work]) -> None:
    # An allocation remembers only its last writer, which must therefore follow its other users here.
    for work, other in permutations(works, 2):
        if not {*other.reads, *other.writes}.isdisjoint(work.writes):
            work.queue.follow(other.queue)
            other.queue.follow(work.queue)
    for work in works:
        work._hand_back()
