"""Infinities, NaN, large values, tiny shapes and odd alignments, against PyTorch in float64."""

import itertools
import warnings

import numpy as np
import pytest

from dynacuda.safe import dnn
from dynacuda.safe.dnn import _calls, _pooling
from tests.safe.strided import LAYOUTS, values
from tests.safe.views import module_stream, place, wide

pytestmark = pytest.mark.gpu
TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-12}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCE)
ACTIVATIONS = ["relu", "sigmoid", "tanh", "elu"]
SPECIAL = [np.inf, -np.inf, np.nan]
gpu = module_stream("cudnn")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def sprinkled(rng, shape, dtype, share=0.2, among=SPECIAL):
    host = values(rng, shape, dtype)
    chosen = rng.random(shape) < share
    host[chosen] = rng.choice(among, chosen.sum()).astype(host.dtype)
    return host


def anywhere(gpu, rng, host):
    return place(gpu, host, rng.choice([*LAYOUTS, "second axis last"]))


def require_alike(result, expected, dtype, label):
    expected = np.asarray(expected.detach() if hasattr(expected, "detach") else expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        rounded = wide(expected.astype(result.dtype))
    expected = np.where(np.isinf(rounded), rounded, expected)
    np.testing.assert_allclose(
        wide(result), expected, rtol=0, atol=TOLERANCE[dtype] * scale, err_msg=str(label)
    )


@each_dtype
@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_activations(torch, gpu, rng, dtype, kind):
    numbers = [*SPECIAL, 0, 0.5, -0.5, 20, -20, 100, -100, 1000, -1000, 60000, -60000]
    x, dy = np.array(list(itertools.product(numbers, [*SPECIAL, 0, 1.5]))).T.astype(
        values(rng, 1, dtype).dtype
    )
    tensor = torch.tensor(wide(x), requires_grad=True)
    y = getattr(torch.nn.functional, kind)(tensor)
    result = dnn.activation(anywhere(gpu, rng, x), kind)
    expected = y.detach().numpy()
    np.testing.assert_allclose(wide(result), expected, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])
    # The gradient follows from the result as it was rounded.
    aten, gradient, rounded = torch.ops.aten, torch.tensor(wide(dy)), torch.tensor(wide(result))
    expected = {
        "relu": lambda: aten.threshold_backward(gradient, rounded, 0),
        "sigmoid": lambda: aten.sigmoid_backward(gradient, rounded),
        "tanh": lambda: aten.tanh_backward(gradient, rounded),
        "elu": lambda: aten.elu_backward(gradient.cuda(), 1, 1, 1, True, rounded.cuda()).cpu(),
    }[kind]().numpy()
    dx = wide(dnn.activation_backward(anywhere(gpu, rng, dy), anywhere(gpu, rng, x), result, kind))
    wrong = ~np.isclose(dx, expected, atol=2 * TOLERANCE[dtype], equal_nan=True)
    assert not wrong.any(), np.stack([wide(x), wide(dy), dx, expected], 1)[wrong].tolist()


@each_dtype
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax(torch, gpu, rng, dtype, log, axis):
    for length, among in itertools.product([1, 2, 5, 70, 1500], [[-np.inf], SPECIAL]):
        x = np.moveaxis(sprinkled(rng, (24, length), dtype, min(0.4, 1 / length), among), 1, axis).copy()
        np.moveaxis(x, axis, 1)[0] = -np.inf
        function = torch.log_softmax if log else torch.softmax
        result = dnn.softmax(anywhere(gpu, rng, x), axis=axis, log=log)
        require_alike(result, function(torch.tensor(wide(x)), axis), dtype, (length, among))
        dy = sprinkled(rng, x.shape, dtype, min(0.3, 0.3 / length))
        backward = torch._log_softmax_backward_data if log else torch._softmax_backward_data
        expected = backward(torch.tensor(wide(dy)), torch.tensor(wide(result)), axis, torch.float64)
        dx = dnn.softmax_backward(anywhere(gpu, rng, dy), result, axis=axis, log=log)
        require_alike(dx, expected, dtype, ("backward", length, among))


