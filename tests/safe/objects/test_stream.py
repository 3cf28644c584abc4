import threading

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.sys import OUT, driver
from tests.safe.kernels import SLOW, add, program

pytestmark = pytest.mark.any_driver


def test_streams_are_non_blocking_and_take_a_priority(device):
    urgent = device.priority_range[0]
    with device.create_stream(priority=urgent) as stream, stream.fork() as branch:
        assert stream.priority == branch.priority == urgent < 0
        assert stream.device is device
        with stream.enqueue() as handle:
            assert driver.checked.cuStreamGetFlags(handle, OUT) == driver.CU_STREAM_NON_BLOCKING


def test_events_tell_progress_and_time(stream, is_real):
    x = stream.zeros(64, "int32")
    add(x, x)
    start = stream.record(timing=True)
    add(x, x, pause=10 * SLOW)
    end = stream.record(timing=True)
    assert not end.is_done and not stream.is_done
    assert end.elapsed_ms(start) >= 199 * is_real
    assert end.is_done and stream.is_done
    with pytest.raises(ValueError, match="timing=True"):
        stream.record().elapsed_ms(start)


def test_callbacks_run_in_order_and_may_drop_arrays_but_not_use_cuda(stream):
    log, arrays = [], [stream.zeros(64, "int32"), stream.record()]

    def misuse():
        arrays.clear()
        try:
            stream.synchronize()
        except dc.Error as error:
            log.append(str(error))

    add(arrays[0], arrays[0], pause=SLOW)
    stream.add_callback(lambda: log.append(threading.get_ident()))
    stream.add_callback(misuse)
    stream.synchronize()
    assert log[0] != threading.get_ident()
    assert "a host callback must not use CUDA" in log[1]


def raw_stream(device):
    with device.default_stream.enqueue():
        return driver.checked.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)


def destroy(device, handle):
    with device.default_stream.enqueue():
        driver.checked.cuStreamDestroy(handle)


def test_a_borrowed_streams_arrays_outlive_the_loan(device, is_real):
    handle = raw_stream(device)
    with dc.Stream.unsafe_from_handle(handle, device) as borrowed:
        with dc.Stream.unsafe_from_handle(handle, device):
            x = borrowed.zeros(64, "int32")
        assert borrowed.handle == handle
        add(x, x, pause=SLOW)
    destroy(device, handle)
    add(x, x)
    assert (x.to_numpy() == 2 * is_real).all()


def test_an_adopted_stream_is_destroyed_and_a_detached_one_is_not(device, census):
    before = census()["streams"]
    dc.Stream.unsafe_from_handle(raw_stream(device), device, owned=True).close()
    assert census()["streams"] == before
    stream = device.create_stream()
    x = stream.to_device(np.ones(4))
    handle = stream.unsafe_detach()
    assert stream.closed
    destroy(device, handle)
    assert x.to_numpy().sum() == 4
    x.close()
    assert census()["streams"] == before


def test_any_object_with_the_stream_protocol_is_a_stream(device, stream):
    class Foreign:
        def __cuda_stream__(self):
            return stream.__cuda_stream__()

    assert dc.Stream.from_foreign(Foreign()).handle == stream.handle
    assert stream.zeros(1, "f4").copy(stream=Foreign()).stream is stream


def test_cached_values_are_made_once_for_each_stream(device, stream):
    made = []

    def make():
        made.append(driver.checked.cuCtxGetCurrent(OUT))
        return len(made)

    assert [stream.cached("key", make), stream.cached("key", make), stream.fork().cached("key", make)] == [
        1,
        1,
        2,
    ]
    assert made == [device.primary_context.handle] * 2


@pytest.mark.parametrize("kind", ["launch", "bound launch", "graph"])
def test_a_callback_is_refused_work_that_would_take_a_fast_path(device, stream, kind):
    x, log = stream.zeros(64, "int32"), []
    with stream.capture() as graph:
        add(x, x)
    step = program()["store"].bind(x, 1, 64, grid=1, block=64)
    work = {"launch": lambda: add(x, x), "bound launch": step, "graph": graph.launch}[kind]

    def misuse():
        try:
            work()
        except dc.Error as error:
            log.append(str(error))

    for _ in range(3):
        work()
    device.default_stream.add_callback(misuse)
    device.default_stream.synchronize()
    assert "a host callback must not use CUDA" in log[0]
