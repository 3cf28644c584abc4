"""Conditional nodes: parts of a graph that the GPU skips or repeats."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._errors import CaptureError
from ...sys import OUT, driver
from .._allocation._span import Span
from .._copy._ptx import launch_builtin, set_condition
from .._core._capture import capture_front
from .._core._context_state import ContextState
from .._core._queue import StreamOwner
from .._core._release import Release, submit
from .._core._work import Work
from .._interop._stream_choice import require_reachable

_SPARES = 16


@contextmanager
def conditional(owner: StreamOwner, condition: Span, *, is_loop: bool) -> Iterator[None]:
    queue, context, layout = owner.queue, owner.queue.context, condition.layout
    if layout.size != 1 or layout.dtype.kind not in "biu":
        raise TypeError(f"a condition is one integer or bool, not {layout.dtype}{list(layout.shape)}")
    require_reachable(condition.memory, owner, "the condition")
    member = queue.member
    if member is None:
        raise CaptureError("capture_if and capture_while work only inside `with stream.capture()`")
    context.require("a conditional node", function="cuGraphConditionalHandleCreate")

    def evaluate(stream: int) -> None:
        launch_builtin(context, stream, set_condition(layout.dtype.itemsize), 1, [switch, condition.ptr])

    calls = driver.checked
    body = context.new_stream()
    try:
        with Work(queue, (condition.memory,), ()) as outer:
            # The body cannot wait for the other streams, so the whole node does.
            if not member.capture.bodies:
                member.capture.gather(member)
            switch = calls.cuGraphConditionalHandleCreate(OUT, capture_front(outer)[0], context.handle, 0, 0)
            evaluate(outer)
            graph = _add_node(context, outer, switch, is_loop)
            calls.cuStreamBeginCaptureToGraph(
                body, graph, None, None, 0, driver.CU_STREAM_CAPTURE_MODE_RELAXED
            )
            member.handle = body
            member.capture.bodies.append(member)
        try:
            yield
            if is_loop:
                with Work(queue, (condition.memory,), ()) as stream:
                    evaluate(stream)
        finally:
            with member.lock, context:
                member.handle = outer
                member.capture.bodies.pop()
                _end_body(body, graph, outer)
    finally:
        submit(Release(context, calls.cuStreamDestroy, body))


def _add_node(context: ContextState, stream: int, switch: int, is_loop: bool) -> int:
    """Add the node behind what `stream` has captured, and return the graph of its body."""
    graph, front = capture_front(stream)
    parameters = driver.new("CUgraphNodeParams")
    parameters.type = driver.CU_GRAPH_NODE_TYPE_CONDITIONAL
    details = parameters.conditional
    details.handle, details.size, details.ctx = switch, 1, context.handle
    details.type = driver.CU_GRAPH_COND_TYPE_WHILE if is_loop else driver.CU_GRAPH_COND_TYPE_IF
    before = driver.new(f"CUgraphNode[{len(front)}]", front)
    node = driver.checked.cuGraphAddNode_v2(OUT, graph, before, None, len(front), parameters)
    driver.checked.cuStreamUpdateCaptureDependencies_v2(
        stream, driver.new("CUgraphNode", node), None, 1, driver.CU_STREAM_SET_CAPTURE_DEPENDENCIES
    )
    return int(details.phGraph_out[0])


def _end_body(stream: int, graph: int, outer: int) -> None:
    """End the capture of a node's body. If it was spoilt, so is the capture around it.

    The driver then frees `graph`, and crashes when the node frees it again (seen with driver 580), whatever
    the order of the calls. So an empty graph is made in its place. Making some beforehand empties
    malloc's cache, which then tends to give the freed address out first. docs/graphs.md has the limits.
    """
    create, end = driver.cuGraphCreate, driver.cuStreamEndCapture
    ended, *spares = (driver.new("CUgraph") for _ in range(1 + 2 * _SPARES))
    before, after = spares[:_SPARES], spares[_SPARES:]
    for spare in before:
        create(spare, 0)
    status = end(stream, ended)
    for spare in after if status else ():
        create(spare, 0)
    for spare in spares:
        if spare[0] not in (0, graph):
            driver.cuGraphDestroy(spare[0])
    if status:
        driver.cuStreamSynchronize(outer)  # Forbidden in a capture, which it therefore spoils.
        raise driver._error(status, "cuStreamEndCapture")
