"""The host's side of debug mode. The test driver runs no kernel, so these tests write its reports."""

import ctypes
import pickle
import warnings

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._bounds._table import HEADER, RANGE, REPORT, SLOT
from dynacuda.safe._core._process import process
from dynacuda.safe._launch._debug_reports import _watched
from dynacuda.safe._launch._launch import Launch
from tests.safe.core.calls import in_thread

ONE = {"grid": 1, "block": 1}
SOURCE = """
extern "C" __global__ void copy(const float *x, float *y, int i) {
    y[i] = x[i];
}
extern "C" __global__ void staged(float *y) { extern __shared__ float s[]; y[0] = s[threadIdx.x]; }
template <class T> __global__ void one(T *y) { *y = 1; }
"""


@pytest.fixture(scope="module")
def program():
    return dc.compile(SOURCE, arch="sm_90", debug=True)


def last_table(fake):
    return fake.launches()[-1].arguments[-1]


def report_miss(table, address, origin=1, nbytes=4, is_locked=False):
    """As thread 100 would, at the kernel's first access."""
    report = REPORT.pack(1, is_locked, 1, address, nbytes, 0, origin, 100, 0, 0, 0, 0, 0, 0)
    ctypes.memmove(HEADER.unpack_from(table)[0], report, len(report))


def test_the_table_has_each_view_s_own_bounds_and_rights(fake, stream, program):
    whole, other = stream.zeros(30, "float32"), stream.zeros(7, "int8")
    x, y = whole[:10], whole[10:20]
    program["copy"](x, y, 0, **ONE, reads=(each for each in [other]))
    table = last_table(fake)
    assert HEADER.unpack_from(table)[1:] == (0, 3, 2)
    slots = [SLOT.unpack_from(table, HEADER.size + n * SLOT.size)[:3] for n in range(2)]
    assert slots == [(x.ptr, x.ptr + 40, 0), (y.ptr, y.ptr + 40, y.ptr + 40)]
    starts = [RANGE.unpack_from(table, HEADER.size + 2 * SLOT.size + n * RANGE.size)[0] for n in range(3)]
    assert starts == sorted([x.ptr, y.ptr, other.ptr])


@pytest.mark.parametrize("is_bound", [False, True])
def test_the_launch_raises_its_miss_however_often_it_has_run(fake, stream, program, monkeypatch, is_bound):
    x = stream.zeros(100, "float32")
    launch = program["copy"].bind(x, x, 100, **ONE) if is_bound else lambda: program["copy"](x, x, 100, **ONE)
    for _ in range(300):
        launch()
    with monkeypatch.context() as patch:
        patch.setattr(process, "failures", [lambda: report_miss(last_table(fake), x.ptr + 400)])
        with pytest.raises(dc.BoundsError) as caught:
            launch()
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, IndexError) and isinstance(error, dc.Error)
    assert str(error) == (
        "copy, kernel.cu:3, thread (100, 0, 0) of block (0, 0, 0): read of x[100], but x has 100 elements"
    )
    assert (error.argument, error.index, error.size, error.line) == ("x", 100, 100, 3)
    launch()


@pytest.mark.parametrize(
    ("offset", "nbytes", "message"),
    [(4, 1024, r"x\[1:257\].*address must be a multiple of 8$"), (0, 1084, "stride must be .* of 8 bytes")],
)
def test_a_tile_s_address_and_stride_are_told_apart(fake, stream, monkeypatch, offset, nbytes, message):
    source = """#include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void k(float *x, int stride) { store_matrix_sync(
            x, fragment<accumulator, 16, 16, 16, float>{}, stride, mem_row_major); }"""
    kernel, x = dc.compile(source, arch="sm_90", debug=True)["k"], stream.zeros(300, "float32")
    with monkeypatch.context() as patch:
        patch.setattr(process, "failures", [lambda: report_miss(last_table(fake), x.ptr + offset, 1, nbytes)])
        with pytest.raises(dc.BoundsError, match=message):
            kernel(x, 16, grid=1, block=32)


@pytest.mark.parametrize("left", ["nothing", "a miss", "a miss and its lock"])
def test_a_fault_has_the_miss_before_it_as_its_cause(fake, stream, program, monkeypatch, left):
    x, kernel, enqueue = stream.zeros(100, "float32"), program["copy"], Launch.enqueue
    kernel(x, x, 0, **ONE)

    def faulting(launch, handle):
        enqueue(launch, handle)
        if left != "nothing":
            table = launch.frame.buffer[launch.guard._table_at :]
            report_miss(bytes(table), x.ptr + 400, is_locked="lock" in left)
        fake.fail("cuStreamSynchronize", "ASSERT")

    with monkeypatch.context() as patch:
        patch.setattr(Launch, "enqueue", faulting)
        with pytest.raises(dc.CudaError, match="CUDA_ERROR_ASSERT") as caught:
            kernel(x, x, 100, **ONE)
    cause = caught.value.__cause__
    assert cause is None if left == "nothing" else (cause.argument, cause.index) == ("x", 100)
    stream.synchronize()


