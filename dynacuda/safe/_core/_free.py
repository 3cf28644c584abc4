"""Returning device memory to the driver, in stream order."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from ...sys import driver
from ._release import Blocking, Release, submit

if TYPE_CHECKING:
    from ._context_state import ContextState
    from ._queue import Queue


class OrderedFree(Release):
    """`cuMemFreeAsync` of each address, behind the work of `users`."""

    __slots__ = ("addresses",)

    def __init__(
        self, context: ContextState, addresses: list[int], users: Iterable[Queue] = (), keep: object = None
    ) -> None:
        super().__init__(context, handle=addresses[0], users=users, keep=keep)
        self.addresses = addresses

    def advance(self, blocking: Blocking) -> bool:
        if not self.clear_the_way(blocking):
            return False
        users = self.users
        if len(users) == 1 and not self.tails and users[0].handle is not None:
            if not users[0].attempt(self._free_on):
                return False
            if not self.addresses:
                return True
        if not self.mark_tails():
            return False
        # A stream of its own does the waiting, so that no user is held up by another.
        primary = self.context.primary
        if "free stream" not in primary.lazy:
            primary.lazy["free stream"] = primary.new_stream()
        with primary:
            for tail in self.tails:
                driver.checked.cuStreamWaitEvent(primary.lazy["free stream"], tail.handle, 0)
            self._free_on(primary.lazy["free stream"])
        return True

    def _free_on(self, stream: int | None) -> None:
        while self.addresses and stream is not None:
            driver.checked.cuMemFreeAsync(self.addresses[-1], stream)
            self.addresses.pop()


def releases_of(context: ContextState, addresses: list[int], users: Collection[Queue]) -> list[Release]:
    """What frees these blocks of the allocator's, once the work of `users` is done with them."""
    primary = context.primary
    if primary.lazy["pools"]:
        return [OrderedFree(primary, addresses, users)]
    function = driver.checked.cuMemFree
    return [Release(primary, function, address, users=users, blocks=True) for address in addresses]


def free(context: ContextState, addresses: list[int], users: Collection[Queue]) -> None:
    for release in releases_of(context, addresses, users):
        submit(release)
