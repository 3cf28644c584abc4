"""A launch's grid, block and shared memory, checked against the kernel and the GPU."""

from __future__ import annotations

import math
import operator
from typing import Any

from ..._errors import UnsupportedError
from ...sys import OUT, driver
from .._core._context_state import ContextState
from ._module import Function

Dimensions = int | tuple[int, ...]
Triple = tuple[int, int, int]


def triple(given: Any, name: str, minimum: int = 1) -> Triple:
    try:
        lengths = [operator.index(n) for n in (given if isinstance(given, tuple | list) else (given,))]
    except TypeError:
        raise TypeError(f"{name} is an integer or a tuple of up to 3, not {given!r}") from None
    if not 1 <= len(lengths) <= 3 or min(lengths) < minimum:
        raise ValueError(f"{name} needs 1 to 3 lengths of at least {minimum}, not {given!r}")
    x, y, z, *_ = *lengths, 1, 1
    return x, y, z


def count(given: Any, name: str) -> int:
    try:
        number = operator.index(given)
    except TypeError:
        raise TypeError(f"{name} is an integer, not {given!r}") from None
    if number < 0:
        raise ValueError(f"{name} cannot be negative, as {number} is")
    return number


def allow_shared_memory(context: ContextState, function: Function, nbytes: int) -> None:
    """Opt in to more than the default 48 KiB if needed. This and the rest need the context current."""
    if nbytes and nbytes > function.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"):
        most = context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - function.attribute(
            "SHARED_SIZE_BYTES"
        )
        if nbytes > most:
            raise ValueError(f"shared_memory is {nbytes} bytes, but this kernel can have {most} on this GPU")
        function.set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", most)


def best_block_size(function: Function, shared_memory: int) -> int:
    if shared_memory not in function.block_sizes:
        _, block = driver.checked.cuOccupancyMaxPotentialBlockSize(
            OUT, OUT, function.handle, None, shared_memory, 0
        )
        function.block_sizes[shared_memory] = block
    return function.block_sizes[shared_memory]


def active_blocks(function: Function, threads: int, shared_memory: int) -> int:
    calls = driver.checked
    return int(
        calls.cuOccupancyMaxActiveBlocksPerMultiprocessor(OUT, function.handle, threads, shared_memory)
    )


def resolve(
    context: ContextState, function: Function, grid: Any, block: Any, total_threads: Any, shared_memory: int
) -> tuple[Triple, Triple]:
    """The grid and the block."""
    if (grid is None) == (total_threads is None) or (grid is not None and block is None):
        raise TypeError("a launch needs either grid= and block=, or total_threads= (block= is then optional)")
    allow_shared_memory(context, function, shared_memory)
    if grid is not None:
        blocks, threads = triple(grid, "grid", 0), triple(block, "block")
    else:
        total = triple(total_threads, "total_threads", 0)
        if block is None and total[1:] != (1, 1):
            raise TypeError("total_threads in 2 or 3 dimensions needs block=")
        threads = triple(best_block_size(function, shared_memory) if block is None else block, "block")
        x, y, z = (-(-wanted // each) for wanted, each in zip(total, threads, strict=True))
        blocks = x, y, z
    if math.prod(threads) > (most := function.attribute("MAX_THREADS_PER_BLOCK")):
        raise ValueError(f"the block has {math.prod(threads)} threads, but this kernel can have {most}")
    for name, lengths in (("GRID", blocks), ("BLOCK", threads)):
        for axis, length in zip("XYZ", lengths, strict=True):
            if length > 1 and length > (most := context.attribute(f"MAX_{name}_DIM_{axis}")):
                raise ValueError(f"the {name.lower()}'s {axis.lower()} is {length}, but at most {most} fits")
    return blocks, threads


def check_cluster(context: ContextState, function: Function, cluster: Any, grid: Triple) -> Triple:
    context.require("a cluster launch", function="cuLaunchKernelEx")
    if not context.attribute("CLUSTER_LAUNCH"):
        raise UnsupportedError("a cluster launch needs a GPU of compute capability 9.0 or later")
    lengths = triple(cluster, "cluster")
    if any(blocks % each for blocks, each in zip(grid, lengths, strict=True)):
        raise ValueError(f"the grid {grid} is not a whole number of clusters {lengths}")
    if math.prod(lengths) > 8:
        function.set_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
    return lengths


def check_cooperative(
    context: ContextState, function: Function, grid: Triple, block: Triple, shared_memory: int
) -> None:
    context.require("a cooperative launch", attribute="COOPERATIVE_LAUNCH")
    most = active_blocks(function, math.prod(block), shared_memory) * context.attribute(
        "MULTIPROCESSOR_COUNT"
    )
    if math.prod(grid) > most:
        raise ValueError(
            f"a cooperative launch must fit on the GPU: at most {most} blocks, not {math.prod(grid)}"
        )
