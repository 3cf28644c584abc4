"""Memory that comes straight from the driver, past the allocator."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from .._core._release import drain
from .._core._resource import Resource
from ._out_of_memory import explained

R = TypeVar("R", bound=Resource)
_SLACK, _OVERHEAD = 256 << 20, 1 << 20


def acquire(resource: R, nbytes: int, function: Callable[..., object], *arguments: object) -> R:
    """`resource.create`, for a call that takes `nbytes` of memory."""
    # Freeing such memory may wait for the whole GPU, so it is left for later. A program that keeps the GPU
    # busy would never get there, and pinned or managed memory runs out only when the machine does.
    context = resource.usage.context
    grown = context.direct_growth + nbytes + _OVERHEAD
    context.direct_growth = 0 if grown > _SLACK else grown
    drain("always" if grown > _SLACK else "if idle")
    with context.current():
        return explained(context, nbytes, lambda: resource.create(function, *arguments))
