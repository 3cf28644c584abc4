"""Launch a kernel, with its arguments checked against its C signature."""

import numpy as np

import dynacuda as dc

SOURCE = """
__global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""

saxpy = dc.compile(SOURCE)["saxpy"]
n = 100_000

with dc.Device(0).create_stream() as stream:
    x = stream.to_device(np.arange(n, dtype="float32"))
    y = stream.to_device(np.ones(n, "float32"))
    saxpy(2.0, x, y, n, total_threads=n)

    try:
        saxpy(2.0, x, stream.zeros(n, "float64"), n, total_threads=n)
    except TypeError as error:
        print(error)
    else:
        raise AssertionError("float64 was accepted")

    np.testing.assert_array_equal(y.to_numpy(), 2 * np.arange(n) + 1)
