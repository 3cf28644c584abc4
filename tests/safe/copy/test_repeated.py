"""Fills and copies on the device that have been made before, and so may take a fast path."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.sys import OUT, driver
from tests.safe import kernels

pytestmark = pytest.mark.any_driver


def test_each_repeated_call_is_one_driver_call(stream, fake):
    x, y, wide = stream.zeros(8, "f4"), stream.zeros(8, "f4"), stream.zeros(8, "f8")
    for _ in range(2):
        fake.clear_calls()
        x.fill(1.5), wide.fill(1.5), y.copy_from(x), stream.zeros(8, "f4")
    assert fake.call_log() == ["cuMemsetD32Async", "cuLaunchKernel", "cuMemcpyDtoDAsync", "cuMemsetD8Async"]


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.gpu)])
def test_values_that_are_equal_or_have_changed_are_not_confused(stream, dtype):
    x, box = stream.empty(5, dtype), np.zeros((), dtype)
    for value in [0.0, -0.0, 0, 1, True, box, 2.5, box] * 2 + [float(n) for n in range(300)]:
        box += 1
        x.fill(value)
        assert x.to_numpy().tobytes() == np.full(5, value, dtype).tobytes()


def test_a_repeated_call_is_still_checked(stream):
    x, y = stream.zeros(4, "i4"), stream.zeros(4, "i4")
    x.fill(300), x.copy_from(y)
    with pytest.raises(ValueError, match="out of range"):
        x.view("i1").fill(300)
    for call in (lambda view: view.fill(300), lambda view: view.copy_from(y)):
        with pytest.raises(ValueError, match="read-only"):
            call(x.broadcast_to(4))
    with pytest.raises(TypeError, match="never converts"):
        x.copy_from(y.view("f4"))
    with pytest.raises(ValueError, match="shape"):
        x.copy_from(y.reshape(2, 2))
    y.close()
    with pytest.raises(dc.ClosedError):
        x.copy_from(y)
    x.close()
    with pytest.raises(dc.ClosedError):
        x.fill(300)


@pytest.mark.parametrize("shift", [1, 49, 50])
def test_parts_of_one_array_may_overlap(stream, shift):
    x = stream.to_device(np.arange(100))
    x[shift : shift + 50].copy_from(x[:50])
    np.testing.assert_array_equal(x[shift : shift + 50].to_numpy(), np.arange(50))


def test_a_repeated_call_waits_for_other_streams(device, stream, is_real):
    x, y, z, other = *(stream.zeros(64, "i4") for _ in range(3)), device.create_stream()
    for _ in range(3):
        x.fill(5)
        kernels.add(x, y, pause=kernels.SLOW, stream=other)
        x.fill(7)
        z.copy_from(y)
        assert x.to_numpy()[0] == 7 and (z.to_numpy()[0] == 6 or not is_real)


def test_a_repeated_fill_is_captured(stream):
    x = stream.empty(4, "i4")
    x.fill(3), x.fill(4)
    with stream.capture() as graph:
        x.fill(3)
    assert x.to_numpy()[0] == 4
    graph.launch()
    assert x.to_numpy()[0] == 3


@pytest.mark.parametrize("is_foreign", [False, True])
@pytest.mark.parametrize("dtype", ["i4", pytest.param("i8", marks=pytest.mark.gpu)])
def test_they_need_no_current_context_and_leave_a_foreign_one(device, stream, is_foreign, dtype):
    context = device.create_context()

    def work():
        current = context.handle if is_foreign else 0
        driver.checked.cuCtxSetCurrent(current)
        for value in (1, 2, 1, 2):
            x = stream.zeros(6, dtype)
            x[:3].fill(value)
            assert x.copy().to_numpy().tolist() == [value] * 3 + [0] * 3
        return driver.checked.cuCtxGetCurrent(OUT) == current

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result()
