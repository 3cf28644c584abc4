"""Large copies of pageable memory, which several threads pass through pinned chunks.

The driver does the same on one thread, whose `memcpy` reaches a fraction of the bus's speed. Every chunk
is enqueued on the caller's stream while the caller holds it, so ordering is that of one plain copy.
The threads last for one copy, so an exit or a fork finds none idle.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator

from ..._errors import OutOfMemoryError
from ...sys import OUT, driver
from .._core._context_state import ContextState
from ._cpus import cpu_allowance

# Below this, starting the threads costs what they gain. Smaller chunks make them queue for the GIL.
MIN_BYTES = 64 << 20
_CHUNK, _MAX_LANES = 4 << 20, 12
_BYTES_A_LANE = 12 << 20
# Pinning is several times slower than copying, so a lane is made only for this much copying, past or present.
_BYTES_TO_EARN_A_LANE = 128 << 20


class _Buffers:
    """Two pinned chunks for each lane, kept for the life of the process. One copy uses them at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._addresses: list[int] = []
        self._copied = 0

    def take(self, context: ContextState, nbytes: int) -> list[int]:
        self._copied += nbytes
        wanted = min(
            _MAX_LANES, cpu_allowance(), nbytes // _BYTES_A_LANE, self._copied // _BYTES_TO_EARN_A_LANE
        )
        if wanted < 2:
            return []
        try:
            while len(self._addresses) < wanted:
                with context.primary:  # Which outlives every other.
                    flags = driver.CU_MEMHOSTALLOC_PORTABLE
                    self._addresses.append(driver.checked.cuMemHostAlloc(OUT, 2 * _CHUNK, flags))
        except OutOfMemoryError:
            self._copied = 0
        return self._addresses[:wanted]


_buffers = _Buffers()


def try_copy(context: ContextState, stream: int, device: int, host: int, nbytes: int, *, up: bool) -> bool:
    """Copy and wait, unless a plain copy would be as good. Needs the context and the stream's lock."""
    if _is_known_to_cuda(host):
        return False
    # Else every lane would spin while earlier work runs, and keep the buffers from other streams.
    driver.checked.cuStreamSynchronize(stream)
    if _buffers.lock.locked():
        return False
    with _buffers.lock:
        buffers = _buffers.take(context, nbytes)
        if len(buffers) < 2:
            return False
        pieces = [(device + at, host + at, min(_CHUNK, nbytes - at)) for at in range(0, nbytes, _CHUNK)]
        _Copy(context, stream, pieces).run(_send if up else _fetch, buffers)
    return True


def _is_known_to_cuda(address: int) -> bool:
    """Pinned and managed memory need no staging."""
    kind = driver.new("CUmemorytype")
    return not driver.cuPointerGetAttribute(kind, driver.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)


Piece = tuple[int, int, int]
"""A device address, a host address and a size."""
Slot = tuple[int, int]
"""A pinned chunk, and the event that follows its last transfer."""
Mover = Callable[[Iterator[Piece], int, Slot, Slot], None]


def _send(pieces: Iterator[Piece], stream: int, slot: Slot, spare: Slot) -> None:
    calls = driver.checked
    for device, host, size in pieces:
        chunk, event = slot
        calls.cuEventSynchronize(event)
        ctypes.memmove(chunk, host, size)  # Unlike cffi's, it releases the GIL.
        calls.cuMemcpyHtoDAsync(device, chunk, size, stream)
        calls.cuEventRecord(event, stream)
        slot, spare = spare, slot


def _fetch(pieces: Iterator[Piece], stream: int, slot: Slot, spare: Slot) -> None:
    calls = driver.checked

    def request(chunk: int, event: int) -> Piece | None:
        if piece := next(pieces, None):
            calls.cuMemcpyDtoHAsync(chunk, piece[0], piece[2], stream)
            calls.cuEventRecord(event, stream)
        return piece

    piece = request(*slot)
    while piece:
        following = request(*spare)
        calls.cuEventSynchronize(slot[1])
        ctypes.memmove(piece[1], slot[0], piece[2])
        piece, slot, spare = following, spare, slot


class _Copy:
    """One copy, whose pieces the lanes take in turn."""

    def __init__(self, context: ContextState, stream: int, pieces: list[Piece]) -> None:
        self._context, self._stream = context, stream
        self._pieces = pieces
        self._next = iter(pieces)
        self._errors: list[BaseException] = []
        self._is_over = False

    def run(self, move: Mover, buffers: list[int]) -> None:
        """However it ends, no thread and no transfer touches either side afterwards."""
        locks = [threading.Lock() for _ in buffers[1:]]
        try:
            for lock, buffer in zip(locks, buffers[1:], strict=True):
                try:
                    threading.Thread(
                        target=self._assist, args=(lock, move, buffer), name="dynacuda copy"
                    ).start()
                except RuntimeError:
                    break  # At exit, or at the limit of threads. The lanes that run take all the pieces.
            self._lane(move, buffers[0])
        finally:
            while True:
                try:
                    self._finish(locks)
                    break
                except BaseException as interrupt:  # From a signal handler. It waits its turn.
                    self._errors.insert(0, interrupt)
            status = driver.cuStreamSynchronize(self._stream)
        if self._errors:
            raise self._errors.pop(0)
        if status:
            raise driver._error(status, "cuStreamSynchronize")

    def _finish(self, locks: list[threading.Lock]) -> None:
        # Locks rather than `join`, which cannot tell whether an interrupted `start` made a thread.
        self._is_over = True
        self._pieces.clear()
        for lock in locks:
            with lock:
                pass

    def _assist(self, lock: threading.Lock, move: Mover, buffer: int) -> None:
        with lock:
            try:
                if not self._is_over:
                    with self._context:
                        self._lane(move, buffer)
            except BaseException as error:
                self._errors.append(error)
                self._pieces.clear()

    def _lane(self, move: Mover, buffer: int) -> None:
        events: list[int] = []
        try:
            for _ in range(2):
                events.append(driver.checked.cuEventCreate(OUT, driver.CU_EVENT_DISABLE_TIMING))
            move(self._next, self._stream, (buffer, events[0]), (buffer + _CHUNK, events[1]))
        finally:
            for event in events:
                driver.cuEventDestroy(event)
