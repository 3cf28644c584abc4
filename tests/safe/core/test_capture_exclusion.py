"""No safe call, on any thread, spoils anyone's capture: it works, waits or is refused first."""

import concurrent.futures
import contextlib
import gc
import threading

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import blas, fft, random, solver
from dynacuda.sys import OUT, driver
from tests.libraries import is_test_driver
from tests.safe.core.calls import KINDS, Scene, in_thread

pytestmark = pytest.mark.timeout(60)
# A call that takes longer is taken to be waiting for the capture, which then ends.
MOMENT = 0.05


@contextlib.contextmanager
def on_its_stream(s):
    with s.stream.capture() as graph:
        s.spare.fill(1)
        yield
        s.spare.fill(2)
    graph.launch()
    assert s.spare.to_numpy()[-1] == 2


@contextlib.contextmanager
def on_another_stream(s, depth=0):
    stream = s.device.create_stream()
    x = stream.to_device(np.ones(1, "int32"))
    with contextlib.ExitStack() as blocks:
        graph = blocks.enter_context(stream.capture())
        for _ in range(depth):
            blocks.enter_context(stream.capture_if(x))
        x.fill(1)
        yield
        x.fill(2)
    graph.launch()
    assert x.to_numpy() == 2


def in_conditional_blocks(s):
    return on_another_stream(s, depth=2)


