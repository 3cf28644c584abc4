"""Arrays in every kind of layout, inside a buffer that shows any write outside them."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes  # noqa: F401 (it registers its names with NumPy)
import numpy as np
import pytest

import dynacuda as dc
from dynacuda.sys import Library

LAYOUTS = ("dense", "offset", "padded", "columns", "swapped", "stepped", "reversed")
TOLERANCES = {
    "float16": 2e-3,
    "bfloat16": 2e-2,
    "float32": 1e-5,
    "float64": 1e-13,
    "int32": 0,
    "complex64": 1e-5,
    "complex128": 1e-13,
}
_GUARD = 0x55


def require_library(name):
    try:
        return getattr(dc.sys, name).path
    except dc.LibraryNotFoundError:
        pytest.skip(f"needs {name}")


def values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "i":
        return np.array(rng.integers(-128, 128, shape), dtype)
    imaginary = 1j * rng.standard_normal(shape) if dtype.kind == "c" else 0
    return np.array(rng.standard_normal(shape) + imaginary).astype(dtype)


def exact(host):
    return host.astype(complex if host.dtype.kind == "c" else float)


def assert_close(result, expected, tolerance=None):
    """The error is measured against the largest expected magnitude, or 1."""
    host = result.to_numpy() if isinstance(result, dc.Array) else result
    assert host.shape == np.shape(expected)
    tolerance = TOLERANCES[host.dtype.name] if tolerance is None else tolerance
    error = np.abs(exact(host) - expected).max(initial=0)
    assert error <= tolerance * np.abs(expected).max(initial=1)


def carve(shape, layout):
    """The size of a flat buffer, and the function that makes such a view of it, NumPy's or dynacuda's."""
    rank, order = len(shape), list(range(len(shape)))
    if layout == "columns":
        order.reverse()
    elif layout == "swapped":
        order[-2:] = order[:-3:-1]
    stored = [shape[axis] for axis in order]
    outer = [{"padded": n + 3, "stepped": 2 * n}.get(layout, n) for n in stored]
    key = [slice(0, n) if layout == "padded" else slice(None) for n in stored]
    if layout in ("stepped", "reversed"):
        key = [slice(None, None, 2 if layout == "stepped" else -1)] * rank
    start, size = 257 if layout == "offset" else 256, int(np.prod(outer))

    def view(flat):
        return flat[start : start + size].reshape(outer)[(*key, ...)].transpose(order)

    return size + 512, view


class Placed:
    """`array` holds `host`'s elements on the GPU."""

    def __init__(self, stream, host, layout="dense"):
        size, self.view = carve(host.shape, layout)
        self.before = np.full(size * host.itemsize, _GUARD, np.uint8).view(host.dtype)
        self.view(self.before)[...] = host
        self.buffer = stream.to_device(self.before)
        self.array = self.view(self.buffer)

    def assert_unchanged(self):
        assert self.buffer.to_numpy().tobytes() == self.before.tobytes()

    def assert_neighbours_unchanged(self):
        after = self.buffer.to_numpy()
        self.view(after)[...] = self.view(self.before)
        assert after.tobytes() == self.before.tobytes()


def pick(rng, options):
    return options[rng.integers(len(options))]


def in_threads(work, count=4):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def forbid_math_libraries(monkeypatch):
    """Any use of cuBLAS or cuFFT fails the test."""
    for name in ("cublas", "cublaslt", "cufft"):
        library = getattr(dc.sys, name)
        unusable = Library(library._facts, lambda _: pytest.fail("a math library was used"))
        monkeypatch.setattr(library, "checked", unusable.checked)
