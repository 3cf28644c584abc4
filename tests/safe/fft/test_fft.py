"""Fourier transforms on a real GPU, against NumPy in float64."""

import gc

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import fft
from tests.safe.strided import LAYOUTS, Placed, assert_close, exact, in_threads, pick, require_library, values

pytestmark = pytest.mark.gpu

REAL, COMPLEX = ["float32", "float64"], ["complex64", "complex128"]
CASES = [(kind, dtype) for kind in ("fft", "ifft", "irfft") for dtype in COMPLEX]
CASES += [("rfft", "float32"), ("rfft", "float64"), ("fft", "float32"), ("irfft", "float64")]
LENGTHS = (1, 2, 3, 8, 15, 16, 37)


@pytest.fixture(autouse=True)
def rng():
    require_library("cufft")
    return np.random.default_rng(0)


@pytest.mark.parametrize(("kind", "dtype"), CASES)
def test_generated_shapes_axes_and_layouts_equal_numpy(stream, kind, dtype):
    for seed in range(18):
        rng = np.random.default_rng(seed)
        shape = tuple(pick(rng, LENGTHS) for _ in range(rng.integers(1, 5)))
        count = rng.integers(1, min(len(shape), 3) + 1)
        axes = pick(rng, [range(-count, 0), range(count), rng.permutation(len(shape))[:count].tolist()])
        is_resized = seed % 3 == 0 or (kind == "irfft" and shape[axes[-1]] == 1)
        s = [pick(rng, LENGTHS) for _ in axes] if is_resized else None
        options = {"s": s, "axes": list(axes), "norm": pick(rng, [None, "backward", "ortho", "forward"])}
        host, layouts = values(rng, shape, dtype), [pick(rng, LAYOUTS) for _ in range(2)]
        print(seed, shape, options, layouts)
        x, expected = Placed(stream, host, layouts[0]), getattr(np.fft, kind + "n")(exact(host), **options)
        result = getattr(fft, kind + "n")(x.array, **options)
        assert result.is_contiguous
        assert np.finfo(result.dtype).dtype == np.finfo(dtype).dtype
        assert_close(result, expected)
        out = Placed(stream, values(rng, result.shape, result.dtype), layouts[1])
        assert getattr(fft, kind + "n")(x.array, **options, out=out.array) is out.array
        assert_close(out.array, expected)
        out.assert_neighbours_unchanged()
        x.assert_unchanged()


@pytest.mark.parametrize("name", [name for name in fft.__all__ if name != "Plan"])
def test_the_defaults_are_numpys(stream, rng, name):
    host = values(rng, (3, 8, 9), "float64" if name[0] == "r" else "complex128")
    assert_close(getattr(fft, name)(stream.to_device(host)), getattr(np.fft, name)(host))


@pytest.mark.parametrize("shape", [(1 << 20,), (3, 10_007), (300, 514)])
def test_large_real_transforms_leave_their_inputs_alone(stream, rng, shape):
    x = Placed(stream, values(rng, shape, "float32"))
    spectrum = fft.rfftn(x.array)
    before = spectrum.to_numpy()
    assert_close(fft.irfftn(spectrum, s=shape), x.array.to_numpy())
    x.assert_unchanged()
    assert np.array_equal(spectrum.to_numpy(), before)


def test_empty_input(stream):
    assert fft.rfft(stream.empty((0, 8), "float32")).shape == (0, 5)
    assert fft.Plan((0, 8), "complex64", axes=[1])(stream.empty((0, 8), "complex64")).shape == (0, 8)
    assert_close(fft.fft(stream.empty((2, 0), "float32"), n=4), np.zeros((2, 4)))


def test_out_may_overlap_the_input(stream, rng):
    host = values(rng, (65, 4096), "complex128")
    x = stream.to_device(host)
    assert_close(fft.fft(x, out=x), np.fft.fft(host))
    assert_close(fft.ifft(x[:-1], out=x[1:]), host[:-1])
    x.copy_from(host)
    assert_close(fft.fft(x, axis=0, out=x), np.fft.fft(host, axis=0))


def test_threads_share_a_plan_and_a_stream(device, stream):
    with fft.Plan((4, 10_007), "float64", kind="rfft", axes=[1], norm="ortho") as plan:

        def work(seed):
            host, own = values(np.random.default_rng(seed), (4, 10_007), "float64"), device.create_stream()
            x, expected = own.to_device(host), np.fft.rfft(host, norm="ortho")
            for result in [
                f(x) for _ in range(10) for f in (plan, lambda x: fft.rfft(x, norm="ortho", stream=stream))
            ]:
                assert_close(result, expected)

        in_threads(work)
        with pytest.raises(ValueError, match="plan is for the shape"):
            plan(stream.empty(4, "float64"))
        with pytest.raises(TypeError, match="plan is for float64"):
            plan(stream.empty((4, 10_007), "float32"))
    with pytest.raises(dc.ClosedError):
        plan(stream.empty((4, 10_007), "float64"))


@pytest.mark.parametrize("n", [256, 127 * 3, 1 << 17])
def test_a_graph_outlives_the_plans_that_were_made_in_its_capture(device, stream, rng, n):
    x = stream.empty((2, n), "float32")
    with stream.capture() as graph:
        spectrum = fft.rfft(x)
        with fft.Plan(spectrum.shape, "complex64", kind="irfft", s=[n], stream=stream) as plan:
            back = plan(spectrum)
    gc.collect()
    device.synchronize()
    for _ in range(2):
        host = values(rng, x.shape, "float32")
        x.copy_from(host)
        graph.launch()
        assert_close(spectrum, np.fft.rfft(exact(host)))
        assert_close(back, host)


def test_a_large_prime_length_must_be_planned_before_a_capture(stream, rng):
    host = values(rng, 1009, "complex64")
    x = stream.to_device(host)
    fft.fft(x)
    with stream.capture() as graph:
        result = fft.fft(x)
        with pytest.raises(dc.UnsupportedError, match="Before the capture"):
            fft.fft(x[:131])
    graph.launch()
    assert_close(result, np.fft.fft(exact(host)))


def test_cupy_arrays_are_used_in_place(rng):
    cupy = pytest.importorskip("cupy")
    host = values(rng, (6, 10), "float64")
    out = cupy.zeros((10, 4), "complex128")
    fft.rfft(cupy.asarray(host).T, out=out)
    assert_close(out.get(), np.fft.rfft(host.T))


def test_repeated_transforms_of_changing_tensors_equal_numpy(rng):
    torch = pytest.importorskip("torch")
    for _ in range(4):
        host = values(rng, (3, 16), "complex128")
        x = torch.tensor(host, device="cuda")
        assert_close(fft.irfft(x), np.fft.irfft(host))
        fft.fft(x, out=x)
        assert_close(x.cpu().numpy(), np.fft.fft(host))
