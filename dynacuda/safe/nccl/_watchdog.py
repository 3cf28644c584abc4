"""One thread for each communicator, which aborts work that takes too long, and in the end destroys it.

The GPU itself notes in host memory when an operation starts and ends. So the clock does not run while an
operation is only queued, replays of a graph are watched too, and watching needs no CUDA call, which a
thread that is stuck in the driver could hold up.
"""

from __future__ import annotations

import atexit
import itertools
import logging
import threading
import time
from collections.abc import Callable

from ..._errors import ClosedError, CommunicationError
from ..._signals import unless_interrupt
from ...sys import OUT, driver, nccl
from .._core._context_state import ContextState
from .._core._handle import Handle
from .._core._process import process
from . import _calls as calls

# The GPU sets both words before an operation and clears BUSY after it. The watchdog clears FRESH.
BUSY, FRESH = 0, 1

_serials = itertools.count()
_running: set[Watchdog] = set()


class Watchdog:
    def __init__(self, handle: int, context: ContextState, rank: int, size: int, timeout: float) -> None:
        self.handle = handle
        self.context, self.rank, self.size, self.timeout = context, rank, size, timeout
        self.lock = threading.Lock()
        """Held for NCCL calls on `handle` until it is gone."""
        self.serial = next(_serials)
        """Several locks are taken in this order."""
        self.is_gone = False
        """Whether some thread has taken `handle` to abort or destroy it."""
        self.failure: str | None = None
        self.is_reported = False
        self.communicator: Callable[[], Handle | None] = lambda: None
        self.was_captured = False
        self.is_released = False
        self._wake = threading.Event()
        with context.current():
            self._address = driver.checked.cuMemHostAlloc(OUT, 8, driver.CU_MEMHOSTALLOC_PORTABLE)
        self.words = driver.cast("unsigned int *", self._address)
        self.words[BUSY] = self.words[FRESH] = 0
        self.thread = threading.Thread(target=self._run, name="dynacuda NCCL watchdog", daemon=True)
        _running.add(self)
        self.thread.start()

    def note_start(self, stream: int) -> None:
        with self.context.current():
            driver.checked.cuMemsetD32Async(self._address, 1, 2, stream)

    def note_end(self, stream: int) -> None:
        with self.context.current():
            driver.checked.cuMemsetD32Async(self._address, 0, 1, stream)

    def require_sound(self) -> None:
        if self.failure is not None:
            self.is_reported = True
            raise CommunicationError(self.failure)
        if self.is_gone:
            raise ClosedError("this Communicator was destroyed, because the process is exiting")

    def condemn(self, reason: object) -> None:
        """Make host waits raise. It comes before the abort, which lets kernels end with wrong results."""
        if self.failure is None:
            self.failure = (
                f"NCCL rank {self.rank} of {self.size} failed: {str(reason).rstrip('.')}. What its "
                "unfinished operations wrote, and all that was computed from that, is undefined. Close the "
                "communicator to carry on."
            )
            process.failures.append(self._report)

    def release(self, handle: int) -> None:
        """No queued work and no graph uses the communicator any more."""
        self.is_released = True
        self._wake.set()

    def _report(self) -> None:
        communicator = self.communicator()
        if not self.is_reported or (communicator is not None and not communicator.closed):
            self.require_sound()
        try:
            process.failures.remove(self._report)
        except unless_interrupt(ValueError):
            pass  # Another thread was first.

    def _run(self) -> None:
        # Destroying frees memory, which would otherwise invalidate another library's capture.
        mode = driver.new("CUstreamCaptureMode", driver.CU_STREAM_CAPTURE_MODE_RELAXED)
        driver.cuThreadExchangeStreamCaptureMode(mode)
        with self.context.current():
            self._watch()
            self._give_up()
            self._wake.wait()
            if self.is_released:
                driver.cuMemFreeHost(driver.cast("void *", self._address))
        _running.discard(self)

    def _watch(self) -> None:
        since = time.monotonic()
        while not (self._wake.wait(min(self.timeout / 16, 0.1)) or self.is_gone):
            if not self.words[BUSY] or self.words[FRESH]:
                self.words[FRESH] = 0
                since = time.monotonic()
            elif reason := self._trouble(time.monotonic() - since):
                self.condemn(reason)
                # Other libraries' waits cannot raise it.
                logging.getLogger("dynacuda").error("%s", self.failure)
                # An aborted kernel can pass rubbish on, so let the other survivors time out first.
                if self.size > 2:
                    self._wake.wait(min(self.timeout / 4, 30))
                return

    def _trouble(self, waited: float) -> CommunicationError | None:
        if waited > self.timeout:
            return calls.timed_out("a queued operation", self.timeout)
        # With more ranks, a survivor that has seen no error needs the whole timeout to distrust its result.
        if self.size <= 2 and self.lock.acquire(blocking=False):
            try:
                if not self.is_gone:
                    calls.is_settled(self.handle, "a queued operation")
            except CommunicationError as error:
                return error
            finally:
                self.lock.release()
        return None

    def _give_up(self) -> None:
        # A caller that keeps the lock after a failure is stuck inside NCCL, and only the abort frees it.
        is_locked = self.lock.acquire(timeout=2 if self.failure else -1)
        was_gone, self.is_gone = self.is_gone, True
        if is_locked:
            self.lock.release()
        if was_gone:
            return
        if self.failure is None:
            try:
                # A finished kernel's last bytes may not have left yet. This sends them.
                calls.check(nccl.ncclCommFinalize(self.handle), "ncclCommFinalize")
                calls.wait_until(lambda: calls.is_settled(self.handle, "closing"), self.timeout, "closing")
            except CommunicationError:
                pass
            else:
                nccl.ncclCommDestroy(self.handle)
                return
        nccl.ncclCommAbort(self.handle)


@atexit.register
def _finish() -> None:
    """Peers may need this process's last bytes, and CUDA must not shut down under a thread in NCCL."""
    if process.is_forked:
        return
    # NCCL would wait for ever for a graph that is still alive.
    ending = [dog for dog in list(_running) if dog.is_released or not dog.was_captured]
    for dog in ending:
        dog._wake.set()
    deadline = time.monotonic() + calls.ABORT_SECONDS
    for dog in ending:
        dog.thread.join(max(deadline - time.monotonic(), 0))