def test_another_thread_s_wait_leaves_a_launch_its_miss(fake, device, stream, program):
    x, kernel = stream.zeros(100, "float32"), program["copy"]
    kernel(x, x, 0, **ONE)
    with fake.hold() as wait:
        run = in_thread(lambda: kernel(x, x, 100, **ONE))
        wait()
        (report,) = [each for each in _watched.values() if each.is_awaited]
        report_miss(HEADER.pack(report.address, 0, 0, 0), x.ptr + 400)
        process.require_results()
    assert isinstance(run.exception(10), dc.BoundsError)


@pytest.mark.parametrize("wait", ["stream", "device", "event", "download"])
def test_a_dropped_graph_reports_once_at_any_wait(fake, device, stream, program, wait):
    x = stream.zeros(100, "float32")
    x.to_numpy()
    with stream.capture() as graph:
        program["copy"](x, x, 100, **ONE)
    graph.launch()
    report_miss(last_table(fake), x.ptr + 400)
    graph.close()
    waits = {"stream": stream, "device": device, "event": stream.record()}
    call = waits[wait].synchronize if wait in waits else x.to_numpy
    with pytest.raises(dc.BoundsError, match=r"x\[100\]"):
        call()
    call()


def test_an_update_brings_new_bounds_and_keeps_the_declared_ones(fake, stream, program):
    x, longer, other = (stream.zeros(size, "float32") for size in (100, 200, 50))
    step = program["copy"].bind(x, x, 0, **ONE, reads=[other])
    address = other.ptr
    other.close()
    with stream.capture() as graph:
        step()
    graph.update(step, longer, x, 0)
    for miss, message in [((longer.ptr + 800, 1), "x has 200"), ((address + 200, 0), r"reads\[0\] has 50")]:
        graph.launch()
        report_miss(last_table(fake), *miss)
        with pytest.raises(dc.BoundsError, match=message):
            stream.synchronize()


def test_nothing_is_left_behind(fake, device, program, census):
    def work():
        with device.create_stream() as stream:
            rows = [stream.zeros(4, "float32") for _ in range(50)]
            with stream.capture() as graph:
                program["copy"](*rows[:2], 0, **ONE, reads=rows)
            graph.launch()
            for _ in range(600):
                program["copy"](*rows[:2], 0, **ONE)

    work()
    before = census()
    work()
    assert census() == before
    assert not process.failures


def test_what_is_unchecked_is_said_once_at_the_caller_s_line(fake, stream):
    program, y = dc.compile(SOURCE, debug=True), stream.zeros(1, "float32")
    cubin = dc.load_program(program.cubin, debug=True)
    with warnings.catch_warnings(record=True, action="always") as said:
        for _ in range(2):
            program["copy"](y, y, 0, **ONE)
            program["staged"].bind(y, **ONE)()
            cubin["copy"](y, y, np.int32(0), **ONE)
    assert [(str(each.message), each.filename) for each in said] == [
        ("debug mode cannot check staged's use of shared memory", __file__),
        ("debug mode cannot check copy: its program has no PTX for this GPU", __file__),
    ]
    assert len(fake.launches()[-1].arguments) == 3


def test_ptx_that_the_driver_refuses_is_assembled_by_nvjitlink(fake, stream):
    program, y = dc.compile(SOURCE, debug=True), stream.zeros(1, "float32")
    fake.fail("cuLibraryLoadData", "UNSUPPORTED_PTX_VERSION", nth=2)
    program["copy"](y, y, 0, **ONE)
    assert len(fake.launches()[-1].arguments) == 4


def test_the_setting_is_the_default_and_reaches_later_instances(fake, stream, monkeypatch):
    y = stream.zeros(1, "float32")

    def is_checked(program):
        program["one<float>"](y, **ONE)
        return len(fake.launches()[-1].arguments) == 2

    assert not is_checked(dc.compile(SOURCE))
    monkeypatch.setenv("DYNACUDA_DEBUG", "1")
    assert is_checked(dc.compile(SOURCE))
    assert is_checked(dc.load_program(dc.compile(SOURCE, instantiate=["one<float>"]).ptx))
    assert not is_checked(dc.compile(SOURCE, debug=False))
    with pytest.raises(TypeError, match="debug takes"):
        dc.compile(SOURCE, debug="no")
    monkeypatch.setenv("DYNACUDA_DEBUG", "maybe")
    with pytest.raises(dc.ConfigError, match="DYNACUDA_DEBUG: 'maybe' is neither on"):
        dc.compile(SOURCE)


def test_a_fault_says_how_to_find_it_and_allocations_can_be_exact(fake, python):
    code = """if True:
        import dynacuda as dc
        from dynacuda.sys import OUT, driver
        stream = dc.Device(0).create_stream()
        for size in (101, 100, 101):
            x = stream.empty(size, "float32")
            with stream.enqueue():
                print(driver.checked.cuMemGetAddressRange(OUT, OUT, x.ptr)[1])
        print(driver._error(700, "cuStreamSynchronize"))"""
    *sizes, message = python(code, env={"DYNACUDA_EXACT_ALLOCATIONS": "1"}).stdout.splitlines()
    assert sizes == ["404", "400", "404"]
    assert "DYNACUDA_DEBUG=1" in message and "compute-sanitizer" in message
