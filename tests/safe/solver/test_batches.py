"""Every solver on batches, and on special values, against NumPy in double precision."""

import itertools

import numpy as np
import pytest
from numpy.linalg import LinAlgError

from dynacuda.safe import blas, solver
from tests.safe.solver.test_solver import TOLERANCE, definite, each_dtype, invertible
from tests.safe.strided import LAYOUTS, exact, pick, values
from tests.safe.views import assert_close, check, module_stream, place, reading, wide

pytestmark = pytest.mark.gpu
gpu = module_stream("cusolver")

BATCHES = [
    ((3,), (3,)),
    ((3,), ()),
    ((), (2,)),
    ((2, 1), (3,)),
    ((1,), (2, 2)),
    ((0,), (1,)),
    ((1,), ()),
    ((), ()),
]
LENGTHS = (0, 1, 2, 3, 8, 8, 17, 33, 70)


def stack(make, rng, batch, n, dtype):
    return np.array([make(rng, n, dtype) for _ in np.ndindex(batch)], dtype).reshape((*batch, n, n))


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def assert_orthonormal(columns, tolerance):
    product = adjoint(columns) @ columns
    assert_close(product, np.broadcast_to(np.eye(columns.shape[-1]), product.shape), tolerance)


def cases(count):
    for seed in range(count):
        print("seed", seed)
        rng = np.random.default_rng(seed)
        yield rng, *BATCHES[seed % len(BATCHES)], [pick(rng, LAYOUTS) for _ in range(3)]


@each_dtype
def test_systems_broadcast(gpu, dtype):
    for index, (rng, left, right, layouts) in enumerate(cases(26)):
        n, width = {24: (513, 2), 25: (4, 513)}.get(index) or (pick(rng, LENGTHS), pick(rng, (0, 1, 1, 5)))
        a, spd = stack(invertible, rng, left, n, dtype), stack(definite, rng, left, n, dtype)
        b = values(rng, (n,) if not right and index % 3 == 1 else (*right, n, width), dtype)
        inverse, factor = np.linalg.inv(exact(a)), np.linalg.cholesky(exact(spd))
        tolerance, out = TOLERANCE[dtype], layouts[2] if index % 2 else None
        with reading(gpu, (a, b, spd), layouts) as (ga, gb, gspd), solver.lu(ga) as lu:
            check(solver.solve, (ga, gb), inverse @ b, tolerance, out, check=index % 4 > 1)
            check(lu.solve, (gb,), inverse @ b, tolerance, out)
            check(solver.inv, (ga,), inverse, tolerance, out)
            assert lu.pivots.shape == a.shape[:-1] and lu.factors.shape == a.shape
            lower = check(solver.cholesky, (gspd,), factor, tolerance, out, check=index % 4 > 1)
            check(solver.cholesky_solve, (lower, gb), np.linalg.inv(exact(spd)) @ b, tolerance, out)
            check(blas.trsm, (lower, gb), np.linalg.inv(factor) @ b, tolerance, out, lower=True)
            upper, rows = (x if x.ndim == 1 else x.transpose(*range(x.ndim - 2), -1, -2) for x in (lower, gb))
            expected = wide(rows) @ np.linalg.inv(factor.swapaxes(-1, -2))
            check(blas.trsm, (upper, rows), expected, tolerance, out, side="right")


def assert_decompositions(gpu, a, layout, full, scale=1):
    tolerance, rank = TOLERANCE[a.dtype.name], min(a.shape[-2:])
    host, hermitian = exact(a) / scale, a[..., :rank, :rank] + adjoint(a[..., :rank, :rank])
    with reading(
        gpu, [a, np.tril(hermitian) + np.triu(np.full_like(hermitian, np.nan), 1)], [layout] * 2
    ) as (ga, gh):
        q, r = map(wide, solver.qr(ga))
        assert_close(q @ r / scale, host, tolerance)
        assert_orthonormal(q, tolerance)
        assert not np.tril(r, -1).any()
        results, expected = solver.svd(ga, full_matrices=full), np.linalg.svd(host, full)
        assert [x.shape for x in results] == [x.shape for x in expected]
        u, s, vh = map(wide, results)
        for found in (s, wide(solver.svdvals(ga))):
            assert_close(found / scale, expected[1], tolerance)
        assert_close(u[..., :rank] * s[..., None, :] @ vh[..., :rank, :] / scale, host, tolerance)
        assert_orthonormal(u, tolerance)
        assert_orthonormal(adjoint(vh), tolerance)
        w, v = map(wide, solver.eigh(gh))
        for found in (w, wide(solver.eigvalsh(gh))):
            assert_close(found / scale, np.linalg.eigvalsh(exact(hermitian) / scale), tolerance)
        assert_close(v * w[..., None, :] @ adjoint(v) / scale, exact(hermitian) / scale, tolerance)
        assert_orthonormal(v, tolerance)


