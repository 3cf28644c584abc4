"""Events."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...sys import OUT, driver
from ...sys._calls._bare import word
from ._release import Release
from ._resource import Resource

if TYPE_CHECKING:
    from ._context_state import ContextState


class RecordedEvent(Resource):
    """An event, recorded on `stream`. `context` must be current."""

    __slots__ = ("context", "is_captured", "word")

    def __init__(self, context: ContextState, stream: int, *, timing: bool = False) -> None:
        calls = driver.checked
        super().__init__(Release(context, calls.cuEventDestroy))
        self.context = context
        self.is_captured = False
        """Whether it is a point in another library's capture, which a query or a wait would spoil."""
        self.create(calls.cuEventCreate, OUT, 0 if timing else driver.CU_EVENT_DISABLE_TIMING)
        self.word = word(self.handle)
        calls.cuEventRecord(self.handle, stream)

    def is_done(self) -> bool:
        with self.context.current():
            return is_ready(driver.cuEventQuery(self.handle), "cuEventQuery")

    def synchronize(self) -> None:
        with self.context.current():
            driver.checked.cuEventSynchronize(self.handle)


def is_ready(status: int, function: str) -> bool:
    """The answer of a query."""
    if status and status != driver.CUDA_ERROR_NOT_READY:
        raise driver._error(status, function)
    return not status
