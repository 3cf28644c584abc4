"""Kernel Tuner's cuda-python backend, unchanged, where Kernel Tuner is installed."""

from importlib.util import find_spec

import pytest

if not find_spec("kernel_tuner"):
    pytest.skip("needs kernel_tuner", allow_module_level=True)


@pytest.mark.gpu
def test_it_tunes_and_verifies_a_kernel(python):
    result = python('''
        import dynacuda.compat
        dynacuda.compat.install()

        import numpy as np
        from kernel_tuner import run_kernel, tune_kernel
        from kernel_tuner.backends import nvcuda

        assert nvcuda.driver is dynacuda.compat.driver
        source = """
        __constant__ float scale[1];
        extern "C" __global__ void add(float *c, const float *a, const float *b, int n) {
            int i = blockIdx.x * block_size_x + threadIdx.x;
            if (i < n) c[i] = a[i] + scale[0] * b[i];
        }"""
        n = 100_000
        a, b = np.arange(n, dtype="f4"), np.ones(n, "f4")
        job = "add", source, n, [np.zeros_like(a), a, b, np.int32(n)]
        options = {"lang": "nvcuda", "cmem_args": {"scale": np.array([3], "f4")}}
        sizes = {"block_size_x": [64, 128, 256]}
        results, _ = tune_kernel(*job, sizes, answer=[a + 3, None, None, None], quiet=True, **options)
        assert [each["block_size_x"] for each in results if each["time"] > 0] == [64, 128, 256]
        assert (run_kernel(*job, {"block_size_x": 32}, **options)[0] == a + 3).all()
    ''')
    assert result.returncode == 0, result.stderr
