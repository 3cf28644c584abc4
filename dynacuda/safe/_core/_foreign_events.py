"""Waiting for an event that may have been recorded in anyone's capture, or in none."""

from __future__ import annotations

from itertools import filterfalse
from typing import TYPE_CHECKING

from ..._errors import CaptureError
from ...sys import driver
from ._process import process
from ._queue import Queue, is_capturing
from ._work import Work, is_captured_elsewhere

if TYPE_CHECKING:
    from ._context_state import ContextState
    from ._stream_owner import StreamOwner


def wait_for_foreign_event(owner: StreamOwner, event: int) -> None:
    queue = owner.queue
    if process.captures or is_captured_elsewhere(queue):
        if (scout := _scout(queue.context.primary, event)) is None:
            with queue.context.current():
                if not driver.cuEventQuery(event):  # It is done, or was never recorded.
                    return
            require_free_to_wait(queue)
        elif not is_captured_elsewhere(queue) and (
            ours := [capture for capture in list(process.captures) if capture.includes(scout)]
        ):
            ours[0].is_linear = False
            ours[0].join(owner, event)
            return
        elif queue.member is not None:
            raise CaptureError(
                "this event belongs to another library's capture, and the stream to dynacuda's"
            )
    with Work(queue, (), (), outside=True) as stream:
        driver.checked.cuStreamWaitEvent(stream, event, 0)
        if queue.is_captured_elsewhere():
            queue.expose()


def require_free_to_wait(queue: Queue) -> None:
    """For work that lies in no capture."""
    if is_captured_elsewhere(queue):
        raise CaptureError("another library is capturing this stream, so it cannot wait for other work")


def _scout(primary: ContextState, event: int) -> int | None:
    """A stream in the capture that the event was recorded in, or `None` if there is no such capture.

    Asking the event would spoil the capture. But a stream that waits for it enters the capture, and needs no
    joining if it takes no work. It must live until the capture ends.
    """
    with primary.lock, primary.current():
        stream = next(filterfalse(is_capturing, [each.handle for each in primary.scouts]), None)
        if stream is None:
            primary.scouts.append(primary.new_stream())
            stream = primary.scouts[-1].handle
        driver.checked.cuStreamWaitEvent(stream, event, 0)
        return stream if is_capturing(stream) else None