@each_dtype
def test_decompositions_of_batches(gpu, dtype):
    for rng, batch, _, layouts in cases(16):
        a = values(rng, (*batch, pick(rng, LENGTHS), pick(rng, LENGTHS)), dtype)
        assert_decompositions(gpu, a, layouts[0], rng.random() < 0.5)


@each_dtype
@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
@pytest.mark.parametrize("kind", ["huge", "tiny", "zero", "rank one"])
def test_decompositions_of_extreme_matrices(gpu, dtype, batch, kind):
    rng = np.random.default_rng(0)
    scale = float(np.finfo(dtype).max) ** {"huge": 0.8, "tiny": -0.8}.get(kind, 0)
    for shape in [(2, 2), (7, 4), (40, 40)]:
        a = values(rng, (*batch, *shape), dtype)
        a = {"zero": 0 * a, "rank one": a[..., :1] * np.ones_like(a)}.get(kind, a * scale)
        assert_decompositions(gpu, a, "dense", True, scale)


@each_dtype
def test_lstsq_gives_the_shortest_solution(gpu, dtype):
    for index, (rng, left, right, layouts) in enumerate(cases(20)):
        m, n, width = pick(rng, LENGTHS), pick(rng, LENGTHS), pick(rng, (0, 1, 3, 3))
        u, s, vh = np.linalg.svd(exact(values(rng, (*left, m, n), dtype)), False)
        s = np.linspace(2, 1, min(m, n)) * (np.arange(min(m, n)) < (2 if index % 2 else n))
        a, is_vector = (u * s @ vh).astype(dtype), not right and index % 3 == 1
        b = values(rng, (m,) if is_vector else (*right, m, width), dtype)
        with reading(gpu, (a, b), layouts[:2]) as arrays:
            x, residuals, rank, found = solver.lstsq(*arrays, rcond=1e-4 if index % 2 else None)
        sides = exact(b[:, None] if is_vector else b)
        expected = adjoint(vh) * np.divide(1, s, where=s > 0, out=0 * s) @ adjoint(u) @ sides
        assert_close(x, expected[..., 0] if is_vector else expected, TOLERANCE[dtype])
        assert_close(residuals, (abs(exact(a) @ expected - sides) ** 2).sum(-2), TOLERANCE[dtype])
        assert_close(rank, np.full(expected.shape[:-2], np.count_nonzero(s)), 0)
        assert_close(found, np.broadcast_to(s, (*expected.shape[:-2], s.size)), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_each_cutoff_gives_its_own_rank(gpu, dtype):
    a, b = gpu.to_device(np.diag([4, 2, 1]), dtype), gpu.to_device([4, 2, 1], dtype)
    for rcond, expected in [(0, 3), (1e-310, 3), (0.3, 2), (0.6, 1), (1e308, 0)]:
        x, _, rank, _ = solver.lstsq(a, b, rcond=rcond)
        assert rank.item() == expected
        assert_close(x, 1.0 * (np.arange(3) < expected), TOLERANCE[dtype])


@pytest.mark.parametrize(("batch", "width"), [((70_000,), 1), ((), 3_000_000)])
def test_more_matrices_or_columns_than_a_grid_has_rows(gpu, batch, width):
    rng = np.random.default_rng(0)
    a, b = values(rng, (*batch, 2, 2), "float64") / 20 + np.eye(2), values(rng, (*batch, 2, width), "float64")
    a = a + adjoint(a)
    ga, gb, x = gpu.to_device(a), gpu.to_device(b), np.linalg.solve(a, b)
    assert_close(solver.solve(ga, gb), x, 1e-13)
    assert_close(solver.cholesky_solve(solver.cholesky(ga), gb), x, 1e-13)
    assert_close(solver.lstsq(ga, gb)[0], x, 1e-13)
    assert_close(solver.eigvalsh(ga), np.linalg.eigvalsh(a), 1e-13)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
def test_a_hermitian_diagonal_counts_as_real(gpu, dtype, batch):
    for n in (1, 4, 40):
        a = stack(definite, np.random.default_rng(n), batch, n, dtype)
        given = gpu.to_device(a + 3j * np.eye(n, dtype=dtype))
        assert_close(solver.eigvalsh(given), np.linalg.eigvalsh(exact(a)), TOLERANCE[dtype])
        assert_close(solver.cholesky(given), np.linalg.cholesky(exact(a)), TOLERANCE[dtype])


@pytest.mark.xfail(strict=True, raises=LinAlgError, reason="cuBLAS's batched LU finds a zero pivot")
def test_a_batch_of_tiny_complex_matrices_is_not_singular(gpu):
    a = gpu.to_device(stack(definite, np.random.default_rng(0), (3,), 4, "complex64") * 1e-31)
    assert_close(solver.solve(a, a), np.broadcast_to(np.eye(4), a.shape), TOLERANCE["complex64"])


def test_a_failure_names_its_matrix(gpu):
    a = np.tile(np.eye(3), (2, 4, 1, 1))
    a[1, 2, 1, 1] = 0
    for call in (solver.inv, solver.lu):
        with pytest.raises(LinAlgError, match=r"matrix \[1, 2\] is singular: pivot 1 "):
            call(gpu.to_device(a))
    with pytest.raises(LinAlgError, match=r"matrix \[1, 2\] is not positive definite: its leading 2x2"):
        solver.cholesky(gpu.to_device(a))
    a[1, 2] = np.tril(np.full((3, 3), np.nan))
    assert_close(solver.cholesky(gpu.to_device(np.nan_to_num(a)), check=False), a, 0)


@each_dtype
@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
def test_nan_and_infinity_never_give_finite_results_where_numpy_gives_none(gpu, dtype, batch):
    rng, first = np.random.default_rng(0), (0,) * len(batch)
    for n, special, count in itertools.product((1, 2, 5, 40), (np.nan, np.inf, -np.inf), (1, 1, 2, 3)):
        a, b = stack(definite, rng, batch, n, dtype), values(rng, n, dtype)
        for i, j in rng.integers(n, size=(count, 2)):
            a[first][max(i, j), min(i, j)] = special
        if rng.random() < 0.5:
            a = np.tril(a) + adjoint(np.tril(a, -1))
        ga, gb = place(gpu, a), place(gpu, b)
        print(n, special, np.argwhere(~np.isfinite(a[first])).tolist())
        pivots = solver.lu(ga, check=False).pivots
        assert pivots.min() >= 0 and pivots.max() < n
        with np.errstate(all="ignore"):
            pairs = [
                (solver.solve(ga, gb, check=False), np.linalg.solve(exact(a), exact(b)[:, None])[..., 0]),
                (solver.inv(ga, check=False), np.linalg.inv(exact(a))),
                (solver.qr(ga)[1], np.linalg.qr(exact(a))[1]),
            ]
        for found, expected in pairs:
            if not np.isfinite(expected[first]).all() and (np.isnan(special) or a.dtype.kind != "c"):
                assert not np.isfinite(wide(found)[first]).all()
            if batch:
                assert_close(abs(wide(found)[1:]), abs(expected[1:]), TOLERANCE[dtype])
        assert not np.isfinite(wide(solver.cholesky(ga, check=False))[first]).all()
        for call in (
            solver.svd,
            solver.svdvals,
            solver.eigh,
            solver.eigvalsh,
            lambda x, gb=gb: solver.lstsq(x, gb),
        ):
            with pytest.raises(LinAlgError, match="holds NaN or infinity"):
                call(ga)
        if np.isnan(special):
            with pytest.raises(LinAlgError, match="not positive definite"):
                solver.cholesky(ga)


@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
def test_nan_on_the_right_side_reaches_the_solution(gpu, batch):
    a, b = (
        gpu.to_device(stack(definite, np.random.default_rng(0), batch, 4, "float32")),
        np.ones((4, 2), "f4"),
    )
    b[2, 0] = np.nan
    gb = gpu.to_device(b)
    for x in (solver.solve(a, gb), solver.cholesky_solve(solver.cholesky(a), gb), solver.lstsq(a, gb)[0]):
        assert np.isnan(wide(x)[..., 0]).all() and np.isfinite(wide(x)[..., 1]).all()


def test_a_streams_first_batched_calls_can_be_captured(stream):
    ga = stream.zeros((5, 8, 8), "float64")
    with stream.capture() as graph:
        results = solver.inv(ga, check=False), solver.cholesky_solve(solver.cholesky(ga, check=False), ga)
    for seed in range(2):
        a = stack(definite, np.random.default_rng(seed), (5,), 8, "float64")
        ga.copy_from(a)
        graph.launch()
        assert_close(results[0], np.linalg.inv(a), 1e-13)
        assert_close(results[1], np.broadcast_to(np.eye(8), a.shape), 1e-13)
