"""An instantiated graph, and everything that it uses."""

from __future__ import annotations

from collections.abc import Sequence

from ...sys import OUT, driver
from .._allocation._allocator import Temporary
from .._core._capture import Capture, Step
from .._core._queue import PER_THREAD, Queue
from .._core._resource import Foreign, Resource, own
from .._core._stream_owner import StreamOwner
from .._core._work import Work, is_at_home
from .._launch._launch import Launch


class _Uses:
    """The steps that read, or that write, each resource. An update changes only its own entries."""

    def __init__(self) -> None:
        self.by_resource: dict[Resource, set[Step]] = {}
        self.of_foreign: set[Step] = set()

    def add(self, step: Step, resources: Sequence[Resource]) -> None:
        for resource in resources:
            self.by_resource.setdefault(resource, set()).add(step)
            if isinstance(resource, Foreign):
                self.of_foreign.add(step)

    def remove(self, step: Step, resources: Sequence[Resource], kept: Sequence[Resource]) -> None:
        for resource in set(resources).difference(kept):
            steps = self.by_resource.get(resource, set())
            steps.discard(step)
            if not steps:
                self.by_resource.pop(resource, None)
        if None not in _keys(kept):
            self.of_foreign.discard(step)

    def steps(self, key: Resource | None) -> set[Step]:
        return self.of_foreign if key is None else self.by_resource.get(key, set())


class Executable:
    __slots__ = (
        *("owner", "queue", "template", "resource", "handle", "is_linear", "saves", "step_count", "nodes"),
        *("readers", "writers", "version", "key", "epoch", "call"),
    )

    def __init__(self, owner: StreamOwner, capture: Capture) -> None:
        self.owner, self.queue, self.template = owner, owner.queue, capture.graph
        self.is_linear, self.saves = capture.is_linear, capture.saves
        context, calls = owner.queue.context, driver.checked
        self.resource = own(context, calls.cuGraphExecDestroy, keep=self.template)
        with context.current():
            self.resource.create(calls.cuGraphInstantiateWithFlags, OUT, self.template.handle, 0)
        self.handle = self.resource.handle
        self.call = driver.cuGraphLaunch
        self.key = self.version = object()
        """`version` is replaced by each update."""
        self.epoch: object = None
        self.step_count = len(capture.steps)
        self.nodes: dict[object, list[Step]] = {}
        self.readers, self.writers = _Uses(), _Uses()
        for step in capture.steps:
            if step.launch is not None:
                self.nodes.setdefault(step.launch, []).append(step)
            self.readers.add(step, step.reads)
            self.writers.add(step, step.writes)

    def launch(self, queue: Queue) -> None:
        while True:
            version = self.version
            reads, writes = list(self.readers.by_resource), [self.resource, *self.writers.by_resource]
            writes += [target for target, _, _ in self.saves]
            with Work(queue, reads, writes, on_host="launching a graph") as stream:
                if version is self.version:  # Else another thread has updated the graph meanwhile.
                    for target, source, nbytes in self.saves:
                        driver.checked.cuMemcpyAsync(target.handle, source.handle, nbytes, stream)
                    driver.checked.cuGraphLaunch(self.handle, stream)
                    if stream > PER_THREAD and not self.saves and is_at_home(queue, reads, writes):
                        self.key, self.epoch = queue.key, queue.epoch
                    return

    def update(self, steps: list[Step], changed: Launch) -> None:
        self._require_not_reused(changed, steps[0])
        reads, writes = ([item.lasting() for item in items] for items in (changed.reads, changed.writes))
        queue, parameters = self.queue, changed.node_parameters()
        # Ordering the new arrays now spares the next launch from going through all the others.
        ours = [[item for item in items if not isinstance(item, Foreign)] for items in (reads, writes)]
        with Work(queue, ours[0], [self.resource, *ours[1]], outside=True):
            if not self.is_linear:
                self._require_independent(reads, writes, steps)
            epoch, self.epoch, self.version = self.epoch, None, object()
            try:
                for step in steps:
                    self.readers.add(step, reads)
                    self.writers.add(step, writes)
                    driver.checked.cuGraphExecKernelNodeSetParams(self.handle, step.node, parameters)
                    self.readers.remove(step, step.reads, reads)
                    self.writers.remove(step, step.writes, writes)
                    step.reads, step.writes = reads, writes
            finally:
                self.version = object()
            if epoch is queue.epoch and is_at_home(queue, reads, writes):
                self.epoch = epoch

    def _require_not_reused(self, changed: Launch, first: Step) -> None:
        for resource in (*changed.reads, *changed.writes):
            since = resource.reused_at if isinstance(resource, Temporary) else None
            if since and since[0] is self.template and first.position < since[1]:
                raise ValueError(
                    "a new array was allocated later in this graph's capture, and until then its memory "
                    "holds a temporary; allocate it before the capture"
                )

    def _require_independent(
        self, reads: list[Resource], writes: list[Resource], replaced: list[Step]
    ) -> None:
        """Branches were ordered for the captured arrays, so a new array must not need another order."""
        step = replaced[0]  # They all have the same arrays.
        new_writes = _keys(writes) - _keys(step.writes)
        new_reads = _keys(reads) - _keys(step.reads) - _keys(step.writes)
        written = [key for key in new_writes | new_reads if self.writers.steps(key)]
        read = [key for key in new_writes if not self.readers.steps(key) <= {step}]
        if written or read or (len(replaced) > 1 and new_writes):
            raise ValueError(
                "this graph spans several streams, and a new array is used by other work in it, "
                "which may run at the same time; capture the graph again"
            )


def _keys(resources: Sequence[Resource]) -> set[Resource | None]:
    """Two imports of foreign memory may overlap, so all of it counts as one thing."""
    return {None if isinstance(resource, Foreign) else resource for resource in resources}