@contextlib.contextmanager
def by_the_driver(s):
    """In global mode, on a stream that dynacuda has never seen, as PyTorch captures."""
    calls = driver.checked
    calls.cuCtxPushCurrent(s.device.primary_context.handle)
    stream = calls.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)
    calls.cuStreamBeginCapture(stream, driver.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield
    finally:
        graph = driver.new("CUgraph")
        status = driver.cuStreamEndCapture(stream, graph)
        if not status:
            calls.cuGraphDestroy(graph[0])
        calls.cuStreamDestroy(stream)
        calls.cuCtxPopCurrent(OUT)
    assert not status, "the capture was spoilt"


@contextlib.contextmanager
def by_pytorch(s):
    torch = pytest.importorskip("torch")
    tensor, graph = torch.zeros(4, device="cuda") + 1, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor += 1
        yield
        tensor += 1
    graph.replay()
    assert tensor.tolist() == [3] * 4


def unless_refused(call):
    with contextlib.suppress(dc.CaptureError, dc.UnsupportedError):
        call()


def require_harmless(prepare, capture, is_elsewhere):
    if capture is by_the_driver and not is_test_driver():
        # Earlier tests' library handles must be gone: the strict failure below shows what their release does.
        gc.collect()
        dc.Device(0).trim()
    s = Scene()
    call = prepare(s)
    with capture(s):
        if is_elsewhere:
            future = in_thread(lambda: unless_refused(call))
            concurrent.futures.wait([future], MOMENT)
        else:
            unless_refused(call)
    if is_elsewhere:
        future.result(30)
    s.y.fill(3, stream=s.other)
    assert s.y.to_numpy()[0] == 3


OURS = [on_its_stream, on_another_stream, in_conditional_blocks]
each_thread = pytest.mark.parametrize("is_elsewhere", [False, True], ids=["same thread", "other thread"])


@pytest.mark.any_driver
@each_thread
@pytest.mark.parametrize("capture", [*OURS, by_the_driver, pytest.param(by_pytorch, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_call_leaves_a_capture_whole(request, kind, capture, is_elsewhere):
    if (kind, capture) == ("device_synchronize", by_the_driver):
        reason = "the driver cannot be asked about the capture of a stream that nobody has named"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    require_harmless(KINDS[kind], capture, is_elsewhere)


def matrix(s):
    return s.stream.to_device(np.eye(8, dtype="float32"))


def on_matrix(function):
    def prepare(s):
        a = matrix(s)
        return lambda: function(a)

    return prepare


def destroy_handles(s):
    stream = s.device.create_stream()
    a = stream.to_device(np.eye(8, dtype="float32"))
    held = [blas.asum(a[0]), blas.matmul(a, a), solver.qr(a), random.Generator(1, stream=stream)]
    held += [fft.Plan((1009,), "complex64", stream=stream), a, stream]
    return lambda: ([each.close() for each in held[3:]], held.clear(), gc.collect())


def first_draw(s):
    generator = random.Generator(1, kind="xorwow", stream=s.stream)
    return lambda: generator.normal(64)


LIBRARY_CALLS = {
    "a generator": lambda s: lambda: random.Generator(1, stream=s.stream),
    "a generator with seeds": lambda s: lambda: random.Generator(1, kind="xorwow", stream=s.stream),
    "a first draw": first_draw,
    "an FFT of a prime length": lambda s: lambda: fft.fft(s.stream.zeros(10007, "complex64")),
    "an FFT plan": lambda s: lambda: fft.Plan((4099,), "complex64", stream=s.stream),
    "a first matmul": on_matrix(lambda a: blas.matmul(a, a)),
    "a tuned matmul": on_matrix(lambda a: blas.MatmulPlan(a, a)),
    "a first classic BLAS call": on_matrix(lambda a: blas.asum(a[0])),
    "a first solver call": on_matrix(solver.cholesky),
    "destroying handles": destroy_handles,
}


@pytest.mark.gpu
@each_thread
@pytest.mark.parametrize("capture", [*OURS, by_pytorch])
@pytest.mark.parametrize("kind", LIBRARY_CALLS)
def test_a_library_call_leaves_a_capture_whole(device, kind, capture, is_elsewhere):
    require_harmless(LIBRARY_CALLS[kind], capture, is_elsewhere)


@pytest.mark.gpu
@pytest.mark.xfail(reason="cublasDestroy spoils a capture of a stream that nobody has named", strict=True)
def test_destroying_handles_leaves_an_unknown_capture_whole(device):
    require_harmless(destroy_handles, by_the_driver, is_elsewhere=False)


@pytest.mark.any_driver
@each_thread
@pytest.mark.parametrize("capture", [on_another_stream, by_the_driver])
def test_a_release_left_from_earlier_leaves_a_capture_whole(capture, is_elsewhere):
    def prepare(s):
        s.stream.zeros(4, "int32").__cuda_array_interface__  # noqa: B018
        return s.x.close

    require_harmless(prepare, capture, is_elsewhere)


WAITS = {
    "synchronize": lambda s: s.stream.synchronize(),
    "to_numpy": lambda s: s.x.to_numpy(),
    "device.synchronize": lambda s: s.device.synchronize(),
    "device.trim": lambda s: s.device.trim(),
}


@pytest.mark.parametrize("held", ["cu*Synchronize", "cuStreamBeginCapture"])
@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_and_the_start_of_a_capture_may_race(fake, wait, held):
    """One is stopped just inside the driver, past all its checks, while the other starts."""
    s = Scene()
    is_inside, may_end = threading.Event(), threading.Event()

    def capture():
        with on_its_stream(s):
            is_inside.set()
            may_end.wait(30)

    def start_waiting():
        return in_thread(lambda: unless_refused(lambda: WAITS[wait](s)))

    with fake.hold(held) as until_stopped:
        if held == "cuStreamBeginCapture":
            capturing = in_thread(capture)
            until_stopped(5)
            waiting = start_waiting()
            concurrent.futures.wait([waiting], MOMENT)
        else:
            waiting = start_waiting()
            until_stopped(5)
            capturing = in_thread(capture)
            is_inside.wait(MOMENT)
    concurrent.futures.wait([waiting], MOMENT)
    may_end.set()
    capturing.result(30)
    waiting.result(30)


def test_a_capture_that_outlasts_several_waits_holds_none_while_it_waits_for_another(fake):
    """Two captures that each held one would wait for each other."""
    device, first, second = dc.Device(0), threading.RLock(), threading.RLock()
    s = Scene()

    def capture():
        with on_its_stream(s):
            pass

    device._context.device_waits[:] = first, second
    with first:
        capturing = in_thread(capture)
        concurrent.futures.wait([capturing], 4 * MOMENT)
        if is_free := second.acquire(blocking=False):
            second.release()
        assert not capturing.done()
    capturing.result(30)
    device._context.device_waits.clear()
    assert is_free


SPOIL = """
    import contextlib
    import dynacuda as dc
    from dynacuda.sys import driver

    stream = dc.Device(0).create_stream()
    x, raised = stream.zeros(1, "int32"), 0
    for trial in range({count}):
        try:
            with contextlib.ExitStack() as blocks:
                blocks.enter_context(stream.capture())
                for level in range(1 + trial % 3):
                    x.fill(1)
                    block = stream.capture_while if trial >> level & 1 else stream.capture_if
                    blocks.enter_context(block(x))
                x.fill(0)
                with stream.enqueue() as handle:
                    assert driver.cuStreamSynchronize(handle) if trial % 5 < 2 else driver.cuCtxSynchronize()
        except dc.CudaError:
            raised += 1
        assert not stream.is_capturing
    with stream.capture() as graph, stream.capture_if(x):
        x.fill(3)
    x.fill(1)
    graph.launch()
    print(raised, x.to_numpy()[0], {violations})
"""


@pytest.mark.gpu
def test_600_spoilt_captures_raise_and_none_crashes(python):
    # With this setting freed memory is overwritten, so that using it crashes.
    result = python(SPOIL.format(count=600, violations=[]), env={"MALLOC_PERTURB_": 165})
    assert (result.returncode, result.stdout) == (0, "600 3 []\n"), result.stderr


def test_spoilt_captures_raise_and_free_nothing_twice(fake, python):
    source = "\n    from tests.driver.control import Fake" + SPOIL
    result = python(source.format(count=30, violations=f"Fake({fake.path!r}).violations()"))
    assert (result.returncode, result.stdout) == (0, "30 3 []\n"), result.stderr
