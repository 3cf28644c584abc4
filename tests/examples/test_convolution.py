"""The example package in examples/convolution."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynacuda as dc
from implicit_conv import compile_kernel, conv2d, reference

# images, (filters, rows, columns), options
CASES = [
    ((1, 1, 1, 8), (1, 1, 1), {}),
    ((2, 8, 8, 64), (64, 1, 1), {}),
    ((3, 14, 14, 64), (128, 3, 3), {"padding": 1}),
    ((2, 17, 23, 72), (136, 3, 2), {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1)}),
    ((5, 9, 31, 200), (77, 2, 5), {"stride": (1, 2), "padding": (4, 0), "dilation": (1, 3)}),
    ((70, 3, 2, 16), (250, 3, 3), {"padding": 1}),
    ((2, 40, 33, 8), (24, 7, 7), {"stride": 8, "padding": 3}),
    ((1, 1, 300, 8), (8, 1, 2), {"padding": (0, 127), "dilation": (1, 255)}),
    ((16, 56, 56, 64), (64, 3, 3), {"padding": 1}),
]
BEYOND_TMA = [
    ((2, 32, 32, 3), (64, 7, 7), {"stride": 2, "padding": 3}),
    ((3, 11, 7, 67), (129, 3, 1), {"padding": (2, 1), "dilation": 2}),
    ((2, 30, 30, 64), (8, 2, 2), {"stride": 9}),
    ((1, 2, 2, 64), (8, 1, 1), {"padding": (128, 0)}),
    ((1, 140, 2, 64), (8, 2, 1), {"dilation": 129}),
]
WAYS = list(itertools.product(["mma", "wgmma"], ["plain", "tma"]))


def operands(shape, filters):
    """Small integers, whose sums are exact in float32, so that the result must match to the last bit."""
    random = np.random.default_rng(0)
    return [random.integers(-3, 4, s).astype("float16") for s in (shape, (*filters, shape[3]), filters[0])]


def check(stream, shape, filters, options, **way):
    x, w, b = operands(shape, filters)
    expected = reference.conv2d(x, w, b, **options).astype("float16")
    room = stream.to_device(np.full(expected.size + 128, 7, "float16"))
    out = room[64:-64].reshape(expected.shape)
    conv2d(*map(stream.to_device, (x, w, b)), **options, **way, out=out)
    np.testing.assert_array_equal(out.to_numpy(), expected)
    assert (room[:64].to_numpy() == 7).all() and (room[-64:].to_numpy() == 7).all()


def require(stream, instruction, loader):
    major = stream.device.compute_capability[0]
    if major < (9 if loader == "tma" else 8) or (instruction == "wgmma" and major != 9):
        pytest.skip(f"this GPU lacks {instruction} or {loader}")


@st.composite
def problems(draw):
    def pair(least, most):
        return draw(st.tuples(st.integers(least, most), st.integers(least, most)))

    taps, options = pair(1, 4), {"stride": pair(1, 4), "padding": pair(0, 4), "dilation": pair(1, 3)}
    least = np.maximum((np.array(taps) - 1) * options["dilation"] + 1 - 2 * np.array(options["padding"]), 1)
    shape = draw(st.integers(1, 4)), *(least + pair(0, 14)).tolist(), 8 * draw(st.integers(1, 18))
    return shape, (draw(st.integers(1, 200)), *taps), options


def test_the_package_imports_without_cuda(python):
    code = "import implicit_conv, implicit_conv.reference"
    result = python(code, env={"PYTHONPATH": "examples/convolution", "DYNACUDA_DRIVER_PATH": "/nowhere"})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("tile_filters", [64, 128])
@pytest.mark.parametrize(
    ("arch", "variant"),
    [("sm_80", "vectors"), ("sm_80", "elements"), ("sm_90", "tma"), ("sm_90a", "vectors"), ("sm_90a", "tma")],
)
def test_the_kernels_compile_without_a_gpu(arch, variant, tile_filters):
    images = compile_kernel(arch, variant, tile_filters).signature.parameters[0]
    assert str(images) == ("CUtensorMap images" if variant == "tma" else "const __half *images")


def test_the_reference_gives_a_worked_example():
    x = np.arange(9).reshape(1, 3, 3, 1)
    w = np.array([1, 10, 100, 1000]).reshape(1, 2, 2, 1)
    out = reference.conv2d(x, w, np.array([0.5]), stride=(2, 1), padding=(1, 0), dilation=(1, 2))
    assert out.tolist() == [[[[2000.5]], [[3 + 50 + 600 + 8000 + 0.5]]]]


@settings(max_examples=30)
@given(problems())
def test_the_reference_agrees_with_pytorch(problem):
    torch = pytest.importorskip("torch")
    x, w, b = operands(*problem[:2])
    first = [torch.tensor(array).double().permute(0, 3, 1, 2) for array in (x, w)]
    expected = torch.conv2d(*first, torch.tensor(b).double(), **problem[2]).permute(0, 2, 3, 1)
    np.testing.assert_array_equal(reference.conv2d(x, w, b, **problem[2]), expected)


@pytest.mark.any_driver
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"images": ((1, 4, 4, 8), "float32")}, TypeError, "images must be float16"),
        ({"images": ((4, 4, 8), "float16")}, ValueError, "images are .batch"),
        ({"weights": ((2, 3, 3, 16), "float16")}, ValueError, "the same channels"),
        ({"weights": ((0, 3, 3, 8), "float16")}, ValueError, "only the batch may be empty"),
        ({"bias": ((3,), "float16")}, ValueError, r"bias must have the shape \(2,\)"),
        ({"out": ((1, 4, 4, 2), "float16")}, ValueError, r"out must have the shape \(1, 2, 2, 2\)"),
        ({"stride": 0}, ValueError, "stride is one integer or two"),
        ({"padding": [1, 1, 1]}, ValueError, "padding is one integer or two"),
        ({"padding": 2**20}, ValueError, "may exceed"),
        ({"dilation": 2}, ValueError, "spans 5 pixels, but the padded image only 4"),
        ({"loader": "fast"}, ValueError, "loader is 'plain'"),
        ({"instruction": "fma"}, ValueError, "instruction is 'mma'"),
    ],
)
def test_a_mistake_is_named(stream, change, error, message):
    given = {"images": ((1, 4, 4, 8), "float16"), "weights": ((2, 3, 3, 8), "float16"), **change}
    with pytest.raises(error, match=message):
        conv2d(**{name: stream.empty(*it) if isinstance(it, tuple) else it for name, it in given.items()})


@pytest.mark.any_driver
def test_out_may_not_overlap_an_input(stream):
    x = stream.empty((3, 4, 4, 8), "float16")
    with pytest.raises(ValueError, match="overlaps"):
        conv2d(x[:2], stream.empty((8, 1, 1, 8), "float16"), out=x[1:])


@pytest.mark.any_driver
def test_an_empty_batch_gives_an_empty_result(stream):
    out = conv2d(stream.empty((0, 4, 4, 64), "float16"), stream.empty((5, 3, 3, 64), "float16"))
    assert out.shape == (0, 2, 2, 5)


@pytest.mark.any_driver
@pytest.mark.parametrize(("shape", "filters", "options"), BEYOND_TMA)
def test_the_tma_loader_refuses_what_a_tensor_map_cannot_say(stream, shape, filters, options):
    with pytest.raises((ValueError, dc.UnsupportedError), match="use loader='plain'"):
        conv2d(*map(stream.to_device, operands(shape, filters)), **options, loader="tma")


@pytest.mark.gpu
@pytest.mark.parametrize(("instruction", "loader"), WAYS)
@pytest.mark.parametrize("case", CASES)
def test_it_equals_the_reference(stream, case, instruction, loader):
    require(stream, instruction, loader)
    check(stream, *case, instruction=instruction, loader=loader)


@pytest.mark.gpu
@pytest.mark.parametrize("instruction", ["mma", None])
@pytest.mark.parametrize("case", BEYOND_TMA)
def test_by_default_any_problem_finds_a_loader(stream, case, instruction):
    check(stream, *case, instruction=instruction)


@pytest.mark.gpu
@pytest.mark.parametrize(("instruction", "loader"), WAYS)
@settings(max_examples=30)
@given(problem=problems())
def test_random_problems_equal_the_reference(problem, instruction, loader):
    stream = dc.Device(0).default_stream
    require(stream, instruction, loader)
    check(stream, *problem, instruction=instruction, loader=loader)


@pytest.mark.gpu
def test_misaligned_and_strided_arrays_work(stream):
    x, w, _ = operands((2, 6, 5, 64), (16, 3, 3))
    shifted = stream.empty(x.size + 1, "float16")[1:].reshape(x.shape)
    shifted.copy_from(x)
    out = stream.empty(2 * 4 * 3 * 8 + 1, "float16")[1:].reshape(2, 4, 3, 8)
    conv2d(shifted, stream.to_device(w)[::2], out=out)
    np.testing.assert_array_equal(out.to_numpy(), reference.conv2d(x, w[::2]).astype("float16"))


@pytest.mark.gpu
def test_it_takes_pytorch_tensors_and_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(128, 96, 3, stride=2, padding=2, dilation=2).half().cuda()
    x = torch.randn(4, 128, 29, 30, device="cuda").half()
    arrays = x.permute(0, 2, 3, 1), layer.weight.permute(0, 2, 3, 1), layer.bias
    out = torch.from_dlpack(conv2d(*arrays, stride=2, padding=2, dilation=2))
    torch.testing.assert_close(out.permute(0, 3, 1, 2), layer(x), atol=2e-3, rtol=2e-3)
