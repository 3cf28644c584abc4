"""The inputs of the math libraries' rows. Results are compared with NumPy or SciPy in double precision."""

from typing import Any

import numpy as np

from benchmarks.trial import Job

MATRIX = 8192
FFT = 1 << 24
SPARSE_ROWS, PER_ROW = 1 << 21, 16
# The 3x3 layer of ResNet-50's first stage.
BATCH, SIDE, CHANNELS = 256, 56, 64

_random = np.random.default_rng(0)


def _noise(*shape: int) -> Any:
    return _random.standard_normal(shape, np.float32)


def _is_close(result: Any, expected: Any, tolerance: float) -> bool:
    return bool(np.linalg.norm(result - expected) <= tolerance * np.linalg.norm(expected))


def small_matmul() -> Job:
    a, b = _noise(2, 32, 32)
    return Job((a, b), lambda c, calls: _is_close(c, a.astype(float) @ b, 1e-5))


def large_matmul() -> Job:
    """The matrices hold the bits of bfloat16, as int16. Every 127th row and column is checked."""
    a = np.ascontiguousarray(_noise(MATRIX, MATRIX).view(np.int16)[:, 1::2])
    b = np.roll(a, 12345)

    def widened(bits: Any) -> Any:
        return (bits.astype(np.int32) << 16).view(np.float32).astype(float)

    expected = widened(a[::127]) @ widened(b[:, ::127])
    return Job((a, b), lambda c, calls: _is_close(widened(c[::127, ::127]), expected, 1e-2))


def scaled_matmul() -> Job:
    """The matrices hold the bits of float8_e4m3fn. The second is stored transposed, as cuBLAS wants it."""
    import ml_dtypes

    a = np.tile(_noise(1024, MATRIX).astype(ml_dtypes.float8_e4m3fn), (MATRIX // 1024, 1))
    b, scales = np.roll(a, 12345), np.array([0.5, 0.125], "float32")
    expected = a[::127].astype(float) @ b[::127].astype(float).T * scales.prod()
    return Job(
        (a.view(np.uint8), b.view(np.uint8), scales[:1], scales[1:]),
        lambda c, calls: _is_close(c[::127, ::127].view(ml_dtypes.bfloat16).astype(float), expected, 1e-2),
    )


def small_solves() -> Job:
    a, b = _noise(256, 8, 8) + 8 * np.eye(8, dtype="float32"), _noise(256, 8, 1)
    return Job((a, b), lambda x, calls: _is_close(x, np.linalg.solve(a.astype(float), b), 1e-5))


def fft() -> Job:
    x = _noise(2 * FFT).view(np.complex64)
    expected = np.fft.fft(x.astype(complex))
    return Job((x,), lambda y, calls: _is_close(y, expected, 1e-5))


def spmv() -> Job:
    """Each row has one entry in each sixteenth of the columns."""
    from scipy.sparse import csr_matrix

    band = SPARSE_ROWS // PER_ROW
    columns = _random.integers(band, size=(SPARSE_ROWS, PER_ROW), dtype="i4")
    columns += np.arange(0, SPARSE_ROWS, band, dtype="i4")
    starts = np.arange(0, columns.size + 1, PER_ROW, dtype="i4")
    a = csr_matrix((_noise(columns.size), columns.ravel(), starts), (SPARSE_ROWS, SPARSE_ROWS))
    x = _noise(SPARSE_ROWS)
    expected = a @ x.astype(float)
    return Job((a, x), lambda y, calls: _is_close(y, expected, 1e-5))


def convolution() -> Job:
    """Channels last, float16, padded by one. The first and the last image are checked."""
    x, w = (
        _noise(count, side, side, CHANNELS).astype("f2") for count, side in ((BATCH, SIDE), (CHANNELS, 3))
    )
    padded = np.pad(x[[0, -1]].astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = sum(padded[:, i : i + SIDE, j : j + SIDE] @ w[:, i, j].T for i, j in np.ndindex(3, 3))
    return Job((x, w), lambda y, calls: _is_close(y[[0, -1]], expected, 2e-3))
