"""Copies between NumPy arrays and contiguous device memory. Each returns once the host array is free."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...sys import driver
from .._allocation._span import Span
from .._core._context_state import ContextState
from .._core._queue import Queue
from .._core._work import Work
from . import _staging

SMALL = 64 << 10


def reaches_pageable_memory(context: ContextState) -> bool:
    """Whether the GPU shares the host's page tables, as on Grace, so that a queued copy may use any memory.

    Elsewhere the driver is done with pageable memory when its call returns.
    """
    return bool(context.attribute("PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES"))


def upload(target: Span, host: NDArray[Any], queue: Queue) -> None:
    """Never captured. `host` may have any strides."""
    nbytes = target.layout.nbytes
    # The caller's memory may be pinned, so a small array is copied to memory that is not, which is cheaper
    # than waiting or asking.
    data: Any = host.tobytes() if nbytes <= SMALL else _bytes_of(np.ascontiguousarray(host))
    must_wait = nbytes > SMALL or reaches_pageable_memory(queue.context)
    with Work(queue, (), (target.memory,), outside=True, wait=must_wait) as stream:
        queue.require_no_foreign_capture("copying pageable host memory")
        if nbytes < _staging.MIN_BYTES or not _staging.try_copy(
            queue.context, stream, target.ptr, data.ctypes.data, nbytes, up=True
        ):
            driver.checked.cuMemcpyHtoDAsync(target.ptr, data, nbytes, stream)


def download(host: NDArray[Any], source: Span, queue: Queue) -> None:
    """`host` is contiguous."""
    with Work(queue, (source.memory,), (), on_host="reading an array on the host", wait=True) as stream:
        if host.nbytes < _staging.MIN_BYTES or not _staging.try_copy(
            queue.context, stream, source.ptr, host.ctypes.data, host.nbytes, up=False
        ):
            driver.checked.cuMemcpyDtoHAsync(_bytes_of(host), source.ptr, source.layout.nbytes, stream)


def _bytes_of(host: NDArray[Any]) -> NDArray[np.uint8]:
    """A buffer, which NumPy does not offer for every dtype."""
    return host.reshape(-1).view(np.uint8)
