"""Child graphs and conditional nodes: who owns what, what a launch runs, and which races show."""

import ctypes
from ctypes import byref, c_int, c_uint, c_uint64

import pytest

from dynacuda.safe._copy._ptx import set_condition
from tests.driver.control import constants
from tests.driver.raw import OUT, RELAXED, DriverError, NodeParameters, pointers_to, structure

IF, WHILE = range(2)
Conditional = structure(
    type=c_int * 4,
    handle=c_uint64,
    kind=c_int,
    size=c_uint,
    bodies=ctypes.POINTER(c_uint64),
    context=c_uint64,
    rest=c_uint64 * 26,
)


def listed(nodes):
    return (c_uint64 * len(nodes))(*nodes)


def nodes_of(cu, graph):
    nodes = listed([0] * cu.GraphGetNodes(graph, None, OUT))
    cu.GraphGetNodes(graph, nodes, byref(c_uint64(len(nodes))))
    return list(nodes)


def captured(cu, work):
    stream = cu.stream()
    cu.StreamBeginCapture_v2(stream, RELAXED)
    work(stream)
    return cu.StreamEndCapture(stream, OUT)


def add_child(cu, graph, work, after=()):
    child = captured(cu, work)
    node = cu.GraphAddChildGraphNode(OUT, graph, listed(after), len(after), child)
    cu.GraphDestroy(child)
    return node


def add_conditional(cu, graph, after=(), *, kind=IF, size=1, handle=None):
    """Returns the node and its bodies. Its condition starts as true."""
    handle = handle or cu.GraphConditionalHandleCreate(OUT, graph, cu.context, 1, 1)
    node_type = constants()["CU_GRAPH_NODE_TYPE_CONDITIONAL"]
    details = Conditional((node_type,), handle, kind, size, None, cu.context)
    node = cu.GraphAddNode_v2(OUT, graph, listed(after), None, len(after), byref(details))
    return node, *details.bodies[:size]


def kernel_parameters(function, *arguments):
    table = pointers_to(*arguments)
    parameters = NodeParameters(function, (1, 1, 1, 1, 1, 1, 0), ctypes.addressof(table))
    parameters.table = table
    return byref(parameters)


@pytest.fixture
def graph(cu):
    graph = cu.GraphCreate(OUT, 0)
    yield graph
    cu.GraphDestroy(graph)


def launch(cu, graph):
    stream = cu.stream()
    cu.GraphLaunch(cu.GraphInstantiateWithFlags(OUT, graph, 0), stream)
    return stream


@pytest.mark.any_driver
def test_nested_bodies_run_in_order(cu, graph):
    x, y, z = cu.alloc(), cu.alloc(), cu.alloc()
    first = add_child(cu, graph, lambda stream: cu.write(x, stream, value=7))
    outer, body = add_conditional(cu, graph, [first])
    add_child(cu, graph, lambda stream: cu.MemcpyAsync(z, y, 64, stream), [outer])
    _, inner_body = add_conditional(cu, body)
    add_child(cu, inner_body, lambda stream: cu.MemcpyAsync(y, x, 64, stream))
    assert cu.fetch(z, launch(cu, graph)) == b"\7" * 64


def test_the_kernel_that_sets_a_condition_goes_into_a_body(cu, fake, graph):
    name, ptx = set_condition(4)
    flag, handle = cu.alloc(), cu.GraphConditionalHandleCreate(OUT, graph, cu.context, 0, 0)
    _, body = add_conditional(cu, graph, kind=WHILE, handle=handle)
    function = cu.function(name.encode(), ptx.encode())
    cu.GraphAddKernelNode(OUT, body, None, 0, kernel_parameters(function, handle, flag))
    launch(cu, graph)
    assert [(one.name, one.unpack("PP")) for one in fake.launches()] == [(name, (handle, flag))]


def test_a_kernel_in_a_child_in_a_body_is_updated_through_its_clone(cu, fake, graph):
    copy, stream = cu.function(), cu.stream()
    child = captured(cu, lambda stream: [cu.launch(copy, stream, value, 0) for value in (1, 2)])
    _, body = add_conditional(cu, graph)
    clone = cu.GraphChildGraphNodeGetGraph(cu.GraphAddChildGraphNode(OUT, body, None, 0, child), OUT)
    original = nodes_of(cu, child)[1]
    twin = cu.GraphNodeFindInClone(OUT, original, clone)
    assert twin == nodes_of(cu, clone)[1] != original
    assert cu.status("GraphNodeFindInClone", OUT, twin, child) == "INVALID_VALUE"
    executable, changed = cu.GraphInstantiateWithFlags(OUT, graph, 0), kernel_parameters(copy, 3, 0)
    assert cu.status("GraphExecKernelNodeSetParams", executable, original, changed) == "INVALID_VALUE"
    cu.GraphDestroy(child)
    cu.GraphLaunch(executable, stream)
    cu.GraphExecKernelNodeSetParams(executable, twin, changed)
    cu.GraphLaunch(executable, stream)
    assert [one.unpack("PP")[0] for one in fake.launches()] == [1, 2, 1, 3]


