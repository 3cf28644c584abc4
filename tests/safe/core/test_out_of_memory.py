"""Whatever runs out of memory, the caches are emptied and the call is tried again."""

import contextlib
import functools
import random

import pytest

import dynacuda as dc
from dynacuda.safe import blas
from tests import libraries
from tests.safe import kernels
from tests.safe.core.calls import KINDS, Scene, in_thread

pytestmark = pytest.mark.timeout(60)
MIB = 1 << 20
# A kind of call, and the driver's function in it that runs out.
SHORTAGES = [
    ("launch_warm", "cuLaunchKernel*"),
    ("launch_cold", "cuLaunchKernel*"),
    ("launch_changing_streams", "cuLaunchKernel*"),
    ("bound_warm", "cuLaunchKernel*"),
    ("bound_cold", "cuLaunchKernel*"),
    ("copy_strided", "cuLaunchKernel*"),
    ("load_and_launch", "cu*LoadData*"),
    ("capture", "cuGraphInstantiate*"),
    ("graph_warm", "cuGraphLaunch"),
    ("graph_cold", "cuGraphLaunch"),
    ("create_stream", "cuStreamCreate*"),
    ("empty_cold", "cuMemAlloc*"),
    ("pool", "cuMemAlloc*"),
]
each_shortage = pytest.mark.parametrize(("kind", "function"), SHORTAGES)


@pytest.fixture
def limit(fake, device, census):
    """Leaves the device 64 MiB, and returns that."""
    census()
    info = device.memory_info()
    fake.configure(memory=info.total - info.free + 64 * MIB)
    return 64 * MIB


def fill_cache(device):
    """Returns a stream that has 16 MiB in its cache."""
    stream = device.create_stream()
    stream.empty(16 * MIB, "uint8")
    return stream


@each_shortage
@pytest.mark.parametrize("is_elsewhere", [False, True], ids=["same thread", "other thread"])
def test_a_call_that_runs_out_is_tried_again_with_the_caches_empty(
    fake, device, kind, function, is_elsewhere
):
    usual = KINDS[kind](Scene())
    fake.clear_launches()
    usual()
    launched = [each.name for each in fake.launches()]
    call = KINDS[kind](Scene())
    with fill_cache(device):
        free = device.memory_info().free
        fake.clear_launches()
        # A launch has two quicker ways to try, and a copy one, before the one that empties the caches.
        fake.fail(function, "OUT_OF_MEMORY", times={"launch": 3, "copy": 2}.get(kind.split("_")[0], 1))
        in_thread(call).result(30) if is_elsewhere else call()
        assert fake.stop_failing()
        assert [each.name for each in fake.launches()] == launched
        if (
            kind.startswith("launch") or "warm" not in kind
        ):  # A fast path may just hand over to the plain one, which then succeeds.
            assert device.memory_info().free > free + 8 * MIB


@each_shortage
def test_running_out_for_good_is_raised_only_with_the_caches_empty(fake, device, kind, function):
    s = Scene()
    call = KINDS[kind](s)
    with fill_cache(device):
        free = device.memory_info().free
        fake.fail(function, "OUT_OF_MEMORY", times=1000)
        with pytest.raises(dc.OutOfMemoryError):
            call()
        fake.stop_failing()
        assert device.memory_info().free > free + 8 * MIB
    call()
    assert not s.stream.is_capturing


@pytest.mark.parametrize(("function", "times"), [("cublasCreate", 1), ("cublasSasum", 2)])
def test_a_library_that_runs_out_is_asked_again(fake, device, stream, function, times):
    libraries.install("cublas")
    x = stream.zeros(4, "float32")
    with device.create_stream() as idle:
        idle.empty(256 * MIB, "uint8")
        free = device.memory_info().free
        libraries.fail(dc.sys.cublas, function, "CUBLAS_STATUS_ALLOC_FAILED", times)
        blas.asum(x)
        assert device.memory_info().free > free


@pytest.mark.parametrize("dropped_on", ["the captured stream", "another stream"])
@pytest.mark.parametrize("allocated_by", ["the capture", "another thread"])
def test_memory_dropped_before_a_capture_can_be_had_during_it(
    device, stream, limit, dropped_on, allocated_by
):
    other = device.create_stream()
    (stream if dropped_on == "the captured stream" else other).zeros(limit * 6 // 10, "uint8")
    x = stream.zeros(1, "int32")
    with stream.capture() as graph:
        if allocated_by == "the capture":
            stream.empty(limit // 2, "uint8")
        else:
            future = in_thread(lambda: device.create_stream().empty(limit // 2, "uint8").nbytes)
            with contextlib.suppress(TimeoutError):  # It may wait for the capture's end.
                future.result(0.2)
        x.fill(1)
    if allocated_by == "another thread":
        assert future.result(30) == limit // 2
    graph.launch()
    assert x.to_numpy() == 1


def test_running_out_in_a_capture_raises_and_the_capture_goes_on(stream, limit):
    x = stream.zeros(1, "int32")
    with stream.capture() as graph:
        with pytest.raises(dc.OutOfMemoryError):
            stream.empty(2 * limit, "uint8")
        x.fill(1)
    graph.launch()
    assert x.to_numpy() == 1


def test_a_module_that_runs_out_in_a_capture_is_loaded_again(fake, stream):
    program = dc.load_program(kernels.program().cubin)
    with stream.capture() as graph:
        fake.fail("cu*LoadData*", "OUT_OF_MEMORY")
        program["nothing"](grid=1, block=1, stream=stream)
        assert fake.stop_failing()
    graph.launch()
    assert [each.name for each in fake.launches()] == ["nothing"]


def test_threads_that_together_fit_never_run_out(device, limit):
    def work(seed):
        generator, stream = random.Random(seed), device.create_stream()
        for _ in range(40):
            stream.empty(int(limit * generator.uniform(0.08, 0.16)), "uint8")[:4].to_numpy()

    futures = [in_thread(functools.partial(work, seed)) for seed in range(4)]
    assert [future.exception(50) for future in futures] == [None] * 4
