"""Overlap copies with kernels, through pinned host memory."""

import numpy as np

import dynacuda as dc
from dynacuda.safe import memory

SOURCE = """
__global__ void square(float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= x[i];
}
"""

square = dc.compile(SOURCE)["square"]
n = 1 << 20

# Ordering is by allocation, so batches that are to overlap get one each.
batches = [memory.pinned(n, "float32") for _ in range(4)]
for number, batch in enumerate(batches):
    batch.as_numpy()[:] = number + 2

streams = [dc.Device(0).create_stream() for _ in batches]
for batch, stream in zip(batches, streams, strict=True):
    x = stream.empty(n, "float32")
    x.copy_from(batch, wait=False)
    square(x, n, total_threads=n)
    batch.copy_from(x, wait=False)

for number, batch in enumerate(batches):
    np.testing.assert_array_equal(batch.as_numpy(), (number + 2) ** 2)  # as_numpy waits for the copy.
