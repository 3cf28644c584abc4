"""Pools, the allocator's statistics, and growable memory."""

import gc

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import memory
from tests.safe.kernels import SLOW, add

pytestmark = pytest.mark.any_driver
MB = 1 << 20


def test_a_pool_counts_keeps_and_gives_back(stream):
    with memory.Pool() as pool:
        assert pool.statistics() == (0, 0, 0)
        x, y = (pool.empty(64 * MB, "uint8", stream=stream) for _ in range(2))
        assert pool.statistics().in_use == 128 * MB and x.stream is stream
        x.close()
        stream.synchronize()
        in_use, cached, reserved = pool.statistics()
        assert in_use == 64 * MB and cached >= 64 * MB and reserved == in_use + cached
        y.close()
        pool.trim(keep_bytes=64 * MB)
        assert 64 * MB <= pool.statistics().reserved < 128 * MB
        pool.trim()
        assert pool.statistics() == (0, 0, 0)


def test_an_array_outlives_its_pool(device, stream):
    with memory.Pool() as pool:
        x = pool.empty(100, "int32")
    with pytest.raises(dc.ClosedError):
        pool.empty(1, "int32")
    device.trim()
    x.fill(4, stream=stream)
    assert (x.to_numpy() == 4).all()


def test_the_allocator_tells_cached_from_used(device, stream):
    gc.collect()
    device.trim()
    before = memory.statistics()
    x = stream.empty(8 * MB, "uint8")
    assert memory.statistics().in_use == before.in_use + 8 * MB
    x.close()
    after = memory.statistics()
    assert after.in_use == before.in_use and after.cached >= 8 * MB
    device.trim()
    assert memory.statistics() == before


@pytest.mark.parametrize("second", ["stream", "pool", "growable", "shareable"])
@pytest.mark.parametrize("first", ["stream", "pool", "growable", "shareable"])
def test_a_failing_allocation_takes_what_others_have_dropped(device, stream, fake, first, second):
    def allocate(kind, pool):
        x = {
            "stream": stream.empty,
            "pool": pool.empty,
            "growable": memory.GrowableMemory(64 * MB).array,
            "shareable": memory.shareable,
        }[kind](20 * MB, "uint8")
        x[:8].fill(1, stream=stream)
        return x

    pools = memory.Pool(), memory.Pool()
    device.trim()
    free, total = device.memory_info()
    fake.configure(memory=total - free + 30 * MB)
    allocate(first, pools[0])
    with allocate(second, pools[1]), pytest.raises(dc.OutOfMemoryError, match="even with the caches emptied"):
        allocate(first, pools[0])


def test_a_pool_serves_only_its_device(fake):
    with pytest.raises(ValueError, match="pool is on device 1"):
        memory.Pool(device=dc.Device(1)).empty(1, "int8", stream=dc.Device(0).default_stream)


def test_growing_keeps_the_address_and_the_contents(stream):
    with memory.GrowableMemory(1 << 30) as buffer:
        assert buffer.nbytes == 0
        small = buffer.array(1000, "int32")
        small.copy_from(np.arange(1000, dtype="int32"), stream=stream)
        assert 4000 <= buffer.nbytes <= 2 * MB
        large = buffer.array((5, MB), "int32")
        assert (large.ptr, buffer.nbytes) == (small.ptr, 20 * MB)
        assert buffer.array(1, "int8").ptr == small.ptr and buffer.nbytes == 20 * MB
        with pytest.raises(ValueError, match="max_bytes is 1,073,741,824"):
            buffer.array(2**30 + 1, "uint8")
    large.reshape(-1)[1000:].fill(-1)
    expected = np.append(np.arange(1000), np.full(5 * MB - 1000, -1))
    np.testing.assert_array_equal(large.to_numpy().ravel(), expected)
    np.testing.assert_array_equal(small.to_numpy(), expected[:1000])


@pytest.mark.gpu
def test_memory_grows_while_a_kernel_uses_it(device, stream):
    buffer = memory.GrowableMemory(64 * MB)
    first = buffer.array(64, "int32")
    add(stream.zeros(64, "int32"), first, 3, pause=SLOW, stream=stream)
    grown = buffer.array(MB, "int32")
    add(grown[:64], grown[-64:], 4)
    assert (grown[-64:].to_numpy() == 7).all()
