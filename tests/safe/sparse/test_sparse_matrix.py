"""Making sparse matrices, and what is refused before cuSPARSE is called."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe import sparse
from dynacuda.safe.sparse import Matrix
from tests.safe.views import assert_refused

pytestmark = pytest.mark.any_driver

VALUES = np.float32([1, 2, 3])


@given(
    entries=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(1, 9)), max_size=20),
    format=st.sampled_from(["csr", "coo"]),
    index=st.sampled_from(["int8", "int32", "int64", "uint64"]),
    on_gpu=st.booleans(),
)
def test_entries_are_sorted_and_duplicates_summed(entries, format, index, on_gpu):
    if format == "csr":
        entries.sort(key=lambda entry: entry[0])
    rows, columns, values = np.array(entries, int).reshape(-1, 3).T
    expected = np.zeros((5, 3))
    np.add.at(expected, (rows, columns), values)
    indices = (rows, columns) if format == "coo" else (columns, np.searchsorted(rows, range(6)))
    arrays = [values.astype(float), *(each.astype(index) for each in indices)]
    if on_gpu:
        arrays = map(dc.Device(0).default_stream.to_device, arrays)
    with getattr(Matrix, "from_" + format)(*arrays, (5, 3)) as a:
        assert (a.format, a.shape, a.dtype, a.nnz) == (format, (5, 3), float, np.count_nonzero(expected))
        np.testing.assert_array_equal(a.values.to_numpy(), expected[expected != 0])
        np.testing.assert_array_equal(a.to_scipy().toarray(), expected)


@pytest.mark.parametrize("format", ["csr", "coo", "csc", "lil", "dia"])
@pytest.mark.parametrize("shape", [(3, 4), (1, 1), (0, 2), (2, 0)])
def test_a_scipy_matrix_comes_back_equal(stream, format, shape):
    dense = np.triu(np.full(shape, 2 + 1j, "complex64"))
    back = Matrix.from_scipy(scipy.sparse.coo_matrix(dense).asformat(format), stream=stream).to_scipy()
    assert (back.format, back.dtype) == ("coo" if format == "coo" else "csr", dense.dtype)
    np.testing.assert_array_equal(back.toarray(), dense)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize(
    ("make", "first", "second", "words"),
    [
        (Matrix.from_csr, [0, 4, 1], [0, 2, 3], r"indices\[1\] is 4"),
        (Matrix.from_csr, [0, 1, -1], [0, 2, 3], r"indices\[2\] is -1"),
        (Matrix.from_csr, [0, 2**32 + 1, 1], [0, 2, 3], r"indices\[1\] is 4294967297"),
        (Matrix.from_csr, [0, 1], [0, 2, 3], "indices has the shape"),
        (Matrix.from_csr, [0, 1, 2], [0, 3], "indptr has the shape"),
        (Matrix.from_csr, [0, 1, 2], [0, 9, 3], r"indptr\[1\] is 9"),
        (Matrix.from_csr, [0, 1, 2], [1, 2, 3], "runs from 1 to 3"),
        (Matrix.from_csr, [0, 1, 2], [0, 1, 2], "runs from 0 to 2"),
        (Matrix.from_coo, [0, 1, 2], [0, 1, 2], r"rows\[2\] is 2"),
        (Matrix.from_coo, [0, 1, 1], [0, -5, 2], r"columns\[1\] is -5"),
    ],
)
def test_indices_out_of_bounds_are_refused(stream, make, first, second, words, on_gpu):
    indices = [stream.to_device(np.array(each)) if on_gpu else each for each in (first, second)]
    with pytest.raises(ValueError, match=words):
        make(VALUES, *indices, (2, 4), stream=stream)


def test_offsets_that_fall_are_refused(stream):
    with pytest.raises(ValueError, match=r"after indptr\[1\]"):
        Matrix.from_csr(VALUES, [0, 1, 2], np.uint8([0, 3, 1, 3]), (3, 3), stream=stream)


def test_a_scipy_matrix_changed_after_its_own_checks_is_refused(stream):
    host = scipy.sparse.csr_array(np.eye(3))
    host.indices[1] = 3
    with pytest.raises(ValueError, match=r"indices\[1\] is 3"):
        Matrix.from_scipy(host, stream=stream)


def test_changing_the_callers_arrays_does_not_reach_the_matrix(stream):
    arrays = [stream.to_device(each) for each in (VALUES, np.int32([0, 1, 2]), np.int32([0, 1, 2, 3]))]
    a = Matrix.from_csr(*arrays, (3, 3))
    for array in arrays:
        array.fill(10**6)
    a.values.close()
    np.testing.assert_array_equal(a.to_scipy().toarray(), np.diag(VALUES))


def test_gpu_indices_cannot_be_checked_in_a_capture(stream):
    indices = stream.to_device(np.arange(3))
    with pytest.raises(dc.Error, match="captured"), stream.capture():
        Matrix.from_coo(VALUES, indices, indices, (3, 3))


# Each gets a 2x4 float32 matrix, and `new(shape, dtype="float32")`.
MISTAKES = [
    (TypeError, "values are int64", lambda a, new: Matrix.from_coo([1], [0], [0], (1, 1))),
    (TypeError, "must hold integers", lambda a, new: Matrix.from_coo([1.0], [0.0], [0], (1, 1))),
    (TypeError, "not a SciPy", lambda a, new: Matrix.from_scipy(np.eye(2))),
    (ValueError, "two axes", lambda a, new: Matrix.from_coo([1.0], [0], [0], (1,))),
    (ValueError, "one axis", lambda a, new: Matrix.from_coo([[1.0]], [0], [0], (1, 1))),
    (TypeError, "from_scipy", lambda a, new: sparse.matmul(a.to_scipy(), new(4))),
    (TypeError, "b is float64", lambda a, new: sparse.matmul(a, new(4, "float64"))),
    (TypeError, "alpha must be a real", lambda a, new: sparse.matmul(a, new(4), alpha=1j)),
    (ValueError, "needs 4 rows", lambda a, new: sparse.matmul(a, new(2))),
    (ValueError, "1 or 2 axes", lambda a, new: sparse.matmul(a, new((4, 1, 1)))),
    (ValueError, "out has the shape", lambda a, new: sparse.matmul(a, new(4), out=new(4))),
    (ValueError, "needs out=", lambda a, new: sparse.matmul(a, new(4), beta=1)),
    (ValueError, "on device 0", lambda a, new: sparse.matmul(a, dc.Device(1).default_stream.empty(4, "f4"))),
    (dc.ClosedError, "Matrix is closed", lambda a, new: a.close() or sparse.matmul(a, new(4))),
]


@pytest.mark.parametrize(("kind", "words", "call"), MISTAKES, ids=[words for _, words, _ in MISTAKES])
def test_a_mistake_is_named(fake, stream, kind, words, call):
    a = Matrix.from_csr(VALUES, [0, 1, 2], [0, 2, 3], (2, 4), stream=stream)
    assert_refused(fake, kind, words, lambda: call(a, lambda shape, dtype="f4": stream.empty(shape, dtype)))


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("make", [Matrix.from_coo, Matrix.from_csr])
def test_a_masked_array_is_refused(stream, make, place):
    arrays = [VALUES, [0, 1, 2], [0, 1, 3]]
    arrays[place] = np.ma.array(arrays[place], mask=[0, 1, 0])
    with pytest.raises(TypeError, match="mask"):
        make(*arrays, (2 if make is Matrix.from_csr else 4, 4), stream=stream)
