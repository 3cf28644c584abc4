"""Waiting for an event in asyncio."""

from __future__ import annotations

import asyncio
import functools
import time

from .._core._recorded_event import RecordedEvent
from .._core._waits import after_waiting
from ._device import Device

_SHORT_WAIT, _LONGEST_PAUSE = 0.001, 0.01
"""In seconds. The loop's timers are no finer than the first."""


async def until_done(event: RecordedEvent) -> None:
    """Ask the event, ever less often. That is the one way that queues nothing.

    A host callback that woke the loop would need a stream to wait in, which stays busy even if the wait is
    cancelled. With some dozens of those, the driver blocks whoever makes the next.
    """
    start = time.perf_counter()
    while not event.is_done():
        if _ends_only_when_waited_for():
            event.synchronize()
        waited = time.perf_counter() - start
        await asyncio.sleep(0 if waited < _SHORT_WAIT else min(waited / 16, _LONGEST_PAUSE))
    after_waiting()


@functools.cache
def _ends_only_when_waited_for() -> bool:
    """Work does so on the driver of `dynacuda.testing`, where a wait takes no time."""
    return Device(0).name.startswith("Test driver")
