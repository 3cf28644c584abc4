"""Large copies of pageable memory, which several threads pass through pinned chunks.

The driver does the same on one thread, whose `memcpy` reaches a fraction of the bus's speed. Every chunk
is enqueued on the caller's stream while the caller holds it, so ordering is that of one plain copy.

A copy of a few megabytes is shared with `_crew`, one piece for each thread at a time. A longer one has
lanes: each is a new thread, which fills one large chunk while another is on the bus.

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
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from ..._errors import OutOfMemoryError
from ..._signals import WithLock
from ...sys import OUT, driver
from .._core._context_state import ContextState
from . import _crew
from ._cpus import cpu_allowance

# Below these, waking the crew or starting lanes costs what they gain.
MIN_BYTES, _MIN_BYTES_FOR_LANES = 8 << 20, 64 << 20
# With fewer threads, the driver's own download is quicker.
_BYTES_A_MEMBER, _MIN_CREW, _MAX_CREW = 2 << 20, 4, 8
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

    def earn_one(self, nbytes: int) -> bool:
        """Count a copy, and tell whether it may have the chunks of one lane."""
        self._copied += nbytes
        return self._copied >= _BYTES_TO_EARN_A_LANE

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
    """The crew divides one lane's memory among its threads."""
    threads = min(_MAX_CREW, cpu_allowance(), nbytes // _BYTES_A_MEMBER)
    if threads < _MIN_CREW or not _buffers.earn_one(nbytes):
        return False
    calls, buffers, room = driver.checked, _buffers, 2 * _CHUNK // threads & -64

    def move(pieces: Iterator[Piece], number: int) -> None:
        chunk = addresses[0] + number * room
        with context.current():
            for on_device, on_host, size in pieces:
                if up:
                    ctypes.memmove(chunk, on_host, size)
                    calls.cuMemcpyHtoDAsync(on_device, chunk, size, stream)
                    calls.cuStreamSynchronize(stream)
                else:
                    calls.cuMemcpyDtoHAsync(chunk, on_device, size, stream)
                    calls.cuStreamSynchronize(stream)
                    ctypes.memmove(on_host, chunk, size)

    synchronize = driver.cuStreamSynchronize
    for is_taken in buffers.trying:
        if not is_taken:
            break
        try:
            if not (addresses := buffers.take(context, 1)):
                break
            _crew.share(move, _pieces(device, host, nbytes, room), threads)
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

    def __init__(self, context: ContextState, stream: int, pieces: list[Piece], move: Mover) -> None:
        self._context, self._stream, self._move = context, stream, move
        self._pieces = pieces
        self._next = iter(pieces)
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
                    self._on_new_thread(self._run_lanes, lanes)
                finally:
                    _buffers.lock.release()

    def _run_lanes(self, lanes: int) -> None:
        buffers = _buffers.take(self._context, lanes)
        if len(buffers) < 2:
            return
        self._is_staged = True
        others = []
        try:
            for buffer in buffers[1:]:
                others.append(_start(self._on_new_thread, self._lane, buffer))
            self._lane(buffers[0])
        except BaseException:
            self._pieces.clear()
            raise
        finally:
            for ended in filter(None, others):  # The lanes that could start have taken all the pieces.
                ended.acquire()
            driver.checked.cuStreamSynchronize(self._stream)

    def _on_new_thread(self, job: Callable[[int], None], argument: int) -> None:
        try:
            with self._context.current():
                job(argument)
        except BaseException as error:
            self._errors.append(error)
            self._pieces.clear()

    def _lane(self, buffer: int) -> None:
        events: list[int] = []
        try:
            for _ in range(2):
                events.append(driver.checked.cuEventCreate(OUT, driver.CU_EVENT_DISABLE_TIMING))
            self._move(self._next, self._stream, (buffer, events[0]), (buffer + _CHUNK, events[1]))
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
