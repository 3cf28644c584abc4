"""Emptying the caches. Every checked C call that runs out of memory does so, and is then made again."""

from __future__ import annotations

import gc
import time
from _thread import get_ident
from collections.abc import Callable
from typing import TypeVar

from ..._errors import CudaError, OutOfMemoryError
from ...sys import OUT, driver
from ...sys._calls import _status
from .._core._context_state import ContextState, started_primaries
from .._core._free_lists import Block
from .._core._held_arrays import release_held_arrays
from .._core._process import process
from .._core._release import drain, waiting
from .._core._work import wait_if_possible

T = TypeVar("T")

# Other threads may take what was freed, so a call is tried for as long as memory keeps coming back.
_MAX_ROUNDS = 200
_reclaiming: dict[int, None] = {}


def explained(context: ContextState, nbytes: int, request: Callable[[], T]) -> T:
    """`request()`, which allocates. Needs the context."""
    if nbytes >= 1 << 62:
        raise OutOfMemoryError(f"no GPU can hold {nbytes:,} bytes", 2, "CUDA_ERROR_OUT_OF_MEMORY")
    try:
        return request()
    except OutOfMemoryError as error:
        available, total = driver.checked.cuMemGetInfo(OUT, OUT)
        raise OutOfMemoryError(
            f"cannot allocate {nbytes:,} bytes, even with the caches emptied: device {context.ordinal} has "
            f"{available:,} of {total:,} bytes free",
            error.code,
            error.name,
            error.function,
        ) from None


def trim(context: ContextState) -> None:
    """Wait for the device's streams, and give all cached memory back to the system."""
    primary = context.primary
    finish_frees(primary)
    with primary.current():
        for pool in (*primary.allocator_pools, *filter(None, [pool() for pool in primary.user_pools])):
            driver.checked.cuMemPoolTrimTo(pool.handle, 0)


def finish_frees(primary: ContextState) -> None:
    """Wait until all dropped memory is back in its pool. Streams that are being captured are left alone."""
    queues = primary.all_queues()
    for queue in queues:
        release_held_arrays(queue)
    # A release can drop what it kept, which then needs a round of its own.
    for _ in range(2):
        for queue in queues:
            queue.free_lists.flush()
        drain("never")
        for queue in queues:
            wait_if_possible(queue)
        drain("always")
    for queue in queues:
        wait_if_possible(queue)
        if not queue.is_held_here():
            queue.attempt(lambda stream, queue=queue: queue.drop_events())  # type: ignore[misc]
    drain("never")
    if primary.housekeeping is not None:
        with primary.current():
            driver.checked.cuStreamSynchronize(primary.housekeeping.handle)


def _retry(call: Callable[[], bool], is_certain: bool) -> None:
    """Empty the caches and `call()`, until it says that it has no more to gain from that.

    A status that is not `is_certain` to mean a lack of memory counts only if the device has little left.
    """
    thread = get_ident()
    if thread in _reclaiming or thread in process.callback_threads or process.is_forked or process.is_exiting:
        return
    try:
        _reclaiming[thread] = None
        primaries = _concerned()
        if not primaries or not (is_certain or _is_nearly_full(primaries[0])):
            return
        gc.collect()
        frees = -1
        for _ in range(_MAX_ROUNDS):
            try:
                for primary in primaries:
                    trim(primary)
            except OutOfMemoryError:
                pass  # Even the events that order a free need memory. The rest may have been enough.
            before, frees = frees, sum([primary.frees for primary in primaries])
            if call():
                return
            if frees == before and not _is_more_to_come(primaries, frees):
                return
            time.sleep(0.001)
    finally:
        _reclaiming.pop(thread, None)


def _concerned() -> list[ContextState]:
    """The current context's device, or else all that are in use."""
    ordinal, primaries = driver.new("CUdevice"), started_primaries()
    if not primaries or driver.cuCtxGetDevice(ordinal):
        return primaries
    return [primary for primary in primaries if primary.ordinal == ordinal[0]]


def _is_nearly_full(primary: ContextState) -> bool:
    try:
        with primary.current():
            return bool(driver.checked.cuMemGetInfo(OUT, OUT)[0] < 1 << 30)
    except CudaError:
        return False


def _is_more_to_come(primaries: list[ContextState], frees: int) -> bool:
    """Whether other threads have dropped memory meanwhile, or have only held its release up."""
    return (
        sum([primary.frees for primary in primaries]) != frees
        or len(_reclaiming) > 1
        or any([queue.free_lists.nbytes() for primary in primaries for queue in primary.all_queues()])  # noqa: C419
        or any([isinstance(release, Block) and not release.is_lent for release in list(waiting)])  # noqa: C419
    )


_status.retry_with_room = _retry
