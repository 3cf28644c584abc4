"""A capture uses dropped temporaries again, and `update` costs the same in a graph of any size."""

import contextlib
import sys

import numpy as np
import pytest

from dynacuda.safe import blas, fft
from tests.safe import kernels

pytestmark = pytest.mark.any_driver
N = 256
VALUES = np.arange(N, dtype="int32")
ONE_BLOCK = {"grid": 1, "block": N}


def scribble(stream):
    """Overwrite whatever memory of the tests' size the stream considers free."""
    for array in [stream.empty(N, "int32") for _ in range(4)]:
        array.fill(-1)


def require_at_each_launch(graph, array, expected):
    for _ in range(3):
        array.fill(0)
        graph.launch()
        np.testing.assert_array_equal(array.to_numpy(), expected)
        scribble(array.stream)


def constant(stream, value):
    return stream.to_device(np.array([value], "int32"))


@pytest.mark.parametrize("where", ["plainly", "after a fork", "in a conditional block"])
def test_a_chain_of_temporaries_takes_few_buffers(stream, where):
    x, y, flag = stream.to_device(VALUES), stream.zeros(N, "int32"), constant(stream, 1)
    seen = set()
    with stream.capture() as graph, contextlib.ExitStack() as blocks:
        if where == "after a fork":
            stream.wait(stream.fork())
        elif where == "in a conditional block":
            blocks.enter_context(stream.capture_if(flag))
        link = x
        for _ in range(24):
            link = link.copy()
            seen.add(link.ptr)
        y.copy_from(link)
        del link
    assert len(seen) <= 3
    require_at_each_launch(graph, y, VALUES)


def test_an_upload_survives_the_temporaries_before_and_after_it(stream):
    y = stream.zeros(N, "int32")
    with stream.capture() as graph:
        scribble(stream)
        y.copy_from(stream.to_device(VALUES))
        scribble(stream)
    require_at_each_launch(graph, y, VALUES)


def test_an_input_dropped_in_the_capture_keeps_its_values(stream):
    x, y = stream.to_device(VALUES), stream.zeros(N, "int32")
    with stream.capture() as graph:
        y.copy_from(x)
        del x
        scribble(stream)
    require_at_each_launch(graph, y, VALUES)


def test_an_array_made_in_a_capture_and_filled_outside_it_keeps_its_values(stream):
    y = stream.zeros(N, "int32")
    with stream.capture() as graph:
        scribble(stream)
        x = stream.empty(N, "int32")
        y.copy_from(x)
    x.copy_from(VALUES)
    require_at_each_launch(graph, y, VALUES)


def test_a_temporary_that_a_branch_still_reads_is_not_overwritten(stream, is_real):
    x, y, z = stream.to_device(VALUES), stream.zeros(N, "int32"), stream.zeros(N, "int32")
    with stream.capture() as graph:
        temporary, branch = x.copy(), stream.fork()
        kernels.add(x, z, pause=kernels.SLOW, stream=branch)
        y.copy_from(temporary, stream=branch)
        del temporary
        scribble(stream)
        scribble(stream.fork())
    require_at_each_launch(graph, y, VALUES)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_loop_keeps_an_array_that_it_reads_and_drops(stream, is_nested):
    x, y, turns = stream.to_device(VALUES), stream.zeros(N, "int32"), constant(stream, 0)
    with stream.capture() as graph:
        before = x.copy()
        address = before.ptr
        turns.fill(3)
        with stream.capture_while(turns):
            with stream.capture_if(turns) if is_nested else contextlib.nullcontext():
                y.copy_from(before)
                del before
            # The test driver runs a body once, so there only the addresses tell.
            assert address not in [each.ptr for each in [stream.empty(N, "int32") for _ in range(4)]]
            scribble(stream)
            kernels.add(turns, turns, -1)
    require_at_each_launch(graph, y, VALUES)


def test_two_graphs_share_no_temporary(device, stream):
    x, y, z = stream.to_device(VALUES), stream.zeros(N, "int32"), stream.zeros(N, "int32")
    graphs = []
    for sink in (y, z):
        with stream.capture() as graph:
            sink.copy_from(x.copy().copy().copy())
        graphs.append(graph)
    for graph in graphs * 2:
        graph.launch(stream=device.create_stream())
    np.testing.assert_array_equal([y.to_numpy(), z.to_numpy()], [VALUES, VALUES])


def test_a_dropped_graph_gives_its_temporaries_back(device, census):
    before = census()
    with device.create_stream() as stream:
        with stream.capture() as graph:
            stream.zeros(N, "int32").copy().copy().copy()
        graph.launch()
        graph.close()
    assert census() == before


def lines_run(call):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize("has_branches", [False, True])
def test_an_update_does_no_more_in_a_large_graph(fake, stream, has_branches):
    store = kernels.program()["store"]

    def cost(size):
        steps = [store.bind(stream.empty(N, "int32"), 1, N, **ONE_BLOCK) for _ in range(size)]
        fresh = [stream.empty(N, "int32") for _ in range(8)]
        with stream.capture() as graph:
            if has_branches:
                stream.fork()
            for step in steps:
                step()
        graph.update(steps[0], fresh.pop(), 2, N)
        graph.launch()
        fake.clear_calls()
        lines = lines_run(
            lambda: [graph.update(step, y, 2, N) for step, y in zip(steps[1:], fresh, strict=False)]
        )
        return lines, fake.calls().total()

    (few_lines, few_calls), (lines, calls) = cost(10), cost(300)
    assert calls <= few_calls
    assert lines <= 1.1 * few_lines


@pytest.mark.parametrize("depth", [0, 1, 2, 3])
def test_an_update_reaches_a_launch_at_any_depth(request, stream, is_real, depth):
    flag, (old, new, last) = constant(stream, 1), (stream.zeros(N, "int32") for _ in range(3))
    store = kernels.program()["store"]
    step, after = store.bind(old, 1, N, **ONE_BLOCK), store.bind(last, 1, N, **ONE_BLOCK)
    with stream.capture() as graph:
        with contextlib.ExitStack() as blocks:
            for _ in range(depth):
                flag.fill(1)
                blocks.enter_context(stream.capture_if(flag))
            step()
        after()
    graph.update(step, new, 7, N)
    graph.update(after, last, 8, N)
    graph.launch()
    if is_real:
        assert [each.to_numpy()[-1] for each in (old, new, last)] == [0, 7, 8]
    else:
        launches = request.getfixturevalue("fake").launches()
        stores = [each.unpack("Pii") for each in launches if each.name == "store"]
        assert stores == [(new.ptr, 7, N), (last.ptr, 8, N)]


@pytest.mark.gpu
@pytest.mark.parametrize("turns", [0, 3])
def test_library_calls_run_in_conditional_blocks(stream, turns):
    two = stream.to_device(2 * np.eye(16, dtype="float32"))
    power, ones = stream.to_device(np.eye(16, dtype="float32")), stream.to_device(np.ones(64, "complex64"))
    total, spectrum = blas.asum(two[0]), fft.fft(ones)
    blas.matmul(two, two)
    total.fill(0)
    spectrum.fill(0)
    counter = constant(stream, turns)
    with stream.capture() as graph, stream.capture_while(counter):
        power.copy_from(blas.matmul(power, two))
        with stream.capture_if(counter):
            blas.asum(power[0], out=total)
            fft.fft(ones, out=spectrum)
        kernels.add(counter, counter, -1)
    graph.launch()
    np.testing.assert_array_equal(power.to_numpy(), 2**turns * np.eye(16))
    assert (total.to_numpy(), spectrum.to_numpy()[0]) == ((8, 64) if turns else (0, 0))
