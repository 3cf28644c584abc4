"""dynacuda.safe.solver against NumPy and SciPy in double precision."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import LinAlgError

from dynacuda.safe import solver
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

TOLERANCE = {"float32": 5e-5, "complex64": 5e-5, "float64": 1e-13, "complex128": 1e-13}
LENGTHS = st.sampled_from([5, 1, 2, 17, 64, 131, 0])
each_dtype = pytest.mark.parametrize("dtype", TOLERANCE)


gpu = module_stream("cusolver")


def invertible(rng, n, dtype):
    """Well conditioned, but its rows need pivoting."""
    return rng.permutation(normal(rng, (n, n), dtype) / (4 * n**0.5) + 2 * np.eye(n)).astype(dtype)


def definite(rng, n, dtype):
    a = invertible(rng, n, dtype)
    a = a @ a.conj().T
    return (a + a.conj().T) / 2


def lower_only(a):
    return np.where(np.tri(len(a), dtype=bool), a, 99).astype(a.dtype)


def assert_orthonormal(columns, tolerance):
    assert_close(columns.conj().T @ columns, np.eye(columns.shape[1]), tolerance)


@each_dtype
@examples(12)
@given(
    n=LENGTHS,
    width=st.just(()) | st.tuples(LENGTHS),
    layouts=st.tuples(LAYOUTS, LAYOUTS),
    out=OUTS,
    seed=SEEDS,
)
def test_lu_and_solve_match_scipy(gpu, dtype, n, width, layouts, out, seed):
    rng = np.random.default_rng(seed)
    a, b = invertible(rng, n, dtype), normal(rng, (n, *width), dtype)
    x = np.linalg.solve(wide(a), wide(b))
    with reading(gpu, (a, b), layouts) as (ga, gb), solver.lu(ga) as lu:
        check(solver.solve, (ga, gb), x, TOLERANCE[dtype], out)
        check(lu.solve, (gb,), x, TOLERANCE[dtype], out)
        if n:
            factors, pivots = scipy.linalg.lu_factor(wide(a))
            assert_close(lu.factors, factors, TOLERANCE[dtype])
            np.testing.assert_array_equal(lu.pivots, pivots)


@each_dtype
@examples(12)
@given(n=LENGTHS, layout=LAYOUTS, out=OUTS, seed=SEEDS)
def test_cholesky_matches_numpy(gpu, dtype, n, layout, out, seed):
    a = definite(np.random.default_rng(seed), n, dtype)
    with reading(gpu, [lower_only(a)], [layout]) as arrays:
        check(solver.cholesky, arrays, np.linalg.cholesky(wide(a)), TOLERANCE[dtype], out)


@each_dtype
@examples(12)
@given(shape=st.tuples(LENGTHS, LENGTHS), layout=LAYOUTS, seed=SEEDS)
def test_qr_matches_numpy_up_to_signs(gpu, dtype, shape, layout, seed):
    a = normal(np.random.default_rng(seed), shape, dtype)
    with reading(gpu, [a], [layout]) as (ga,):
        results = solver.qr(ga)
    assert all(result.is_contiguous for result in results)
    q, r = map(wide, results)
    assert_close(q @ r, wide(a), TOLERANCE[dtype])
    assert_close(abs(r), abs(np.linalg.qr(wide(a)).R), TOLERANCE[dtype])
    assert_orthonormal(q, TOLERANCE[dtype])
    assert not np.tril(r, -1).any()


@each_dtype
@examples(12)
@given(shape=st.tuples(LENGTHS, LENGTHS), full=st.booleans(), layout=LAYOUTS, seed=SEEDS)
def test_svd_matches_numpy_up_to_signs(gpu, dtype, shape, full, layout, seed):
    a = normal(np.random.default_rng(seed), shape, dtype)
    with reading(gpu, [a], [layout]) as (ga,):
        results = solver.svd(ga, full_matrices=full)
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in np.linalg.svd(a, full)]
    u, s, vh = map(wide, results)
    assert_close(s, np.linalg.svd(wide(a)).S, TOLERANCE[dtype])
    assert_close(u[:, : s.size] * s @ vh[: s.size], wide(a), TOLERANCE[dtype])
    assert_orthonormal(u, TOLERANCE[dtype])
    assert_orthonormal(vh.T, TOLERANCE[dtype])


@each_dtype
@examples(12)
@given(n=LENGTHS, layout=LAYOUTS, seed=SEEDS)
def test_eigh_matches_numpy_up_to_signs(gpu, dtype, n, layout, seed):
    a = normal(np.random.default_rng(seed), (n, n), dtype)
    a = a + a.conj().T
    with reading(gpu, [lower_only(a)], [layout]) as (ga,):
        values, vectors = map(wide, solver.eigh(ga))
    assert_close(values, np.linalg.eigvalsh(wide(a)), TOLERANCE[dtype])
    assert_close(vectors * values @ vectors.conj().T, wide(a), TOLERANCE[dtype])
    assert_orthonormal(vectors, TOLERANCE[dtype])


@each_dtype
@pytest.mark.parametrize("n", [1, 3, 200])
def test_singular_and_indefinite_matrices_raise_and_leave_out_alone(gpu, dtype, n):
    a, out = np.eye(n, dtype=dtype), gpu.zeros((n, n), dtype)
    a[-1, -1] = 0
    with pytest.raises(LinAlgError, match=f"singular: pivot {n - 1} "):
        solver.solve(place(gpu, a), place(gpu, a), out=out)
    for last in (0, -1, np.nan):
        a[-1, -1] = last
        with pytest.raises(LinAlgError, match="not positive definite"):
            solver.cholesky(place(gpu, a), out=out)
    assert not out.to_numpy().any()


@pytest.mark.parametrize("n", [3, 70, 600])
@pytest.mark.parametrize("value", [np.nan, 0])
def test_pivots_stay_in_range_whatever_the_matrix_holds(gpu, n, value):
    pivots = solver.lu(place(gpu, np.full((n, n), value, "float32")), check=False).pivots
    assert pivots.min() >= 0 and pivots.max() < n


def test_pytorch_tensors_work():
    torch = pytest.importorskip("torch")
    a, b = torch.tensor(invertible(np.random.default_rng(0), 9, "float64")), torch.randn(9, 2).double()
    x = torch.empty_like(b, device="cuda")
    solver.solve(a.cuda().T, b.cuda(), out=x)
    assert_close(x.cpu().numpy(), torch.linalg.solve(a.T, b), 1e-13)


@pytest.mark.parametrize("n", [6, 700])
@pytest.mark.parametrize(
    ("run", "reference"),
    [
        (lambda a: solver.solve(a, a[0], check=False), lambda a: np.linalg.solve(a, a[0])),
        (lambda a: solver.cholesky(a, check=False), np.linalg.cholesky),
        (lambda a: solver.qr(a)[0], lambda a: np.linalg.qr(a).Q),
    ],
    ids=["solve", "cholesky", "qr"],
)
def test_a_streams_first_call_can_be_captured(stream, run, reference, n):
    ga = stream.zeros((n, n), "float64")
    with stream.capture() as graph:
        result = run(ga)
    for seed in range(2):
        a = definite(np.random.default_rng(seed), n, "float64")
        ga.copy_from(a)
        graph.launch()
        assert_close(abs(wide(result)), abs(reference(a)), 1e-13)


def test_threads_share_a_factorization(stream):
    a = definite(np.random.default_rng(0), 40, "float64")
    ga = place(stream, a)
    lu = solver.lu(ga)

    def work(stream, index):
        b = normal(np.random.default_rng(index), 40, "float64")
        for _ in range(15):
            assert_close(lu.solve(place(stream, b)), np.linalg.solve(a, b), 1e-13)
            assert_close(solver.cholesky(ga, stream=stream), np.linalg.cholesky(a), 1e-13)

    on_threads(stream, work)
