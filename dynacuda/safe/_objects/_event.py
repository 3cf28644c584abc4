"""Points in a stream's work."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

from ..._errors import CaptureError
from ...sys import OUT, driver
from .._core._handle import Handle
from .._core._process import process
from .._core._recorded_event import RecordedEvent
from .._core._waits import after_waiting

if TYPE_CHECKING:
    from .._core._capture import Capture


class Event(Handle):
    """A point in a stream's work, made by `Stream.record`."""

    __slots__ = ("_has_timing", "_capture")
    _resource: RecordedEvent | None
    _has_timing: bool
    _capture: Capture | None

    def __init__(self) -> None:
        raise TypeError("an Event is made by stream.record()")

    @property
    def is_done(self) -> bool:
        """Whether the work before it has finished."""
        is_done = self._recorded().is_done()
        process.require_results()
        return is_done

    def synchronize(self) -> None:
        """Wait until the work before it has finished."""
        self._recorded().synchronize()
        after_waiting()

    def __await__(self) -> Generator[object, None, None]:
        """`await event` waits as `synchronize` does, while asyncio's loop goes on."""
        from ._awaiting import until_done

        yield from until_done(self._recorded()).__await__()

    def __repr__(self) -> str:
        if (event := self._resource) is None:
            return super().__repr__()
        kind = " in a capture" if self._capture else ", with timing" if self._has_timing else ""
        return f"<Event {event.handle:#x} of Device({event.context.ordinal}){kind}>"

    def elapsed_ms(self, start: Event) -> float:
        """The milliseconds from `start` to this event. It waits for both."""
        if not (isinstance(start, Event) and self._has_timing and start._has_timing):
            raise ValueError("both events must come from record(timing=True)")
        first, last = start._recorded(), self._recorded()
        if first.context.ordinal != last.context.ordinal:
            raise ValueError("the two events are on different devices")
        start.synchronize()
        self.synchronize()
        with last.context.current():
            return float(driver.checked.cuEventElapsedTime(OUT, first.handle, last.handle))

    def _recorded(self) -> RecordedEvent:
        event = self._live()
        if self._capture is not None or event.is_captured:
            raise CaptureError(
                "this event was recorded in a capture; only streams in that capture can wait for it"
            )
        return event
