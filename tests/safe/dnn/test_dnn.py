"""dynacuda.safe.dnn against PyTorch, which computes in float64 on the CPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynacuda.safe import dnn
from tests.safe.strided import values as normal
from tests.safe.views import (
    LAYOUTS,
    OUTS,
    SEEDS,
    assert_close,
    check,
    examples,
    module_stream,
    on_threads,
    place,
    reading,
    wide,
)

pytestmark = pytest.mark.gpu

TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-12}
ACTIVATIONS = ["relu", "sigmoid", "tanh", "elu"]
SHAPES = st.lists(st.sampled_from([3, 1, 2, 8, 5, 17, 0]), max_size=4).map(tuple)
each_dtype = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


gpu = module_stream("cudnn")


def differentiate(torch, function, hosts, rng):
    """`function`'s result, a random gradient for it, and the gradients of `hosts`."""
    inputs = [torch.tensor(wide(host), requires_grad=True) for host in hosts]
    y = function(*inputs)
    dy = normal(rng, tuple(y.shape), hosts[0].dtype)
    gradients = torch.autograd.grad(y, inputs, torch.tensor(wide(dy)))
    return y.detach().numpy(), dy, *(gradient.numpy() for gradient in gradients)


def moved(host, channels_last):
    return np.moveaxis(host, 1, -1) if channels_last else host


@st.composite
def convolutions(draw, axes):
    def each(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * axes))

    window, stride, padding, dilation = each(1, 3), each(1, 3), each(0, 2), each(1, 2)
    space = [
        max(d * (k - 1) + 1 - 2 * p, 1) + n
        for k, p, d, n in zip(window, padding, dilation, each(0, 7), strict=True)
    ]
    groups = draw(st.sampled_from([1, 2, 3]))
    channels, filters = draw(st.tuples(*[st.sampled_from([3, 8, 1, 16])] * 2))
    batch = draw(st.sampled_from([2, 1, 3, 5, 0]))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (batch, channels * groups, *space), (filters * groups, channels, *window), options


@each_dtype
@pytest.mark.parametrize("axes", [1, 2, 3])
@examples(5)
@given(data=st.data(), last=st.booleans(), layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS), out=OUTS, seed=SEEDS)
def test_convolution_and_its_gradients_match_pytorch(torch, gpu, dtype, axes, data, last, layouts, out, seed):
    x_shape, w_shape, options = data.draw(convolutions(axes))
    rng = np.random.default_rng(seed)
    x, w = normal(rng, x_shape, dtype), normal(rng, w_shape, dtype)
    reference = getattr(torch.nn.functional, f"conv{axes}d")
    y, dy, dx, dw = differentiate(torch, lambda x, w: reference(x, w, **options), [x, w], rng)
    x, w, y, dy, dx, dw = (moved(host, last) for host in (x, w, y, dy, dx, dw))
    options |= {"channels_last": last}
    with reading(gpu, (x, w, dy), layouts) as (gx, gw, gdy):
        check(dnn.convolution, (gx, gw), y, TOLERANCE[dtype], out, **options)
        check(dnn.convolution_backward_data, (gdy, gw, x.shape), dx, TOLERANCE[dtype], out, **options)
        check(dnn.convolution_backward_weights, (gdy, gx, w.shape), dw, TOLERANCE[dtype], out, **options)


