"""Run a kernel on PyTorch's tensors, and give PyTorch an Array. Nothing is copied. Needs PyTorch."""

import torch

import dynacuda as dc

SOURCE = """
__global__ void cube(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * x[i] * x[i];
}
"""

cube = dc.compile(SOURCE)["cube"]
n = 1000

with torch.cuda.stream(torch.cuda.Stream()):
    x = torch.linspace(-1, 1, n, device="cuda")
    y = torch.empty_like(x)
    cube(x, y, n, total_threads=n)  # With no stream=, it runs on PyTorch's current stream.
    torch.testing.assert_close(y, x**3)

    with dc.Device(0).create_stream() as stream:
        z = stream.empty(n, "float32")
        cube(y, z, n, total_threads=n, stream=stream)  # The two streams wait for each other.
        shared = torch.from_dlpack(z)
        assert shared.data_ptr() == z.ptr
        torch.testing.assert_close(shared, x**9)
