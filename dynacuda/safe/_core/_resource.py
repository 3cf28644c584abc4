"""Reference-counted CUDA objects.

Handles, views, bound launches and graphs all refer to a `Resource`. It is released after the last
of them is gone, behind the work that used it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from ..._errors import CudaError
from ...sys import OUT, driver
from ._release import Destroy, Release, drain, dropped

if TYPE_CHECKING:
    from ._context_state import ContextState
    from ._held_arrays import Hold
    from ._queue import Queue

_ffi = driver._ffi
TOKENS = _ffi.cast("char *", 0)
"""`TOKENS + 0` is a new token: the cheapest object that has weak references and is no part of any garbage.

The collector clears weak references to a cycle before its finalizers run, which may still use the resource
or revive it. The token dies only when the resource is really freed.
"""


class Resource:
    """A CUDA object. Its `usage` says which queues use it, and outlives it to give it back."""

    __slots__ = ("handle", "usage", "token", "__weakref__")
    is_exclusive = False
    """Whether reads count as writes."""
    is_foreign = False

    def __init__(self, release: Release) -> None:
        if dropped:
            drain("never", 2)
        self.handle: int = release.slot[0]
        self.usage = release
        self.token = TOKENS + 0
        release.follow_token(self.token)

    def create(self, function: Callable[..., object], *arguments: object) -> Self:
        """Make the object by a checked call, in which `OUT` stands for the new handle."""
        slot = self.usage.slot
        address = int(_ffi.cast("uintptr_t", slot))
        try:
            function(*[address if argument is OUT else argument for argument in arguments])
        except CudaError:
            slot[0] = 0
            raise
        self.handle = slot[0]
        return self

    def detour(self, queue: Queue) -> Queue | None:
        """Another queue, through which uses of this on `queue` are ordered in both directions."""
        return None

    def lasting(self) -> Resource:
        """What a graph keeps, to keep this valid."""
        return self


class Foreign(Resource):
    """Something of another library's. It is never at home, and is ordered through its `detour`."""

    __slots__ = ()
    is_foreign = True
    origin: Resource | None = None
    """The memory of dynacuda's own that it shows. Each use is also a use of that."""

    def prepare(self) -> Hold | None:
        """Called before each use is queued. It raises if the thing is gone, and says what to hold for it."""
        return None


def own(
    context: ContextState,
    function: Destroy | None,
    handle: int | None = None,
    *,
    keep: object = None,
    blocks: bool = False,
) -> Resource:
    """A resource that `function(handle)` releases. Without a handle, call its `create` next."""
    return Resource(Release(context, function, handle, keep=keep, blocks=blocks))
