"""Keeping other libraries' arrays alive for the work that is queued on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._recorded_event import RecordedEvent
from ._release import Release, drain

if TYPE_CHECKING:
    from ._queue import Queue

Hold = tuple[int, object, int]
"""An array's `id`, what keeps its memory and that `id` valid, and the memory's bytes."""

# They are released in batches, so that a loop over the same few arrays makes no event call.
_MAX_HELD, _MAX_HELD_BYTES = 64, 8 << 20


class HeldArrays:
    """The batch that one queue is filling."""

    __slots__ = ("arrays", "nbytes")

    def __init__(self) -> None:
        self.arrays: dict[int, object] = {}
        self.nbytes = 0


def hold(queue: Queue, *wanted: Hold | None) -> bool:
    """Keep all that the work needs which is about to be queued. Needs the lock. It returns True."""
    held, arrays = queue.held, [*filter(None, wanted)]
    for key, _, _ in arrays:
        if key not in held.arrays:
            break
    else:
        return True
    # The batch ends before the newcomers, whose work its event does not follow.
    if len(held.arrays) >= _MAX_HELD or held.nbytes > _MAX_HELD_BYTES:
        with queue.context.current():
            _end_batch(queue)
        drain("never", 4)
        held = queue.held
    for key, keeper, nbytes in arrays:
        if key not in held.arrays:
            held.arrays[key] = keeper
            held.nbytes += nbytes
    return True


def release_held_arrays(queue: Queue) -> None:
    """End the batch, unless some call is using the queue."""
    if queue.held.arrays and not queue.is_held_here():
        queue.attempt(lambda stream: _end_batch(queue))


def _end_batch(queue: Queue) -> None:
    release = Release(queue.context, keep=queue.held)
    if queue.handle is None or queue.is_captured_elsewhere():
        release.home = queue
    else:
        release.tails = [RecordedEvent(queue.context, queue.handle)]
    release.submit()
    queue.held = HeldArrays()
