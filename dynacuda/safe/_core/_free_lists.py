"""Device memory that was dropped: kept for its stream, or returned to the driver in stream order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import repeat, starmap
from operator import itemgetter
from sys import getrefcount
from typing import TYPE_CHECKING

from ...sys import driver
from ._interrupts import is_interrupt
from ._release import Blocking, Release
from ._usage import Usage

if TYPE_CHECKING:
    from ._queue import Queue

_NOTHING = int, (), None, None
"""The state of a `partial` that does nothing."""


class Block(Release):
    """An allocation from a pool, which `cuMemFreeAsync` releases, or without pools a plain one."""

    __slots__ = ("address", "token", "give_back")

    def __init__(self, queue: Queue, *, is_pooled: bool, keep: object = None) -> None:
        function: Callable[..., object] = (
            driver.checked.cuMemFreeAsync if is_pooled else driver.checked.cuMemFree
        )
        super().__init__(queue.context.primary, function, keep=keep, blocks=not is_pooled)
        self.home = queue
        self.address = 0
        self.token: object = None
        """While it belongs to a free list of its home, the token that each of its resources has in turn."""
        self.give_back: partial[object] = partial(int)
        """The `__del__` of those resources. It is C, so it can swallow no interrupt."""

    def leave_free_list(self) -> None:
        """Become due when the token dies, which is at once unless some resource has it."""
        token, self.token = self.token, None
        if token is not None:
            self.give_back.__setstate__(_NOTHING)  # type: ignore[attr-defined]

    def grant(self, queue: Queue, is_write: bool) -> None:
        if self.token is not None:
            self.leave_free_list()
        Usage.grant(self, queue, is_write)

    def advance(self, blocking: Blocking) -> bool:
        self.give_back = partial(int)
        if self.function is None or not self.slot[0]:
            return True
        is_over = super().advance(blocking) if self.blocks else self._free_in_order(blocking)
        self.context.frees += is_over
        return is_over

    def _free_in_order(self, blocking: Blocking) -> bool:
        if not self.settle_loan(blocking):
            return False
        users = self.remaining_users()
        if len(users) == 1 and not self.tails and users[0].handle is not None:
            if not users[0].attempt(lambda stream: None if stream is None else self.call(stream)):
                return False
            if self.function is None:
                return True
        if not self.mark_tails():
            return False
        # A stream of its own does the waiting, so that no user is held up by another.
        stream = self.context.housekeeping_stream()
        with self.context.current():
            for tail in self.tails:
                driver.checked.cuStreamWaitEvent(stream, tail.handle, 0)
            self.call(stream)
        return True


def _count_unshared() -> int:
    block = Block.__new__(Block)
    block.token = object()
    return getrefcount(block.token)


UNSHARED = _count_unshared()
"""`getrefcount(block.token)` once the block's last resource is really gone.

The collector runs a `__del__` before it frees anything, and another finalizer may then revive the array.
"""


class FreeList(deque[Block]):
    """Dropped blocks of one size. `for block in popping:` takes one, or raises `IndexError`.

    A list would allocate and free its own storage each time that it stops being empty.
    """

    __slots__ = ("popping",)

    def __init__(self) -> None:
        self.popping = starmap(self.pop, repeat(()))


class FreeLists(dict[int, FreeList]):
    """One stream's free lists, by size."""

    __slots__ = ()

    def __missing__(self, size: int) -> FreeList:
        return self.setdefault(size, FreeList())

    def nbytes(self) -> int:
        return sum([size * len(blocks) for size, blocks in list(self.items())])

    def flush(self, allowance: int = 0) -> None:
        """Make the blocks due for release, all but `allowance` bytes of the smallest."""
        for size, blocks in sorted([item for item in list(self.items()) if item[1]], key=itemgetter(0)):
            kept = min(len(blocks), allowance // size)
            allowance -= kept * size
            try:
                for _, block in zip(range(len(blocks) - kept), blocks.popping, strict=False):
                    block.token = None  # With no call in between, which an interrupt could cut.
                    block.give_back.__setstate__(_NOTHING)  # type: ignore[attr-defined]
            except IndexError as error:  # Another thread took the rest.
                if is_interrupt(error):
                    raise
