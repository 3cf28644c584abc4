"""The example package in examples/pooling."""

import dataclasses

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import dynacuda as dc
from nhwc_pooling import (
    AdaptiveAverage,
    Average,
    Max,
    backward,
    compile_kernels,
    forward,
    output_shape,
    reference,
)

TOLERANCES = {"float16": {"rtol": 1e-3, "atol": 1e-4}, "float32": {"rtol": 1e-5, "atol": 1e-5}}
CASES = [
    (Max(3, stride=2, padding=1), (3, 56, 56, 64)),
    (Max((3, 2), stride=(2, 3), padding=1, dilation=(2, 3), ceil_mode=True), (2, 14, 17, 5)),
    (Average(3, stride=2, padding=1, ceil_mode=True), (2, 10, 12, 24)),
    (Average(3, stride=1, padding=1, count_include_pad=False), (40, 16, 16, 128)),
    (Average(3, stride=1, padding=1), (2, 35, 35, 16)),
    (Average(2, divisor_override=-3), (1, 5, 4, 3)),
    (AdaptiveAverage(1), (3, 70, 9, 40)),
    (AdaptiveAverage((7, 11)), (2, 20, 4, 8)),
]


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@st.composite
def problems(draw):
    shape = draw(st.integers(1, 3)), *draw(pairs(1, 15)), draw(st.sampled_from([1, 3, 4, 8, 24]))
    kind = draw(st.sampled_from([Max, Average, AdaptiveAverage]))
    if kind is AdaptiveAverage:
        return kind(draw(pairs(1, 9))), shape
    taps = draw(pairs(1, 4))
    options = {
        "stride": draw(st.none() | pairs(1, 4)),
        "padding": tuple(draw(st.integers(0, length // 2)) for length in taps),
        "ceil_mode": draw(st.booleans()),
    }
    if kind is Max:
        options["dilation"] = draw(pairs(1, 3))
    else:
        options["count_include_pad"] = draw(st.booleans())
        options["divisor_override"] = draw(st.sampled_from([None, None, 5]))
    spans = (np.array(taps) - 1) * options.get("dilation", 1) + 1
    least = spans - 2 * np.array(options["padding"])
    return kind(taps, **options), (shape[0], *np.maximum(shape[1:3], least).tolist(), shape[3])


def values(shape, dtype):
    """Few enough that windows hold ties."""
    return (np.random.default_rng(0).integers(-8, 9, shape) / 4).astype(dtype)


def pytorch_pool(torch, pooling, x):
    name = {Max: "max_pool2d", Average: "avg_pool2d", AdaptiveAverage: "adaptive_avg_pool2d"}[type(pooling)]
    options = {key: value for key, value in dataclasses.asdict(pooling).items() if value is not None}
    if isinstance(pooling, Max):
        return torch.nn.functional.max_pool2d(x, **options, return_indices=True)
    return getattr(torch.nn.functional, name)(x, **options), None


def check(stream, pooling, x):
    shape = output_shape(pooling, x.shape)
    indices, expected = None, None
    if isinstance(pooling, Max):
        indices, expected = stream.empty(shape, "int32"), reference.max_indices(pooling, x)
    out = forward(pooling, stream.to_device(x), indices=indices)
    np.testing.assert_allclose(out.to_numpy(), reference.forward(pooling, x), **TOLERANCES[x.dtype.name])
    if indices is not None:
        np.testing.assert_array_equal(indices.to_numpy(), expected)
    gradient = values(shape, x.dtype)
    np.testing.assert_allclose(
        backward(pooling, stream.to_device(gradient), x.shape, indices=indices).to_numpy(),
        reference.backward(pooling, gradient, x.shape, indices=expected),
        **TOLERANCES[x.dtype.name],
    )


def test_the_package_imports_without_cuda_or_pytorch(python):
    code = "import sys; sys.modules['torch'] = None; import nhwc_pooling, nhwc_pooling.reference"
    result = python(code, env={"PYTHONPATH": "examples/pooling", "DYNACUDA_DRIVER_PATH": "/nowhere"})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("dtype", "lanes"), [("float16", 8), ("float16", 1), ("float32", 4), ("float32", 1)])
def test_the_kernels_compile_without_a_gpu(dtype, lanes):
    kernels = compile_kernels("sm_80", dtype, lanes).values()
    assert [kernel.signature.parameters[0].type.target.dtype for kernel in kernels] == [dtype] * 4


def test_the_reference_gives_worked_examples():
    x = np.array([[1, 5, 2], [5, 0, 3], [4, 8, 6]], "float32").reshape(1, 3, 3, 1)
    ragged = Max(2, ceil_mode=True)
    assert reference.forward(ragged, x).ravel().tolist() == [5, 3, 8, 6]
    indices = reference.max_indices(ragged, x)
    assert indices.ravel().tolist() == [1, 5, 7, 8]
    ones = np.ones((1, 2, 2, 1))
    assert np.flatnonzero(reference.backward(ragged, ones, x.shape, indices=indices)).tolist() == [1, 5, 7, 8]
    assert reference.forward(Average(2, padding=1), x).ravel().tolist() == [0.25, 1.75, 2.25, 4.25]
    assert reference.forward(AdaptiveAverage(2), x).ravel().tolist() == [2.75, 2.5, 4.25, 4.25]
    assert (4 * reference.backward(AdaptiveAverage(2), ones, x.shape)).ravel().tolist() == [
        1,
        2,
        1,
        2,
        4,
        2,
        1,
        2,
        1,
    ]


@settings(max_examples=200)
@given(problems())
def test_the_reference_agrees_with_pytorch(problem):
    torch = pytest.importorskip("torch")
    pooling, shape = problem
    x = values(shape, "float64")
    indices = reference.max_indices(pooling, x) if isinstance(pooling, Max) else None
    assume(
        indices is None or indices.min() >= 0
    )  # For a window of only padding, PyTorch's index is arbitrary.
    tensor = torch.tensor(x, requires_grad=True)
    out, their_indices = pytorch_pool(torch, pooling, tensor.permute(0, 3, 1, 2))
    out = out.permute(0, 2, 3, 1)
    np.testing.assert_allclose(reference.forward(pooling, x), out.detach(), atol=1e-12)
    if indices is not None:
        np.testing.assert_array_equal(indices, their_indices.permute(0, 2, 3, 1))
    gradient = values(out.shape, "float64")
    out.backward(torch.tensor(gradient))
    np.testing.assert_allclose(
        reference.backward(pooling, gradient, shape, indices=indices), tensor.grad, atol=1e-12
    )


@pytest.mark.parametrize(
    ("pooling", "shape", "message"),
    [
        (Max(2), (4, 4, 8), "images are .batch"),
        (Max(2), (1, 0, 4, 8), "only the batch may be 0"),
        (Max(0), (1, 4, 4, 8), "kernel_size is an integer or a tuple of two"),
        (Max(2, stride=(1, 1, 1)), (1, 4, 4, 8), "stride is an integer or a tuple of two"),
        (Max(2, padding=2), (1, 4, 4, 8), "at most half of kernel_size"),
        (Max(3, dilation=2), (1, 4, 4, 8), "spans 5 pixels, but the padded image only 4"),
        (Max(2, stride=2**31), (1, 4, 4, 8), "may add up to at most"),
        (Average(2, divisor_override=0), (1, 4, 4, 8), "other than 0"),
        (AdaptiveAverage((2**16, 1)), (1, 2**15, 1, 1), "length times the output's"),
        (AdaptiveAverage(1), (2**11, 2**10, 2**10, 1), "split the batch"),
    ],
)
def test_an_impossible_window_is_named(pooling, shape, message):
    with pytest.raises(ValueError, match=message):
        output_shape(pooling, shape)


@pytest.mark.any_driver
def test_a_wrong_array_is_named(stream):
    x, y = stream.empty((1, 4, 4, 8), "float32"), stream.empty((1, 2, 2, 8), "float32")
    with pytest.raises(TypeError, match="images must be float16 or float32, not int32"):
        forward(Max(2), x.view("int32"))
    with pytest.raises(TypeError, match="indices must be int32"):
        forward(Max(2), x, indices=y)
    with pytest.raises(ValueError, match="only Max has indices"):
        forward(Average(2), x, indices=y.view("int32"))
    with pytest.raises(ValueError, match=r"out must have the shape \(1, 1, 1, 8\)"):
        forward(Max(4), x, out=y)
    with pytest.raises(ValueError, match="must not overlap"):
        forward(Average(3, stride=1, padding=1), x, out=x)
    with pytest.raises(ValueError, match="gradient must have the shape"):
        backward(Average(2), x, x.shape)
    with pytest.raises(ValueError, match="needs the indices"):
        backward(Max(2), y, x.shape)


@pytest.mark.any_driver
@pytest.mark.parametrize("pooling", [Max(2), Average(2)])
def test_an_empty_batch_gives_an_empty_result(stream, pooling):
    assert forward(pooling, stream.empty((0, 4, 4, 8), "float16")).shape == (0, 2, 2, 8)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("pooling", "shape"), CASES)
def test_both_passes_equal_the_reference(stream, pooling, shape, dtype):
    check(stream, pooling, values(shape, dtype))


@pytest.mark.gpu
@settings(max_examples=250)
@given(problems(), st.sampled_from(list(TOLERANCES)))
def test_random_problems_equal_the_reference(problem, dtype):
    check(dc.Device(0).default_stream, problem[0], values(problem[1], dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_max_handles_nan_infinity_and_windows_of_only_padding(stream, dtype):
    x = np.random.default_rng(0).choice([np.nan, np.inf, 1, *[-np.inf] * 5], (2, 9, 9, 8)).astype(dtype)
    check(stream, Max(2, stride=1, padding=1), x)
    check(stream, Max(2, padding=1, dilation=2), x[:, :1])


@pytest.mark.gpu
def test_misaligned_and_strided_arrays_work_and_their_neighbours_stay(stream):
    x, room = values((2, 6, 12, 8), "float16"), stream.zeros(2 * 3 * 3 * 8 + 2, "float16")
    forward(Max(2), stream.to_device(x)[:, :, ::2], out=room[1:-1].reshape(2, 3, 3, 8))
    assert room.to_numpy().tolist() == [0, *reference.forward(Max(2), x[:, :, ::2]).flat, 0]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "layout"), [("float16", "channels_last"), ("float32", "contiguous_format")]
)
@pytest.mark.parametrize(("pooling", "shape"), CASES)
def test_autograd_agrees_with_pytorch_on_a_side_stream(pooling, shape, dtype, layout):
    torch = pytest.importorskip("torch")
    from nhwc_pooling.autograd import Pool, pool

    host = torch.tensor(values(shape, dtype)).permute(0, 3, 1, 2)
    exact = host.double().requires_grad_()
    expected, indices = pytorch_pool(torch, pooling, exact)
    gradient = torch.tensor(values(expected.shape, dtype))
    (2 * expected).backward(gradient.double())
    with torch.cuda.stream(torch.cuda.Stream()):
        x = host.cuda().contiguous(memory_format=getattr(torch, layout)).requires_grad_()
        out = pool(pooling, x)
        assert out.is_contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(out.cpu().double(), expected, **TOLERANCES[dtype])
        out.mul_(2).backward(gradient.cuda())
        torch.testing.assert_close(x.grad.cpu().double(), exact.grad, **TOLERANCES[dtype])
        if indices is not None:
            assert Pool.apply(pooling, x, True)[1].cpu().long().equal(indices)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "pooling", [Max(3, stride=2), Average(2, divisor_override=3), AdaptiveAverage((2, 3))]
)
def test_it_compiles_into_one_graph(pooling):
    torch = pytest.importorskip("torch")
    from nhwc_pooling.autograd import pool

    torch.compiler.reset()
    x = torch.randn(2, 8, 9, 9, device="cuda", requires_grad=True)
    out = torch.compile(lambda x: pool(pooling, x) * 2, fullgraph=True, backend="aot_eager")(x)
    expected = pytorch_pool(torch, pooling, x)[0] * 2
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(*[torch.autograd.grad(each.sum(), x) for each in (out, expected)])


@pytest.mark.gpu
def test_a_second_derivative_is_refused_rather_than_wrong():
    torch = pytest.importorskip("torch")
    from nhwc_pooling.autograd import pool

    x = torch.ones(1, 8, 4, 4, device="cuda", requires_grad=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(pool(Average(2), x).square().sum(), x, create_graph=True)
