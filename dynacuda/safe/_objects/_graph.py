"""Captured work that is launched as one."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ..._errors import CaptureError
from ...sys import driver
from .._core._capture import Capture
from .._core._handle import Handle
from .._core._interrupts import Outcome, Steps
from .._core._process import callback_threads
from .._core._release import drain
from .._core._stream_owner import StreamOwner
from .._interop._stream_choice import as_owner
from .._launch._bound import BoundLaunch
from ._as_c_values import stands_for_its_handle
from ._executable import Executable

if TYPE_CHECKING:
    from .._interop._stream_choice import StreamLike


@stands_for_its_handle
class Graph(Handle):
    """Work recorded by `Stream.capture`. It keeps alive everything that it uses."""

    __slots__ = ()
    _resource: Executable | Capture | None

    def __init__(self) -> None:
        raise TypeError("a Graph is made by `with stream.capture() as graph:`")

    def launch(self, *, stream: StreamLike | None = None) -> None:
        """Queue the work, behind other uses of its arrays. By default on the stream that captured it."""
        # While the queue's epoch stands, it still has every right that the last launch got for it.
        graph = self._resource
        if type(graph) is Executable:
            owner: Any = graph.owner if stream is None else getattr(stream, "_resource", None)
            if stream is None or type(owner) is StreamOwner:
                queue = owner.queue
                lock = queue.lock
                if queue.fast_key is graph.key and not (callback_threads or queue.is_held_here()):
                    for is_taken in queue.trying:
                        if is_taken:
                            try:
                                if queue.epoch is graph.epoch and not graph.call(graph.handle, queue.handle):
                                    return
                            finally:
                                lock.release()
                        break
        graph = self._live()
        owner = graph.owner if stream is None else as_owner(stream)
        if owner.queue.context.ordinal != graph.queue.context.ordinal:
            raise ValueError(f"the graph is for device {graph.queue.context.ordinal}, but the stream is not")
        graph.launch(owner.queue)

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
        graph.update(steps, original.changed(arguments, options))

    def to_dot(self) -> str:
        """The graph as it was captured, in Graphviz's DOT language."""
        import tempfile

        graph = self._live()
        with tempfile.TemporaryDirectory() as folder, graph.queue.context.current():
            path = os.path.join(folder, "graph.dot")
            driver.checked.cuGraphDebugDotPrint(graph.template.handle, path, 0)
            with open(path, encoding="utf-8") as file:
                return file.read()

    def __repr__(self) -> str:
        graph = self._resource
        if not isinstance(graph, Executable):
            return super().__repr__() if graph is None else "<Graph, being captured>"
        return f"<Graph of {graph.step_count} steps on Device({graph.queue.context.ordinal})>"

    def _live(self) -> Executable:
        graph = super()._live()
        if not isinstance(graph, Executable):
            raise CaptureError("this graph is still being captured")
        return graph


def capture(owner: StreamOwner, outcome: Outcome) -> Steps[Graph]:
    recording = Capture(owner.queue.context)
    graph = Graph._wrap(recording)
    try:
        try:
            recording.begin(owner)
            yield graph
            if not outcome.has_raised:
                recording.keep_contents(recording.unwritten)
        finally:
            is_wanted, graph._resource = graph._resource is recording, None
            recording.end()
    finally:
        recording.end()
    try:
        if not outcome.has_raised:  # Else the block's own exception says more.
            recording.require_whole()
            executable = Executable(owner, recording)
            graph._resource = executable if is_wanted else None
    finally:
        recording.forget()
    drain("never")
