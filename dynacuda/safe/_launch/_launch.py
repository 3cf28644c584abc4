"""One launch, fully checked and packed. Every launch that `_fast_path` does not take comes through here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ...sys import driver
from .._allocation._span import Memory
from .._core._resource import Resource
from .._core._work import Work, try_enqueue
from .._interop._stream_choice import choose_owner, require_reachable
from . import _geometry
from ._arguments import convert_all, describe
from ._conversion import Argument
from ._entrypoint import CONFIG_BYTES, Entrypoint, pack_geometry
from ._reads_writes import listed

if TYPE_CHECKING:
    from ._debug_launch import Guard

UPDATABLE = ("grid", "block", "total_threads", "shared_memory", "reads", "writes")
OPTIONS = (*UPDATABLE, "stream", "cluster", "cooperative", "unsafe_overlap")
_NULL, _FIRST = driver.NULL, itemgetter(0)
_KNOWN = frozenset(OPTIONS)


class Launch:
    __slots__ = (
        *("entry", "owner", "queue", "function", "reads", "writes", "declared"),
        *("grid", "block", "shared_memory", "is_cooperative", "attributes", "frame", "guard"),
    )

    is_plain = True
    """Whether `enqueue` does no more than `_call`."""

    def __init__(self, entry: Entrypoint, values: Sequence[object], options: Mapping[str, Any]) -> None:
        if not _KNOWN.issuperset(options):
            raise TypeError(
                f"a launch has no option {min(options.keys() - _KNOWN)!r}. The kernel's arguments go by "
                f"position, and the options are {', '.join(OPTIONS)}"
            )
        self.entry = entry
        if is_debug := entry.module.binary.is_debug:
            from . import _debug_launch

            options = _debug_launch.with_own_arrays(options)
        arguments = convert_all(entry.signature, entry.converters, values)
        self._choose_stream(arguments, options)
        context = self.queue.context
        self.function = function = entry.function(context)
        self.reads.append(function.loaded)
        shared = options.get("shared_memory", 0)
        if type(shared) is not int or shared < 0:
            shared = _geometry.count(shared, "shared_memory")
        self.shared_memory = shared
        cluster, overlaps = options.get("cluster"), bool(options.get("unsafe_overlap"))
        grid, block, total = options.get("grid"), options.get("block"), options.get("total_threads")
        self.grid, self.block = _geometry.resolve(context, function, grid, block, total, shared, cluster)
        self.is_cooperative = bool(options.get("cooperative"))
        self.attributes = None
        if cluster is not None or self.is_cooperative or overlaps:
            self.attributes = _geometry.attributes(
                context, function, self.grid, self.block, shared, cluster, self.is_cooperative, overlaps
            )
        self.frame = frame = entry.take_frame()
        pack_geometry(frame.buffer, 0, *self.grid, *self.block, shared)
        frame.buffer[CONFIG_BYTES:] = b"".join(map(_FIRST, arguments))
        if self.attributes is not None:
            frame.config.attrs, frame.config.numAttrs = self.attributes, len(self.attributes)
        self.guard: Guard | None = _debug_launch.guard_for(self, values, options) if is_debug else None

    def _choose_stream(self, arguments: list[Argument], options: Mapping[str, Any]) -> None:
        reads: list[Resource] = []
        writes: list[Resource] = []
        memories: list[Memory] = []
        for _, read, written in arguments:
            for resource in read:
                reads.append(resource)
                if isinstance(resource, Memory):
                    memories.append(resource)
            for resource in written:
                writes.append(resource)
                if isinstance(resource, Memory):
                    memories.append(resource)
        self.declared: tuple[Sequence[Resource], Sequence[Resource]] = (), ()
        if "reads" in options or "writes" in options:
            read = listed(options["reads"], "reads", memories) if "reads" in options else ()
            written = listed(options["writes"], "writes", memories) if "writes" in options else ()
            self.declared = read, written
            reads += read
            writes += written
        self.owner = owner = choose_owner(options.get("stream"), memories)
        self.queue = queue = owner.queue
        self.reads, self.writes = reads, writes
        for memory in memories:
            if memory.usage.home is not queue and not memory.is_reachable_from(queue):
                for position, (_, read, written) in enumerate(arguments):
                    if memory in (*read, *written):
                        require_reachable(
                            memory, owner, f"{describe(self.entry.signature, position)}: the array"
                        )
                require_reachable(memory, owner)

    def run(self) -> bool:
        """Launch, unless the grid is empty. True if a fast path could do the same."""
        if 0 in self.grid:
            return False
        if self.guard is not None:
            self.guard.run(self)
            return False
        queue, required = self.queue, self.function.required_block
        # The fast path turns `total_threads` into a grid of blocks.
        is_usual = required is None or not required.grid_counts_clusters
        if (
            self.is_plain
            and self.function.portable
            and try_enqueue(queue, self.reads, self.writes, self._call)
        ):
            return is_usual
        with Work(queue, self.reads, self.writes) as stream:
            self.enqueue(stream)
            return is_usual and queue.member is None and self.function.portable is not None

    def _call(self, stream: int) -> int:
        frame = self.frame
        frame.config.hStream = stream
        return driver.cuLaunchKernelEx(frame.config, self.function.handle_for(self.queue), frame.table, _NULL)

    def enqueue(self, stream: int) -> None:
        """Inside the `Work`."""
        frame, handle, calls = self.frame, self.function.handle_for(self.queue), driver.checked
        if frame.config is not None:
            frame.config.hStream = stream
            calls.cuLaunchKernelEx(frame.config, handle, frame.table, driver.NULL)
        elif self.is_cooperative:
            calls.cuLaunchCooperativeKernel(
                handle, *self.grid, *self.block, self.shared_memory, stream, frame.table
            )
        else:
            calls.cuLaunchKernel(
                handle, *self.grid, *self.block, self.shared_memory, stream, frame.table, None
            )

    def node_parameters(self) -> object:
        parameters = driver.new("CUDA_KERNEL_NODE_PARAMS", [self.function.handle, *self.grid, *self.block])
        parameters.sharedMemBytes, parameters.kernelParams = self.shared_memory, self.frame.table
        return parameters
