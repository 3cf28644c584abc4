"""The inputs that all contestants of a row get, and the checks of their results."""

import functools
import itertools
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.trial import Job
from dynacuda.sys import driver

SAXPY = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""
SAXPY_STRUCT = """
struct Saxpy { float a; const float *x; float *y; int n; };
extern "C" __global__ void saxpy(Saxpy s) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < s.n) s.y[i] += s.a * s.x[i];
}
"""
WIDE = """
extern "C" __global__ void wide(
    float a, float b, float c, float d, const float *p, const float *q, const float *r, const float *s,
    const float *t, const float *u, const float *v, float *y, int j, int k, int m, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * p[i] + b * q[i] + c * r[i] + d * s[i] + t[i] * j + u[i] * k + v[i] * m;
}
"""
N, GRID, BLOCK = 1024, 4, 256
GRAPH_KERNELS = 10
ALLOCATION = 1 << 20

_random = np.random.default_rng(0)


def _small_integers(*shape: int) -> NDArray[np.float32]:
    """Their sums are exact, so a single lost launch shows."""
    return _random.integers(1, 8, shape).astype(np.float32)


def saxpy(kernels: int = 1) -> Job:
    x = _small_integers(N)
    return Job((x,), lambda y, calls: np.array_equal(y, 2 * kernels * calls * x))


def last_update() -> Job:
    """Call number n sets the factor to n, and one launch follows the last."""
    x = _small_integers(N)
    return Job((x,), lambda y, calls: np.array_equal(y, calls * x))


def wide() -> Job:
    """The scalars are 1 to 7, in order."""
    inputs = _small_integers(7, N)
    return Job((inputs,), lambda y, calls: np.array_equal(y, calls * (np.arange(1, 8) @ inputs)))


def allocation() -> Job:
    """The result is an allocation and its address."""

    def holds_data(result: tuple[object, int], calls: int) -> bool:
        data, back = _random.bytes(ALLOCATION), bytearray(ALLOCATION)
        driver.checked.cuCtxSynchronize()
        driver.checked.cuMemcpyHtoD(result[1], data, ALLOCATION)
        driver.checked.cuMemcpyDtoH(back, result[1], ALLOCATION)
        return back == data

    return Job((), holds_data)


def device_query() -> Job:
    return Job((), lambda ordinal, calls: ordinal == 0)


def trace() -> Job:
    """Each step replaces one of 256 live arrays by one of 1 KiB to 64 MiB. The result is their sizes."""
    slots = _random.integers(256, size=10_000).tolist()
    steps = list(zip(slots, (2 ** _random.uniform(10, 26, len(slots))).astype(int).tolist(), strict=True))
    return Job((steps,), lambda sizes, calls: sizes == dict(steps))


def _in_parallel(function: Any, *arrays: NDArray[Any]) -> list[Any]:
    """Setting up and comparing gigabytes on one thread would take most of the run."""
    step = 16 << 20
    pieces = ([array[start : start + step] for start in range(0, array.size, step)] for array in arrays)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, *pieces))


@functools.lru_cache(1)
def _host_arrays(nbytes: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    source, out = np.empty(nbytes, np.uint8), np.empty(nbytes, np.uint8)
    noise, counter = _random.integers(1 << 63, size=min(nbytes, 16 << 20) // 8), itertools.count()
    _in_parallel(lambda piece: np.bitwise_xor(noise, next(counter), out=piece.view(np.int64)), source)
    return source, out


def copy(nbytes: int) -> Job:
    """Pageable `source` and `out` arrays. The result is `out`, once the data has been there and back."""
    source, out = _host_arrays(nbytes)

    def arrived(result: NDArray[np.uint8], calls: int) -> bool:
        return all(_in_parallel(lambda a, b: np.array_equal(a.view("u8"), b.view("u8")), result, source))

    return Job((source, out), arrived, lambda: _in_parallel(lambda piece: piece.fill(0xA5), out))


def unseen_source() -> str:
    """SAXPY with a constant that no cache, NVRTC's own included, has met."""
    return SAXPY.replace("i < n", f"i < n && n != {uuid.uuid4().int >> 97}")


def compilation() -> Job:
    return Job((), lambda cubin, calls: cubin.startswith(b"\x7fELF") and b"saxpy" in cubin)


def process(expected: str) -> Job:
    """The result is what a new process printed."""
    return Job((), lambda printed, calls: printed == expected)
