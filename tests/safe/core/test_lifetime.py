import gc
import os
import sys
import threading

import numpy as np
import pytest

import dynacuda as dc
from tests.safe import kernels
from tests.safe.kernels import SLOW, add

pytestmark = pytest.mark.any_driver


def captured(stream):
    with stream.capture() as graph:
        kernels.program()["nothing"](grid=1, block=1, stream=stream)
    return graph


HANDLES = {
    "Stream": (lambda s: s.fork(), lambda h: h.empty(4, "f4")),
    "Array": (lambda s: s.zeros(4, "f4"), lambda h: h.to_numpy()),
    "Event": (lambda s: s.record(), lambda h: h.synchronize()),
    "Program": (lambda s: dc.compile(kernels.SOURCE), lambda h: h["nothing"]),
    "BoundLaunch": (lambda s: kernels.program()["nothing"].bind(grid=1, block=1, stream=s), lambda h: h()),
    "Graph": (captured, lambda h: h.launch()),
    "Context": (lambda s: s.device.primary_context, lambda h: h.create_stream()),
}


@pytest.mark.parametrize("name", HANDLES)
def test_every_handle_closes_the_same_way(stream, name):
    make, use = HANDLES[name]
    with make(stream) as handle:
        assert isinstance(handle, dc.Handle) and handle.handle and not handle.closed
        use(handle)
        use(handle)
    handle.close()
    assert handle.closed and "closed" in repr(handle)
    for misuse in (use, lambda h: h.handle, lambda h: h.__enter__()):
        with pytest.raises(dc.ClosedError, match=f"this {name} is closed"):
            misuse(handle)


@pytest.mark.parametrize("name", HANDLES)
@pytest.mark.parametrize("ending", ["close", "drop", "cycle"])
def test_no_handle_leaks(device, census, name, ending):
    make, use = HANDLES[name]
    kernels.program()["nothing"](grid=1, block=1)
    before = census()
    stream = device.create_stream()
    things = [stream, make(stream), stream.zeros(8, "f4")]
    use(things[1])
    if ending == "close":
        for thing in things:
            thing.close()
    elif ending == "cycle":
        things.append(things)
    del stream, things
    assert census() == before


