"""The vector operations and the triangular solve on a real GPU, against NumPy in float64."""

import itertools

import numpy as np
import pytest

from dynacuda.safe import blas
from tests.safe.strided import LAYOUTS, TOLERANCES, Placed, assert_close, exact, in_threads, pick, values

pytestmark = pytest.mark.gpu
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])


@each_dtype
def test_vector_operations_equal_numpy(stream, dtype):
    rng = np.random.default_rng(0)
    alpha = 1.5 - 2j if "complex" in dtype else -1.5
    for shape, layout in itertools.product([(0,), (1,), (7,), (1001,), (), (3, 5), (2, 0, 3)], LAYOUTS):
        print(shape, layout)
        hosts = values(rng, shape, dtype), values(rng, shape, dtype)
        x, y = Placed(stream, hosts[0], layout), Placed(stream, hosts[1], pick(rng, LAYOUTS))
        u, v = map(exact, hosts)
        assert_close(blas.asum(x.array), np.abs(u.real).sum() + np.abs(u.imag).sum())
        assert_close(blas.nrm2(x.array), np.linalg.norm(u.ravel()))
        if len(shape) == 1:
            assert_close(blas.dot(x.array, y.array), u @ v)
            assert_close(blas.dot(x.array, y.array, conjugate=True), np.vdot(u, v))
        assert blas.axpy(x.array, y.array, alpha=alpha) is y.array
        assert_close(y.array, alpha * u + v)
        assert_close(blas.scal(y.array, alpha=alpha), alpha * (alpha * u + v))
        x.assert_unchanged()
        y.assert_neighbours_unchanged()


def test_overlapping_and_broadcast_vectors(stream):
    host = np.arange(100_000.0)
    x = stream.to_device(host)
    assert_close(blas.dot(x, x[2:3].broadcast_to(len(x))), 2 * host.sum())
    assert_close(blas.axpy(x[:-1], x[1:]), host[:-1] + host[1:])
    assert_close(blas.asum(x, out=x[5]), host[:-1].sum() + host[1:].sum())


@each_dtype
def test_trsm_solves_with_one_triangle(stream, dtype):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        n, lower, unit, side = (
            pick(rng, (0, 1, 2, 7, 65)),
            seed % 2 == 0,
            seed % 3 == 0,
            pick(rng, ("left", "right")),
        )
        shape = pick(rng, [(n,), (n, 1), (n, 5), (n, 5), (n, 0)])[:: 1 if side == "left" else -1]
        layouts = [pick(rng, LAYOUTS) for _ in range(3)]
        print(seed, shape, side, layouts)
        full, host = (
            (values(rng, (n, n), dtype) / max(n, 1) + 4 * np.eye(n)).astype(dtype),
            values(rng, shape, dtype),
        )
        triangle = exact(np.tril(full) if lower else np.triu(full))
        if unit:
            np.fill_diagonal(triangle, 1)
        inverse = np.linalg.inv(triangle)
        expected = 2 * (inverse @ host if side == "left" else host @ inverse)
        a, b, out = map(Placed, [stream] * 3, (full, host, host), layouts)
        options = {"lower": lower, "unit_diagonal": unit, "side": side, "alpha": 2}
        assert_close(blas.trsm(a.array, b.array, **options), expected)
        assert_close(blas.trsm(a.array, out.array, **options, out=out.array), expected)
        a.assert_unchanged()
        b.assert_unchanged()
        out.assert_neighbours_unchanged()


def test_threads_share_a_stream(stream):
    def work(index):
        x = stream.to_device(np.full(10_000, index + 1.0))
        for step, norm in enumerate([blas.nrm2(blas.scal(x, alpha=2)) for _ in range(30)]):
            assert_close(norm, 200 * (index + 1) * 2.0**step, TOLERANCES["float64"])

    in_threads(work)


def test_the_first_calls_of_a_stream_can_be_captured(stream):
    x, y, a = stream.to_device(np.ones(500)), stream.zeros(500, float), stream.to_device(2 * np.eye(500))
    with stream.capture() as graph:
        blas.axpy(x, y, alpha=3)
        results = blas.dot(x, y), blas.asum(y), blas.nrm2(y), blas.trsm(a, y)
    for value in (3, 6):
        graph.launch()
        expected = 500 * value, 500 * value, 500**0.5 * value, np.full(500, value / 2)
        for result, wanted in zip(results, expected, strict=True):
            assert_close(result, wanted)
