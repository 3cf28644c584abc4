"""Infinities, NaN, large values and odd addresses through every operation, against NumPy in float64."""

import itertools
import math

import numpy as np
import pytest

from dynacuda.safe import blas
from dynacuda.safe.blas import _plan
from tests.safe.blas.test_matmul import FLOATS, require
from tests.safe.strided import LAYOUTS, TOLERANCES, Placed, exact, pick, values

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

SPECIAL = (np.nan, np.inf, -np.inf, 0, 200, -200)
ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}
FP8 = ("float8_e4m3fn", "float8_e5m2")


def sprinkled(rng, shape, dtype):
    host = values(rng, shape, dtype)
    for _ in range(rng.integers(3)):
        host.flat[rng.integers(host.size)] = pick(rng, SPECIAL)
    return host


def assert_same(result, expected, tolerance=None, scale=1):
    """Each NaN and infinity must be where NumPy has it."""
    tolerance = TOLERANCES[result.dtype.name] if tolerance is None else tolerance
    expected = np.asarray(expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=scale)
    np.testing.assert_allclose(exact(result.to_numpy()), expected, rtol=0, atol=tolerance * largest)


def tolerance_of(dtype, activation):
    """As docs/blas.md has it."""
    return max(TOLERANCES[dtype], 1e-4 if activation == "gelu" else 0)


def product(a, b):
    """With no BLAS, which may skip zeros."""
    return (exact(a)[..., None] * exact(b)[..., None, :, :]).sum(-2)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        *zip(FLOATS, FLOATS, strict=True),
        ("float16", "float32"),
        ("bfloat16", "float32"),
        (FP8[0], "bfloat16"),
    ],
)
def test_fused_products_equal_the_separate_steps(stream, dtype, result, activation):
    require(stream.device, dtype)
    for seed in range(24):
        rng = np.random.default_rng(seed)
        m, n, k = (pick(rng, (1, 1, 2, 5, 16, 72)) for _ in range(3))
        batch, layouts, beta = pick(rng, [(), (), (2,)]), [pick(rng, LAYOUTS) for _ in range(4)], seed % 2
        hosts = [sprinkled(rng, (*batch, m, k), dtype), sprinkled(rng, (*batch[: seed % 3], k, n), dtype)]
        hosts += [sprinkled(rng, (n,), result), sprinkled(rng, (*batch, m, n), result)]
        print(seed, [host.shape for host in hosts], layouts)
        a, b, bias, out = map(Placed, [stream] * 4, hosts, layouts)
        has_bias = seed % 4 < 3
        x = product(*hosts[:2]) / 2 + (exact(hosts[2]) if has_bias else 0) + (exact(hosts[3]) if beta else 0)
        options = {"bias": bias.array if has_bias else None, "activation": activation}
        blas.matmul(a.array, b.array, alpha=0.5, beta=beta, **options, out=out.array)
        assert_same(out.array, ACTIVATIONS[activation](x), tolerance_of(result, activation))
        out.assert_neighbours_unchanged()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float8_e4m3fn"])
