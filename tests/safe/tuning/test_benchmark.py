import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import dynacuda as dc
from tests.safe import kernels
from tests.safe.kernels import add


def test_the_events_go_to_the_stream_that_the_call_uses(fake, device, stream):
    with device.create_stream() as other:
        x = other.zeros(64, "int32")
        timing = dc.benchmark(lambda: add(x, x), repeat=3, nbytes=512)
        assert {launch.stream for launch in fake.launches()} == {other.handle}
    assert [launch.name for launch in fake.launches()][-6:] == ["dynacuda_pause", "slow_add"] * 3
    assert (len(timing.samples_ms), timing.flops_per_second) == (3, None)
    assert timing.median_ms == sorted(timing.samples_ms)[1]


def test_a_cold_cache_is_filled_before_each_sample(fake, stream):
    x = stream.zeros(64, "int32")
    fake.clear_calls()
    dc.benchmark(lambda: add(x, x), repeat=2, cold=True)
    assert fake.calls()["cuMemsetD32Async"] == sum(each.name == "dynacuda_pause" for each in fake.launches())


@pytest.mark.stand_in
def test_what_cannot_be_timed_is_explained(stream):
    x = stream.zeros(64, "int32")
    with pytest.raises(TypeError, match="takes a function"):
        dc.benchmark(add(x, x))
    with pytest.raises(ValueError, match="queued no work"):
        dc.benchmark(lambda: None)
    with pytest.raises(ValueError, match="at least 1"):
        dc.benchmark(lambda: add(x, x), repeat=0)
    with pytest.raises(ValueError, match="several devices"):
        y = dc.Device(1).default_stream.zeros(64, "int32")
        dc.benchmark(lambda: (add(x, x), add(y, y)))
    with stream.capture(), pytest.raises(dc.CaptureError, match="graph's launch"):
        dc.benchmark(lambda: add(x, x))


def test_a_timing_reads_well():
    timing = dc.Timing(0.0125, 0.0001, (0.0125,), 2.5e12, 4e13)
    assert str(timing) == "12.5 us +/- 0.1, 2500 GB/s, 40 TFLOP/s"


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["launch", "bound", "graph", "two streams", "tensor", "cupy"])
def test_a_kernel_that_pauses_for_a_known_time_takes_no_less(device, stream, how):
    """Only the lower bound is certain on a GPU that others use. Events on a wrong stream would break it."""
    x, y = stream.zeros(64, "int32"), device.create_stream().zeros(64, "int32")
    bound = kernels.program()["slow_add"].bind(x, x, 1, 64, 3000, grid=1, block=64)
    with stream.capture() as graph:
        bound()
    call = {"bound": bound, "graph": graph.launch}.get(how, lambda: add(x, x, pause=3000))
    if how == "two streams":
        call = lambda: (add(y, y), add(x, x, pause=3000))  # noqa: E731
    elif how == "tensor":
        torch = pytest.importorskip("torch")
        torch.zeros(1, device="cuda")
        call = lambda: torch.cuda._sleep(10_000_000)  # noqa: E731
    elif how == "cupy":
        x = pytest.importorskip("cupy").zeros(64, "int32")
    timing = dc.benchmark(call, repeat=5, flops=1e6)
    assert min(timing.samples_ms) > 2.9
    assert np.isclose(timing.flops_per_second, 1e9 / timing.median_ms)


def test_a_wide_spread_is_written_out():
    assert str(dc.Timing(0.5, 0.183, ())) == "500 us +/- 180"


@pytest.mark.parametrize("name", ["nbytes", "flops"])
@pytest.mark.parametrize("amount", ["3", [3], np.ones(2)])
def test_an_amount_of_work_is_a_number(name, amount):
    with pytest.raises(TypeError, match=f"{name} is a number"):
        dc.benchmark(lambda: None, **{name: amount})


def paused_streams(fake):
    return {launch.stream for launch in fake.launches() if launch.name == "dynacuda_pause"}


def test_benchmarks_on_two_threads_each_watch_their_own_stream(fake, device):
    """Both are in the second call, which is the one that is watched, and the first to enter leaves first."""
    streams = [device.create_stream() for _ in range(2)]
    entered, first_is_over = [threading.Event() for _ in streams], threading.Event()

    def run(me):
        x, calls = streams[me].zeros(64, "int32"), []

        def call():
            calls.append(None)
            if len(calls) == 2:
                entered[me].set()
                assert (first_is_over if me else entered[1]).wait(60)
            add(x, x)

        assert not me or entered[0].wait(60)
        try:
            dc.benchmark(call, repeat=1)
        finally:
            first_is_over.set()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))
    assert paused_streams(fake) == {stream.handle for stream in streams}
    for queue in (stream._resource.queue for stream in streams):
        assert queue.is_held_here == queue.lock._is_owned


def test_a_stream_that_only_a_release_looks_at_is_not_watched(fake, stream):
    x, elsewhere = stream.zeros(64, "int32"), dc.Device(1).create_stream()

    def call():
        add(x, x)
        dc.Handle(1, lambda handle: None, device=elsewhere.device).close()

    dc.benchmark(call, repeat=1)
    assert paused_streams(fake) == {stream.handle}


def test_a_frameworks_stream_is_not_timed_with_another_contexts(fake, device, monkeypatch):
    current = SimpleNamespace(get_device_id=lambda: 0, get_current_stream=lambda _: SimpleNamespace(ptr=0))
    with device.create_context() as context, context.create_stream() as stream:
        x = stream.zeros(64, "int32")
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=(), cuda=current))
            fake.clear_calls()
            dc.benchmark(lambda: add(x, x), repeat=1)
        assert not fake.calls()["cuStreamWaitEvent"]


@pytest.mark.any_driver
def test_a_call_may_use_streams_of_two_contexts(device, stream, is_real):
    with device.create_context() as context, context.create_stream() as other:
        x, y = stream.zeros(64, "int32"), other.zeros(64, "int32")
        timing = dc.benchmark(lambda: (add(x, x), add(y, y, pause=3000)), repeat=3)
    assert min(timing.samples_ms) > 2.9 or not is_real


@pytest.mark.gpu
def test_another_contexts_stream_is_timed_while_pytorch_is_in_use(device):
    pytest.importorskip("torch").zeros(1, device="cuda")
    with device.create_context() as context, context.create_stream() as stream:
        x = stream.zeros(64, "int32")
        assert min(dc.benchmark(lambda: add(x, x, pause=3000), repeat=3).samples_ms) > 2.9
