"""Matrix products on a real GPU, against NumPy in float64."""

import gc
import math

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import blas
from dynacuda.safe._wrapping._routine import Routine
from dynacuda.safe.blas import _grouped
from dynacuda.sys import OUT, cublas, driver
from tests.safe.strided import LAYOUTS, Placed, assert_close, exact, in_threads, pick, values

pytestmark = pytest.mark.gpu

FLOATS = ["float16", "bfloat16", "float32", "float64"]
PAIRS = [(name, name) for name in (*FLOATS, "complex64", "complex128", "int8", "float8_e4m3fn")]
PAIRS += [("float8_e4m3fn", "float8_e5m2"), ("float8_e5m2", "float8_e4m3fn")]
LENGTHS = (0, 1, 1, 2, 3, 7, 16, 16, 33, 64, 130)
BATCHES = [((), ())] * 4 + [
    ((3,), (3,)),
    ((3,), ()),
    ((), (2,)),
    ((2, 1), (3,)),
    ((2, 3), (2, 3)),
    ((0,), (1,)),
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def require(device, dtype):
    if device.compute_capability < (
        (8, 9) if "float8" in dtype else (8, 0) if dtype == "bfloat16" else (0, 0)
    ):
        pytest.skip(f"this GPU cannot multiply {dtype}")


def shapes(rng):
    m, n, k = (pick(rng, LENGTHS) for _ in range(3))
    left, right = pick(rng, BATCHES)
    return (k,) if rng.random() < 0.1 else (*left, m, k), (k,) if rng.random() < 0.1 else (*right, k, n)


def pair(stream, rng, m=48, k=40, n=24, dtype="float32"):
    a, b = values(rng, (m, k), dtype), values(rng, (k, n), dtype)
    return stream.to_device(a), stream.to_device(b), exact(a) @ exact(b)


@pytest.mark.parametrize("dtypes", PAIRS, ids="-".join)
def test_generated_shapes_and_layouts_equal_numpy(stream, dtypes):
    require(stream.device, dtypes[0])
    for seed in range(36):
        rng = np.random.default_rng(seed)
        hosts = [values(rng, shape, dtype) for shape, dtype in zip(shapes(rng), dtypes, strict=True)]
        layouts = [pick(rng, LAYOUTS) for _ in range(3)]
        print(seed, [host.shape for host in hosts], layouts)
        a, b = (Placed(stream, host, layout) for host, layout in zip(hosts, layouts, strict=False))
        expected = exact(hosts[0]) @ exact(hosts[1])
        for _ in range(2):  # A repeated call takes a shorter path.
            result = blas.matmul(a.array, b.array)
            assert result.is_contiguous
            assert_close(result, expected)
        old = values(rng, result.shape, result.dtype)
        out = Placed(stream, old, layouts[2])
        alpha, beta = {"i": (1, 1), "c": (0.5 - 1j, 2j)}.get(old.dtype.kind, (0.5, -2))
        assert blas.matmul(a.array, b.array, alpha=alpha, beta=beta, out=out.array) is out.array
        assert_close(out.array, alpha * expected + beta * exact(old))
        out.assert_neighbours_unchanged()
        a.assert_unchanged()
        b.assert_unchanged()


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
@pytest.mark.parametrize("dtype", [*FLOATS, "float8_e4m3fn"])
def test_bias_and_activation_follow_the_product(stream, dtype, activation):
    require(stream.device, dtype)
    result_dtype = "bfloat16" if "float8" in dtype else dtype
    for seed in range(12):
        rng = np.random.default_rng(seed)
        a, b = (values(rng, shape, dtype) for shape in shapes(rng))
        bias = values(rng, b.shape[-1] if b.ndim > 1 else 1, result_dtype)
        has_bias = activation is None or seed % 3 > 0
        x = exact(a) @ exact(b) / 4
        old = values(rng, np.shape(x), result_dtype)
        x = x + exact(old) + has_bias * exact(bias if b.ndim > 1 else bias.reshape(()))
        gelu = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        layouts = [pick(rng, LAYOUTS) for _ in range(4)]
        print(seed, a.shape, b.shape, layouts)
        left, right, shift, out = map(Placed, [stream] * 4, (a, b, bias, old), layouts)
        options = {"bias": shift.array if has_bias else None, "activation": activation}
        blas.matmul(left.array, right.array, alpha=0.25, beta=1, **options, out=out.array)
        tolerance = 1e-4 if activation == "gelu" and old.itemsize > 2 else None
        assert_close(out.array, {None: x, "relu": np.maximum(x, 0), "gelu": gelu}[activation], tolerance)
        out.assert_neighbours_unchanged()


@pytest.mark.parametrize(
    ("dtype", "wanted", "bias_dtype", "tolerance"),
    [
        ("float16", "float32", "float32", 1e-5),
        ("bfloat16", "float32", "float32", 1e-5),
        ("float8_e4m3fn", "float32", "bfloat16", 2e-3),
        ("float8_e4m3fn", "float16", "float16", 2e-3),
    ],
)
@pytest.mark.parametrize("has_bias", [False, True])
def test_the_result_can_have_another_dtype(stream, rng, dtype, wanted, bias_dtype, tolerance, has_bias):
    require(stream.device, dtype)
    a, b, expected = pair(stream, rng, dtype=dtype)
    bias = values(rng, 24, bias_dtype)
    result = blas.matmul(a, b, dtype=wanted, bias=stream.to_device(bias) if has_bias else None)
    assert result.dtype == wanted
    assert_close(result, expected + has_bias * exact(bias), tolerance)


def test_padded_transposed_and_column_major_inputs_are_not_copied(stream, rng, monkeypatch):
    wide, right = values(rng, (64, 1792), "float32"), values(rng, (96, 256), "float32")
    padded, transposed = stream.to_device(wide)[:, 513:769], stream.to_device(right).T
    column_major = stream.to_device(wide[:, 513:769].T.copy()).T
    monkeypatch.setattr(Routine, "copy", lambda *_: pytest.fail("an operand was copied"))
    monkeypatch.setattr(dc.Array, "copy", lambda *_, **__: pytest.fail("an operand was copied"))
    for a in (padded, column_major):
        assert_close(blas.matmul(a, transposed), exact(wide[:, 513:769]) @ exact(right).T)


@pytest.mark.parametrize("shape", [(), (7,), (5, 1), (5, 7), (3, 1, 7)])
def test_broadcast_inputs_are_right(stream, rng, shape):
    small, b = values(rng, shape, "float64"), values(rng, (7, 4), "float64")
    a = stream.to_device(small).broadcast_to((3, 5, 7))
    expected = np.broadcast_to(small, a.shape) @ b
    assert_close(blas.matmul(a, stream.to_device(b)), expected)
    assert_close(blas.matmul(stream.to_device(b).T, a.transpose(0, 2, 1)), expected.transpose(0, 2, 1))


def test_float32_has_full_precision_unless_tf32_is_asked_for(stream, rng):
    a, b, expected = pair(stream, rng, 512, 512, 512)
    assert_close(blas.matmul(a, b), expected, 2e-6)
    fast = blas.matmul(a, b, tf32=True)
    assert_close(fast, expected, 2e-3)
    if stream.device.compute_capability >= (8, 0):
        with pytest.raises(AssertionError):
            assert_close(fast, expected, 2e-5)
    assert_close(blas.matmul(a, b), expected, 2e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "sizes", [(70_000, 2, 3, 2), (70_000, 1, 5, 1), (2, 8, 50_000, 8), (1, 3_000_000, 2, 2)]
)
def test_long_batches_and_axes(stream, rng, sizes, dtype):
    batch, m, k, n = sizes
    a, b = values(rng, (batch, m, k), dtype), values(rng, (batch, k, n), dtype)
    assert_close(blas.matmul(stream.to_device(a), stream.to_device(b)), exact(a) @ exact(b))


def test_out_may_be_an_input(stream, rng):
    host = values(rng, (300, 300), "float64")
    a = stream.to_device(host)
    assert_close(blas.matmul(a, a.T, beta=1, out=a), host @ host.T + host)
    # The layouts repeat, and only the addresses tell whether the arrays overlap.
    tall, b = values(rng, (4096, 512), "float64"), values(rng, (512, 512), "float64")
    for start, end in [(0, 2048), (0, 2048), (0, 1024), (1024, 0), (0, 0)]:
        x = stream.to_device(tall)
        result = blas.matmul(x[start : start + 2048], stream.to_device(b), out=x[end : end + 2048])
        assert_close(result, tall[start : start + 2048] @ b)


def test_beta_zero_ignores_what_out_holds(stream, rng):
    a, b, expected = pair(stream, rng)
    assert_close(
        blas.matmul(a, b, out=stream.to_device(np.full(expected.shape, np.nan, "float32"))), expected
    )


def test_gemv(stream, rng):
    a, x, y = (values(rng, shape, "float64") for shape in [(33, 7), 7, 33])
    result = blas.gemv(stream.to_device(a), stream.to_device(x), alpha=2, beta=3, out=stream.to_device(y))
    assert_close(result, 2 * a @ x + 3 * y)


@pytest.mark.parametrize("autotune", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float8_e4m3fn"])
def test_a_plan_is_reused_with_new_arrays_layouts_and_streams(device, stream, rng, dtype, autotune):
    require(device, dtype)
    a, b, _ = pair(stream, rng, 128, 2048, 96, dtype)
    out = Placed(stream, values(rng, (128, 96), "bfloat16" if "float8" in dtype else dtype))
    with blas.MatmulPlan(
        a, b, bias=out.array[0].copy(), activation="relu", autotune=autotune, out=out.array
    ) as plan:
        out.assert_unchanged()
        for layout, on in [
            ("dense", None),
            ("dense", device.create_stream()),
            ("offset", None),
            ("columns", None),
        ]:
            host, bias = values(rng, a.shape, dtype), values(rng, 96, out.array.dtype)
            result = plan(
                Placed(stream, host, layout).array, b, alpha=2, bias=stream.to_device(bias), stream=on
            )
            assert_close(result, np.maximum(2 * exact(host) @ exact(b.to_numpy()) + exact(bias), 0))
        with pytest.raises(ValueError, match=r"plan's a is .*\[128, 2048\], not .*\[64, 2048\]"):
            plan(a[:64], b, bias=out.array[0])
        with pytest.raises(ValueError, match=r"plan's bias is .*, not None"):
            plan(a, b)
        with pytest.raises(TypeError, match="plan's b"):
            plan(a, stream.empty(b.shape, "float64"), bias=out.array[0])
    with pytest.raises(dc.ClosedError):
        plan(a, b)


@pytest.mark.parametrize("dtype", [*FLOATS, "complex64", "int8"])
def test_grouped_products_of_different_sizes(stream, dtype, monkeypatch):
    require(stream.device, dtype)
    fused, calls = _grouped._fused, []
    monkeypatch.setattr(_grouped, "_fused", lambda *arguments: calls.append(1) or fused(*arguments))
    for seed in range(8):
        rng = np.random.default_rng(seed)
        layouts = LAYOUTS if seed % 4 == 0 else ("dense", "padded", "columns")
        sizes = [[pick(rng, LENGTHS[seed % 2 :]) for _ in range(3)] for _ in range(4)]
        print(seed, sizes)
        hosts = [(values(rng, (m, k), dtype), values(rng, (k, n), dtype)) for m, k, n in sizes]
        a, b = ([Placed(stream, host[i], pick(rng, layouts)).array for host in hosts] for i in range(2))
        results = blas.grouped_matmul(a, b)
        blas.grouped_matmul(a, b, beta=1, out=results)
        for result, (x, y) in zip(results, hosts, strict=True):
            assert_close(result, 2 * exact(x) @ exact(y))
    can_fuse = cublas.has("cublasGemmGroupedBatchedEx") and stream.device.compute_capability >= (8, 0)
    assert bool(calls) == (dtype in FLOATS and can_fuse)


def test_a_grouped_product_sees_the_results_before_it(stream, rng):
    host = values(rng, (64, 64), "float64")
    a, square, cube = stream.to_device(host), stream.zeros((64, 64), float), stream.zeros((64, 64), float)
    blas.grouped_matmul([a, square], [a, a], out=[square, cube])
    assert_close(cube, host @ host @ host)


@pytest.mark.parametrize("is_shared", [False, True])
def test_threads_multiply_at_once(device, stream, is_shared):
    def work(seed):
        own, rng = stream if is_shared else device.create_stream(), np.random.default_rng(seed)
        a, b, expected = pair(own, rng, 16, 4096, 24)
        bias = values(rng, 24, "float32")
        shift = own.to_device(bias)
        for plain, shifted in [(blas.matmul(a, b), blas.matmul(a, b, bias=shift)) for _ in range(40)]:
            assert_close(plain, expected)
            assert_close(shifted, expected + bias)

    in_threads(work)


def test_a_repeated_product_waits_for_its_inputs_and_keeps_the_callers_context(device, stream, rng):
    a, b, expected = pair(stream, rng, 2048, 2048, 2048, "float64")
    x, identity, other = (
        stream.zeros((2048, 2048), float),
        stream.to_device(np.eye(2048)),
        device.create_stream(),
    )
    before = driver.checked.cuCtxGetCurrent(OUT)
    for scale in range(1, 4):
        blas.matmul(a, b, alpha=scale, out=x, stream=other)
        assert_close(blas.matmul(x, identity), scale * expected)
    assert driver.checked.cuCtxGetCurrent(OUT) == before


def test_the_first_products_of_a_stream_can_be_captured(stream, rng):
    a, b, _ = pair(stream, rng, 16, 8192, 24)
    bias = stream.to_device(np.ones(24, "float32"))
    with stream.capture() as graph:
        plain = [blas.matmul(a, b), blas.matmul(a, b), *blas.grouped_matmul([a, a], [b, b])]
        staged = blas.matmul(a[:, ::-1], b[::-1], bias=bias)
        with pytest.raises(dc.Error, match="before it begins"):
            blas.MatmulPlan(a, b)
    del bias
    gc.collect()
    for _ in range(2):
        host = values(rng, a.shape, "float32")
        a.copy_from(host)
        graph.launch()
        for result in plain:
            assert_close(result, exact(host) @ b.to_numpy())
        assert_close(staged, exact(host) @ b.to_numpy() + 1)


def test_pytorch_and_cupy_arrays_are_used_in_place(rng):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    a, b = values(rng, (33, 20), "float32"), values(rng, (9, 20), "float32")
    with torch.cuda.stream(torch.cuda.Stream()):
        left, right, out = torch.from_numpy(a).cuda(), cupy.asarray(b).T, torch.zeros(33, 9, device="cuda")
        blas.matmul(left, right, out=out)
        assert_close(out.cpu().numpy(), exact(a) @ b.T)
        for _ in range(2):
            assert_close(blas.matmul(left, right), exact(a) @ b.T)
        blas.scal(out, alpha=2)
        assert_close(out.cpu().numpy(), 2 * exact(a) @ b.T)
