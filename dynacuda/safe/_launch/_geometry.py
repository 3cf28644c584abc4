"""A launch's grid, block and shared memory, checked against the kernel and the GPU."""

from __future__ import annotations

import math
import operator
from typing import Any

from ..._errors import UnsupportedError
from ..._signals import unless_interrupt
from ...sys import OUT, driver
from .._core._context_state import ContextState
from ._module import Function

Dimensions = int | tuple[int, ...]
Triple = tuple[int, int, int]
_ANY_BLOCK = (1, 1, 1)
"""The driver replaces it with the block that a kernel requires."""


def triple(given: Any, name: str, minimum: int = 1) -> Triple:
    if type(given) is int and given >= minimum:
        return given, 1, 1
    try:
        lengths = [operator.index(n) for n in (given if isinstance(given, tuple | list) else (given,))]
    except unless_interrupt(TypeError):
        raise TypeError(f"{name} is an integer or a tuple of up to 3, not {given!r}") from None
    if not 1 <= len(lengths) <= 3 or min(lengths) < minimum:
        raise ValueError(f"{name} needs 1 to 3 lengths of at least {minimum}, not {given!r}")
    x, y, z, *_ = *lengths, 1, 1
    return x, y, z


def count(given: Any, name: str) -> int:
    try:
        number = operator.index(given)
    except unless_interrupt(TypeError):
        raise TypeError(f"{name} is an integer, not {given!r}") from None
    if number < 0:
        raise ValueError(f"{name} cannot be negative, as {number} is")
    return number


def allow_shared_memory(context: ContextState, function: Function, nbytes: int) -> None:
    """Opt in to more than the default 48 KiB if needed."""
    if nbytes <= function.attributes["MAX_DYNAMIC_SHARED_SIZE_BYTES"]:
        return
    with context.current():
        most = context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN") - function.attribute(
            "SHARED_SIZE_BYTES"
        )
        if nbytes > most:
            raise ValueError(f"shared_memory is {nbytes} bytes, but this kernel can have {most} on this GPU")
        function.set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", most)


def best_block_size(context: ContextState, function: Function, shared_memory: int) -> int:
    if function.required_block:
        return math.prod(function.required_block.threads)
    if shared_memory not in function.block_sizes:
        with context.current():
            _, block = driver.checked.cuOccupancyMaxPotentialBlockSize(
                OUT, OUT, function.handle, None, shared_memory, 0
            )
        function.block_sizes[shared_memory] = block
    return function.block_sizes[shared_memory]


def active_blocks(context: ContextState, function: Function, threads: int, shared_memory: int) -> int:
    blocks = function.occupancies.get((threads, shared_memory))
    if blocks is None:
        with context.current():
            ask = driver.checked.cuOccupancyMaxActiveBlocksPerMultiprocessor
            blocks = function.occupancies[threads, shared_memory] = ask(
                OUT, function.handle, threads, shared_memory
            )
    return int(blocks)


def _required_cluster(context: ContextState, function: Function) -> Triple | None:
    """What `__cluster_dims__` gave the kernel."""
    if "REQUIRED_CLUSTER_DEPTH" not in function.attributes:
        if not context.attribute("CLUSTER_LAUNCH"):
            return None
        with context.current():
            function.attribute("CLUSTER_SIZE_MUST_BE_SET")
            for axis in ("WIDTH", "HEIGHT", "DEPTH"):
                function.attribute(f"REQUIRED_CLUSTER_{axis}")
    known = function.attributes
    if not (width := known["REQUIRED_CLUSTER_WIDTH"]):
        return None
    return width, known["REQUIRED_CLUSTER_HEIGHT"] or 1, known["REQUIRED_CLUSTER_DEPTH"] or 1


