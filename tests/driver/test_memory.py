"""Data makes the round trip, bounds are checked, and memory is accounted for."""

import ctypes
import struct

import numpy as np
import pytest

from tests.driver.raw import OUT

HOST, DEVICE = 1, 2


def pool_properties(device=0):
    return struct.pack("4i72x", 1, 0, 1, device)


@pytest.mark.any_driver
def test_fills_and_copies_make_the_round_trip(cu):
    x, y, stream = cu.alloc(16), cu.alloc(16), cu.stream()
    cu.MemcpyHtoDAsync_v2(x, b"0123456789abcdef", 16, stream)
    cu.MemsetD16Async(x + 2, 0x4241, 3, stream)
    cu.MemsetD2D32Async(x + 8, 4, 0x5A595857, 1, 1, stream)
    cu.MemcpyAsync(y, x, 16, stream)
    assert cu.fetch(y, stream, 16) == b"01ABABABWXYZcdef"
    assert cu.status("MemsetD32Async", x + 2, 0, 1, stream) == "INVALID_VALUE"


@pytest.mark.any_driver
def test_a_3d_copy_takes_a_box(cu):
    source, stream = np.arange(4 * 5 * 6, dtype="uint8").reshape(4, 5, 6), cu.stream()
    x = cu.alloc(2 * 3 * 4)
    side = "4QiPQPPQQ"  # x, y, z, level, type, host, device, array, reserved, pitch, height
    sides = (2, 1, 1, 0, HOST, source.ctypes.data, 0, 0, 0, 6, 5, 0, 0, 0, 0, DEVICE, 0, x, 0, 0, 4, 3)
    cu.Memcpy3DAsync_v2(struct.pack(f"{side}{side}3Q", *sides, 4, 3, 2), stream)
    assert cu.fetch(x, stream, 24) == source[1:3, 1:4, 2:6].tobytes()


@pytest.mark.any_driver
def test_a_2d_copy_takes_a_rectangle(cu):
    source, stream, x = np.arange(30, dtype="uint8").reshape(5, 6), cu.stream(), cu.alloc(6)
    side = "2QiPQPQ"  # x, y, type, host, device, array, pitch
    sides = (1, 2, HOST, source.ctypes.data, 0, 0, 6, 0, 0, DEVICE, 0, x, 0, 2)
    cu.Memcpy2DAsync_v2(struct.pack(f"{side}{side}2Q", *sides, 2, 3), stream)
    assert cu.fetch(x, stream, 6) == source[2:5, 1:3].tobytes()


@pytest.mark.any_driver
def test_pointers_describe_themselves(cu):
    x, pinned, managed = cu.alloc(), cu.MemHostAlloc(OUT, 64, 4), cu.MemAllocManaged(OUT, 64, 1)

    def attribute(name, pointer):
        return cu.PointerGetAttribute(OUT, f"CU_POINTER_ATTRIBUTE_{name}", pointer)

    assert [attribute("MEMORY_TYPE", p) for p in (x, pinned)] == [DEVICE, HOST]
    assert [attribute("IS_MANAGED", p) for p in (x, managed)] == [0, 1]
    assert (attribute("CONTEXT", x), attribute("RANGE_START_ADDR", x + 9)) == (cu.context, x)
    assert cu.MemHostGetFlags(OUT, pinned) & 4
    cu.MemAdvise(managed, 64, "CU_MEM_ADVISE_SET_READ_MOSTLY", 0)
    assert cu.MemRangeGetAttribute(OUT, 4, "CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY", managed, 64) == 1
    assert cu.status("MemAdvise", x, 64, "CU_MEM_ADVISE_SET_READ_MOSTLY", 0) == "INVALID_VALUE"


