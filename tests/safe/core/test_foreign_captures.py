"""Another framework's capture is found, and left intact."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from dynacuda.safe._core import _foreign_captures
from dynacuda.safe._core._foreign_captures import is_framework_capturing
from dynacuda.sys import OUT, driver
from tests.driver import raw

call = driver.checked


@contextmanager
def primary_context():
    call.cuInit(0)
    call.cuCtxPushCurrent(call.cuDevicePrimaryCtxRetain(OUT, 0))
    try:
        yield
    finally:
        call.cuCtxPopCurrent(OUT)
        call.cuDevicePrimaryCtxRelease(0)


def ask():
    with primary_context():
        return is_framework_capturing(0)


def ask_on_another_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ask).result()


@contextmanager
def capturing(stream):
    call.cuStreamBeginCapture(stream, driver.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        yield
    finally:
        call.cuGraphDestroy(call.cuStreamEndCapture(stream, OUT))


@pytest.fixture
def torch_like(fake, monkeypatch):
    """Stands in for `torch.cuda`, with rings of the test driver's streams."""
    with primary_context():
        rings = {priority: [call.cuStreamCreate(OUT, 1) for _ in range(32)] for priority in (0, -1)}
        primary = call.cuCtxGetCurrent(OUT)
        dealers = {priority: itertools.cycle(ring) for priority, ring in rings.items()}

        class Stream:
            priority_range = staticmethod(lambda: (0, -1))

            def __init__(self, device, priority):
                assert call.cuCtxGetCurrent(OUT) == primary
                self.cuda_stream = next(dealers[priority])

        cuda = SimpleNamespace(Stream=Stream, rings=rings, dealers=dealers, is_initialized=lambda: True)
        cuda.current_stream = lambda device: SimpleNamespace(cuda_stream=0)
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
        monkeypatch.delitem(sys.modules, "cupy", raising=False)
        monkeypatch.setattr(_foreign_captures, "_torch_pools", {})
        yield cuda
        for stream in itertools.chain(*rings.values()):
            call.cuStreamDestroy(stream)


def test_every_pooled_stream_is_seen_and_the_rings_stay_where_they_were(torch_like):
    for ring in torch_like.rings.values():
        for stream in ring:
            with capturing(stream):
                assert ask_on_another_thread()
    assert not ask()
    assert [next(dealer) for dealer in torch_like.dealers.values()] == [
        ring[0] for ring in torch_like.rings.values()
    ]


def test_a_stream_taken_during_the_listing_is_seen(torch_like):
    ring = torch_like.rings[0]
    torch_like.dealers[0] = itertools.chain(ring[:5], ring[6:], itertools.cycle(ring))
    with capturing(ring[5]):
        assert ask()


def test_the_streams_are_listed_in_the_primary_context(torch_like, fake):
    other = raw.Raw(fake.path).CtxCreate_v2(raw.OUT, 0, 0)
    try:
        assert not is_framework_capturing(0)
        assert call.cuCtxGetCurrent(OUT) == other
    finally:
        call.cuCtxDestroy(other)


def test_a_blocking_stream_of_cupy_is_seen_from_any_thread(fake, monkeypatch):
    cuda = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    with primary_context():
        stream = call.cuStreamCreate(OUT, 0)
        with capturing(stream):
            assert ask_on_another_thread()
        assert not ask()
        call.cuStreamDestroy(stream)


@pytest.mark.parametrize(
    "module", [None, SimpleNamespace(), SimpleNamespace(cuda=SimpleNamespace(is_initialized=lambda: False))]
)
def test_a_framework_that_has_not_started_costs_no_driver_call(fake, monkeypatch, module):
    monkeypatch.setitem(sys.modules, "torch", module)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with primary_context():
        fake.clear_calls()
        assert not is_framework_capturing(0)
        assert not fake.calls()
    assert "cupy" not in sys.modules


@pytest.mark.gpu
@pytest.mark.parametrize("priority", [None, -1, -3])
def test_a_capture_of_pytorch_is_seen_from_any_thread(monkeypatch, priority):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(_foreign_captures, "_torch_pools", {})
    x, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=priority and torch.cuda.Stream(priority=priority)):
        x += 1
        assert ask_on_another_thread()
        assert ask()
    assert not ask()
    graph.replay()
    assert x.tolist() == [1] * 4


@pytest.mark.gpu
def test_pytorch_deals_the_stream_that_it_would_have(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(_foreign_captures, "_torch_pools", {})
    ring = [torch.cuda.Stream().cuda_stream for _ in range(32)]
    assert not ask()
    assert torch.cuda.Stream().cuda_stream == ring[0]
    assert len(set(ring)) == 32


@pytest.mark.gpu
@pytest.mark.parametrize(("non_blocking", "look"), [(True, ask), (False, ask_on_another_thread)])
def test_a_capture_of_cupy_is_seen(non_blocking, look):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        seen = look()
        stream.end_capture()
        assert (seen, ask()) == (True, False)
