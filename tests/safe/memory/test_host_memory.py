"""Pinned, registered and managed memory."""

import gc
import weakref

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import memory
from dynacuda.sys import OUT, driver
from tests.safe.kernels import SLOW, add

pytestmark = pytest.mark.any_driver


def registered(shape, dtype):
    return memory.register(np.zeros(shape, dtype))


viewable = pytest.mark.parametrize("make", [memory.pinned, memory.managed, registered])


@viewable
def test_copies_without_waiting_arrive_by_the_next_view(make, stream):
    up, down = make((40, 30), "float32"), make((40, 30), "float32")
    data = np.arange(1200, dtype="float32").reshape(40, 30)
    up.as_numpy()[:] = data
    x, view = stream.empty((40, 30), "float32"), down.as_numpy()
    x.copy_from(up, wait=False)
    assert x.to_numpy(out=view, wait=False) is view
    np.testing.assert_array_equal(down.as_numpy(), data)


def test_a_copy_without_waiting_makes_no_wait(stream, fake):
    host, x = memory.pinned(100, "int32"), stream.empty(100, "int32")
    view = host.as_numpy()
    fake.clear_calls()
    x.copy_from(view, wait=False)
    x.to_numpy(out=view, wait=False)
    assert fake.calls()["cuMemcpyAsync"] == 2
    assert not [name for name in fake.calls() if "Synchronize" in name]
    fake.access(host.as_numpy().ctypes.data, 400, write=True)


@pytest.mark.gpu
@viewable
def test_kernels_use_it_and_a_view_waits_for_them(make, stream):
    x, y = make(256, "int32"), make(256, "int32")
    x.as_numpy()[:] = np.arange(256)
    add(x, y, 5, pause=SLOW, stream=stream)
    np.testing.assert_array_equal(y.as_numpy(), np.arange(256) + 5)
    y[::2].fill(0)
    np.testing.assert_array_equal(y[:4].to_numpy(), [0, 6, 0, 8])


@viewable
def test_a_view_keeps_the_memory_and_empty_arrays_work(make, device):
    with make(1000, "int64") as x:
        view = x.as_numpy()[10:]
    device.trim()
    view[:] = 7
    assert view.sum() == 7 * 990
    assert make((0, 3), "int8").as_numpy().shape == (0, 3)


@pytest.mark.parametrize("write_combined", [False, True])
def test_pinned_memory_is_write_combined_only_on_request(device, write_combined):
    # The driver puts small allocations into shared blocks, and then reports the block's flags.
    x = memory.pinned(4 << 20, "uint8", **({"write_combined": True} if write_combined else {}))
    with device._context.current():
        flags = driver.checked.cuMemHostGetFlags(OUT, x.ptr)
    assert bool(flags & driver.CU_MEMHOSTALLOC_WRITECOMBINED) == write_combined
    assert flags & driver.CU_MEMHOSTALLOC_PORTABLE and x.kind == "pinned"


def test_a_registered_array_is_kept_until_its_work_is_done(device, stream):
    host = np.arange(64, dtype="int32")
    reference, x = weakref.ref(host), stream.empty(64, "int32")
    x.copy_from(memory.register(host), wait=False)
    del host
    np.testing.assert_array_equal(x.to_numpy(), np.arange(64))
    device.trim()
    assert reference() is None


def test_memory_is_registered_once_at_a_time(stream):
    host = np.zeros(5000, "int32")
    with memory.register(host) as x:
        with pytest.raises(ValueError, match="already pinned"):
            memory.register(host[100:])
        assert memory.register(x.as_numpy()[1:]).ptr == x.ptr + 4
        x.fill(3, stream=stream)
    assert (memory.register(host).as_numpy() == 3).all()


def test_neighbours_on_one_page_are_registered_apart(device):
    host = np.arange(64, dtype="int32")
    first, second = memory.register(host[:32]), memory.register(host[32:])
    first.close()
    device.trim()
    np.testing.assert_array_equal(second.to_numpy(), host[32:])


