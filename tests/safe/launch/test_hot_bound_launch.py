"""A bound launch that is called often runs as a graph, which must change nothing but its cost."""

import numpy as np
import pytest

from dynacuda.safe._core._bare_calls import bare
from dynacuda.sys import OUT, driver
from tests.safe import kernels

pytestmark = pytest.mark.gpu
CALLS = 300


def hot_increment(stream):
    x = stream.zeros(64, "int32")
    step = kernels.program()["slow_add"].bind(x, x, 1, 64, 100, grid=1, block=64)
    for _ in range(CALLS):
        step()
    if driver.has("cuLibraryLoadData"):  # Before CUDA 12 there is no fast path.
        assert step._resource.call is bare("cuGraphLaunch")
    return step, x


def test_every_call_runs_once_in_order_with_other_streams(device, stream):
    step, x = hot_increment(stream)
    with device.create_stream() as other:
        kernels.add(x, x, 1000, pause=kernels.SLOW, stream=other)
        step()
        step()
        step.close()
        np.testing.assert_array_equal(x.to_numpy(stream=other), CALLS + 1002)


def test_it_can_be_captured(stream):
    step, x = hot_increment(stream)
    with stream.capture() as graph:
        step()
    for work in (graph.launch, step, step, graph.launch):
        work()
    np.testing.assert_array_equal(x.to_numpy(), CALLS + 4)


def test_another_library_can_capture_it(stream):
    step, x = hot_increment(stream)
    calls, handle = driver.checked, stream.handle
    with stream.device._context.current():
        calls.cuStreamBeginCapture(handle, driver.CU_STREAM_CAPTURE_MODE_GLOBAL)
        step()
        step()
        calls.cuGraphDestroy(calls.cuStreamEndCapture(handle, OUT))
    np.testing.assert_array_equal(x.to_numpy(), CALLS)
