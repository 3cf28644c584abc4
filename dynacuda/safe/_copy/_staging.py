"""Large copies of pageable memory, which several threads pass through pinned chunks.

The driver does the same on one thread, whose `memcpy` reaches a fraction of the bus's speed. Every chunk
is enqueued on the caller's stream while the caller holds it, so ordering is that of one plain copy.

The threads are `_crew`'s. In a copy of a few megabytes, they only fill or empty chunks. A longer one has
lanes: each is a thread that fills one large chunk while another is on the bus.

Python runs signal handlers on the main thread alone. So the caller of lanes only starts a leader and waits
for it, and whatever must be given back is taken on threads that no interrupt reaches.
They are `_thread`'s: dropping a `threading.Thread` runs a weak reference's callback, which would
swallow an interrupt.
"""

from __future__ import annotations

import _thread
import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import repeat, starmap
from typing import Any

from ..._errors import OutOfMemoryError
from ..._signals import WithLock
from ...sys import OUT, driver
from .._core._context_state import ContextState
from . import _crew
from ._cpus import cpu_allowance

# Below these, waking the crew or starting lanes costs what they gain.
MIN_BYTES, _MIN_BYTES_FOR_LANES = 8 << 20, (64 << 20) + 1
# With fewer threads, the driver's own copy is quicker. Its upload is the harder to beat.
_BYTES_A_FETCHER, _BYTES_A_SENDER, _MIN_CREW, _MAX_CREW = 2 << 20, 4 << 20, 4, 8
# Smaller chunks make the lanes queue for the GIL.
_CHUNK, _MAX_LANES = 4 << 20, 12
_BYTES_A_LANE = 12 << 20
# Pinning is several times slower than copying, so a lane is made only for this much copying, past or present.
_BYTES_TO_EARN_A_LANE = 128 << 20


