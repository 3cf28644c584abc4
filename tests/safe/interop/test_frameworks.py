"""Real PyTorch, CuPy and JAX."""

import gc

import numpy as np
import pytest

import dynacuda as dc
from tests.safe import kernels
from tests.safe.kernels import SLOW, add, store

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("on_side_stream", [False, True])
@pytest.mark.parametrize("on_our_stream", [False, True])
def test_torch_reads_what_a_kernel_wrote_with_no_host_wait(torch, stream, on_side_stream, on_our_stream):
    options = {"stream": stream} if on_our_stream else {}
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else torch.cuda.default_stream()):
        x = torch.zeros(64, dtype=torch.int32, device="cuda")
        for _ in range(2):  # The first round loads kernels, which may wait.
            x.zero_()
            for _ in range(3):
                torch.cuda._sleep(2_000_000)
                x += 10
                add(x, x, pause=2 * SLOW, **options)
                x *= 2
            was_busy = not torch.cuda.current_stream().query()
        assert was_busy
        assert x.tolist() == [154] * 64


def test_tensors_are_type_checked_on_the_fast_path_too(torch, saxpy):
    x, y = torch.ones(8, device="cuda"), torch.nn.Parameter(torch.zeros(8, device="cuda"))
    for _ in range(2):
        saxpy(1.0, x, y, 8, total_threads=8)
    for wrong, error, words in [
        (x.double(), TypeError, "float32, got float64"),
        (x[::2], ValueError, "not contiguous"),
        (x.cpu(), TypeError, "on the host"),
        (x.to_sparse(), TypeError, "dense"),
    ]:
        with pytest.raises(error, match=f"argument 2.*{words}"):
            saxpy(1.0, wrong, y, 4, total_threads=4)
        with pytest.raises(error, match=f"argument 3.*{words}"):
            saxpy(1.0, x, wrong, 4, total_threads=4)
    assert y.tolist() == [2] * 8
    with pytest.raises(ValueError, match="resolve_conj"):
        dc.asarray(x.cfloat().conj())


def test_a_bound_launch_keeps_the_memory_that_a_tensor_lets_go(torch):
    x, y = (torch.ones(64, dtype=torch.int32, device="cuda") for _ in range(2))
    step = kernels.program()["slow_add"].bind(x, y, 1, 64, 0, total_threads=64)
    x.data = torch.zeros_like(x)
    others = [torch.zeros_like(x) for _ in range(8)]
    step()
    assert y.tolist() == [2] * 64 and not any(other.any() for other in others)
    assert dc.asarray(y[:1].expand(4)).is_readonly


def test_tensors_and_arrays_mix_and_cross_both_ways(torch, stream):
    x = stream.zeros(64, "int32")
    add(x, x, pause=SLOW)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        tensor = torch.from_dlpack(x)
        assert tensor.data_ptr() == x.ptr and tensor.tolist() == [1] * 64
        y = stream.zeros(64, "int32")
        add(tensor * 5, y)
        assert dc.stream_for(y, tensor).handle == side.cuda_stream == dc.Stream.from_foreign(side).handle
    assert (y.to_numpy() == 6).all()
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.complex64):
        source = torch.ones(3, 4, device="cuda").to(dtype).T
        back = torch.from_dlpack(dc.asarray(source))
        assert (back.data_ptr(), back.stride(), back.dtype) == (source.data_ptr(), source.stride(), dtype)
    assert stream.to_device(torch.ones(2, dtype=torch.bfloat16, requires_grad=True)).dtype.name == "bfloat16"


def test_torch_captures_our_launches_and_we_capture_its_work(torch, stream):
    x = torch.zeros(64, dtype=torch.int32, device="cuda")
    doomed = [stream.zeros(64, "int32"), stream.fork()]
    store(doomed[0], 1, stream=doomed[1])
    add(x, x, 0)
    with torch.cuda.graph(theirs := torch.cuda.CUDAGraph()):
        for _ in range(2):
            add(x, x)
        doomed.clear()
        gc.collect()
    x.mul_(1)
    with stream.capture() as ours, torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        add(x, x, pause=SLOW)
        x.mul_(10)
    for _ in range(2):
        theirs.replay()
        ours.launch()
    assert x.tolist() == [330] * 64


def test_cupy_arrays_cross_both_ways(cupy, stream):
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        x = cupy.zeros(64, "int32")
        for options in ({}, {"stream": stream}, {"stream": theirs}):
            x += 10
            add(x, x, pause=SLOW, **options)
            x *= 2
        assert x.tolist() == [154] * 64
        with pytest.raises(TypeError, match="int32, got float32"):
            store(x.astype("float32"), 1)
        for importer in (cupy.asarray, cupy.from_dlpack):
            ours = stream.zeros(64, "int32")
            add(ours, ours, pause=SLOW)
            view = importer(ours)
            assert view.data.ptr == ours.ptr
            del ours
            stream.zeros(64, "int32")
            assert view.tolist() == [1] * 64


def test_jax_arrays_are_read_only_and_cross_both_ways(jax, stream):
    x, y = jax.numpy.arange(64, dtype="int32") * 2, stream.zeros(64, "int32")
    add(x, y, pause=SLOW)
    with pytest.raises(ValueError, match="read-only"):
        store(x, 0)
    assert dc.asarray(x).ptr == x.unsafe_buffer_pointer()
    back = jax.numpy.from_dlpack(y)
    assert back.unsafe_buffer_pointer() == y.ptr
    np.testing.assert_array_equal(back + 1, np.arange(64) * 2 + 2)


def test_cuda_core_takes_our_stream_and_we_take_its(device, stream):
    core = pytest.importorskip("cuda.core")
    gpu = core.Device(0)
    gpu.set_current()
    assert int(gpu.create_stream(stream).handle) == stream.handle
    x = stream.zeros(64, "int32")
    kernels.add(x, x, pause=SLOW, stream=gpu.create_stream())
    assert (x.to_numpy() == 1).all()
