"""Giving resources back, without ever blocking or raising in a finalizer.

A finalizer only submits a `Release`. It runs at once if it can, and otherwise waits in a list that
later finalizers, `close()` and synchronizing calls work through.
"""

from __future__ import annotations

import gc
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal

from ...sys import driver
from ._process import process

if TYPE_CHECKING:
    from ._context_state import ContextState
    from ._queue import Queue
    from ._resource import Marker

# When a release that may wait for the whole GPU, such as cuMemFree, is allowed to run.
Blocking = Literal["never", "if idle", "always"]

_ATTEMPTS = 3
_submitted: deque[Release] = deque()
waiting: deque[Release] = deque()
_draining = threading.Lock()
_busy: set[int] = set()
"""The devices that this drain found busy. Asking again for each release would slow every wait."""


class Release:
    """A call of `function(handle)`, due once the work queued on `users` is done. `keep` lives until then."""

    __slots__ = ("context", "function", "handle", "keep", "blocks", "users", "tails", "failures", "is_lent")

    def __init__(
        self,
        context: ContextState,
        function: Callable[[int], object] | None = None,
        handle: int = 0,
        *,
        users: Iterable[Queue] = (),
        keep: object = None,
        blocks: bool = False,
    ) -> None:
        self.context = context
        self.function = function
        self.handle = handle
        self.keep = keep
        self.blocks = blocks
        self.users = list(users)
        self.tails: list[Marker] = []
        self.failures = 0
        self.is_lent = False
        """Whether a stream that cannot be followed may be using the object."""

    def advance(self, blocking: Blocking) -> bool:
        """Do what can be done without waiting, and say whether that was all."""
        if not self.mark_tails():
            return False
        while self.tails:
            if not self.tails[-1].is_done():
                return False
            self.tails.pop()
        if self.function is None and not self.is_lent:
            return True
        if not self.clear_the_way(blocking):
            return False
        if self.function is not None:
            with self.context:
                self.function(self.handle)
        return True

    def clear_the_way(self, blocking: Blocking) -> bool:
        """Whether the release may go ahead, as far as waiting for the whole GPU is concerned."""
        if not (self.blocks or self.is_lent):
            return True
        if blocking == "never":
            return False
        if blocking == "if idle" and (self.context.ordinal in _busy or not self.context.is_idle()):
            _busy.add(self.context.ordinal)
            return False
        if self.is_lent:
            with self.context:
                driver.checked.cuCtxSynchronize()
        return True

    def mark_tails(self) -> bool:
        """Trade each user for an event at its tail. False if one is busy on some thread."""
        while self.users:
            if not self.users[-1].try_mark_tail(self.tails):
                return False
            self.users.pop()
        return True


def submit(release: Release) -> None:
    """Run `release` now if that needs no waiting, else later."""
    _submitted.append(release)
    drain("never", 2)


def drain(blocking: Blocking, limit: int | None = None) -> None:
    """Advance every new release, and `limit` of the waiting ones (by default all)."""
    if not (_submitted or waiting) or _is_forbidden() or not _draining.acquire(blocking=False):
        return
    try:
        _busy.clear()
        # Another library may be capturing in global mode, which most releases would invalidate.
        mode = driver.new("CUstreamCaptureMode", driver.CU_STREAM_CAPTURE_MODE_RELAXED)
        if driver.cuThreadExchangeStreamCaptureMode(mode):
            return
        try:
            _submitted.extend(waiting.popleft() for _ in range(min(len(waiting), limit or len(waiting))))
            while _submitted and not _is_forbidden():
                _attempt(_submitted.popleft(), blocking)
        finally:
            if driver.cuThreadExchangeStreamCaptureMode(mode):
                driver.cuThreadExchangeStreamCaptureMode(mode)
    finally:
        _draining.release()


def _is_forbidden() -> bool:
    # The collector finalizes a cycle in any order, so its releases wait until all are submitted.
    return (
        process.is_exiting
        or process.is_forked
        or process.is_collecting
        or bool(process.captures)
        or threading.get_ident() in process.callback_threads
    )


def _attempt(release: Release, blocking: Blocking) -> None:
    try:
        if not process.is_collecting and release.advance(blocking):
            return
    except Exception:
        # After a kernel has faulted every call fails, and the next synchronize reports it.
        release.failures += 1
        if release.failures == _ATTEMPTS:
            return
    waiting.append(release)


def _note_collection(phase: str, info: dict[str, int]) -> None:
    process.is_collecting = phase == "start"
    if phase == "stop":
        if info["generation"] == 2:
            drain("never")
        elif _submitted:
            drain("never", 2)


gc.callbacks.append(_note_collection)