def test_what_depends_on_a_closed_handle_keeps_working(device, is_real):
    stream, program = device.create_stream(), dc.compile(kernels.SOURCE)
    x = stream.zeros(64, "int32")
    view, kernel = x[32:], program["slow_add"]
    step = kernel.bind(x, x, 1, 64, SLOW // 10, total_threads=64)
    with stream.capture() as graph:
        step()
    for handle in (x, stream, program):
        handle.close()
    gc.collect()
    step()
    graph.launch()
    kernel(view, view, 1, 32, 0, total_threads=32)
    del step, graph, kernel
    assert (view.to_numpy() == 3 * is_real).all()


def test_closing_never_waits_for_the_gpu(fake, device):
    stream, other, program = device.create_stream(), device.create_stream(), dc.compile(kernels.SOURCE)
    x = stream.zeros(64, "int32")
    program["store"](x, 1, 64, total_threads=64, stream=other)
    fake.clear_calls()
    for handle in (x, stream.record(), program, stream, other):
        handle.close()
    gc.collect()
    assert not [name for name in fake.calls() if "Synchronize" in name or "Unload" in name]


def test_a_finalizer_does_not_wait_for_a_streams_lock(fake, device, stream, census):
    before = census()["allocations"]
    x = device.default_stream.zeros(64, "int32")
    add(x, x, stream=stream)
    with fake.hold() as wait:
        thread = threading.Thread(target=lambda: kernels.program()["nothing"](grid=1, block=1, stream=stream))
        thread.start()
        wait()
        del x
    thread.join()
    assert census()["allocations"] == before


def test_a_view_of_a_global_keeps_its_module_and_frees_nothing(fake, census):
    before = census()["modules"]
    view = dc.compile("__device__ int table[4]; __global__ void k() { table[0]++; }").get_global(
        "table", "int32"
    )
    view.fill(3)
    assert census()["modules"] > before
    assert view.to_numpy().tolist() == [3] * 4
    fake.clear_calls()
    del view
    assert census()["modules"] == before
    assert not fake.calls()["cuMemFree"] + fake.calls()["cuMemFreeAsync"]


def test_a_wrapped_handle_is_released_after_its_work_and_before_what_it_keeps(device, stream):
    log = []
    parent = dc.Handle(1, log.append, device=device)
    child = dc.Handle(2, log.append, device=device, keep=parent)
    x = stream.zeros(64, "int32")
    add(x, x, pause=10 * SLOW)
    with stream.enqueue(writes=[child]):
        pass
    parent.close()
    child.close()
    assert log == []
    device.trim()
    device.trim()
    assert log == [2, 1]


def test_a_release_that_raises_is_called_once_and_reported(device):
    log = []
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError") as caught:
        dc.Handle(1, lambda handle: (log.append(handle), 1 / 0), device=device).close()
        for _ in range(3):
            device.trim()
    assert (log, len(caught)) == ([1], 1)


def test_an_array_revived_from_garbage_keeps_its_memory(stream):
    revived = []

    class Keeper:
        def __del__(self):
            revived.append(self.array)

    keeper = Keeper()
    keeper.array, keeper.cycle = stream.zeros(64, "int32"), keeper
    add(keeper.array, keeper.array)
    del keeper
    gc.collect()
    revived[0].fill(7)
    others = [stream.zeros(64, "int32") for _ in range(8)]
    assert revived[0].ptr not in [other.ptr for other in others]
    assert revived[0].to_numpy().tolist() == [7] * 64


def test_a_long_lived_array_does_not_keep_the_streams_that_read_it(device, stream, census):
    weights = stream.zeros(64, "int32")
    before = census()
    for _ in range(50):
        with device.create_stream() as brief:
            add(weights, brief.empty(64, "int32"), stream=brief)
    assert census() == before


def test_an_allocation_that_fails_empties_the_caches_and_tries_again(fake, device, stream, census):
    fake.configure(memory=census()["bytes"] + (24 << 20))
    with device.create_stream() as other:
        other.empty(16 << 20, "uint8")
        assert stream.empty(15 << 20, "uint8").size == 15 << 20


def test_cached_memory_stays_bounded_under_random_sizes(fake, stream, census):
    before, peak = census()["bytes"], 0
    for size in np.random.default_rng(0).integers(1, 16 << 20, 500):
        stream.empty(size, "uint8")
        peak = max(peak, fake.live()["bytes"] - before)
    assert peak < 96 << 20


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_memory_is_flat_after_a_million_cycles(device, stream):
    from dynacuda.safe import memory

    def cycle(count):
        for index in range(count):
            array = stream.empty(1 + index % 5000, "float32")
            if index % 500 == 0:
                with device.create_stream() as brief:
                    array[:1].fill(0, stream=brief)
                    brief.record().synchronize()
        device.synchronize()
        return resident_bytes(), memory.statistics(device=device).reserved

    host, reserved = cycle(100_000)
    host_after, reserved_after = cycle(1_000_000)
    assert host_after - host < 4 << 20
    assert reserved_after <= reserved


def test_a_wait_asks_a_busy_device_once_however_many_releases_are_put_off(fake, device, stream):
    with device.create_stream() as busy:
        busy.zeros(4, "f4")

        def queries_of_a_wait(exports):
            for _ in range(exports):
                assert stream.empty(4, "f4").__cuda_array_interface__
            stream.synchronize()
            fake.clear_calls()
            stream.synchronize()
            return fake.call_log().count("cuStreamQuery")

        assert queries_of_a_wait(1) >= queries_of_a_wait(100) > 0
        busy.synchronize()


@pytest.mark.gpu
def test_lent_memory_outlasts_the_work_of_a_stream_that_nobody_named(device, stream):
    from dynacuda.sys import OUT, driver

    calls, released = driver.checked, []
    with device._context.current():
        unknown = calls.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)
        neighbour = calls.cuMemAlloc(OUT, 1)
        x = stream.zeros(64, "int32")
        step = kernels.program()["slow_add"].bind(x, x, 1, 64, 10 * SLOW, grid=1, block=64)
        lent = dc.Array.unsafe_from_pointer(
            x.ptr,
            64,
            "int32",
            stream=stream,
            release=lambda _: released.append(driver.cuStreamQuery(unknown)),
        )
        lent.__dlpack__(stream=-1)
        device.synchronize()
        calls.cuLaunchKernel(step.handle, 1, 1, 1, 64, 1, 1, 0, unknown, step._resource.frame.table, None)
        lent.close()
        stream.synchronize()
        assert released == [0]
        calls.cuStreamDestroy(unknown)
        calls.cuMemFree(neighbour)
