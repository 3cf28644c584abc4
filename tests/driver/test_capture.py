"""Capture keeps its documented rules, and a graph's accesses are checked at each launch."""

import ctypes

import pytest

from tests.driver.raw import GLOBAL, OUT, PTX, RELAXED, THREAD_LOCAL, NodeParameters, pointers_to

pytestmark = pytest.mark.any_driver


def capturing(cu, mode=GLOBAL, flags=1):
    stream = cu.stream(flags)
    cu.StreamBeginCapture_v2(stream, mode)
    return stream


def end(cu, stream):
    graph = ctypes.c_void_p()
    status = cu.status("StreamEndCapture", stream, ctypes.byref(graph))
    if graph:
        cu.GraphDestroy(graph)
    return status.removeprefix("STREAM_CAPTURE_")


def test_captured_work_runs_only_at_launch(cu):
    x, y, side = cu.alloc(), cu.alloc(), cu.stream()
    cu.write(y, side, value=1)
    cu.StreamSynchronize(side)
    stream = capturing(cu)
    cu.wait(side, stream)
    cu.write(x, side, value=2)
    cu.wait(stream, side)
    cu.MemcpyAsync(y, x, 64, stream)
    assert cu.StreamIsCapturing(side, OUT) == 1
    graph = cu.instantiate(stream)
    assert cu.fetch(y, side) == b"\1" * 64
    cu.GraphLaunch(graph, stream)
    cu.GraphExecDestroy(graph)
    assert cu.fetch(y, stream) == b"\2" * 64


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("caller", [GLOBAL, THREAD_LOCAL, RELAXED])
@pytest.mark.parametrize("mode", [GLOBAL, THREAD_LOCAL, RELAXED])
def test_the_modes_decide_whether_an_unsafe_call_is_prohibited(cu, other_thread, mode, caller, elsewhere):
    def allocate():
        cu.CtxSetCurrent(cu.context)
        swapped = ctypes.byref(ctypes.c_int(caller))
        cu.ThreadExchangeStreamCaptureMode(swapped)
        status = cu.status("MemAlloc_v2", OUT, 64)
        cu.ThreadExchangeStreamCaptureMode(swapped)
        return status

    stream = capturing(cu, mode)
    outcome = other_thread(allocate) if elsewhere else allocate(), end(cu, stream)
    prohibited = mode == caller == GLOBAL if elsewhere else RELAXED not in (mode, caller)
    assert outcome == (
        ("STREAM_CAPTURE_UNSUPPORTED", "INVALIDATED") if prohibited else ("SUCCESS", "SUCCESS")
    )


