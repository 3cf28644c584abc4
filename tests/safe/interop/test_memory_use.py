"""A kernel costs a framework no more memory than its own operations, and what it uses is not reused early."""

import gc
import weakref

import pytest

import dynacuda as dc
from tests.safe import kernels
from tests.safe.kernels import SLOW, add

pytestmark = pytest.mark.gpu
COUNT = 4 << 20


def step(x, y, pause=0, **options):
    kernels.program()["slow_add"](x, y, 1, 64, pause, grid=1, block=64, **options)
    return y


@pytest.mark.parametrize("way", ["fast path", "plain path", "our stream", "captured", "copies"])
def test_a_chain_of_tensors_behind_a_busy_gpu_peaks_at_two(torch, stream, way):
    options = {"plain path": {"reads": []}, "our stream": {"stream": stream}}.get(way, {})
    x = torch.zeros(COUNT, dtype=torch.int32, device="cuda")
    step(x, x, **options)
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before, graph = torch.cuda.memory_allocated(), torch.cuda.CUDAGraph()
    first = x
    with torch.cuda.graph(graph) if way == "captured" else torch.no_grad():
        torch.cuda._sleep(100_000_000)
        for _ in range(40):
            y = torch.empty_like(x)
            if way == "copies":
                dc.asarray(y).copy_from(x)
            x = step(y if way == "copies" else x, y, **options)
    assert torch.cuda.max_memory_allocated() - before < 2.1 * x.nbytes
    if way == "captured":
        graph.replay()
    assert (first[0], x[0]) == (1, 41)


def test_no_tensor_and_no_autograd_graph_is_kept(torch, saxpy):
    for options in ({}, {}, {}, {"reads": []}):
        hidden = torch.ones(8, device="cuda", requires_grad=True).exp()
        x = hidden.sin()
        references = [weakref.ref(each.untyped_storage()) for each in (hidden, x)]
        saxpy(1.0, x, x, 8, total_threads=8, **options)
        view = dc.asarray(x)
        del hidden, x
        assert references[0]() is None
        del view
        assert references[1]() is None


@pytest.mark.parametrize("way", ["tensor", "bound", "asarray"])
def test_a_tensor_from_another_stream_is_not_reused_under_its_kernel(torch, way):
    y, other = torch.zeros(64, dtype=torch.int32, device="cuda"), torch.cuda.Stream()
    for value in range(4):  # Each is at the address of the one before.
        with torch.cuda.stream(other):
            x = torch.full_like(y, value)
            x = dc.asarray(x) if way == "asarray" else x
        other.synchronize()
        if way == "bound":
            kernels.program()["slow_add"].bind(x, y, 1, 64, SLOW, grid=1, block=64)()
        else:
            add(x, y, pause=SLOW)
        del x
        with torch.cuda.stream(other):
            torch.full_like(y, -100)
        assert y[0] == value + 1


@pytest.mark.parametrize("maker", ["dynacuda", "raw"])
def test_a_tensor_may_outlive_an_external_stream_on_which_it_was_used(python, torch, maker):
    result = python(f"""
        import gc, torch
        import dynacuda as dc
        from dynacuda.sys import OUT, driver
        from tests.safe.kernels import SLOW, add

        x, y, z = (torch.ones(64, dtype=torch.int32, device="cuda") for _ in range(3))
        torch.cuda.synchronize()
        stream = dc.Device(0).create_stream() if {maker == "dynacuda"} else None
        handle = stream.handle if stream else driver.checked.cuStreamCreate(OUT, 1)
        with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
            for _ in range(3):
                add(x, y, pause=SLOW)
        del x
        torch.full_like(z, -100)
        dc.Device(0).synchronize()
        assert y[0] == 2
        stream.close() if stream else driver.checked.cuStreamDestroy(handle)
        del stream
        gc.collect()
        del y
        torch.cuda.empty_cache()
    """)
    assert result.returncode == 0, result.stderr


def test_a_chain_of_cupy_arrays_behind_a_busy_gpu_peaks_at_two(cupy, stream):
    for options in ({}, {"stream": stream}):
        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            x = cupy.zeros(COUNT, "int32")
            step(x, x, 5 * SLOW, **options)
            for _ in range(40):
                x = step(x, cupy.empty_like(x), **options)
        assert pool.total_bytes() < 2.1 * x.nbytes and x[0] == 41


def test_a_cupy_array_from_another_stream_is_not_reused_under_its_kernel(cupy):
    y, other = cupy.zeros(64, "int32"), cupy.cuda.Stream(non_blocking=True)
    for value in range(4):
        x = cupy.zeros(64, "int32")
        add(x, x)
        with other:
            x = cupy.full(64, value, "int32")
        other.synchronize()
        add(x, y, pause=SLOW)
        del x
        with other:
            cupy.full(64, -100, "int32")
        assert y[0] == value + 1


def test_a_jax_array_is_held_for_its_kernel_and_no_longer(jax, stream):
    y, device = stream.zeros(64, "int32"), jax.devices()[0]
    gc.collect()
    before = device.memory_stats()["bytes_in_use"]
    for value in range(12):
        step(jax.numpy.full(COUNT, value, "int32"), y, SLOW // 2)
        jax.numpy.full(COUNT, -100, "int32").block_until_ready()
        assert device.memory_stats()["bytes_in_use"] - before < 3.1 * 4 * COUNT
        stream.record().synchronize()
    assert y.to_numpy()[0] == 12
    x = jax.numpy.ones(64, "int32")
    for _ in range(3):
        step(x, y)
    x.delete()
    with pytest.raises(ValueError, match="deleted"):
        step(x, y)
