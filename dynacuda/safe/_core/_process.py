"""Process-wide conditions under which CUDA must be left alone."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..._errors import StateError

if TYPE_CHECKING:
    from ._capture import Capture
    from ._context_state import ContextState
    from ._queue import Queue


class _Process:
    __slots__ = (
        *("is_started", "is_forked", "is_exiting"),
        *("contexts", "captures", "callback_threads", "failures"),
    )

    def __init__(self) -> None:
        self.is_started = False
        self.is_forked = False
        self.is_exiting = False
        self.contexts: list[Callable[[], ContextState | None]] = []
        """Weak references, with no callback that could swallow an interrupt."""
        self.captures: list[Capture] = []
        self.callback_threads: set[int] = set()
        self.failures: list[Callable[[], None]] = []
        """Each raises for work that ended with wrong results, although the driver saw nothing amiss."""

    def queues(self) -> list[Queue]:
        """Every open queue."""
        # Each list() is one step, so no other thread can change the container meanwhile.
        contexts = [reference() for reference in list(self.contexts)]
        return [queue for context in contexts if context for queue in list(context.queues.values())]

    def require_results(self) -> None:
        """Raise, after a wait, if finished work cannot be trusted."""
        for report in list(self.failures):
            report()

    def require_cuda(self) -> None:
        """Raise if this thread may not call CUDA."""
        if self.is_forked:
            raise StateError(
                "CUDA cannot be used in a process that was forked after CUDA had started. "
                "Start child processes with 'spawn', as in multiprocessing.get_context('spawn')."
            )
        if self.callback_threads and threading.get_ident() in self.callback_threads:
            raise StateError("a host callback must not use CUDA; pass the work to another thread")


process = _Process()
# For the fast paths. A callback that waited for a stream's lock, whose holder may be waiting for that
# callback, would hang; so while one runs, they leave all work to the plain path, which knows the thread.
callback_threads = process.callback_threads


@atexit.register
def _note_exit() -> None:
    process.is_exiting = True


def _note_fork() -> None:
    process.is_forked = process.is_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
