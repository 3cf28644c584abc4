"""Conditional nodes: parts of a graph that the GPU skips or repeats.

Ending a spoilt capture destroys its graph, even one that belongs to a node, which would then free it again.
So a node's body is never handed to a capture. Each straight run of a block is captured alone, and when the
outermost block ends, the nodes are built and the runs are added to their bodies as child graphs.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ..._errors import CaptureError, CudaError
from ...sys import OUT, driver
from .._allocation._span import Span
from .._copy._ptx import builtin_node, set_condition
from .._core._capture import Member, Spares, Step, capture_front, stop_capturing
from .._core._context_state import ContextState
from .._core._current import RELAXED
from .._core._interrupts import Outcome, Steps
from .._core._resource import Resource, own
from .._core._stream_owner import StreamOwner
from .._core._work import Work
from .._interop._stream_choice import require_reachable


@dataclass
class _Run:
    graph: Resource
    steps: list[Step]


@dataclass
class _Block:
    condition: Span
    is_loop: bool
    outer: _Block | None
    outer_spares: Spares
    """A block has temporaries of its own, since a loop's next round still needs what was made before it."""
    first_step: int
    parts: list[_Run | _Block] = field(default_factory=list)
    run_start: int = 0


def conditional(owner: StreamOwner, condition: Span, is_loop: bool, outcome: Outcome) -> Steps[None]:
    queue, context, layout = owner.queue, owner.queue.context, condition.layout
    if layout.size != 1 or layout.dtype.kind not in "biu":
        raise TypeError(f"a condition is one integer or bool, not {layout.dtype}{list(layout.shape)}")
    require_reachable(condition.memory, owner, "the condition")
    member = queue.member
    if member is None:
        raise CaptureError("capture_if and capture_while work only inside `with stream.capture()`")
    context.require("a conditional node", function="cuGraphConditionalHandleCreate")
    capture = member.capture
    if member.block_stream is None:
        with context.current():
            member.block_stream = context.new_stream(
                driver.checked.cuStreamGetPriority(member.side.handle, OUT)
            )
    capture.keep_contents(capture.unwritten)
    is_begun = False
    try:  # The block's own exception does not come through here.
        with Work(queue, (condition.memory,), ()):
            if queue.member is not member:
                raise CaptureError("the capture ended before this conditional block began")
            is_begun = True
            block = _open(member, condition, is_loop)
        yield
        if capture.failure is None and not outcome.has_raised:
            capture.keep_contents(capture.unwritten)
        with context.current(), member.lock:
            if capture.failure is None and not capture.is_over:
                _close(member, block, is_dropped=outcome.has_raised)
    except BaseException as error:
        if is_begun and capture.failure is None:
            capture.failure = error
        if not (outcome.has_raised and isinstance(error, CudaError)):  # The block's exception says more.
            raise


def _open(member: Member, condition: Span, is_loop: bool) -> _Block:
    capture = member.capture
    outer = capture.block
    assert member.block_stream is not None and (outer is None or isinstance(outer, _Block))
    if outer is None:
        capture.gather(member)  # The body cannot wait for the other streams, so the whole node does.
    else:
        _end_run(member, outer)
    block = _Block(condition, is_loop, outer, member.spares, len(capture.steps))
    capture.branching, capture.block = member, block
    member.handle, member.spares = member.block_stream.handle, {}
    _begin_run(member, block)
    return block


def _close(member: Member, block: _Block, *, is_dropped: bool) -> None:
    capture, outer = member.capture, block.outer
    if capture.block is not block:
        raise CaptureError("a conditional block must end before the one around it")
    _end_run(member, block)
    if is_dropped:
        for step in capture.steps[block.first_step :]:
            step.launch = None
    capture.block, member.spares = outer, block.outer_spares
    if outer is not None:
        if not is_dropped:
            outer.parts.append(block)
        _begin_run(member, outer)
        return
    member.handle, capture.branching = member.base.handle, None
    if not is_dropped:
        node = _add_block(member.context, *capture_front(member.handle), block)
        driver.checked.cuStreamUpdateCaptureDependencies_v2(
            member.handle, driver.new("CUgraphNode", node), None, 1, driver.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        )


def _begin_run(member: Member, block: _Block) -> None:
    block.run_start = len(member.capture.steps)
    driver.checked.cuStreamBeginCapture(member.handle, RELAXED)


def _end_run(member: Member, block: _Block) -> None:
    assert member.handle is not None
    graph = own(member.context, driver.checked.cuGraphDestroy)
    if error := stop_capturing(member.handle, graph):
        raise error
    if driver.checked.cuGraphGetNodes(graph.handle, None, OUT):
        block.parts.append(_Run(graph, member.capture.steps[block.run_start :]))


def _add_block(context: ContextState, graph: int, front: list[int], block: _Block) -> int:
    """Add the node that tests the condition, and the conditional node, behind `front`. Return the latter."""
    calls = driver.checked
    switch = calls.cuGraphConditionalHandleCreate(OUT, graph, context.handle, 0, 0)

    def add_test(graph: int, front: list[int]) -> int:
        kernel = set_condition(block.condition.layout.dtype.itemsize)
        return builtin_node(context, graph, front, kernel, [switch, block.condition.ptr])

    parameters = driver.new("CUgraphNodeParams")
    parameters.type = driver.CU_GRAPH_NODE_TYPE_CONDITIONAL
    details = parameters.conditional
    details.handle, details.size, details.ctx = switch, 1, context.handle
    details.type = driver.CU_GRAPH_COND_TYPE_WHILE if block.is_loop else driver.CU_GRAPH_COND_TYPE_IF
    node: int = calls.cuGraphAddNode_v2(OUT, graph, [add_test(graph, front)], None, 1, parameters)
    body, last = int(details.phGraph_out[0]), list[int]()
    for part in block.parts:
        last = [
            _add_block(context, body, last, part) if isinstance(part, _Block) else _add_run(body, last, part)
        ]
    if block.is_loop:
        add_test(body, last)
    return node


def _add_run(body: int, front: list[int], run: _Run) -> int:
    calls = driver.checked
    node: int = calls.cuGraphAddChildGraphNode(OUT, body, front or None, len(front), run.graph.handle)
    clone = calls.cuGraphChildGraphNodeGetGraph(node, OUT)
    for step in run.steps:
        if step.launch is not None:
            step.node = calls.cuGraphNodeFindInClone(OUT, step.node, clone)
    return node
