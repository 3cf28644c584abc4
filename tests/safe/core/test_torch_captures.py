"""A capture of PyTorch's and a wait for the whole device exclude each other, whichever starts first."""

import concurrent.futures
import inspect
import sys
import threading
import time
from types import ModuleType, SimpleNamespace

import pytest

import dynacuda as dc
from dynacuda.safe._core import _torch_captures
from tests.safe.core.calls import KINDS, Scene, in_thread
from tests.safe.core.test_capture_exclusion import LIBRARY_CALLS, MOMENT, destroy_handles, unless_refused

pytestmark = pytest.mark.timeout(60)

GRAPHS = """
class CUDAGraph:
    def capture_begin(self, action, mode="global"):
        "Begins."
        return action()
"""


@pytest.fixture
def graph(fake, monkeypatch):
    """Stands in for a `torch.cuda.CUDAGraph` on device 0, which begins its capture by calling `action`."""
    module = ModuleType("torch.cuda.graphs")
    exec(GRAPHS, vars(module))
    cuda = SimpleNamespace(is_initialized=lambda: True, current_device=lambda: 0)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr("dynacuda.safe._core._waits.is_framework_capturing", lambda ordinal: False)
    yield module.CUDAGraph()
    assert not _torch_captures.beginning


def test_a_capture_begins_after_a_wait_that_is_under_way(fake, graph):
    has_begun = threading.Event()
    with fake.hold("cuCtxSynchronize") as until_stopped:
        waiting = in_thread(dc.Device(0).synchronize)
        until_stopped(5)
        capturing = in_thread(lambda: graph.capture_begin(has_begun.set))
        assert not has_begun.wait(MOMENT)
    waiting.result(30)
    capturing.result(30)
    assert has_begun.is_set()


def test_a_wait_is_refused_while_a_capture_begins(graph):
    device = dc.Device(0)
    device.synchronize()
    with pytest.raises(dc.CaptureError, match="being captured"):
        graph.capture_begin(lambda: in_thread(device.synchronize).result(30))
    device.synchronize()


def test_another_device_is_not_held_back(fake, graph):
    fake.configure(devices=2)
    with fake.hold("cuCtxSynchronize") as until_stopped:
        waiting = in_thread(dc.Device(1).synchronize)
        until_stopped(5)
        assert in_thread(lambda: graph.capture_begin(lambda: "begun")).result(30) == "begun"
    waiting.result(30)
    graph.capture_begin(dc.Device(1).synchronize)


def test_the_first_wait_lets_a_capture_begin_that_was_about_to(graph):
    is_inside, may_end = threading.Event(), threading.Event()
    capturing = in_thread(lambda: graph.capture_begin(lambda: (is_inside.set(), may_end.wait(30))))
    is_inside.wait(30)
    waiting = in_thread(dc.Device(0).synchronize)
    is_held_back = bool(concurrent.futures.wait([waiting], 10 * MOMENT).not_done)
    may_end.set()
    capturing.result(30)
    waiting.result(30)
    assert is_held_back


def test_the_method_is_wrapped_once_by_a_wait_and_looks_the_same(graph):
    method = type(graph).capture_begin
    dc.Device(0).create_stream().zeros(4, "int32").to_numpy()
    assert type(graph).capture_begin is method
    for _ in range(2):
        dc.Device(0).synchronize()
    wrapper = type(graph).capture_begin
    assert wrapper.__wrapped__ is method
    assert (inspect.signature(wrapper), wrapper.__doc__) == (inspect.signature(method), "Begins.")


def test_pytorch_has_the_method_that_is_wrapped():
    torch = pytest.importorskip("torch")
    _torch_captures.gate_torch_captures()
    own = inspect.unwrap(torch.cuda.CUDAGraph.capture_begin)
    assert own is not torch.cuda.CUDAGraph.capture_begin
    assert own.__globals__["__name__"] in _torch_captures._GRAPH_CLASSES


RACERS = {
    "device_synchronize": KINDS["device_synchronize"],
    **{kind: LIBRARY_CALLS[kind] for kind in ("a generator", "a generator with seeds", "an FFT plan")},
    "destroying handles": lambda s: lambda: destroy_handles(s)(),
}


@pytest.mark.gpu
@pytest.mark.parametrize("kind", RACERS)
def test_captures_stay_whole_beside_a_thread_that_keeps_calling(device, kind):
    torch = pytest.importorskip("torch")
    tensor, stream = torch.zeros(4, device="cuda") + 1, torch.cuda.Stream()
    call, must_stop, successes = RACERS[kind](Scene()), threading.Event(), []
    call()
    torch.cuda.synchronize()

    def keep_calling():
        while not must_stop.is_set():
            unless_refused(lambda: successes.append(bool(call())))

    calling, graphs, deadline = in_thread(keep_calling), [], time.monotonic() + 30
    try:
        # Not `torch.cuda.graph`, whose own wait for the device would keep the two threads in step.
        with torch.cuda.stream(stream):
            while (len(graphs) < 50 or len(successes) < 3) and time.monotonic() < deadline:
                graphs.append(graph := torch.cuda.CUDAGraph())
                graph.capture_begin()
                tensor += 1
                time.sleep(0.001)
                graph.capture_end()
                graph.replay()
                time.sleep(0.001 * (len(graphs) % 4) if len(graphs) % 10 else 0.3)  # Or no call might end.
    finally:
        must_stop.set()
        calling.result(30)
    stream.synchronize()
    assert tensor.tolist() == [1 + len(graphs)] * 4
    assert len(successes) >= 3
