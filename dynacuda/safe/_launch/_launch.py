"""One launch, fully checked and packed. Every launch that `_launcher` does not take comes through here."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from ..._errors import CudaError, SymbolNotFoundError, UnsupportedError
from ...sys import OUT, driver
from .._compiler._signature import Signature
from .._core._capture import capture_front
from .._core._context_state import ContextState
from .._core._handle import Handle
from .._core._process import callback_threads
from .._core._resource import Resource, own
from .._core._work import Work
from .._interop._stream_choice import choose_owner, require_reachable
from .._objects._array import asarray
from . import _geometry
from ._arguments import convert_all, describe
from ._module import Function, Module
from ._reads_writes import declared_resources

_UPDATABLE = ("grid", "block", "total_threads", "shared_memory", "reads", "writes")
OPTIONS = (*_UPDATABLE, "stream", "cluster", "cooperative", "unsafe_overlap")
# The driver launches a graph of one kernel in half the host's time that the kernel itself takes.
# Making that graph costs many launches, so a bound launch gets one at this call.
_HOT = 256


class Entrypoint:
    """A kernel of a module, in whichever context it is asked for."""

    def __init__(self, module: Module, symbol: str, signature: Signature) -> None:
        self.module = module
        self.symbol = symbol
        self.signature = signature
        self._functions: weakref.WeakKeyDictionary[ContextState, Function] = weakref.WeakKeyDictionary()

    def function(self, context: ContextState) -> Function:
        function = self._functions.get(context)
        if function is None:
            loaded = self.module.load(context)
            with context:
                function = self._functions.setdefault(context, Function(loaded, self.symbol))
        return function


class Launch:
    __slots__ = (
        *("entry", "options", "owner", "queue", "function", "reads", "writes", "grid", "block"),
        *("shared_memory", "buffers", "table", "attributes", "config", "route", "epoch", "call", "packed"),
        *("calls", "graph"),
    )

    def __init__(self, entry: Entrypoint, values: Sequence[object], options: dict[str, Any]) -> None:
        if unknown := options.keys() - OPTIONS:
            raise TypeError(
                f"a launch has no option {min(unknown)!r}. The kernel's arguments go by position, "
                f"and the options are {', '.join(OPTIONS)}"
            )
        self.entry = entry
        self.options = dict(options)
        self.route: object = self.options  # Matches no queue's, until a run has ordered everything.
        self.epoch: object = None
        self.calls = 0
        self.graph: Resource | None = None
        self._take_arguments(values, options)
        self._take_geometry(options)

    def _take_arguments(self, values: Sequence[object], options: dict[str, Any]) -> None:
        signature = self.entry.signature
        arguments = convert_all(signature, values)
        reads, writes = _listed(options.get("reads", ())), _listed(options.get("writes", ()))
        memories = [memory for argument in arguments for memory in argument.memories()]
        memories += [item._live() for item in (*reads, *writes) if hasattr(item, "shape")]
        self.owner = owner = choose_owner(options.get("stream"), memories)
        self.queue = owner.queue
        self.options["stream"] = None
        self.reads, self.writes = declared_resources(reads, writes, owner)
        # For `changed`, as handles of its own, which the caller cannot close.
        self.options["reads"] = [Handle._wrap(resource) for resource in self.reads]
        self.options["writes"] = [Handle._wrap(resource) for resource in self.writes]
        for position, argument in enumerate(arguments):
            for memory in argument.memories():
                if memory.home is not self.queue:
                    require_reachable(memory, owner, f"{describe(signature, position)}: the array")
            self.reads += argument.reads
            self.writes += argument.writes
        self.buffers = [driver.new(f"char[{len(item.data)}]", item.data) for item in arguments]
        self.table = driver.new(f"void *[{len(arguments) + 1}]", self.buffers)

    def _take_geometry(self, options: dict[str, Any]) -> None:
        context = self.queue.context
        self.function = function = self.entry.function(context)
        self.reads.append(function.loaded)
        self.shared_memory = shared = _geometry.count(options.get("shared_memory", 0), "shared_memory")
        wanted: list[tuple[str, Any]] = []
        with context:
            self.grid, self.block = _geometry.resolve(
                context,
                function,
                options.get("grid"),
                options.get("block"),
                options.get("total_threads"),
                shared,
            )
            if options.get("cluster") is not None:
                cluster = _geometry.check_cluster(context, function, options["cluster"], self.grid)
                wanted.append(("CLUSTER_DIMENSION", {"clusterDim": cluster}))
            if options.get("cooperative"):
                _geometry.check_cooperative(context, function, self.grid, self.block, shared)
                wanted.append(("COOPERATIVE", {"cooperative": 1}))
        if options.get("unsafe_overlap"):
            context.require("a programmatic dependent launch", function="cuLaunchKernelEx")
            if context.attribute("COMPUTE_CAPABILITY_MAJOR") < 9:
                raise UnsupportedError(
                    "a programmatic dependent launch needs compute capability 9.0 or later"
                )
            wanted.append(
                ("PROGRAMMATIC_STREAM_SERIALIZATION", {"programmaticStreamSerializationAllowed": 1})
            )
        self.config = None
        if driver.has("cuLaunchKernelEx"):
            self.config = config = driver.new("CUlaunchConfig", [*self.grid, *self.block, shared])
            if wanted:
                self.attributes = config.attrs = driver.new(f"CUlaunchAttribute[{len(wanted)}]")
                config.numAttrs = len(wanted)
                for slot, (name, value) in zip(self.attributes, wanted, strict=True):
                    slot.id, slot.value = driver.declarations.constants["CU_LAUNCH_ATTRIBUTE_" + name], value

    def run(self, *, is_bound: bool = False) -> bool:
        """Launch, and say whether the same again would need no ordering and no context."""
        if 0 in self.grid:
            return False
        queue, calls = self.queue, driver.checked
        work = Work(queue, self.reads, self.writes)
        with work as stream:
            handle = self.function.handle_for(queue)
            if self.config is not None:
                self.config.hStream = stream
                calls.cuLaunchKernelEx(self.config, handle, self.table, None)
            elif self.options.get("cooperative"):
                calls.cuLaunchCooperativeKernel(
                    handle, *self.grid, *self.block, self.shared_memory, stream, self.table
                )
            else:
                calls.cuLaunchKernel(
                    handle, *self.grid, *self.block, self.shared_memory, stream, self.table, None
                )
            is_direct = work.member is None and self.function.portable is not None
            if is_bound and work.member is not None:
                step = work.member.capture.steps[-1]
                step.launch, step.node = self, capture_front(stream)[1][0]
            elif is_bound and is_direct and work.is_repeatable:
                self._open_fast_path(handle)
        return is_direct

    def _open_fast_path(self, function: int) -> None:
        queue = self.queue
        self.route, self.epoch = queue.key, queue.epoch
        self.call: Any = driver.cuLaunchKernelEx
        self.packed: tuple[Any, ...] = (self.config, function, self.table, driver.NULL)
        # Another library that knows the stream might capture it, which a graph's launch would break.
        if not (queue.is_foreign or queue.is_exposed):
            if self.calls == _HOT and self.graph is None:
                self._make_graph()
            if self.graph is not None:
                self.call, self.packed = driver.cuGraphLaunch, (self.graph.handle, queue.handle)

    def _make_graph(self) -> None:
        context, calls = self.queue.context, driver.checked
        if hasattr(self, "attributes") or context is not context.primary:
            return
        try:
            template = calls.cuGraphCreate(OUT, 0)
            try:
                calls.cuGraphAddKernelNode(OUT, template, None, 0, self.node_parameters())
                handle = calls.cuGraphInstantiateWithFlags(OUT, template, 0)
            finally:
                driver.cuGraphDestroy(template)
        except (CudaError, SymbolNotFoundError):
            return  # The kernel is already queued, and plain launches do the same work.
        self.graph = own(context, handle, calls.cuGraphExecDestroy, keep=self.function.loaded)
        self.graph.home = self.queue

    def changed(self, values: Sequence[object], options: dict[str, Any]) -> Launch:
        """The same launch with other arguments, for a graph's node."""
        if fixed := options.keys() - _UPDATABLE:
            raise TypeError(f"update() cannot change {min(fixed)!r}, only {', '.join(_UPDATABLE)}")
        kept = dict(self.options, stream=Handle._wrap(self.owner))
        if options.keys() & {"grid", "total_threads"}:
            kept.update(grid=None, total_threads=None)
        launch = Launch(self.entry, values, kept | options)
        if 0 in launch.grid:
            raise ValueError("a launch in a graph cannot be updated to zero blocks")
        return launch

    def node_parameters(self) -> Any:
        parameters = driver.new("CUDA_KERNEL_NODE_PARAMS", [self.function.handle, *self.grid, *self.block])
        parameters.sharedMemBytes, parameters.kernelParams = self.shared_memory, self.table
        return parameters


def _listed(items: Iterable[object]) -> Any:
    if hasattr(items, "shape"):
        raise TypeError("reads= and writes= take a list of arrays, not one array")
    return [item if isinstance(item, Handle) else asarray(item) for item in items if item is not None]


class BoundLaunch(Handle):
    """A launch that `Kernel.bind` checked and packed once. It keeps its arrays and its stream alive."""

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("a BoundLaunch is made by kernel.bind()")

    @property
    def handle(self) -> int:
        """The kernel's `CUfunction`."""
        return int(self._live().function.handle)

    def __call__(self) -> None:
        """Launch."""
        # While the queue's epoch stands, it still has every right that the last run got for it.
        launch = self._resource
        if launch is not None:
            queue = launch.queue
            launch.calls += 1
            if not callback_threads and queue.route is launch.route and launch.calls != _HOT:
                with queue.lock:
                    if queue.epoch is launch.epoch and not launch.call(*launch.packed):
                        return
        self._live().run(is_bound=True)