@pytest.mark.parametrize(
    ("dtype", "x_shape", "w_shape", "last", "has_bias", "kind"),
    [
        ("float16", (2, 16, 9, 9), (32, 16, 3, 3), True, True, "relu"),
        ("float16", (2, 3, 7, 5), (5, 3, 3, 3), False, True, "tanh"),
        ("bfloat16", (2, 16, 11), (8, 16, 3), True, True, "elu"),
        ("bfloat16", (1, 3, 5, 5), (1, 3, 1, 1), False, True, None),
        ("float32", (2, 32, 9, 9), (16, 32, 3, 3), True, True, "relu"),
        ("float32", (3, 6, 4, 5, 3), (4, 3, 2, 2, 2), False, True, "sigmoid"),
        ("float32", (1, 2, 6), (3, 2, 2), False, False, "elu"),
        ("float64", (2, 3, 5, 5), (4, 3, 3, 3), True, True, "relu"),
        ("float64", (2, 3, 3, 4, 5), (7, 3, 1, 2, 3), True, True, None),
    ],
)
def test_bias_and_activation_match_pytorch(torch, gpu, dtype, x_shape, w_shape, last, has_bias, kind):
    rng, functional = np.random.default_rng(1), torch.nn.functional
    x, bias = normal(rng, x_shape, dtype), normal(rng, w_shape[0], dtype) if has_bias else None
    w = (normal(rng, w_shape, "float64") / np.prod(w_shape[1:]) ** 0.5).astype(dtype)
    options = {"padding": 1, "groups": x_shape[1] // w_shape[1]}
    tensors = [torch.tensor(wide(host)) for host in (x, w, bias) if host is not None]
    y = getattr(functional, f"conv{x.ndim - 2}d")(*tensors, **options)
    y = getattr(functional, kind)(y) if kind else y
    result = dnn.convolution(
        *(place(gpu, moved(host, last)) for host in (x, w)),
        bias=place(gpu, bias, "stepped") if has_bias else None,
        activation=kind,
        channels_last=last,
        **options,
    )
    assert result.is_contiguous
    assert_close(result, moved(y.numpy(), last), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_first_layer_which_has_engines_of_its_own_matches_pytorch(torch, gpu, dtype):
    rng = np.random.default_rng(0)
    x, w = normal(rng, (4, 3, 224, 224), dtype), normal(rng, (64, 3, 7, 7), dtype)
    y = torch.conv2d(torch.tensor(wide(x)), torch.tensor(wide(w)), stride=2, padding=3)
    arrays = [place(gpu, host, "second axis last") for host in (x, w)]
    check(dnn.convolution, arrays, y.numpy(), TOLERANCE[dtype], None, stride=2, padding=3)


def test_no_channels_leave_the_activated_bias(gpu):
    x, w = gpu.empty((2, 0, 4), "float32"), gpu.empty((3, 0, 2), "float32")
    y = dnn.convolution(x, w, bias=gpu.to_device([1, -2, 3], "float32"), activation="relu")
    assert_close(y, np.broadcast_to([[1], [0], [3]], (2, 3, 3)), 0)


@pytest.mark.parametrize("autotune", [False, True])
def test_float32_is_rounded_only_when_tf32_is_asked_for(gpu, autotune):
    x, w = (
        gpu.to_device(np.full(shape, 1 + 2**-12, "float32")) for shape in [(8, 32, 32, 64), (64, 3, 3, 64)]
    )
    exact = 576 * (1 + 2**-12) ** 2
    errors = [
        np.abs(
            wide(dnn.convolution(x, w, channels_last=True, tf32=tf32, autotune=autotune)) / exact - 1
        ).max()
        for tf32 in (False, True)
    ]
    assert errors[0] < 1e-5
    assert 1e-4 < errors[1] < 2e-3 or gpu.device.compute_capability < (8, 0)


@each_dtype
@pytest.mark.parametrize("kind", ["max", "average", "average of the inside"])
@examples(12)
@given(
    data=st.data(),
    axes=st.integers(1, 3),
    last=st.booleans(),
    layouts=st.tuples(LAYOUTS, LAYOUTS),
    out=OUTS,
    seed=SEEDS,
)
def test_pooling_and_its_gradient_match_pytorch(
    torch, gpu, dtype, kind, data, axes, last, layouts, out, seed
):
    window, stride, extra = (
        data.draw(st.tuples(*[st.integers(low, high)] * axes)) for low, high in [(1, 4), (1, 3), (0, 6)]
    )
    padding = tuple(data.draw(st.integers(0, length // 2)) for length in window)
    batch, channels = data.draw(st.sampled_from([2, 1, 3, 0])), data.draw(st.sampled_from([3, 1, 8]))
    rng = np.random.default_rng(seed)
    x = normal(rng, (batch, channels, *np.add(window, extra)), dtype)
    options = {"stride": stride, "padding": padding}
    counting = {} if kind == "max" else {"count_include_pad": kind == "average"}
    reference = getattr(torch.nn.functional, f"{'avg' if counting else 'max'}_pool{axes}d")
    y, dy, dx = differentiate(torch, lambda x: reference(x, window, **options, **counting), [x], rng)
    x, y, dy, dx = (moved(host, last) for host in (x, y, dy, dx))
    options |= {"channels_last": last} | ({"count_padding": kind == "average"} if counting else {})
    with reading(gpu, (x, dy), layouts) as (gx, gdy):
        if counting:
            check(dnn.average_pool, (gx, window), y, TOLERANCE[dtype], out, **options)
            check(dnn.average_pool_backward, (gdy, x.shape, window), dx, TOLERANCE[dtype], out, **options)
        else:
            gy = check(dnn.max_pool, (gx, window), y, 0, out, **options)
            check(dnn.max_pool_backward, (gdy, gx, gy, window), dx, TOLERANCE[dtype], out, **options)


def test_the_first_of_equal_maxima_gets_the_gradient(gpu):
    x = gpu.to_device(np.ones((1, 1, 2, 2), "float32"))
    y = dnn.max_pool(x, 2)
    assert_close(dnn.max_pool_backward(y, x, y, 2), [[[[1, 0], [0, 0]]]], 0)


@each_dtype
@pytest.mark.parametrize("kind", ACTIVATIONS)
@examples(8)
@given(shape=SHAPES, layouts=st.tuples(LAYOUTS, LAYOUTS), out=OUTS, seed=SEEDS)
def test_activations_and_their_gradients_match_pytorch(torch, gpu, dtype, kind, shape, layouts, out, seed):
    rng = np.random.default_rng(seed)
    x = normal(rng, shape, dtype)
    y, dy, dx = differentiate(torch, getattr(torch.nn.functional, kind), [x], rng)
    with reading(gpu, (x, dy), layouts) as (gx, gdy):
        gy = check(dnn.activation, (gx, kind), y, TOLERANCE[dtype], out)
        check(dnn.activation_backward, (gdy, gx, gy, kind), dx, TOLERANCE[dtype], out)


@each_dtype
@pytest.mark.parametrize("log", [False, True])
@examples(12)
@given(data=st.data(), shape=SHAPES.filter(len), layouts=st.tuples(LAYOUTS, LAYOUTS), out=OUTS, seed=SEEDS)
def test_softmax_and_its_gradient_match_pytorch(torch, gpu, dtype, log, data, shape, layouts, out, seed):
    rng, axis = np.random.default_rng(seed), data.draw(st.integers(-len(shape), len(shape) - 1))
    overflowing = 1000 if dtype == "float64" else 90
    x = (normal(rng, shape, "float64") + data.draw(st.sampled_from([0, overflowing]))).astype(dtype)
    y, dy, dx = differentiate(torch, lambda x: x.log_softmax(axis) if log else x.softmax(axis), [x], rng)
    with reading(gpu, (x, dy), layouts) as (gx, gdy):
        gy = check(dnn.softmax, (gx,), y, TOLERANCE[dtype], out, axis=axis, log=log)
        check(dnn.softmax_backward, (gdy, gy), dx, TOLERANCE[dtype], out, axis=axis, log=log)


REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "abs_max": lambda x, **options: np.abs(x).max(initial=0, **options),
    "norm1": lambda x, **options: np.abs(x).sum(**options),
    "norm2": lambda x, **options: np.sqrt(np.square(x).sum(**options)),
}


@each_dtype
@pytest.mark.parametrize("kind", REDUCTIONS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@examples(10)
@given(data=st.data(), shape=SHAPES, keepdims=st.booleans(), layout=LAYOUTS, out=OUTS, seed=SEEDS)
def test_reductions_match_numpy(gpu, dtype, kind, data, shape, keepdims, layout, out, seed):
    axis = data.draw(st.just(tuple(i for i in range(-len(shape), 0) if data.draw(st.booleans()))) | st.none())
    rng = np.random.default_rng(seed)
    x = normal(rng, shape, "float64")
    # The results must stay in float16's range.
    x = np.asarray(np.sign(x) * (1 + rng.normal(0, 0.002, shape)) if kind == "prod" else x / 2).astype(dtype)
    with reading(gpu, [x], [layout]) as (gx,):
        try:
            expected = REDUCTIONS[kind](wide(x), axis=axis, keepdims=keepdims)
        except ValueError:
            with pytest.raises(ValueError, match="of no elements"):
                dnn.reduce(gx, kind, axis=axis)
        else:
            check(dnn.reduce, (gx, kind), expected, TOLERANCE[dtype], out, axis=axis, keepdims=keepdims)


@pytest.mark.parametrize("ndim", [5, 8, 11])
def test_every_other_axis_can_be_reduced(gpu, ndim):
    x, axis = normal(np.random.default_rng(0), (2,) * ndim, "float32"), tuple(range(0, ndim, 2))
    assert_close(dnn.reduce(place(gpu, x), "sum", axis=axis), wide(x).sum(axis), TOLERANCE["float32"])


@pytest.mark.parametrize("shape", [(70001, 2, 3), (2, 70001, 3), (2, 3, 70001)])
@pytest.mark.parametrize("last", [False, True])
def test_an_axis_may_be_longer_than_a_grid_is_high(torch, gpu, shape, last):
    rng = np.random.default_rng(0)
    x, w = normal(rng, shape, "float64"), normal(rng, (2, shape[1], 2), "float64")
    gx, gw = (place(gpu, host, "second axis last" if last else "dense") for host in (x, w))
    assert_close(dnn.convolution(gx, gw), torch.conv1d(torch.tensor(x), torch.tensor(w)), 1e-12)
    y, dy, dx = differentiate(torch, lambda x: torch.max_pool1d(x, 2), [x], rng)
    gy = check(dnn.max_pool, (gx, 2), y, 0, None)
    assert_close(dnn.max_pool_backward(place(gpu, dy), gx, gy, 2), dx, 0)
    for axis in range(3):
        assert_close(dnn.softmax(gx, axis=axis), torch.tensor(x).softmax(axis), 1e-12)
        assert_close(dnn.reduce(gx, "sum", axis=axis), x.sum(axis), 1e-12)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_accumulated_in_float32(gpu, dtype):
    ones = gpu.to_device(np.ones((1, 8192, 1), dtype))
    assert_close(dnn.convolution(ones, ones), [[[8192]]], 0)
    assert_close(dnn.reduce(ones, "sum"), 8192, 0)
    assert_close(dnn.average_pool(ones.reshape(1, 1, -1), 8192), [[[1]]], 0)
    assert_close(wide(dnn.softmax(ones, axis=1)) * 8192, np.ones(ones.shape), 0)


def test_nan_passes_through(gpu):
    x = gpu.to_device([[[1, np.nan, -1, 2]]], "float32")
    assert_close(dnn.activation(x, "relu"), [[[1, np.nan, 0, 2]]], 0)
    assert_close(dnn.max_pool(x, 2), [[[np.nan, 2]]], 0)
    assert_close(dnn.reduce(x, "max"), np.nan, 0)


@pytest.mark.parametrize("padding", [1, [1, 1]])
def test_a_repeated_convolution_notices_new_addresses_and_aliasing(torch, gpu, padding):
    rng = np.random.default_rng(0)
    shape, w = (4, 8, 40, 40), normal(rng, (8, 8, 3, 3), "float16")
    for x_layout, out in [
        ("dense", "dense"),
        ("dense", "dense"),
        ("offset", "dense"),
        ("dense", "offset"),
        ("dense", None),
        ("dense", None),
    ]:
        x = normal(rng, shape, "float16")
        y, dy, dx, dw = differentiate(
            torch, lambda x, w: torch.conv2d(x, w, padding=1), [x, w], np.random.default_rng(1)
        )
        gx, gw, gdy = place(gpu, x, x_layout), place(gpu, w), place(gpu, dy)
        check(dnn.convolution, (gx, gw), y, 4e-3, out, padding=padding)
        check(dnn.convolution_backward_data, (gdy, gw, shape), dx, 4e-3, out, padding=padding)
        check(dnn.convolution_backward_weights, (gdy, gx, w.shape), dw, 4e-3, out, padding=padding)
    assert_close(dnn.convolution(gx, gw, padding=padding, out=gx), y, 4e-3)
    with pytest.raises(ValueError, match="read-only"):
        dnn.convolution(gx, gw, padding=padding, out=gdy.broadcast_to(shape))


def test_a_channels_last_tensor_gives_a_channels_last_result(torch):
    x, w = (torch.randn(shape).half() for shape in [(2, 8, 9, 7), (16, 8, 3, 3)])
    with torch.cuda.stream(torch.cuda.Stream()):
        y = dnn.convolution(*(each.cuda().to(memory_format=torch.channels_last) for each in (x, w)))
        pooled = torch.empty(2, 16, 3, 2, dtype=torch.half, device="cuda")
        dnn.max_pool(y, 2, out=pooled)
        pooled = pooled.cpu().numpy()
    assert y.transpose(0, 2, 3, 1).is_contiguous
    assert_close(pooled, torch.max_pool2d(torch.conv2d(x.double(), w.double()), 2), TOLERANCE["float16"])


def network(x, w, bias, **options):
    y = dnn.convolution(x, w, bias=bias, activation="relu", **options)
    y = dnn.softmax(dnn.activation(dnn.max_pool(y, 2), "tanh"), axis=1)
    return dnn.reduce(y, "norm2", axis=(2, 3))


def network_inputs(torch, seed):
    rng = np.random.default_rng(seed)
    hosts = [normal(rng, shape, "float32") / 2 for shape in [(2, 3, 8, 8), (4, 3, 3, 3), 4]]
    y = torch.conv2d(*(torch.tensor(wide(host)) for host in hosts)).relu()
    return hosts, torch.max_pool2d(y, 2).tanh().softmax(1).norm(dim=(2, 3))


@pytest.mark.parametrize("autotune", [False, True])
def test_a_streams_first_calls_can_be_captured(torch, stream, autotune):
    arrays = [place(stream, host) for host in network_inputs(torch, 0)[0]]
    with stream.capture() as graph:
        y = network(*arrays, autotune=autotune)
    for seed in (1, 2):
        hosts, expected = network_inputs(torch, seed)
        for array, host in zip(arrays, hosts, strict=True):
            array.copy_from(host)
        graph.launch()
        assert_close(y, expected, 1e-5)
        assert_close(network(*arrays, autotune=autotune), expected, 1e-5)


def test_threads_get_their_own_results(torch, stream):
    def work(stream, index):
        hosts, expected = network_inputs(torch, index)
        arrays = [place(stream, host) for host in hosts]
        for result in [network(*arrays) for _ in range(30)]:
            assert_close(result, expected, 1e-5)

    on_threads(stream, work)


def test_a_convolution_follows_more_addresses_than_it_remembers(gpu):
    x = gpu.to_device(np.arange(150 * 4, dtype="float32").reshape(150, 1, 1, 4))
    w, out = gpu.to_device(np.full((1, 1, 1), 2, "float32")), gpu.empty(x.shape, "float32")
    for rows in (range(150), reversed(range(150))):
        out.fill(-1)
        for row in rows:
            dnn.convolution(x[row], w, out=out[row])
        assert_close(out, 2 * x.to_numpy(), 0)


def test_repeated_calls_on_changing_tensors_match_pytorch(torch):
    torch.manual_seed(0)
    functional = torch.nn.functional
    for _ in range(4):
        x, w = (
            torch.randn(2, 4, 8, 8, dtype=torch.float64, device="cuda"),
            torch.randn(4, 4, 3, 3).double().cuda(),
        )
        for result, expected in [
            (dnn.activation(x, "tanh"), x.tanh()),
            (dnn.softmax(x), x.softmax(-1)),
            (dnn.reduce(x, "sum"), x.sum()),
            (dnn.reduce(x[:0], "prod", axis=0), x[:0].prod(0)),
            (dnn.max_pool(x, 2), functional.max_pool2d(x, 2)),
            (dnn.convolution(x, w), functional.conv2d(x, w)),
        ]:
            assert_close(result, expected.cpu().numpy(), 1e-12)