def test_a_product_in_several_calls_equals_the_whole(stream, monkeypatch, dtype):
    require(stream.device, dtype)
    monkeypatch.setattr(_plan, "_MAX_LENGTH_OF_A_CALL", 16)
    rng, result = np.random.default_rng(0), "bfloat16" if dtype in FP8 else dtype
    for left, right in [((37, 3), (3, 41)), ((5, 7, 2, 3), (7, 3, 2)), ((3,), (3, 33)), ((9, 5, 3), (3, 1))]:
        a, b, bias = values(rng, left, dtype), values(rng, right, dtype), values(rng, right[-1], result)
        found = blas.matmul(stream.to_device(a), stream.to_device(b), alpha=2, bias=stream.to_device(bias))
        assert_same(found, 2 * exact(a) @ exact(b) + exact(bias))


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_are_right_over_the_whole_range(stream, dtype, activation):
    require(stream.device, dtype)
    powers = 10.0 ** np.arange(-3, {"float16": 5, "float64": 308}.get(dtype, 39))
    x = np.concatenate([np.linspace(-30, 30, 601), powers, -powers, SPECIAL]).astype(dtype)
    result = blas.matmul(
        stream.to_device(x[:, None]), stream.to_device(np.ones(1, dtype)), activation=activation
    )
    tolerance = tolerance_of(dtype, activation)
    np.testing.assert_allclose(
        exact(result.to_numpy()), ACTIVATIONS[activation](exact(x)), tolerance, tolerance
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_long_sums_are_kept_in_float32(stream, dtype):
    require(stream.device, dtype)
    for m, n, k in [
        (3, 5, 100_001),
        (1, 1, 100_001),
        (1, 8, 65_537),
        (8, 1, 65_537),
        (64, 64, 16_385),
        (64, 64, 16_384),
    ]:
        a, b = np.full((m, k), 32, dtype), np.full((k, n), 32, dtype)
        b[k // 2 :], b[0], b[2 * (k // 2) :] = -32, 33, 0
        x, y = stream.to_device(a), stream.to_device(b)
        if k > 20_000:  # Beyond that, float32 itself would round the extra 32 away.
            y[0].fill(32)
        results = blas.matmul(x, y), blas.MatmulPlan(x, y)(x, y), *blas.grouped_matmul([x, x], [y, y])
        for result in results:
            assert_same(result, np.full((m, n), 32.0 * (k < 20_000)), 0)


@pytest.mark.parametrize("result", [*FP8, "bfloat16", "float16", "float32"])
@pytest.mark.parametrize("dtypes", [FP8[:1] * 2, FP8, FP8[::-1]], ids="-".join)
def test_fp8_products_are_scaled(stream, dtypes, result):
    require(stream.device, dtypes[0])
    for seed in range(10):
        rng = np.random.default_rng(seed)
        m, n, k, batch = *(pick(rng, (1, 5, 16, 48)) for _ in range(3)), pick(rng, [(), (), (2,)])
        hosts = [sprinkled(rng, (*batch, m, k), dtypes[0]), sprinkled(rng, (k, n), dtypes[1])]
        hosts += [
            values(rng, n, "float16" if result == "float16" else "bfloat16"),
            values(rng, (*batch, m, n), result),
        ]
        a, b, bias, out = (Placed(stream, host, pick(rng, LAYOUTS)) for host in hosts)
        factors, activation, beta = (
            rng.uniform(0.1, 1, 3).astype("f4"),
            pick(rng, list(ACTIVATIONS)),
            seed % 2,
        )
        names = ["scale_a", "scale_b", "scale_out"][seed % 3 == 0 : 2 + (result in FP8)]
        scales = dict(zip(["scale_a", "scale_b", "scale_out"], stream.to_device(factors), strict=True))
        left, right, last = (factors[i] if name in names else 1 for i, name in enumerate(scales))
        print(seed, [host.shape for host in hosts], names)
        options = {"bias": bias.array, "out": out.array, **{name: scales[name] for name in names}}
        if seed == 9:
            blas.MatmulPlan(a.array, b.array, activation=activation, **options)(
                a.array, b.array, beta=beta, **options
            )
        else:
            blas.matmul(a.array, b.array, beta=beta, activation=activation, **options)
        x = product(*hosts[:2]) * left * right + exact(hosts[2]) + beta * exact(hosts[3])
        expected = ACTIVATIONS[activation](x) * last
        rounded = exact(expected.astype("f4").astype(result))
        tolerance = {FP8[0]: 2**-4 + 2e-3, FP8[1]: 2**-3 + 2e-3, "bfloat16": 2e-2}.get(result, 2e-3)
        assert_same(out.array, np.where(np.isfinite(rounded), expected, rounded), tolerance)
        out.assert_neighbours_unchanged()


def test_a_graph_reads_the_scales_at_each_launch(stream):
    require(stream.device, FP8[0])
    a, scale = stream.to_device(np.ones((16, 16), FP8[0])), stream.zeros((), "float32")
    with stream.capture() as graph:
        result = blas.matmul(a, a.T, scale_a=scale, scale_b=scale, scale_out=scale, dtype=FP8[0])
    for value, expected in [(0.5, 2), (2, 128), (4, np.nan)]:
        scale.fill(value)
        graph.launch()
        assert_same(result, np.full((16, 16), expected), 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("name", ["asum", "nrm2", "dot", "axpy", "scal"])
def test_vector_operations_pass_special_values_on(stream, dtype, name):
    rng = np.random.default_rng(0)
    for size, alpha, specials in itertools.product(
        (2, 70, 5000), (0, 1, -2.5), itertools.combinations(SPECIAL[:4], 2)
    ):
        u, v = values(rng, size, dtype), values(rng, size, dtype)
        u[rng.choice(size, 2, replace=False)] = specials
        x, y = (Placed(stream, host, pick(rng, LAYOUTS)).array for host in (u, v))
        u, v = exact(u), exact(v)
        print(size, alpha, specials)
        result, expected = {
            "asum": lambda x, y, u, v, alpha: (blas.asum(x), np.abs(u.real).sum() + np.abs(u.imag).sum()),
            "nrm2": lambda x, y, u, v, alpha: (blas.nrm2(x), np.sqrt((u.real**2 + u.imag**2).sum())),
            "dot": lambda x, y, u, v, alpha: (blas.dot(x, y), (u * v).sum()),
            "axpy": lambda x, y, u, v, alpha: (blas.axpy(x, y, alpha=alpha), alpha * u + v),
            "scal": lambda x, y, u, v, alpha: (blas.scal(x, alpha=alpha), alpha * u),
        }[name](x, y, u, v, alpha)
        if result.dtype.kind == "c":  # Libraries differ in which part of an infinite product is NaN.
            assert (np.isfinite(result.to_numpy()) == np.isfinite(expected)).all()
        else:
            assert_same(result, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_norm_neither_overflows_nor_underflows(stream, dtype):
    for scale in (float(np.finfo(dtype).max) ** power for power in (0.8, -0.8)):
        assert blas.nrm2(stream.to_device(np.full(100, scale, dtype))).item() == pytest.approx(
            10 * scale, 1e-5, 0
        )


@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
@pytest.mark.parametrize("n", [2, 9, 70])
def test_trsm_passes_nan_on_from_its_triangle_only(stream, batch, n):
    a, b = np.tile(np.eye(n) + 1 / n, (*batch, 1, 1)), stream.to_device(np.ones((n, 2)))
    a[..., -1, 0] = np.nan
    assert np.isfinite(blas.trsm(stream.to_device(a), b).to_numpy()).all()
    x = blas.trsm(stream.to_device(a), b, lower=True).to_numpy()
    assert np.isnan(x[..., -1, :]).all() and np.isfinite(x[..., :-1, :]).all()
