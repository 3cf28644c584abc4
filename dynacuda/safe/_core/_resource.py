"""Reference-counted CUDA objects, and the record of which streams last used each.

Handles, views, bound launches and graphs all refer to a `Resource`. It is released after the last
of them is gone, behind the work that used it.
"""

from __future__ import annotations

import atexit
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from ..._errors import ClosedError
from ...sys import OUT, driver
from ._release import Release, submit

if TYPE_CHECKING:
    from ._context_state import ContextState
    from ._queue import Queue

NOBODY: dict[Queue, None] = {}
# Stands in `home` after the finalizer ran, in case another finalizer of the same cycle uses the object.
RELEASED: Any = object()

# Held here rather than by the resource, so that what a release needs never lies in the same garbage.
_releases: dict[int, Release] = {}


class Usage:
    """Who may use something without waiting.

    Either `home` is the one queue that may read and write it, or `home` is `None` and each of `readers`
    may read it. The first reader is the last writer. A change needs the locks of `blockers()`, and
    replaces `readers` rather than changing it.
    """

    __slots__ = ("home", "readers", "free_list")
    home: Queue | None
    readers: dict[Queue, None]
    free_list: list[int] | None
    """Where pooled memory goes when dropped, as long as it never left its stream."""

    def users(self) -> Collection[Queue]:
        while True:  # Another thread may be between the two stores of a change.
            home = self.home
            if home is RELEASED:
                raise ClosedError("this object was already released by the garbage collector")
            if home is not None:
                return (home,)
            if readers := self.readers:
                return readers

    def blockers(self, queue: Queue, is_write: bool) -> Collection[Queue]:
        """The queues that `queue` must follow, and whose locks it needs, before such a use."""
        users = self.users()
        if is_write:
            return () if self.home is queue else users
        return () if queue in users else (next(iter(users)),)

    def grant(self, queue: Queue, is_write: bool) -> None:
        """Note the use, once `queue` follows the blockers."""
        if not self.blockers(queue, is_write):
            return
        users = self.users()
        self.free_list = None
        if is_write:
            for user in users:
                user.epoch = object()
            self.home = queue
            self.readers = NOBODY
        else:
            writer, *others = users
            if self.home is writer:
                writer.epoch = object()
            self.readers = dict.fromkeys([writer, *(user for user in others if not user.is_spent()), queue])
            self.home = None


class Resource(Usage):
    """A CUDA object, and the `Release` that gives it back."""

    __slots__ = ("handle", "__weakref__")
    handle: int
    is_exclusive = False
    """Whether reads count as writes."""

    def __init__(self, release: Release) -> None:
        self.handle = release.handle
        self.home = release.context.unused
        self.readers = NOBODY
        self.free_list = None
        self.release_by(release)

    def release_by(self, release: Release) -> None:
        _releases[id(self)] = release

    def detour(self, queue: Queue) -> Queue | None:
        """Another queue, through which uses of this on `queue` are ordered in both directions."""
        return None

    def pending_release(self) -> Release | None:
        return _releases.get(id(self))

    def __del__(self) -> None:
        release = _releases.pop(id(self), None)
        if release is not None:
            release.users = list({*release.users, *self.users()})
            self.home, self.readers = RELEASED, NOBODY
            submit(release)


# Nothing is released at exit, when a finalizer might find this module already torn down.
atexit.register(delattr, Resource, "__del__")


def own(
    context: ContextState,
    handle: int,
    function: Callable[[int], object] | None,
    *,
    keep: object = None,
    blocks: bool = False,
) -> Resource:
    """A resource that `function(handle)` releases. `blocks` says that the call may wait for the GPU."""
    return Resource(Release(context, function, handle, keep=keep, blocks=blocks))


class Marker(Resource):
    """An event, recorded once."""

    __slots__ = ("context",)

    def __init__(self, context: ContextState, stream: int, *, timing: bool = False) -> None:
        """`context` must be current."""
        calls = driver.checked
        handle = calls.cuEventCreate(OUT, 0 if timing else driver.CU_EVENT_DISABLE_TIMING)
        super().__init__(Release(context, calls.cuEventDestroy, handle))
        self.context = context
        calls.cuEventRecord(handle, stream)

    def is_done(self) -> bool:
        with self.context:
            return is_ready(driver.cuEventQuery(self.handle), "cuEventQuery")


def is_ready(status: int, function: str) -> bool:
    """The answer of a query."""
    if status and status != driver.CUDA_ERROR_NOT_READY:
        raise driver._error(status, function)
    return not status
