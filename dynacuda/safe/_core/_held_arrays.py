"""Keeping other libraries' arrays alive for the work that is queued on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._recorded_event import RecordedEvent
from ._release import Release, drain

if TYPE_CHECKING:
    from ._queue import Queue

# They are released in batches, so that a loop over the same arrays makes no event call.
_MAX_HELD, _MAX_HELD_BYTES = 64, 64 << 20


class HeldArrays:
    """The batch that one queue is filling."""

    __slots__ = ("arrays", "nbytes", "tensors")

    def __init__(self) -> None:
        self.arrays: dict[int, object] = {}
        self.nbytes = 0
        self.tensors: dict[int, object] = {}
        """PyTorch tensors whose storage is in `arrays`, which saves the launch fast path asking for it."""


def hold(queue: Queue, arrays: Sequence[tuple[object, int]]) -> None:
    """Keep arrays, given with their bytes, for the work that is about to be queued. Needs the lock."""
    held = queue.held
    if all([id(array) in held.arrays for array, _ in arrays]):  # noqa: C419
        return
    # The batch ends before the newcomers, so that a loop over a few large arrays never ends one.
    if len(held.arrays) >= _MAX_HELD or (held.nbytes > _MAX_HELD_BYTES and len(held.arrays) >= 4):
        with queue.context.current():
            _end_batch(queue)
        drain("never", 2)
        held = queue.held
    for array, nbytes in arrays:
        if id(array) not in held.arrays:
            held.arrays[id(array)] = array
            held.nbytes += nbytes


def hold_tensors(queue: Queue, *tensors: Any) -> None:
    """`hold` the storage of PyTorch tensors, all of which even a small view keeps alive."""
    storages = [tensor.untyped_storage() for tensor in tensors if tensor is not None]
    hold(queue, [(storage, storage.nbytes()) for storage in storages])
    known = queue.held.tensors
    if len(known) >= _MAX_HELD:
        known.clear()
    known.update(zip(map(id, tensors), tensors, strict=True))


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