@pytest.mark.parametrize(
    ("misuse", "status"),
    [
        (lambda cu, s, outside: cu.status("StreamSynchronize", s), "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda cu, s, outside: cu.status("StreamQuery", s), "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda cu, s, outside: cu.status("CtxSynchronize"), "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda cu, s, outside: cu.status("EventQuery", cu.record(s)), "CAPTURED_EVENT"),
        (lambda cu, s, outside: cu.status("StreamWaitEvent", s, outside, 0), "STREAM_CAPTURE_ISOLATION"),
        (lambda cu, s, outside: cu.status("MemsetD8Async", cu.alloc(), 0, 1, 0), "STREAM_CAPTURE_IMPLICIT"),
    ],
)
def test_misuse_invalidates_even_a_relaxed_capture(cu, misuse, status):
    outside = cu.record(cu.stream())
    stream = capturing(cu, RELAXED, flags=0)
    assert (misuse(cu, stream, outside), end(cu, stream)) == (status, "INVALIDATED")
    cu.StreamSynchronize(stream)


def test_a_fork_must_be_joined(cu):
    x, side = cu.alloc(), cu.stream()
    stream = capturing(cu)
    cu.wait(side, stream)
    cu.write(x, side)
    assert end(cu, stream) == "UNJOINED"


def test_two_captures_cannot_merge(cu):
    first, second = capturing(cu, RELAXED), capturing(cu, RELAXED)
    status = cu.status("StreamWaitEvent", first, cu.record(second), 0)
    ends = [end(cu, first), end(cu, second)]
    assert (status, ends) == ("STREAM_CAPTURE_MERGE", ["INVALIDATED"] * 2)


def test_an_event_recorded_in_a_capture_is_useless_after_it(cu):
    stream = capturing(cu)
    event = cu.record(stream)
    assert end(cu, stream) == "SUCCESS"
    assert cu.status("EventQuery", event) == cu.status("StreamWaitEvent", stream, event, 0) == "INVALID_VALUE"


def test_a_graph_lists_and_draws_its_nodes(cu, tmp_path):
    copy = cu.function()
    stream = capturing(cu)
    cu.launch(copy, stream, 0, 0)
    cu.launch(copy, stream, 0, 0)
    graph = cu.StreamEndCapture(stream, OUT)
    assert cu.GraphGetNodes(graph, None, OUT) == 2
    cu.GraphDebugDotPrint(graph, bytes(tmp_path / "graph.dot"), 0)
    cu.GraphDestroy(graph)
    picture = (tmp_path / "graph.dot").read_text()
    assert (picture.count("copy"), picture.count("->")) == (2, 1)


def test_branches_of_a_capture_can_race(cu, caught):
    x, side = cu.alloc(), cu.stream()
    stream = capturing(cu)
    cu.write(x, stream)
    cu.wait(side, stream)
    cu.read(x, side)
    cu.read(x, stream)
    cu.write(x, stream)
    caught("race inside a graph")
    cu.wait(stream, side)
    cu.write(x, stream)
    assert end(cu, stream) == "SUCCESS"


def test_dropping_a_captured_dependency_makes_a_race(cu, caught):
    x = cu.alloc()
    stream = capturing(cu)
    cu.write(x, stream)
    cu.StreamUpdateCaptureDependencies(stream, None, 0, "CU_STREAM_SET_CAPTURE_DEPENDENCIES")
    cu.write(x, stream)
    caught("race inside a graph")
    assert end(cu, stream) == "UNJOINED"


def test_each_launch_is_checked_against_outside_work_and_lifetimes(cu, fake, caught):
    x, module = cu.alloc(), cu.ModuleLoadData(OUT, PTX)
    stream = capturing(cu)
    cu.launch(cu.ModuleGetFunction(OUT, module, b"copy"), stream, x, 0)
    graph = cu.instantiate(stream)
    cu.GraphLaunch(graph, cu.stream())
    cu.GraphLaunch(graph, stream)
    cu.read(x, cu.stream())
    caught("race", "write by copy")
    fake.finish()
    cu.MemFree_v2(x)
    cu.GraphLaunch(graph, stream)
    caught("use after free", "device memory")
    fake.finish()
    cu.ModuleUnload(module)
    cu.GraphLaunch(graph, stream)
    assert "module code released by cuModuleUnload" in fake.violations(clear=True)[0]


def test_new_arguments_apply_to_later_launches(cu, fake):
    copy = cu.function()
    stream = capturing(cu)
    cu.launch(copy, stream, 1, 2)
    *_, graph, nodes, _ = cu.StreamGetCaptureInfo_v2(stream, OUT, OUT, OUT, OUT, OUT)
    node = ctypes.c_uint64.from_address(nodes).value
    executable = cu.GraphInstantiateWithFlags(OUT, cu.StreamEndCapture(stream, OUT), 0)
    cu.GraphLaunch(executable, stream)
    arguments = pointers_to(3, 4)
    parameters = NodeParameters(copy, (9, 1, 1, 1, 1, 1, 0), ctypes.addressof(arguments))
    cu.GraphExecKernelNodeSetParams(executable, node, ctypes.byref(parameters))
    cu.GraphLaunch(executable, stream)
    cu.GraphDestroy(graph)
    assert [(launch.grid[0], launch.unpack("PP")) for launch in fake.launches()] == [(1, (1, 2)), (9, (3, 4))]
