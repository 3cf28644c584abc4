"""Waits between streams. The test driver finds a missing one as a race; on a GPU a value comes out wrong."""

import threading

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.sys import driver
from tests.safe.interop.test_protocols import Interface
from tests.safe.kernels import SLOW, add, program, store

pytestmark = pytest.mark.any_driver


@pytest.fixture
def streams(device):
    """Three streams on which the fast path is open."""
    made = [device.create_stream() for _ in range(3)]
    for stream in made:
        x = stream.zeros(64, "int32")
        add(x, x)
        store(x, 0)
    return made


@pytest.fixture
def expect(is_real):
    def check(array, value):
        result = array.to_numpy()
        assert not is_real or (result == value).all()

    return check


def test_a_read_waits_for_a_write(streams, expect):
    a, b, _ = streams
    x, y = a.zeros(64, "int32"), b.zeros(64, "int32")
    add(x, x, 5, pause=SLOW)
    add(x, y, stream=b)
    expect(y, 6)


@pytest.mark.parametrize("ending", ["write", "free"])
def test_a_write_or_a_free_waits_for_a_slow_and_a_fast_reader(device, streams, expect, ending):
    a, b, c = streams
    x, slow, fast = c.zeros(64, "int32"), a.zeros(64, "int32"), b.zeros(64, "int32")
    add(x, slow, pause=SLOW, stream=a)
    add(x, fast, stream=b)
    if ending == "write":
        store(x, 100, stream=c)
    else:
        x.close()
        for stream in streams * 4:
            store(stream.empty(64, "int32"), 100)
    expect(slow, 1)
    expect(fast, 1)


def test_a_write_waits_for_the_allocation(streams, expect):
    a, b, _ = streams
    earlier, result = a.zeros(64, "int32"), a.zeros(64, "int32")
    add(earlier, result, pause=SLOW)
    address = earlier.ptr
    earlier.close()
    x = a.empty(64, "int32")
    assert x.ptr == address
    store(x, 100, stream=b)
    expect(result, 1)


def test_a_view_orders_its_whole_allocation(streams, expect):
    a, b, _ = streams
    x = a.zeros(128, "int32")
    add(x[:64], x[:64], 3, pause=SLOW)
    add(x[:64], x[64:], 0, stream=b)
    expect(x, 3)


def test_a_bound_launch_notices_that_another_stream_took_its_array(streams, expect):
    a, b, _ = streams
    x, y = a.zeros(64, "int32"), a.zeros(64, "int32")
    step = program()["slow_add"].bind(x, y, 1, 64, 0, total_threads=64)
    step()
    step()
    add(x, x, 7, pause=SLOW, stream=b)
    step()
    expect(y, 8)


def test_work_of_a_closed_stream_is_still_waited_for(device, stream, expect):
    x = stream.zeros(64, "int32")
    with device.create_stream() as brief:
        add(x, x, 2, pause=SLOW, stream=brief)
    add(x, x)
    expect(x, 3)


def test_a_thousand_operations_on_one_stream_make_no_event_call(fake, stream, census):
    x = stream.zeros(64, "int32")
    add(x, x)
    census()  # So that no release from an earlier test is still waiting.
    fake.clear_calls()
    for _ in range(200):
        y = stream.to_device(np.arange(64, dtype="int32"))
        add(x, y)
        x.copy_from(y)
        y.fill(1)
        x.to_numpy()
    assert not [name for name in fake.calls() if "Event" in name]


def test_readers_do_not_wait_for_each_other_again(fake, streams):
    weights = streams[0].zeros(64, "int32")
    outputs = [stream.zeros(64, "int32") for stream in streams]
    for _ in range(2):
        fake.clear_calls()
        for out in outputs:
            add(weights, out, stream=out.stream)
    assert fake.call_log() == ["cuLaunchKernelEx"] * 3


@pytest.mark.parametrize("name", ["legacy_stream", "per_thread_stream", "default_stream"])
def test_default_streams_are_ordered_like_any_other(device, stream, expect, name):
    x = stream.zeros(64, "int32")

    def work():
        for _ in range(2):
            add(x, x, pause=SLOW // 4, stream=getattr(device, name))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    work()
    expect(x, 4)


def test_the_per_thread_stream_follows_and_leads_raw_work_on_it(device, is_real):
    stream = device.per_thread_stream
    assert stream.handle == driver.CU_STREAM_PER_THREAD
    x = stream.zeros(64, "int32")
    add(x, x, pause=SLOW)
    with device.default_stream.enqueue():
        driver.checked.cuMemsetD32Async(x.ptr, 10, 64, stream.handle)
    add(x, x)
    assert (x.to_numpy() == 10 + is_real).all()


def test_enqueue_orders_raw_calls(streams, is_real):
    a, b, _ = streams
    x, y = a.zeros(64, "int32"), a.zeros(64, "int32")
    add(x, x, 4, pause=SLOW)
    with b.enqueue(reads=[x, None], writes=[y]) as handle:
        driver.checked.cuMemcpyAsync(y.ptr, x.ptr, x.nbytes, handle)
    assert (y.to_numpy() == 4 * is_real).all()


def test_other_work_inside_an_enqueue_block_is_an_error_and_no_hang(streams):
    stream = streams[0]
    x = stream.zeros(64, "int32")
    with stream.enqueue(writes=[x]):
        assert stream.empty(12345, "int8").size == 12345
        for work in (lambda: add(x, x), lambda: x.fill(1), stream.synchronize):
            with pytest.raises(dc.Error, match="`enqueue` block"):
                work()
    add(x, x)


def test_fork_and_wait_order_undeclared_work(stream, is_real):
    x = stream.zeros(64, "int32")
    add(x, x, pause=SLOW)
    with stream.fork() as branch:
        with branch.enqueue() as handle:
            driver.checked.cuMemsetD32Async(x.ptr, 10, 64, handle)
        stream.wait(branch)
    add(x, x)
    assert (x.to_numpy() == 10 + is_real).all()


def test_copies_between_devices_are_ordered(fake):
    near, far = (device.create_stream() for device in dc.devices())
    host = np.arange(600, dtype="int32").reshape(2, 300)
    x = near.to_device(host)
    y = far.to_device(x)
    x.fill(0)
    x[:, :100].copy_from(y[:, 100:200])
    y.close()
    assert x.copy(stream=far).device is far.device
    np.testing.assert_array_equal(x.to_numpy()[:, :100], host[:, 100:200])


def test_work_on_a_foreign_arrays_stream_inside_an_enqueue_block_is_an_error_and_no_hang(streams):
    stream, theirs = streams[:2]
    foreign, x = Interface(theirs.zeros(64, "int32"), stream=theirs.handle), theirs.zeros(64, "int32")
    with stream.enqueue(reads=[foreign]):
        for work in (lambda: add(x, x), lambda: x.fill(1), theirs.synchronize):
            with pytest.raises(dc.Error, match="`enqueue` block"):
                work()
    add(x, x)
