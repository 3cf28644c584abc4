"""Launches that are checked and packed once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._errors import CudaError, SymbolNotFoundError
from ...sys import OUT, driver
from ...sys._calls._bare import word
from .._core._bare_calls import bare
from .._core._capture import capture_front
from .._core._handle import Handle
from .._core._process import callback_threads
from .._core._resource import Resource, own
from .._core._work import is_at_home
from ._entrypoint import Entrypoint
from ._launch import UPDATABLE, Launch

# The driver launches a graph of one kernel in half the host's time that the kernel itself takes.
# Making that graph costs many launches, so a bound launch gets one at this call.
_HOT = 256


class Binding(Launch):
    """A launch that is run again and again."""

    __slots__ = ("options", "key", "epoch", "call", "packed", "calls", "graph")
    is_plain = False
    call: Callable[..., int]
    packed: tuple[object, ...]

    def __init__(self, entry: Entrypoint, values: Sequence[object], options: Mapping[str, Any]) -> None:
        super().__init__(entry, values, options)
        # For `changed`, as handles of its own, which the caller cannot close.
        reads: Sequence[object]
        writes: Sequence[object]
        reads, writes = ([Handle._wrap(resource) for resource in resources] for resources in self.declared)
        if self.guard is not None:
            reads, writes = [*self.guard.declared["reads"], *reads], [*self.guard.declared["writes"], *writes]
        self.options = {**options, "stream": Handle._wrap(self.owner), "reads": reads, "writes": writes}
        self.key: object = self.options  # Matches no queue's, until a run has ordered everything.
        self.epoch: object = None
        self.calls = 0
        self.graph: Resource | None = None

    def enqueue(self, stream: int) -> None:
        super().enqueue(stream)
        queue = self.queue
        if (member := queue.member) is not None:
            step = member.capture.steps[-1]
            step.node = capture_front(stream)[1][0]
            step.launch = self
        elif (
            self.guard is None
            and self.function.portable is not None
            and is_at_home(queue, self.reads, self.writes)
        ):
            name, packed = "cuLaunchKernelEx", self.frame.words(self.function.handle_for(queue))
            # Another library that knows the stream might capture it, which a graph's launch would break.
            if not (queue.is_foreign or queue.is_exposed):
                if self.calls == _HOT and self.graph is None:
                    self._make_graph()
                if self.graph is not None:
                    name, packed = "cuGraphLaunch", (word(self.graph.handle), word(queue.handle))
            self.call, self.packed, self.key, self.epoch = bare(name), packed, queue.key, queue.epoch

    def _make_graph(self) -> None:
        context, calls = self.queue.context, driver.checked
        if self.attributes is not None or context is not context.primary:
            return
        try:
            template = own(context, calls.cuGraphDestroy).create(calls.cuGraphCreate, OUT, 0)
            calls.cuGraphAddKernelNode(OUT, template.handle, None, 0, self.node_parameters())
            graph = own(context, calls.cuGraphExecDestroy, keep=self.function.loaded)
            graph.usage.home = self.queue
            self.graph = graph.create(calls.cuGraphInstantiateWithFlags, OUT, template.handle, 0)
        except (CudaError, SymbolNotFoundError):
            pass  # The kernel is already queued, and plain launches do the same work.

    def changed(self, values: Sequence[object], options: Mapping[str, Any]) -> Launch:
        """The same launch with other arguments, for a graph's node."""
        if fixed := options.keys() - UPDATABLE:
            raise TypeError(f"update() cannot change {min(fixed)!r}, only {', '.join(UPDATABLE)}")
        kept = dict(self.options)
        if options.keys() & {"grid", "total_threads"}:
            kept.update(grid=None, total_threads=None)
        launch = Launch(self.entry, values, {**kept, **options})
        if 0 in launch.grid:
            raise ValueError("a launch in a graph cannot be updated to zero blocks")
        if launch.guard is not None:
            launch.guard.prepare_node(launch)
        return launch


class BoundLaunch(Handle):
    """A launch that `Kernel.bind` checked and packed once. It keeps its arrays and its stream alive."""

    __slots__ = ()
    _resource: Binding | None

    def __init__(self) -> None:
        raise TypeError("a BoundLaunch is made by kernel.bind()")

    @property
    def handle(self) -> int:
        """The kernel's `CUfunction`."""
        return self._live().function.handle

    def __repr__(self) -> str:
        if (launch := self._resource) is None:
            return super().__repr__()
        return f"<BoundLaunch {launch.entry.signature.name}, grid {launch.grid}, block {launch.block}>"

    def __call__(self) -> None:
        """Launch."""
        # While the queue's epoch stands, it still has every right that the last run got for it.
        launch = self._resource
        if launch is not None:
            queue = launch.queue
            launch.calls += 1
            if (
                queue.fast_key is launch.key
                and launch.calls != _HOT
                and not (callback_threads or queue.is_held_here())
            ):
                for is_taken in queue.trying:
                    if is_taken:
                        try:
                            if queue.epoch is launch.epoch and not launch.call(*launch.packed):
                                return
                        finally:
                            queue.lock.release()
                    break
        self._live().run()