@each_dtype
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("is_in_place", [False, True])
def test_softmax_of_rows_that_an_attention_mask_hides(torch, gpu, rng, dtype, axis, is_in_place):
    lowest = torch.finfo(getattr(torch, dtype)).min
    for length in (1, 2, 33, 70, 1025, 5000):
        x = values(rng, (5, length), dtype)
        x[0], x[1], x[2], x[3, ::2] = lowest, lowest, -np.inf, lowest
        x[1, 1::3] = -np.inf
        x = np.moveaxis(x, 1, axis).copy()
        given = gpu.to_device(x)
        result = dnn.softmax(given, axis=axis, out=given if is_in_place else None)
        require_alike(result, torch.softmax(torch.tensor(wide(x)), axis), dtype, length)


REDUCTIONS = {
    **{name: getattr(np, name) for name in ("sum", "prod", "mean", "min", "max")},
    "abs_max": lambda x, axis: np.abs(x).max(axis),
    "norm1": lambda x, axis: np.abs(x).sum(axis),
    "norm2": lambda x, axis: np.sqrt(np.square(x).sum(axis)),
}


@each_dtype
@pytest.mark.parametrize("kind", REDUCTIONS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_reductions(gpu, rng, dtype, kind):
    cases = [
        ((1, 1, 2), (0,)),
        ((9, 2), (1,)),
        ((3, 4, 2), (0, 2)),
        ((5, 300), (1,)),
        ((2100, 3), (0,)),
        ((), ()),
    ]
    for (shape, axes), among in itertools.product(cases, [[np.inf], [-np.inf], SPECIAL]):
        x = sprinkled(rng, (*shape, 1), dtype, 0.6 / np.prod([shape[axis] for axis in axes]), among)[..., 0]
        if kind == "prod":  # So that only the special values leave the range.
            x = np.where(np.isfinite(wide(x)), np.sign(wide(x)), wide(x)).astype(x.dtype)
        result = dnn.reduce(anywhere(gpu, rng, x), kind, axis=axes)
        require_alike(result, REDUCTIONS[kind](wide(x), axes), dtype, (shape, among))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bits_are_summed_in_float32(gpu, dtype):
    ones = gpu.empty((1, 4096, 3, 3), dtype)
    ones.fill(1)
    assert wide(dnn.reduce(ones, "sum")) == 36864
    for last in (False, True):
        x = ones.transpose(0, 2, 3, 1).copy() if last else ones
        assert wide(dnn.convolution(x, x, channels_last=last)).item() == 36864


@each_dtype
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("name", ["max", "avg"])
@pytest.mark.parametrize("by", ["cudnn", "the kernels for large arrays"])
def test_pooling(torch, stream, rng, monkeypatch, dtype, axes, name, by):
    gpu = stream  # A used one would remember the other way.
    if by == "cudnn":
        monkeypatch.setattr(_pooling, "_FEW_READS", 0)
    else:
        monkeypatch.setattr(_calls, "SAFE_ELEMENTS", 0)
    for (window, stride, padding), (share, among) in itertools.product(
        [(1, 1, 0), (2, 2, 0), (3, 2, 1), (3, 1, 1), (2, 3, 1)], [(0.8, [-np.inf]), (0.1, SPECIAL)]
    ):
        x = sprinkled(rng, (2, rng.choice([1, 3, 8]), *rng.integers(3, 7, axes)), dtype, share, among)
        tensor = torch.tensor(wide(x), requires_grad=True)
        counts = {} if name == "max" else {"count_include_pad": bool(stride % 2)}
        y = getattr(torch.nn.functional, f"{name}_pool{axes}d")(tensor, window, stride, padding, **counts)
        dy = sprinkled(rng, tuple(y.shape), dtype, 0.05)
        (dx,) = torch.autograd.grad(y, tensor, torch.tensor(wide(dy)))
        options, label = {"stride": stride, "padding": padding}, (x.shape, window, stride, padding, among)
        options |= {"count_padding": counts["count_include_pad"]} if counts else {}
        on_gpu, gradient = anywhere(gpu, rng, x), anywhere(gpu, rng, dy)
        result = (dnn.max_pool if name == "max" else dnn.average_pool)(on_gpu, window, **options)
        require_alike(result, y, dtype, label)
        if name == "max":
            back = dnn.max_pool_backward(gradient, on_gpu, result, window, **options)
        else:
            back = dnn.average_pool_backward(gradient, x.shape, window, **options)
        require_alike(back, dx, dtype, ("backward", label))


CONVOLUTIONS = [
    ((8, 32, 1, 1), (64, 32, 1, 1)),
    ((1, 1, 1), (1, 1, 1)),
    ((2, 16, 3, 3), (8, 16, 3, 3)),
    ((2, 8, 9, 9), (16, 8, 3, 3)),
    ((1, 3, 2, 3, 2), (1, 3, 1, 2, 1)),
]


@each_dtype
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("inputs", ["finite", "nan", "infinite"])
def test_every_fused_convolution_gives_what_the_separate_steps_give(
    request, torch, gpu, rng, dtype, last, inputs
):
    if (dtype, inputs) == ("float16", "infinite"):
        reason = "some of cuDNN's float16 kernels give 0 for -inf, under PyTorch too"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    among = [np.nan] if inputs == "nan" else SPECIAL

    def moved(host):
        return np.moveaxis(host, 1, -1) if last else host

    for (x_shape, w_shape), scale in itertools.product(
        CONVOLUTIONS, [1, 100] if inputs == "finite" else [None]
    ):
        x = sprinkled(rng, x_shape, dtype, 0 if scale else 3 / np.prod(x_shape), among)
        w = (values(rng, w_shape, "float64") / np.prod(w_shape[1:]) ** 0.5).astype(x.dtype)
        bias = sprinkled(rng, w_shape[:1], dtype, 0 if scale else 0.2, among)
        bias = (wide(bias) * (scale or 1)).astype(x.dtype)
        plain = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")(
            torch.tensor(wide(x)), torch.tensor(wide(w))
        )
        operands = place(gpu, moved(x)), place(gpu, moved(w))
        for has_bias, kind in itertools.product([False, True], [None, *ACTIVATIONS]):
            y = plain + torch.tensor(wide(bias)).reshape(-1, *[1] * (x.ndim - 2)) if has_bias else plain
            y = getattr(torch.nn.functional, kind)(y) if kind else y
            on_gpu = place(gpu, bias, rng.choice(LAYOUTS)) if has_bias else None
            result = dnn.convolution(*operands, bias=on_gpu, activation=kind, channels_last=last)
            require_alike(result, moved(y.numpy()), dtype, (x_shape, scale, has_bias, kind))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_gradients_of_a_convolution_keep_a_special_value_where_it_belongs(torch, gpu, rng, dtype):
    x, w = values(rng, (2, 8, 9, 9), dtype), values(rng, (16, 8, 3, 3), dtype)
    dy = sprinkled(rng, (2, 16, 7, 7), dtype, 0.002)
    tensors = [torch.tensor(wide(host), requires_grad=True) for host in (x, w)]
    dx, dw = torch.autograd.grad(torch.nn.functional.conv2d(*tensors), tensors, torch.tensor(wide(dy)))
    x, w, dy = map(gpu.to_device, (x, w, dy))
    require_alike(dnn.convolution_backward_data(dy, w, x.shape), dx, dtype, "data")
    require_alike(dnn.convolution_backward_weights(dy, x, w.shape), dw, dtype, "weights")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_deterministic_gradients_have_the_same_bits_each_time(gpu, rng, dtype):
    x, dy = (gpu.to_device(values(rng, (32, 8, 40, 40), dtype)) for _ in range(2))
    w, options = gpu.to_device(values(rng, (8, 8, 3, 3), dtype)), {"padding": 1, "deterministic": True}
    for call in (
        lambda: dnn.convolution(x, w, **options),
        lambda: dnn.convolution_backward_data(dy, w, x.shape, **options),
        lambda: dnn.convolution_backward_weights(dy, x, w.shape, **options, autotune=True),
    ):
        assert len({call().to_numpy().tobytes() for _ in range(8)}) == 1


def test_a_float_is_no_stride_even_after_the_integer_was_one(gpu):
    x = gpu.zeros((1, 1, 4, 4), "float32")
    dnn.convolution(x, x[:, :, :1, :1].copy(), stride=2)
    with pytest.raises(TypeError, match="stride"):
        dnn.convolution(x, x[:, :, :1, :1].copy(), stride=2.0)
