"""What `blas` refuses before any call of cuBLAS."""

import pytest

import dynacuda as dc
from dynacuda.safe import blas
from tests.safe.strided import forbid_math_libraries

REFUSALS = [
    (ValueError, "3 columns meet 4 rows", lambda z: blas.matmul(z(2, 3), z(4, 5))),
    (ValueError, "do not broadcast", lambda z: blas.matmul(z(2, 3, 3), z(4, 3, 3))),
    (ValueError, "at least one dimension", lambda z: blas.matmul(z(), z(3))),
    (ValueError, "an axis holds at most", lambda z: blas.matmul(z().broadcast_to((2**31, 1)), z(1))),
    (TypeError, "a is float32 and b is float64", lambda z: blas.matmul(z(3), z(3, of="float64"))),
    (TypeError, "a must be float16 or", lambda z: blas.matmul(z(3, of="int32"), z(3, of="int32"))),
    (TypeError, "float8_e5m2 by itself", lambda z: blas.matmul(*[z(3, of="float8_e5m2")] * 2)),
    (TypeError, "not a GPU array", lambda z: blas.matmul([1.0], z(1))),
    (TypeError, "^scale_a: this float is not", lambda z: blas.matmul(z(1), z(1), scale_a=0.5)),
    (TypeError, "^bias: this float is not", lambda z: blas.MatmulPlan(z(1), z(1), bias=0.5)),
    (TypeError, "^b: this float is not", lambda z: blas.grouped_matmul([z(1)], [0.5])),
    (TypeError, "must be float32, not float16", lambda z: blas.matmul(z(3), z(3), dtype="float16")),
    (ValueError, r"out has the shape \(3,\)", lambda z: blas.matmul(z(2, 3), z(3), out=z(3))),
    (ValueError, "out is read-only", lambda z: blas.matmul(z(2, 3), z(3), out=z().broadcast_to(2))),
    (ValueError, "needs out=", lambda z: blas.matmul(z(3), z(3), beta=1)),
    (TypeError, "alpha must be a real number", lambda z: blas.matmul(z(3), z(3), alpha=1j)),
    (ValueError, "0 or 1 in an int8", lambda z: blas.matmul(*[z(3, of="int8")] * 2, alpha=2)),
    (ValueError, "one value for each column", lambda z: blas.matmul(z(2, 3), z(3, 4), bias=z(2))),
    (TypeError, "bias must be float32", lambda z: blas.matmul(z(2, 3), z(3, 4), bias=z(4, of="float64"))),
    (ValueError, "not 'tanh'", lambda z: blas.matmul(z(3), z(3), activation="tanh")),
    (
        TypeError,
        "no bias or activation",
        lambda z: blas.matmul(*[z(3, of="complex64")] * 2, activation="relu"),
    ),
    (ValueError, "columns meet", lambda z: blas.MatmulPlan(z(2, 3), z(2, 3))),
    (ValueError, "a matrix and a vector", lambda z: blas.gemv(z(3, 3), z(3, 3))),
    (ValueError, "a has 1 arrays, but b has 2", lambda z: blas.grouped_matmul([z(3)], [z(3), z(3)])),
    (TypeError, "a must be a list", lambda z: blas.grouped_matmul(z(), [z(3)])),
    (ValueError, "columns meet", lambda z: blas.grouped_matmul([z(3), z(3)], [z(3), z(4)])),
    (ValueError, "but y has", lambda z: blas.dot(z(3), z(4))),
    (ValueError, "takes vectors", lambda z: blas.dot(z(3, 3), z(3, 3))),
    (TypeError, "y, like x, must be float32", lambda z: blas.axpy(z(3), z(3, of="float64"))),
    (ValueError, "x is read-only", lambda z: blas.scal(z().broadcast_to(3), alpha=2)),
    (TypeError, "x must be float32 or", lambda z: blas.nrm2(z(3, of="int32"))),
    (TypeError, "the result is float32", lambda z: blas.asum(z(3, of="complex64"), out=z(of="complex64"))),
    (ValueError, "square a", lambda z: blas.trsm(z(3, 4), z(3))),
    (ValueError, "fits on the right", lambda z: blas.trsm(z(3, 3), z(3, 2), side="right")),
]


@pytest.fixture
def zeros(stream, monkeypatch):
    forbid_math_libraries(monkeypatch)
    return lambda *shape, of="float32": stream.zeros(shape, of)


@pytest.mark.any_driver
@pytest.mark.parametrize(("kind", "words", "call"), REFUSALS, ids=[row[1] for row in REFUSALS])
def test_bad_arguments_are_refused(zeros, kind, words, call):
    with pytest.raises(kind, match=words):
        call(zeros)


@pytest.mark.stand_in
def test_an_array_on_another_device_is_refused(fake, zeros):
    fake.configure(devices=2)
    here, there = zeros(3, 3), dc.Device(1).create_stream().zeros((3, 3), "float32")
    for call in (blas.matmul, blas.axpy, blas.trsm, lambda x, y: blas.grouped_matmul([x], [y])):
        with pytest.raises(ValueError, match="is on device 1, but the stream is on device 0"):
            call(here, there)


@pytest.mark.any_driver
def test_a_closed_array_is_refused(zeros):
    closed = zeros(3)
    closed.close()
    for call in (lambda x: blas.matmul(x, x), blas.nrm2):
        with pytest.raises(dc.ClosedError):
            call(closed)


@pytest.mark.any_driver
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_a_dtype_that_the_gpu_lacks_is_unsupported(zeros, monkeypatch, dtype):
    monkeypatch.setattr(dc.Device, "compute_capability", (7, 5))
    with pytest.raises(dc.UnsupportedError, match=f"{dtype} needs compute capability 8"):
        blas.matmul(zeros(16, 16, of=dtype), zeros(16, 16, of=dtype))
