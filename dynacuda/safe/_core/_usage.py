"""The ordering rule: which queues may use a thing now, and what any other must wait for."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._queue import Queue

NOBODY: dict[Queue, None] = {}


class Writers(dict["Queue", None]):
    """Stands in for the readers of a thing that was lent: any of these may write it, so none has a right.

    The first is the queue that had it.
    """

    __slots__ = ()

    def __contains__(self, queue: object) -> bool:
        return False


class Usage:
    """Either `home` is the one queue that may read and write, or it is `None` and each of `readers` may read.

    The first reader is the last writer. A change needs the locks of `blockers()`.
    """

    __slots__ = ("home", "readers")

    def __init__(self, home: Queue) -> None:
        self.home: Queue | None = home
        self.readers = NOBODY
        """Replaced rather than changed, so that it can be read without a lock."""

    def users(self) -> Collection[Queue]:
        while True:  # Another thread may be between the two stores of a change.
            if (home := self.home) is not None:
                return (home,)
            if readers := self.readers:
                return readers

    def blockers(self, queue: Queue, is_write: bool) -> Collection[Queue]:
        """The queues that `queue` must follow before such a use."""
        if (home := self.home) is not None:
            return () if home is queue else (home,)
        users = self.users()
        if is_write or type(users) is Writers:
            return users
        return () if queue in users else (next(iter(users)),)

    def lend(self, borrowers: Collection[Queue]) -> None:
        """Note that other libraries may use it on queues that follow its home, whose lock is held."""
        if (home := self.home) is not None:
            home.epoch = object()
            self.readers, self.home = Writers.fromkeys([home, *borrowers]), None

    def grant(self, queue: Queue, is_write: bool) -> None:
        """Note a use that had blockers, once `queue` follows them."""
        if (home := self.home) is not None:
            home.epoch = object()
        if is_write or type(self.readers) is Writers:
            for reader in self.readers:
                reader.epoch = object()
            self.home, self.readers = queue, NOBODY
        elif home is not None:
            self.readers, self.home = {home: None, queue: None}, None
        else:
            writer, *others = self.readers
            self.readers = dict.fromkeys([writer, *[user for user in others if not user.is_spent()], queue])