def test_children_that_nothing_orders_race(cu, caught, graph):
    x = cu.alloc()
    for _ in range(2):
        add_child(cu, graph, lambda stream: cu.write(x, stream))
    caught("race inside a graph")


def test_a_body_races_with_a_branch_beside_its_node(cu, fake, graph):
    x = cu.alloc()
    add_child(cu, graph, lambda stream: cu.write(x, stream))
    _, body = add_conditional(cu, graph)
    add_child(cu, body, lambda stream: cu.write(x, stream))
    launch(cu, graph)
    assert "race inside a graph" in fake.violations(clear=True)[0]


def test_the_two_bodies_of_an_if_race_with_outside_work_but_not_each_other(cu, fake, graph):
    x = cu.alloc()
    for body in add_conditional(cu, graph, size=2)[1:]:
        add_child(cu, body, lambda stream: cu.write(x, stream))
    launch(cu, graph)
    assert not fake.violations()
    cu.read(x, cu.stream())
    assert "race" in fake.violations(clear=True)[0]


def test_a_graph_owns_its_bodies_clones_and_handles(cu, fake, caught):
    before = fake.live()["graphs"]
    graph = cu.GraphCreate(OUT, 0)
    _, body = add_conditional(cu, graph)
    add_child(cu, body, lambda stream: None)
    assert fake.live()["graphs"] == before + 4
    assert cu.status("GraphDestroy", body) == "INVALID_VALUE"
    caught("belongs to a node")
    executable = cu.GraphInstantiateWithFlags(OUT, graph, 0)
    cu.GraphDestroy(graph)
    cu.GraphLaunch(executable, cu.stream())
    cu.GraphExecDestroy(executable)
    assert fake.live()["graphs"] == before


@pytest.mark.any_driver
def test_a_body_can_be_captured_into(cu, graph):
    x, stream = cu.alloc(), cu.stream()
    _, body = add_conditional(cu, graph)
    cu.StreamBeginCaptureToGraph(stream, body, None, None, 0, RELAXED)
    cu.write(x, stream, value=5)
    assert cu.StreamEndCapture(stream, OUT) == body
    assert cu.fetch(x, launch(cu, graph)) == b"\5" * 64


def test_a_spoilt_capture_destroys_even_a_body(cu, fake, caught):
    before, stream = fake.live()["graphs"], cu.stream()
    graph = cu.GraphCreate(OUT, 0)
    cu.StreamBeginCaptureToGraph(stream, add_conditional(cu, graph)[1], None, None, 0, RELAXED)
    cu.status("CtxSynchronize")
    assert cu.status("StreamEndCapture", stream, OUT) == "STREAM_CAPTURE_INVALIDATED"
    cu.GraphDestroy(graph)
    caught("double free", "failed capture")
    assert fake.live()["graphs"] == before


def test_a_graph_must_outlive_its_capture(cu, caught):
    stream, graph = cu.stream(), cu.GraphCreate(OUT, 0)
    cu.StreamBeginCaptureToGraph(stream, graph, None, None, 0, RELAXED)
    cu.GraphDestroy(graph)
    caught("in the middle of its capture")
    assert cu.status("StreamEndCapture", stream, OUT) == "STREAM_CAPTURE_INVALIDATED"


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def do_nothing(_):
    pass


def call_the_host_in_a_body(cu, graph):
    add_child(cu, add_conditional(cu, graph)[1], lambda stream: cu.LaunchHostFunc(stream, do_nothing, None))
    launch(cu, graph)


def leave_a_handle_unused(cu, graph):
    cu.GraphConditionalHandleCreate(OUT, graph, cu.context, 0, 0)
    launch(cu, graph)


def use_a_handle_twice(cu, graph):
    handle = cu.GraphConditionalHandleCreate(OUT, graph, cu.context, 0, 0)
    add_conditional(cu, graph, handle=handle)
    add_conditional(cu, graph, handle=handle)


def use_the_handle_of_a_body_outside_it(cu, graph):
    handle = cu.GraphConditionalHandleCreate(OUT, add_conditional(cu, graph)[1], cu.context, 0, 0)
    add_conditional(cu, graph, handle=handle)


def give_a_loop_two_bodies(cu, graph):
    add_conditional(cu, graph, kind=WHILE, size=2)


def clone_a_conditional(cu, graph):
    _, body = add_conditional(cu, graph)
    add_conditional(cu, body)
    cu.GraphAddChildGraphNode(OUT, graph, None, 0, body)


def instantiate_twice(cu, graph):
    add_conditional(cu, graph)
    launch(cu, graph)
    launch(cu, graph)


@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("misuse", "status"),
    [
        (call_the_host_in_a_body, "INVALID_VALUE"),
        (leave_a_handle_unused, "INVALID_VALUE"),
        (use_a_handle_twice, "INVALID_VALUE"),
        (use_the_handle_of_a_body_outside_it, "INVALID_VALUE"),
        (give_a_loop_two_bodies, "INVALID_VALUE"),
        (clone_a_conditional, "NOT_SUPPORTED"),
        (instantiate_twice, "NOT_SUPPORTED"),
    ],
)
def test_the_limits_of_conditional_nodes_hold(cu, graph, misuse, status):
    with pytest.raises(DriverError, match=status):
        misuse(cu, graph)