def resolve(
    context: ContextState,
    function: Function,
    grid: Any,
    block: Any,
    total_threads: Any,
    shared_memory: int,
    cluster: Any = None,
) -> tuple[Triple, Triple]:
    """The grid and the block."""
    required, clusters = function.required_block, _required_cluster(context, function)
    needs_clusters = function.attributes.get("CLUSTER_SIZE_MUST_BE_SET")
    is_free = not (shared_memory or required or needs_clusters)
    if type(grid) is int and type(block) is int and total_threads is None and is_free:  # noqa: SIM102
        if 0 <= grid <= function.limits[0] and 0 < block <= function.attributes["MAX_THREADS_PER_BLOCK"]:
            return (grid, 1, 1), (block, 1, 1)
    if (grid is None) == (total_threads is None) or (grid is not None and block is None):
        raise TypeError("a launch needs either grid= and block=, or total_threads= (block= is then optional)")
    if shared_memory:
        allow_shared_memory(context, function, shared_memory)
    if grid is not None:
        blocks, threads = triple(grid, "grid", 0), triple(block, "block")
    else:
        total = triple(total_threads, "total_threads", 0)
        if required and (block is None or triple(block, "block") == _ANY_BLOCK):
            block = required.threads
        if block is None and total[1:] != (1, 1):
            raise TypeError("total_threads in 2 or 3 dimensions needs block=")
        threads = triple(
            best_block_size(context, function, shared_memory) if block is None else block, "block"
        )
        blocks = -(-total[0] // threads[0]), -(-total[1] // threads[1]), -(-total[2] // threads[2])
        if whole := clusters or (cluster is not None and triple(cluster, "cluster")):
            x, y, z = (-(-have // step) for have, step in zip(blocks, whole, strict=True))
            is_in_clusters = required and required.grid_counts_clusters
            blocks = (x, y, z) if is_in_clusters else (x * whole[0], y * whole[1], z * whole[2])
    if required and threads not in (required.threads, _ANY_BLOCK):
        raise ValueError(f"this kernel was compiled for blocks of {required.threads} threads, not {threads}")
    if needs_clusters and not clusters and cluster is None:
        raise ValueError("this kernel has __cluster_dims__ with no size, so its launch needs cluster=")
    if needs_clusters and clusters and any(map(operator.mod, blocks, clusters)):
        raise ValueError(f"the grid {blocks} is not a whole number of this kernel's clusters {clusters}")
    if clusters and cluster is not None and triple(cluster, "cluster") != clusters:
        raise ValueError(f"this kernel was compiled for clusters of {clusters} blocks, not {cluster}")
    if math.prod(threads) > (most := function.attributes["MAX_THREADS_PER_BLOCK"]):
        raise ValueError(f"the block has {math.prod(threads)} threads, but this kernel can have {most}")
    if any(too_long := list(map(operator.gt, blocks + threads, function.limits))):
        at = too_long.index(True)
        raise ValueError(
            f"the {'grid' if at < 3 else 'block'}'s {'xyz'[at % 3]} is {(blocks + threads)[at]}, "
            f"but at most {function.limits[at]} fits"
        )
    return blocks, threads


def attributes(
    context: ContextState,
    function: Function,
    grid: Triple,
    block: Triple,
    shared_memory: int,
    cluster: object,
    is_cooperative: bool,
    overlaps: bool,
) -> Any:
    """Check these options, and give their `CUlaunchAttribute`s. `None` on a driver that predates those."""
    lengths = None if cluster is None else _check_cluster(context, function, cluster, grid)
    if is_cooperative:
        _check_cooperative(context, function, grid, block, shared_memory)
    key = lengths, is_cooperative, overlaps
    if key not in function.launch_attributes:
        wanted: dict[str, object] = {}
        if lengths:
            wanted["CLUSTER_DIMENSION"] = {"clusterDim": lengths}
        if is_cooperative:
            wanted["COOPERATIVE"] = {"cooperative": 1}
        if overlaps:
            context.require("a programmatic dependent launch", function="cuLaunchKernelEx")
            if context.attribute("COMPUTE_CAPABILITY_MAJOR") < 9:
                raise UnsupportedError(
                    "a programmatic dependent launch needs compute capability 9.0 or later"
                )
            wanted["PROGRAMMATIC_STREAM_SERIALIZATION"] = {"programmaticStreamSerializationAllowed": 1}
        made = None
        if driver.has("cuLaunchKernelEx"):
            made = driver.new(f"CUlaunchAttribute[{len(wanted)}]")
            for slot, (name, value) in zip(made, wanted.items(), strict=True):
                slot.id, slot.value = driver.declarations.constants["CU_LAUNCH_ATTRIBUTE_" + name], value
        function.launch_attributes[key] = made
    return function.launch_attributes[key]


def _check_cluster(context: ContextState, function: Function, cluster: Any, grid: Triple) -> Triple:
    if not context.attribute("CLUSTER_LAUNCH"):
        context.require("a cluster launch", function="cuLaunchKernelEx")
        raise UnsupportedError("a cluster launch needs a GPU of compute capability 9.0 or later")
    lengths = triple(cluster, "cluster")
    if any(map(operator.mod, grid, lengths)):
        raise ValueError(f"the grid {grid} is not a whole number of clusters {lengths}")
    if math.prod(lengths) > 8 and not function.attributes.get("NON_PORTABLE_CLUSTER_SIZE_ALLOWED"):
        with context.current():
            function.set_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
    return lengths


def _check_cooperative(
    context: ContextState, function: Function, grid: Triple, block: Triple, shared_memory: int
) -> None:
    context.require("a cooperative launch", attribute="COOPERATIVE_LAUNCH")
    most = active_blocks(context, function, math.prod(block), shared_memory) * context.attribute(
        "MULTIPROCESSOR_COUNT"
    )
    if math.prod(grid) > most:
        raise ValueError(
            f"a cooperative launch must fit on the GPU: at most {most} blocks, not {math.prod(grid)}"
        )
