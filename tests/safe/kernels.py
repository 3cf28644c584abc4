"""The kernels that the safe layer's tests share."""

import functools

import dynacuda as dc

SOURCE = r"""
#define INDEX int i = blockIdx.x * blockDim.x + threadIdx.x
__device__ void pause(int microseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) :: "memory");
    while (now - start < 1000ull * microseconds);
}
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    INDEX; if (i < n) y[i] += a * x[i];
}
// y = x + step, after a pause that makes a missing wait show.
extern "C" __global__ void slow_add(const int *x, int *y, int step, int n, int microseconds) {
    INDEX; pause(microseconds); if (i < n) y[i] = x[i] + step;
}
extern "C" __global__ void store(int *y, int value, int n) { INDEX; if (i < n) y[i] = value; }
extern "C" __global__ void nothing() {}
"""
READS = {"saxpy": [1], "slow_add": [0], "dynacuda_copy": [1], "dynacuda_condition": [1]}
READS |= {f"dynacuda_{name}": [1] for name in ("convert", "finite", "addresses")}
READS |= {
    "dynacuda_restore_nan": [0],
    "dynacuda_find_nan": [0],
    "dynacuda_gather": [1, 2],
    "dynacuda_epilogue": [2, 3],
}
SLOW = 20_000


@functools.cache
def program():
    return dc.compile(SOURCE)


def add(x, y, step=1, *, pause=0, **options):
    program()["slow_add"](x, y, step, y.shape[0], pause, total_threads=y.shape[0], block=64, **options)


def store(y, value, **options):
    program()["store"](y, value, y.shape[0], total_threads=y.shape[0], block=64, **options)