class _Buffers:
    """Two pinned chunks for each lane, kept for the life of the process. One copy uses them at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.trying = map(self.lock.acquire, repeat(False))
        self._addresses: list[int] = []
        self._newest: Any = None
        """Where the driver writes an address, so that an interrupt cannot lose it."""
        self._makers: set[ContextState] = set()
        self._copied = 0

    def earn_lanes(self, nbytes: int) -> int:
        """Count a copy, and tell how many lanes it may have."""
        self._copied += nbytes
        return min(
            _MAX_LANES, cpu_allowance(), nbytes // _BYTES_A_LANE, self._copied // _BYTES_TO_EARN_A_LANE
        )

    def earn_room(self, nbytes: int) -> int:
        """Count a copy, and tell how many lanes' chunks it may have, to hold all of it at once."""
        self._copied += nbytes
        return min(_MAX_CREW, -(-nbytes // (2 * _CHUNK)), self._copied // _BYTES_TO_EARN_A_LANE)

    def take(self, context: ContextState, wanted: int) -> list[int]:
        """Needs `lock`."""
        if [maker for maker in self._makers if maker.was_reset()]:  # Which freed what it had pinned.
            self._addresses, self._makers, self._newest = [], set(), None
        try:
            while True:
                if len(self._addresses) >= wanted:
                    break
                self._makers.add(context.primary)
                with context.primary.current():  # Which outlives every other.
                    flags = driver.CU_MEMHOSTALLOC_PORTABLE
                    # Raw, since making room would wait for the stream that the caller holds.
                    slot = self._newest = self._newest or driver.new("void *")
                    if not slot[0] and (status := driver.cuMemHostAlloc(slot, 2 * _CHUNK, flags)):
                        raise driver._error(status, "cuMemHostAlloc")
                    address = int(driver.cast("uintptr_t", slot[0]))
                    self._addresses, self._newest = [*self._addresses, address], None
        except OutOfMemoryError:
            self._copied = 0
        return self._addresses[:wanted]


_buffers = _Buffers()


def try_copy(context: ContextState, stream: int, device: int, host: int, nbytes: int, *, up: bool) -> bool:
    """Copy and wait, unless a plain copy would be as good. Needs the context and the stream's lock."""
    if sys.is_finalizing() or _is_known_to_cuda(host):  # By then a new thread would never run.
        return False
    # Else every lane would spin while earlier work runs, and keep the buffers from other streams.
    driver.checked.cuStreamSynchronize(stream)
    if nbytes < _MIN_BYTES_FOR_LANES:
        return _try_with_crew(context, stream, device, host, nbytes, up)
    if _buffers.lock.locked() or (lanes := _buffers.earn_lanes(nbytes)) < 2:
        return False
    return _Copy(context, stream, _pieces(device, host, nbytes, _CHUNK), _send if up else _fetch).run(lanes)


def _try_with_crew(context: ContextState, stream: int, device: int, host: int, nbytes: int, up: bool) -> bool:
    """Only the caller calls the driver: among threads, each call costs a wait for the GIL."""
    threads = min(_MAX_CREW, cpu_allowance(), nbytes // (_BYTES_A_SENDER if up else _BYTES_A_FETCHER))
    if threads < _MIN_CREW or not (lanes := _buffers.earn_room(nbytes)):
        return False
    calls, buffers = driver.checked, _buffers

    def fetch(piece: Piece, chunk: int) -> Piece:
        calls.cuMemcpyDtoHAsync(chunk, piece[0], piece[2], stream)
        calls.cuStreamSynchronize(stream)
        return piece[1], chunk, piece[2]

    def pass_through(addresses: list[int]) -> None:
        step = min(-(-nbytes // threads) + 63, 2 * _CHUNK // -(-threads // len(addresses))) & -64
        chunks = [first + at for first in addresses for at in range(0, 2 * _CHUNK - step + 1, step)]
        pieces = _pieces(device, host, nbytes, step)
        for at in range(0, len(pieces), len(chunks)):
            batch = list(zip(pieces[at : at + len(chunks)], chunks, strict=False))
            count = min(threads, len(batch))
            if up:
                _crew.share(
                    _move, deque([(chunk, on_host, size) for (_, on_host, size), chunk in batch]), count
                )
                for (on_device, _, size), chunk in batch:
                    calls.cuMemcpyHtoDAsync(on_device, chunk, size, stream)
                calls.cuStreamSynchronize(stream)
            else:
                _crew.share(_move, deque(), count, starmap(fetch, batch))

    synchronize = driver.cuStreamSynchronize
    for is_taken in buffers.trying:
        if not is_taken:
            break
        try:
            if not (addresses := buffers.take(context, lanes)):
                break
            pass_through(addresses)
            return True
        except BaseException:
            synchronize(stream)  # The next copy must not find a transfer in the chunks.
            raise
        finally:
            buffers.lock.release()
    return False


def _pieces(device: int, host: int, nbytes: int, step: int) -> list[Piece]:
    return [(device + at, host + at, min(step, nbytes - at)) for at in range(0, nbytes, step)]


def _is_known_to_cuda(address: int) -> bool:
    """Pinned and managed memory need no staging."""
    kind = driver.new("CUmemorytype")
    return not driver.cuPointerGetAttribute(kind, driver.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)


Piece = tuple[int, int, int]
"""Two addresses and a size: on the device and on the host, or for `_move` the target and the source."""
Slot = tuple[int, int]
"""A pinned chunk, and the event that follows its last transfer."""
Mover = Callable[[Iterator[Piece], int, Slot, Slot], None]


def _move(moves: Iterator[Piece], number: int) -> None:
    for target, source, size in moves:
        ctypes.memmove(target, source, size)  # Unlike cffi's, it releases the GIL.


def _send(pieces: Iterator[Piece], stream: int, slot: Slot, spare: Slot) -> None:
    calls = driver.checked
    for device, host, size in pieces:
        chunk, event = slot
        calls.cuEventSynchronize(event)
        ctypes.memmove(chunk, host, size)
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

    def __init__(self, context: ContextState, stream: int, pieces: list[Piece], move: Mover) -> None:
        self._context, self._stream, self._move = context, stream, move
        self._pieces = deque(pieces)
        self._errors: list[BaseException] = []
        self._leading = WithLock()
        self._is_staged = False

    def run(self, lanes: int) -> bool:
        """Whether it copied. However it ends, no thread or transfer touches either side afterwards."""
        try:
            if ended := _start(self._lead, lanes):
                ended.acquire()
        except BaseException as first:
            latest = first
            # The leader may not exist, or not have begun. Then it finds no pieces, and does nothing.
            while True:
                try:
                    self._pieces.clear()
                    with self._leading:
                        break
                except BaseException as interrupt:  # A further one waits its turn.
                    latest = interrupt
            try:
                raise latest
            finally:
                del latest  # A cycle through the traceback would keep the caller's arrays alive.
        if self._errors:
            raise self._errors.pop(0)
        return self._is_staged

    def _lead(self, lanes: int) -> None:
        with self._leading:
            if self._pieces and _buffers.lock.acquire(blocking=False):
                try:
                    with self._context.current():
                        self._run_lanes(lanes)
                except BaseException as error:
                    self._errors.append(error)
                finally:
                    _buffers.lock.release()

    def _run_lanes(self, lanes: int) -> None:
        buffers = _buffers.take(self._context, lanes)
        if len(buffers) < 2:
            return
        self._is_staged = True
        try:
            _crew.share(
                lambda pieces, number: self._lane(pieces, buffers[number]), self._pieces, len(buffers)
            )
        finally:
            driver.checked.cuStreamSynchronize(self._stream)

    def _lane(self, pieces: Iterator[Piece], buffer: int) -> None:
        events: list[int] = []
        with self._context.current():
            try:
                for _ in range(2):
                    events.append(driver.checked.cuEventCreate(OUT, driver.CU_EVENT_DISABLE_TIMING))
                self._move(pieces, self._stream, (buffer, events[0]), (buffer + _CHUNK, events[1]))
            finally:
                for event in events:
                    driver.cuEventDestroy(event)


def _start(job: Callable[..., None], *arguments: object) -> _thread.LockType | None:
    """Run `job` on a new thread. The result is locked until it ends, or `None` if no thread can start."""
    ended = threading.Lock()
    ended.acquire()

    def run() -> None:
        try:
            job(*arguments)
        finally:
            ended.release()

    return ended if _crew.try_start(run) else None
