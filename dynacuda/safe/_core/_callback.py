"""Python functions that run in stream order."""

from __future__ import annotations

import atexit
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

from ...sys import driver
from ._context_state import ContextState
from ._process import process
from ._queue import Queue
from ._resource import Resource, own
from ._work import Work

_keys = itertools.count(1)
_functions: dict[int, tuple[Callable[[], object], ContextState]] = {}


def add_callback(
    queue: Queue, function: Callable[[], object], reads: list[Resource], writes: list[Resource]
) -> None:
    if member := queue.member:
        member.capture.require_outside_blocks("a host callback")
    key = next(_keys)
    # As a resource, the function lives for as long as queued work or a graph may call it.
    registration = own(queue.context, _forget, key)
    _functions[key] = (function, queue.context)
    with Work(queue, (*reads, registration), writes) as stream:
        driver.checked.cuLaunchHostFunc(stream, _trampoline(), key)


def _forget(key: int) -> None:
    _functions.pop(key, None)


@functools.cache
def _trampoline() -> Any:
    atexit.register(_finish)
    return _permanent.setdefault("trampoline", driver.callback("CUhostFn", _run))


# Two threads may both make a trampoline, and the driver must only ever see one that stays alive.
_permanent: dict[str, Any] = {}


def _run(data: Any) -> None:
    thread = threading.get_ident()
    process.callback_threads.add(thread)
    try:
        _functions[int(driver.cast("uintptr_t", data))][0]()
    finally:
        process.callback_threads.discard(thread)


def _finish() -> None:
    """A callback into an interpreter that has shut down would crash."""
    if not process.is_forked:
        for context in {context for _, context in list(_functions.values())}:
            with context.current():
                driver.cuCtxSynchronize()
