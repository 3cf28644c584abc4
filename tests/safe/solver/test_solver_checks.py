"""What dynacuda.safe.solver refuses, before it calls cuSOLVER."""

import pytest

import dynacuda as dc
from dynacuda.safe import solver
from tests.safe.views import assert_refused

# Each gets `a(*shape, dtype="float32")`, which makes an array.
MISTAKES = [
    (TypeError, "not a GPU array", lambda a: solver.qr([[1.0]])),
    (TypeError, "a is float16", lambda a: solver.svd(a(2, 2, dtype="float16"))),
    (TypeError, "b is float64", lambda a: solver.solve(a(2, 2), a(2, dtype="float64"))),
    (TypeError, "out is int32", lambda a: solver.cholesky(a(2, 2), out=a(2, 2, dtype="int32"))),
    (ValueError, "one square matrix", lambda a: solver.lu(a(2, 3))),
    (ValueError, "one square matrix", lambda a: solver.eigh(a(3, 2))),
    (ValueError, "one square matrix", lambda a: solver.cholesky(a(2, 2, 2))),
    (ValueError, "one matrix", lambda a: solver.qr(a(3))),
    (ValueError, "32 bits", lambda a: solver.qr(a().broadcast_to((2**16, 2**15)))),
    (ValueError, "needs 2 rows", lambda a: solver.solve(a(2, 2), a(3))),
    (ValueError, "1 or 2 axes", lambda a: solver.solve(a(2, 2), a())),
    (ValueError, "out has the shape", lambda a: solver.solve(a(2, 2), a(2), out=a(2, 1))),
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
