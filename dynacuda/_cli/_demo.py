"""Compile SAXPY and, if there is a GPU, run it and a GEMM against NumPy."""

from __future__ import annotations

import argparse
from typing import Any

from .. import safe as dc
from .._errors import Error
from ..sys import cublas, nvrtc

_SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    print(f"NVRTC     {nvrtc.version} at {nvrtc.path}")
    print(f"cuBLAS    for CUDA {cublas.version} at {cublas.path}")
    try:
        device = dc.Device(0)
    except (Error, ValueError) as error:
        _compile("sm_80")
        print(f"Nothing was launched, because no GPU can be used here:\n{error}")
        return 0
    print(f"GPU       {device.name} ({device.arch})")
    with device.create_stream() as stream:
        return 0 if _compute(stream, _compile(None)) else 1


def _compile(arch: str | None) -> dc.Kernel:
    program = dc.compile(_SOURCE, arch=arch, cache=False)
    is_cubin = (program.arch or "").startswith("sm_")
    size, form = (len(program.cubin), "cubin") if is_cubin else (len(program.ptx), "PTX")
    print(f"Compiled  {program['saxpy'].signature} to {size} bytes of {form} for {program.arch}")
    return program["saxpy"]


def _compute(stream: dc.Stream, saxpy: dc.Kernel) -> bool:
    import numpy as np

    from ..safe import blas

    def check(title: str, result: dc.Array, expected: Any) -> bool:
        error = np.linalg.norm(result.to_numpy() - expected) / np.linalg.norm(expected)
        is_right = bool(error < 1e-5)
        print(f"{title}: {'matches' if is_right else 'DIFFERS FROM'} NumPy (relative error {error:.1e})")
        return is_right

    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, 1 << 20), np.float32)
    total = stream.to_device(y)
    saxpy(2.0, stream.to_device(x), total, x.size, total_threads=x.size)
    a, b = random.standard_normal((2, 512, 512), np.float32)
    product = blas.matmul(stream.to_device(a), stream.to_device(b))
    results = [
        check(f"SAXPY     {x.size:,} elements", total, 2.0 * x.astype(float) + y),
        check("GEMM      512 x 512 x 512", product, a.astype(float) @ b),
    ]
    return all(results)