@pytest.mark.any_driver
def test_a_pool_keeps_freed_memory_up_to_its_threshold(cu):
    pool, stream = cu.MemPoolCreate(OUT, pool_properties()), cu.stream()

    def sizes():
        names = ("USED_MEM_CURRENT", "RESERVED_MEM_CURRENT")
        return [cu.MemPoolGetAttribute(pool, f"CU_MEMPOOL_ATTR_{name}", OUT) for name in names]

    cu.MemPoolSetAttribute(pool, "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD", struct.pack("Q", 1 << 30))
    x = cu.MemAllocFromPoolAsync(OUT, 32 << 20, pool, stream)
    assert sizes() == [32 << 20, 32 << 20]
    cu.MemFreeAsync(x, stream)
    cu.StreamSynchronize(stream)
    assert sizes() == [0, 32 << 20]
    cu.MemPoolTrimTo(pool, 0)
    assert sizes() == [0, 0]
    cu.MemPoolDestroy(pool)


def test_bounds_and_kinds_of_memory_are_checked(cu, caught):
    x, stream = cu.alloc(64), cu.stream()
    assert cu.status("MemsetD8Async", x + 1, 0, 64, stream) == "INVALID_VALUE"
    caught("out of bounds", "64 bytes at offset 1")
    assert cu.status("MemcpyDtoDAsync_v2", x, ctypes.create_string_buffer(8), 8, stream) == "INVALID_VALUE"
    caught("not memory that the driver knows")
    cu.MemcpyDtoDAsync_v2(x + 1, x, 8, stream)
    caught("overlap")
    assert cu.status("MemFreeHost", x) == "INVALID_VALUE"
    caught("cannot free device memory")


def test_small_allocations_do_not_start_as_zeros(cu, fake):
    assert 0 not in cu.fetch(cu.alloc(), cu.stream())


def test_memory_runs_out_and_comes_back(cu, fake):
    free, total = cu.MemGetInfo_v2(OUT, OUT)
    fake.configure(memory=total - free + 1000)
    x = cu.alloc(600)
    assert cu.status("MemAllocAsync", OUT, 600, cu.stream()) == "OUT_OF_MEMORY"
    cu.MemFree_v2(x)
    cu.alloc(1000)


def test_a_kernel_needs_peer_access_to_another_devices_memory(cu, caught):
    far = cu.CtxCreate_v2(OUT, 0, 1)
    plain, pool = cu.alloc(), cu.MemPoolCreate(OUT, pool_properties(1))
    cu.CtxPopCurrent_v2(None)
    stream, copy = cu.stream(), cu.function()
    pooled = cu.MemAllocFromPoolAsync(OUT, 64, pool, stream)
    cu.launch(copy, stream, plain, 0)
    caught("no peer access")
    cu.CtxEnablePeerAccess(far, 0)
    cu.launch(copy, stream, plain, pooled)
    caught("no peer access")
    cu.MemPoolSetAccess(pool, struct.pack("3i", 1, 0, 3), 1)
    cu.launch(copy, stream, plain, pooled)
    cu.MemPoolDestroy(pool)
    cu.MemFreeAsync(pooled, stream)
    cu.StreamSynchronize(stream)
    cu.CtxDestroy_v2(far)


def test_addresses_wrap_around_without_touching_live_memory(cu, fake):
    x, stream = cu.alloc(), cu.stream()
    cu.write(x, stream, value=7)
    for _ in range(80):
        huge = cu.MemAllocAsync(OUT, 32 << 30, stream)
        assert not huge <= x < huge + (32 << 30)
        cu.write(huge, stream)
        cu.MemFreeAsync(huge, stream)
    assert cu.fetch(x, stream) == b"\7" * 64


def test_its_own_memory_is_flat_though_the_host_never_waits(fake, python):
    result = python("""
        import os
        from tests.driver.control import Fake
        from tests.driver.raw import OUT, Raw

        cu, fake = (kind(os.environ["DYNACUDA_DRIVER_PATH"]) for kind in (Raw, Fake))
        cu.Init(0)
        cu.CtxCreate_v2(OUT, 0, 0)

        def resident_after(cycles):
            for _ in range(cycles):
                stream = cu.stream()
                x = cu.MemAllocAsync(OUT, 1000, stream)
                cu.EventDestroy_v2(cu.record(stream))
                cu.MemFreeAsync(x, stream)
                cu.StreamDestroy_v2(stream)
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

        warm = resident_after(10_000)
        print(resident_after(20_000) - warm)
        assert not fake.violations()
    """)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < 3 << 20
