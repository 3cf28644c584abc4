"""Waiting for an event in asyncio."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from ..._signals import unless_interrupt
from ...sys import driver
from .._core._callback import add_callback
from .._core._recorded_event import RecordedEvent
from .._core._work import Work

# After a kernel's fault no callback runs, so the event is asked now and then as well.
_POLL_SECONDS = 0.05


async def until_done(event: RecordedEvent) -> None:
    """A host callback wakes the loop. It has a stream of its own, so that it holds up no work."""
    if event.is_done():
        return
    loop, woken = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # The wait was cancelled, and the loop has closed since.
            loop.call_soon_threadsafe(woken.set)

    owner = event.context.new_owner()
    with Work(owner.queue, (), ()) as stream:
        driver.checked.cuStreamWaitEvent(stream, event.handle, 0)
    add_callback(owner.queue, wake, [], [])
    while not event.is_done():
        try:
            await asyncio.wait_for(woken.wait(), _POLL_SECONDS)
        except unless_interrupt(TimeoutError):
            continue
