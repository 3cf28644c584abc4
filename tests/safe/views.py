"""Generated layouts and comparisons for the dnn, sparse and solver tests."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st

import dynacuda as dc
from tests.safe import strided

LAYOUTS = st.sampled_from([*strided.LAYOUTS, "second axis last"])
OUTS = st.none() | LAYOUTS
SEEDS = st.integers(0, 2**16)


def examples(count):
    """Shrinking would make a plan for each of hundreds of shapes."""
    return settings(max_examples=count, phases=[Phase.generate])


def module_stream(library):
    """A fixture whose stream, and so its handle of the library, serves all of a module's examples."""

    @pytest.fixture(scope="module", autouse=True)
    def gpu():
        strided.require_library(library)
        with dc.Device(0).create_stream() as stream:
            yield stream

    return gpu


def wide(array):
    """A host or GPU array in double precision."""
    return strided.exact(array.to_numpy() if isinstance(array, dc.Array) else array)


def _placed(stream, host, layout):
    if layout != "second axis last" or host.ndim < 3:
        placed = strided.Placed(stream, host, layout)
        return placed, placed.array
    placed = strided.Placed(stream, np.moveaxis(host, 1, -1))
    return placed, placed.array.transpose(0, -1, *range(1, host.ndim - 1))


def place(stream, host, layout="dense"):
    return _placed(stream, host, layout)[1]


@contextmanager
def reading(stream, hosts, layouts):
    """Gives GPU arrays, and checks afterwards that nothing wrote to them."""
    pairs = [_placed(stream, host, layout) for host, layout in zip(hosts, layouts, strict=True)]
    yield [array for _, array in pairs]
    for placed, _ in pairs:
        placed.assert_unchanged()


def check(function, arguments, expected, tolerance, layout, *, initial=np.nan, **options):
    """Calls `function`, with an `out=` in that layout unless it is None, and compares the result."""
    like = next(argument for argument in arguments if isinstance(argument, dc.Array))
    if layout is None:
        result = function(*arguments, **options)
    else:
        placed, result = _placed(like.stream, np.full(np.shape(expected), initial, like.dtype), layout)
        assert function(*arguments, **options, out=result) is result
        placed.assert_neighbours_unchanged()
    assert result.dtype == like.dtype
    assert_close(result, expected, tolerance)
    return result


def assert_close(actual, expected, tolerance):
    """The error is measured against the largest expected magnitude, or 1. NaN must meet NaN."""
    actual, expected = wide(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def on_threads(stream, work):
    """Runs `work(stream, index)` on 4 threads: two share `stream`, and two have their own."""
    strided.in_threads(lambda index: work(stream if index < 2 else stream.device.create_stream(), index))


def assert_refused(fake, kind, words, call):
    """A math library cannot start on the test driver, so a check that came later would not be reached."""
    fake.clear_launches()
    with pytest.raises(kind, match=words):
        call()
    assert not fake.launches()
