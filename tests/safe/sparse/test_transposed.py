"""Transposed and deterministic products, and special values, against SciPy in double precision."""

import numpy as np
import pytest
import scipy.sparse

import dynacuda as dc
from dynacuda.safe import sparse
from dynacuda.safe.sparse import _indices
from tests.safe.strided import LAYOUTS, TOLERANCES, exact, pick, values
from tests.safe.views import assert_close, check, place

pytestmark = pytest.mark.gpu
each_format = pytest.mark.parametrize("form", ["csr", "coo"])
each_way = pytest.mark.parametrize("transpose", [False, True], ids=["plain", "transposed"])
each_mode = pytest.mark.parametrize("deterministic", [False, True], ids=["fast", "deterministic"])
EDGES = [((3, 4), (2 * 32768 + 1,)), ((4, 3), (32768 + 6,)), ((3, 3), (32768,))]
EDGES += [((1, 7), ()), ((7, 1), ()), ((1, 1), ()), ((1, 7), (1,))]


def scattered(rng, shape, dtype, form, density=0.3):
    return scipy.sparse.coo_array(values(rng, shape, dtype) * (rng.random(shape) < density)).asformat(form)


@each_format
@each_way
@each_mode
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_products_equal_scipys(stream, dtype, form, transpose, deterministic):
    for seed in range(19):
        rng = np.random.default_rng(seed)
        shape, width = (
            [pick(rng, (0, 1, 2, 7, 7, 130)) for _ in range(2)],
            pick(rng, [(), (), (0,), (1,), (5,), (64,)]),
        )
        if seed >= 12:
            shape, width = EDGES[seed - 12]
            if deterministic and width:  # It goes column by column, and has no limit on the width.
                width = (width[0] % 1000,)
        host = scattered(rng, shape, dtype, form, 0.9 if seed >= 12 else 0.3 if seed % 6 != 5 else 0)
        used = exact(host.T if transpose else host)
        b, out, beta = values(rng, (used.shape[1], *width), dtype), pick(rng, LAYOUTS), seed % 2 or seed > 13
        print(seed, shape, width, out)
        a, given = sparse.Matrix.from_scipy(host, stream=stream), place(stream, b, pick(rng, LAYOUTS))
        options = {"transpose": transpose, "deterministic": deterministic}
        expected, tolerance = used.toarray() @ exact(b), TOLERANCES[dtype]
        check(sparse.matmul, (a, given), expected, tolerance, None, **options)
        a.values.copy_from(-a.values.to_numpy())
        check(sparse.matmul, (a, given), -expected, tolerance, None, **options)
        options |= {"alpha": -2, "beta": 3 * beta, "initial": 1 if beta else np.nan}
        check(sparse.matmul, (a, given), 2 * expected + 3 * beta, tolerance, out, **options)


@each_format
@each_way
@each_mode
@pytest.mark.parametrize("width", [(), (3,), (64,)], ids=str)
def test_special_values_reach_only_the_rows_that_use_them(stream, form, transpose, deterministic, width):
    rng = np.random.default_rng(0)
    for seed in range(6):
        host, b = scattered(rng, (40, 40), "float64", form, 0.1), values(rng, (40, *width), "float64")
        host.data[rng.integers(host.nnz)], b[seed * 7] = np.roll([np.nan, np.inf, -np.inf], seed)[:2]
        a, given = (
            sparse.Matrix.from_scipy(host, stream=stream),
            place(stream, b, ("dense", "columns")[seed % 2]),
        )
        result = sparse.matmul(a, given, transpose=transpose, deterministic=deterministic)
        assert_close(result, (host.T if transpose else host) @ b, 1e-13)


@each_format
@each_way
@pytest.mark.parametrize(("width", "layout"), [((), "dense"), ((8,), "dense"), ((8,), "columns")])
def test_deterministic_products_repeat_bit_for_bit(device, stream, form, transpose, width, layout):
    rng = np.random.default_rng(0)
    host = scattered(rng, (12, 50_000)[:: -1 if transpose else 1], "float32", form)
    b, results = place(stream, values(rng, (50_000, *width), "float32"), layout), set()
    for on in (stream, device.create_stream()):
        a = sparse.Matrix.from_scipy(host, stream=on)
        for _ in range(10):
            results.add(
                sparse.matmul(a, b, transpose=transpose, deterministic=True, stream=on).to_numpy().tobytes()
            )
    assert len(results) == 1


@each_way
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_a_coo_matrix_finds_its_rows_among_empty_ones(stream, monkeypatch, index, transpose):
    monkeypatch.setattr(_indices, "index_dtype", lambda largest: index)
    for rows in ([0, 0, 0], [6, 6, 6], [2, 2, 5]):
        host = scipy.sparse.coo_array(([1.0, 2, 3], (rows, [0, 3, 6])), shape=(7, 7))
        a, b = sparse.Matrix.from_scipy(host, stream=stream), np.arange(21.0).reshape(7, 3)
        result = sparse.matmul(a, stream.to_device(b), transpose=transpose)
        assert_close(result, (host.T if transpose else host) @ b, 0)


def test_a_sorted_transpose_is_made_before_a_capture(stream):
    a = sparse.Matrix.from_scipy(scipy.sparse.csr_array([[1.0, 0, 2], [0, 3, 0]]), stream=stream)
    x, options = stream.to_device(np.ones(2)), {"transpose": True, "deterministic": True}
    with stream.capture(), pytest.raises(dc.CaptureError, match="run one before the capture"):
        sparse.matmul(a, x, **options)
    sparse.matmul(a, x, **options)
    with stream.capture() as graph:
        results = sparse.matmul(a, x, **options), sparse.matmul(a, x, transpose=True)
    a.values.copy_from(np.array([4.0, 5, 6]))
    graph.launch()
    assert [y.to_numpy().tolist() for y in results] == [[4, 6, 5]] * 2
