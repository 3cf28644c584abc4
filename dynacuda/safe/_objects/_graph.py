"""Captured work that is launched as one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..._errors import CaptureError, Error
from ...sys import OUT, driver
from .._core._capture import Capture, Step
from .._core._handle import Handle
from .._core._process import callback_threads
from .._core._queue import PER_THREAD, StreamOwner
from .._core._release import drain
from .._core._resource import Resource, own
from .._core._work import Foreign, Work
from .._interop._stream_choice import as_owner
from .._launch._launch import BoundLaunch, Launch

if TYPE_CHECKING:
    from .._interop._stream_choice import StreamLike


class _Executable:
    """An instantiated graph, and everything that it uses."""

    __slots__ = (
        *("owner", "queue", "template", "resource", "handle", "steps", "is_linear"),
        *("nodes", "uses", "route", "epoch", "call"),
    )

    def __init__(self, owner: StreamOwner, template: Resource, steps: list[Step], is_linear: bool) -> None:
        self.owner, self.queue, self.template = owner, owner.queue, template
        self.steps, self.is_linear = steps, is_linear
        context = owner.queue.context
        with context:
            self.handle = driver.checked.cuGraphInstantiateWithFlags(OUT, template.handle, 0)
        self.resource = own(context, self.handle, driver.checked.cuGraphExecDestroy, keep=template)
        self.call = driver.cuGraphLaunch
        self.route = object()
        self.epoch: object = None
        self.nodes: dict[Launch | None, list[Step]] = {}
        for step in steps:
            self.nodes.setdefault(step.launch, []).append(step)
        self.uses: list[list[Resource]] = []
        """All reads and all writes. Each update starts an empty list, which the next launch fills."""

    def collect(self) -> list[list[Resource]]:
        uses = self.uses
        if not uses:
            writes = {resource: None for step in self.steps for resource in step.writes}
            reads = {item: None for step in self.steps for item in step.reads if item not in writes}
            uses[:] = list(reads), [self.resource, *writes]
        return uses


class Graph(Handle):
    """Work recorded by `Stream.capture`. It keeps alive everything that it uses."""

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("a Graph is made by `with stream.capture() as graph:`")

    def launch(self, *, stream: StreamLike | None = None) -> None:
        """Queue the work, behind other uses of its arrays. By default on the stream that captured it."""
        # While the queue's epoch stands, it still has every right that the last launch got for it.
        try:
            graph = self._resource
            queue = graph.queue if stream is None else stream._resource.queue  # type: ignore[attr-defined]
            if queue.route is graph.route and not callback_threads:
                with queue.lock:
                    if queue.epoch is graph.epoch and not graph.call(graph.handle, queue.handle):
                        return
        except (AttributeError, TypeError):
            pass
        self._launch(stream)

    def _launch(self, stream: StreamLike | None) -> None:
        graph = self._live()
        owner = graph.owner if stream is None else as_owner(stream)
        queue = owner.queue
        if queue.context.ordinal != graph.queue.context.ordinal:
            raise ValueError(f"the graph is for device {graph.queue.context.ordinal}, but the stream is not")
        while True:
            reads, writes = uses = graph.collect()
            work = Work(queue, reads, writes, on_host="launching a graph")
            with work as handle:
                if uses is graph.uses:  # Else another thread has updated the graph meanwhile.
                    driver.checked.cuGraphLaunch(graph.handle, handle)
                    if work.is_repeatable and handle > PER_THREAD:
                        graph.route, graph.epoch = queue.key, queue.epoch
                    return

    def update(self, launch: BoundLaunch, /, *arguments: object, **options: Any) -> None:
        """Give new arguments to every captured call of `launch`, without capturing again.

        `grid`, `block`, `total_threads`, `shared_memory`, `reads` and `writes` may change too, and are
        otherwise those of `launch`. Queued launches of the graph, and `launch` itself, stay as they were.
        """
        graph = self._live()
        if not isinstance(launch, BoundLaunch):
            raise TypeError(f"update() takes the result of kernel.bind(), not {type(launch).__name__}")
        original = launch._live()
        steps = graph.nodes.get(original)
        if not steps:
            raise ValueError("this bound launch was not called while the graph was captured")
        changed = original.changed(arguments, options)
        with Work(graph.queue, (), (graph.resource,), outside=True):
            if not graph.is_linear:
                _require_independent(changed, steps, graph.steps)
            parameters = changed.node_parameters()
            try:
                for step in steps:
                    driver.checked.cuGraphExecKernelNodeSetParams(graph.handle, step.node, parameters)
                    step.reads, step.writes = changed.reads, changed.writes
            finally:
                graph.uses, graph.epoch = [], None

    def to_dot(self) -> str:
        """The graph as it was captured, in Graphviz's DOT language."""
        import tempfile

        graph = self._live()
        with tempfile.TemporaryDirectory() as folder, graph.queue.context:
            path = os.path.join(folder, "graph.dot")
            driver.checked.cuGraphDebugDotPrint(graph.template.handle, path, 0)
            with open(path, encoding="utf-8") as file:
                return file.read()

    def _live(self) -> _Executable:
        graph = super()._live()
        if not isinstance(graph, _Executable):
            raise CaptureError("this graph is still being captured")
        return graph


@contextmanager
def capture(owner: StreamOwner) -> Iterator[Graph]:
    recording = Capture(owner)
    graph = Graph._wrap(recording)

    def end() -> Resource:
        return own(recording.context, recording.end(), driver.checked.cuGraphDestroy)

    try:
        try:
            yield graph
        except BaseException:
            try:
                end()
            except Error:
                pass  # The block's own exception says more.
            raise
        is_linear = len(recording.members) == 1
        executable = _Executable(owner, end(), recording.steps, is_linear)
        if not graph.closed:
            graph._resource = executable
    finally:
        recording.steps = []
        if graph._resource is recording:
            graph._resource = None
        drain("never")


def _require_independent(changed: Launch, replaced: list[Step], steps: list[Step]) -> None:
    """Branches were ordered for the captured arrays, so a new array must not need another order."""

    def keys(resources: Any) -> set[object]:
        return {None if isinstance(resource, Foreign) else resource for resource in resources}

    step = replaced[0]  # They all have the same arrays.
    new_writes = keys(changed.writes) - keys(step.writes)
    new_reads = keys(changed.reads) - keys(step.reads) - keys(step.writes)
    if not (new_writes or new_reads):
        return
    written = keys(resource for other in steps for resource in other.writes)
    read = keys(resource for other in steps if other is not step for resource in other.reads)
    if new_writes & (written | read) or new_reads & written or (len(replaced) > 1 and new_writes):
        raise ValueError(
            "this graph spans several streams, and a new array is used by other work in it, "
            "which may run at the same time; capture the graph again"
        )
