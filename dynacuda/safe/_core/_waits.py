"""Waiting on the host, which a capture and its streams exclude.

A waiting thread holds a lock of its own, which it first lists where a capture will look. A capture lists
itself and then takes each such lock. So a wait either sees the capture and is refused, or ends before it.
"""

from __future__ import annotations

from _thread import RLock
from typing import TYPE_CHECKING

from ..._errors import CaptureError
from ._foreign_captures import is_framework_capturing
from ._interrupts import Scope, Steps
from ._process import process
from ._release import drain
from ._torch_captures import beginning, gate_torch_captures

if TYPE_CHECKING:
    from ._context_state import ContextState


class DeviceWide(Scope[None]):
    """The place for calls that wait for the whole device, and so would spoil any capture on it."""

    __slots__ = ("_context", "_operation")

    def __init__(self, context: ContextState, operation: str) -> None:
        self._context, self._operation = context, operation

    def steps(self) -> Steps[None]:
        context, lock = self._context, RLock()
        waits = context.primary.device_waits
        gate_torch_captures()
        with context.current(), lock:
            try:
                waits.append(lock)
                if context.is_capturing():
                    raise CaptureError(
                        f"{self._operation} is not possible while a stream of the device is being captured"
                    )
                yield
            finally:
                waits.remove(lock)


def is_capturing_elsewhere(context: ContextState) -> bool:
    """Whether another library is known to be capturing a stream of the device. Needs the context."""
    if context.ordinal in list(beginning.values()):  # First, since it may begin during the rest.
        return True
    shared = [queue for queue in context.all_queues() if queue.is_foreign or queue.is_exposed]
    # Each owner keeps its stream from being destroyed meanwhile.
    for owner in filter(None, [queue.owner() for queue in shared]):
        owner.queue.notice_closing()
        with owner.queue.context.current():
            if owner.queue.is_captured_elsewhere():
                return True
    return is_framework_capturing(context.ordinal)


def after_waiting() -> None:
    """Release what the finished work kept, and raise if its results cannot be trusted."""
    drain("if idle")
    process.require_results()
