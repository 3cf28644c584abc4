"""What dynacuda.safe.solver refuses, before it calls cuSOLVER."""

import pytest

import dynacuda as dc
from dynacuda.safe import solver
from tests.safe.views import assert_refused

# Each gets `a(*shape, dtype="float32")`, which makes an array.
MISTAKES = [
    (TypeError, "not a GPU array", lambda a: solver.qr([[1.0]])),
    (TypeError, "^b: this NoneType is not a GPU array", lambda a: solver.solve(a(2, 2), None)),
    (TypeError, "a is float16", lambda a: solver.svd(a(2, 2, dtype="float16"))),
    (TypeError, "b is float64", lambda a: solver.solve(a(2, 2), a(2, dtype="float64"))),
    (TypeError, "out is int32", lambda a: solver.cholesky(a(2, 2), out=a(2, 2, dtype="int32"))),
    (ValueError, "a square matrix", lambda a: solver.lu(a(2, 3))),
    (ValueError, "a square matrix", lambda a: solver.eigh(a(3, 2))),
    (ValueError, "a square matrix", lambda a: solver.cholesky(a(2, 2, 3))),
    (ValueError, "a matrix or a batch", lambda a: solver.qr(a(3))),
    (ValueError, "32 bits", lambda a: solver.qr(a().broadcast_to((2**16, 2**15)))),
    (ValueError, "with 2 rows", lambda a: solver.solve(a(2, 2), a(3))),
    (ValueError, "a vector or matrices", lambda a: solver.solve(a(2, 2), a())),
    (ValueError, "out has the shape", lambda a: solver.solve(a(2, 2), a(2), out=a(2, 1))),
    (ValueError, "do not broadcast", lambda a: solver.solve(a(2, 3, 3), a(4, 3, 1))),
    (ValueError, "factor must be a square", lambda a: solver.cholesky_solve(a(2, 3), a(2))),
    (ValueError, r"the result has \(4, 2, 2\)", lambda a: solver.inv(a(4, 2, 2), out=a(2, 2))),
    (ValueError, "with 3 rows", lambda a: solver.lstsq(a(3, 2), a(2))),
    (ValueError, "rcond must be", lambda a: solver.lstsq(a(3, 2), a(3), rcond=float("nan"))),
    (ValueError, "rows and columns", lambda a: solver.solve(a(1, 1), a().broadcast_to((1, 2**31)))),
    (ValueError, "full_matrices=False", lambda a: solver.svd(a(46341, 1))),
    (ValueError, "elements each$", lambda a: solver.svdvals(a().broadcast_to((2**16, 2**15)))),
    (ValueError, "on device 0", lambda a: solver.qr(a(2, 2), stream=dc.Device(1).default_stream)),
]


@pytest.mark.parametrize(("kind", "words", "call"), MISTAKES, ids=[words for _, words, _ in MISTAKES])
def test_a_mistake_is_named(fake, stream, kind, words, call):
    assert_refused(
        fake, kind, words, lambda: call(lambda *shape, dtype="float32": stream.empty(shape, dtype))
    )


@pytest.mark.any_driver
@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (solver.lu, "check=False"),
        (solver.cholesky, "check=False"),
        (solver.svd, "outside"),
        (solver.eigh, "outside"),
        (solver.inv, "check=False"),
        (solver.svdvals, "outside"),
        (solver.eigvalsh, "outside"),
    ],
)
def test_what_waits_is_refused_in_a_capture_which_goes_on(stream, function, advice):
    a = stream.zeros((2, 2), "float32")
    with stream.capture() as graph:
        with pytest.raises(dc.UnsupportedError, match=advice):
            function(a)
        a.fill(3)
    graph.launch()
    assert (a.to_numpy() == 3).all()