def test_registering_keeps_strides_and_read_only(stream):
    host = np.arange(60.0).reshape(6, 10)[::-1].T
    host.flags.writeable = False
    x = memory.register(host)
    assert (x.strides, x.is_readonly) == (host.strides, True)
    np.testing.assert_array_equal(x.as_numpy(), host)
    np.testing.assert_array_equal(stream.to_device(x[:, 2]).to_numpy(), host[:, 2])
    with pytest.raises(ValueError, match="read-only"):
        x.fill(0)


def range_attribute(x, name):
    value = np.zeros(1, "int32")
    with x.device._context.current():
        code = getattr(driver, "CU_MEM_RANGE_ATTRIBUTE_" + name)
        driver.checked.cuMemRangeGetAttribute(value, 4, code, x.ptr, x.nbytes)
    return value[0]


def test_prefetches_and_advice_reach_the_driver(device, stream):
    x, host, nowhere = memory.managed(1 << 20, "uint8"), -1, -2
    x.as_numpy()[:] = 9
    for place, number in [(device, 0), ("host", host)]:
        memory.prefetch(x, place, stream=stream)
        assert (x.as_numpy() == 9).all()
        assert range_attribute(x, "LAST_PREFETCH_LOCATION") == number
        for advice in ("preferred_location", "accessed_by"):
            memory.advise(x, advice, place)
            assert range_attribute(x, advice.upper()) == number
            memory.advise(x, advice, place, unset=True)
            assert range_attribute(x, advice.upper()) == nowhere
    memory.advise(x, "read_mostly")
    assert range_attribute(x, "READ_MOSTLY") == 1
    memory.prefetch(x[:0], device)


@pytest.mark.stand_in
@pytest.mark.parametrize(("version", "suffix"), [(11040, ""), (12010, ""), (12020, "_v2"), (13000, "_v2")])
def test_each_release_gets_its_own_prefetch_and_advice(python, version, suffix):
    code = """
        import os, dynacuda as dc
        from dynacuda.safe import memory
        from tests.driver.control import Fake
        x = memory.managed(8, "int32")
        memory.prefetch(x, "host"), memory.advise(x, "accessed_by", dc.Device(1))
        fake = Fake(os.environ["DYNACUDA_DRIVER_PATH"])
        print(*fake.call_log(exact=True), *fake.violations())
    """
    result = python(code, env={"TEST_DRIVER_VERSION": version})
    assert {"cuMemPrefetchAsync" + suffix, "cuMemAdvise" + suffix} <= set(result.stdout.split()), (
        result.stderr
    )


def test_mistakes_are_named(device, stream):
    x = memory.managed(8, "int32")
    for error, words, call in [
        (TypeError, "must be a Device", lambda: memory.pinned(1, "int8", device=0)),
        (TypeError, "only a NumPy array", lambda: memory.register([1, 2])),
        (TypeError, "cannot be the element", lambda: memory.register(np.array([None]))),
        (ValueError, "multiples of 4", lambda: memory.register(np.zeros(9, "uint8")[1:].view("int32"))),
        (TypeError, "not one in device memory", lambda: memory.prefetch(stream.empty(1, "int8"), device)),
        (ValueError, "a Device or 'host'", lambda: memory.prefetch(x, "cpu")),
        (ValueError, "advice is one of", lambda: memory.advise(x, "fast")),
        (dc.OutOfMemoryError, "to pin", lambda: memory.pinned(1 << 62, "int8")),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_a_busy_program_does_not_pile_up_dropped_memory(fake, stream):
    gc.collect()
    x, before = stream.empty(8, "int32"), fake.live()["pinned_bytes"]
    for _ in range(100):
        x.fill(0)
        memory.pinned(16 << 20, "uint8")
    assert fake.live()["pinned_bytes"] - before <= 300 << 20
