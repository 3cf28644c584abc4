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
