"""Beginning and ending a recording, and reading it."""

from __future__ import annotations

import atexit
import os
import time
from functools import partial

from ..._errors import CaptureError, StateError
from ..._public_names import public
from ...sys import OUT, driver
from .._core import _context_state
from .._core._interrupts import Outcome, Steps, UserScope
from .._core._process import process
from .._objects._device import devices
from . import _ranges as ranges
from . import _report as report
from ._activity import Activity
from ._collector import Collector

_turn: dict[None, Collector] = {}
"""The collector of the recording in progress. `setdefault` takes the turn, or says whose it is."""


@public(".safe.profile")
class Recording:
    """What `record` saw. It can be read once the block has ended."""

    __slots__ = ("_activities", "_lost")
    _activities: tuple[Activity, ...] | None
    _lost: int

    def __init__(self) -> None:
        raise TypeError("a Recording is made by `with profile.record() as recording:`")

    @property
    def activities(self) -> tuple[Activity, ...]:
        """Every kernel, copy, fill, range and mark, in the order in which they started."""
        if self._activities is None:
            raise StateError("a recording can be read only after its `with` block has ended")
        return self._activities

    def summary(self) -> str:
        """A table of the time taken, by name, with the largest first."""
        return report.summary(self.activities, self._lost)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON trace that Perfetto and chrome://tracing open."""
        activities = self.activities
        with open(os.fspath(path), "w", encoding="ascii") as file:
            report.write_trace(activities, file)


@public(".safe.profile")
def record(*, trace: str | os.PathLike[str] | None = None, summary: bool = True) -> UserScope[Recording]:
    """`with profile.record() as recording:` records the GPU work of every thread and library in the process.

    The block's end waits for the GPUs, prints the `summary` table, and writes a `trace` file if one is named.
    """
    return UserScope(partial(_record, trace, summary))


def _record(trace: str | os.PathLike[str] | None, summary: bool, outcome: Outcome) -> Steps[Recording]:
    _require_no_capture()
    if trace is not None:
        trace = os.path.abspath(trace)
        _require_writable(trace)
    recording = Recording.__new__(Recording)
    recording._activities = None
    collector = Collector()
    on_host: list[Activity] = []
    try:
        try:
            if _turn.setdefault(None, collector) is not collector:
                raise StateError("a recording is already in progress, and a process can have only one")
            _context_state.start()
            collector.start()
            origin = time.perf_counter_ns()
            ranges.listen(on_host)
            try:
                yield recording
            finally:
                ranges.listen(None)
                try:
                    _wait_for_gpus()
                finally:
                    collector.stop()
                    recording._activities = _in_order([*on_host, *collector.activities], origin)
                    recording._lost = collector.lost
        finally:
            _end_turn(collector)
    finally:
        _end_turn(collector)
    if trace is not None and not outcome.has_raised:
        recording.write_trace(trace)
    if summary and not outcome.has_raised:
        print(recording.summary())


def _end_turn(collector: Collector) -> None:
    if _turn.get(None) is collector:
        ranges.listen(None)
        collector.withdraw()
        del _turn[None]


def _in_order(items: list[Activity], origin: int) -> tuple[Activity, ...]:
    items.sort(key=lambda item: (item.start_ns, -item.duration_ns))
    origin = min([origin, *[item.start_ns for item in items[:1]]])
    return tuple([item._replace(start_ns=item.start_ns - origin) for item in items])


def _require_writable(path: str) -> None:
    """So that a mistyped path fails before the work, rather than after it."""
    existed = os.path.lexists(path)
    open(path, "ab").close()
    if not existed:
        os.remove(path)


def _require_no_capture() -> None:
    if process.captures:
        raise CaptureError(
            "a recording cannot begin or end during a capture; record the graph's launch instead"
        )


def _wait_for_gpus() -> None:
    _require_no_capture()
    # Touching a GPU that the process does not use would create a context there.
    used = [one for one in devices() if driver.checked.cuDevicePrimaryCtxGetState(one.ordinal, OUT, OUT)[1]]
    contexts = {queue.context for queue in process.queues()}
    for context in contexts.union(one._context for one in used):
        with context.device_wide("ending a recording"):
            driver.checked.cuCtxSynchronize()


@atexit.register
def _stop() -> None:
    """A callback into an interpreter that has shut down would crash."""
    if Collector.current and not process.is_forked:
        Collector.current.withdraw()
