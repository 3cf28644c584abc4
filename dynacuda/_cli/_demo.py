"""Compile SAXPY and, if there is a GPU, run it and a GEMM against NumPy."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from .. import safe as dc
from .._diagnosis._probe import probe
from .._errors import Error
from ..sys import cublas, declarations, nvrtc, versions

_SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    if sys.platform == "darwin":
        return _show_declarations()
    print(f"NVRTC     {nvrtc.version} at {nvrtc.path}")
    if has_blas := probe("cublas"):
        print(f"cuBLAS    for CUDA {cublas.version} at {cublas.path}")
    else:
        print(f"cuBLAS    is left out. {has_blas}")
    try:
        device = dc.Device(0)
    except (Error, ValueError) as error:
        _compile("sm_80")
        print(f"Nothing was launched, because no GPU can be used here:\n{error}")
        return 0
    print(f"GPU       {device.name} ({device.arch})")
    with device.create_stream() as stream:
        return 0 if _compute(stream, _compile(None), with_gemm=bool(has_blas)) else 1


def _show_declarations() -> int:
    newest = versions("driver")[-1]
    print("NVIDIA makes no CUDA for macOS, so nothing was compiled or launched. Declarations can be read:")
    print(f"CUDA {newest}: {declarations('driver', newest).functions['cuMemAlloc']}")
    return 0


def _compile(arch: str | None) -> dc.Kernel:
    program = dc.compile(_SOURCE, arch=arch, cache=False)
    is_cubin = (program.arch or "").startswith("sm_")
    size, form = (len(program.cubin), "cubin") if is_cubin else (len(program.ptx), "PTX")
    print(f"Compiled  {program['saxpy'].signature} to {size} bytes of {form} for {program.arch}")
    return program["saxpy"]


def _compute(stream: dc.Stream, saxpy: dc.Kernel, with_gemm: bool) -> bool:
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
    results = [check(f"SAXPY     {x.size:,} elements", total, 2.0 * x.astype(float) + y)]
    if with_gemm:
        a, b = random.standard_normal((2, 512, 512), np.float32)
        product = blas.matmul(stream.to_device(a), stream.to_device(b))
        results.append(check("GEMM      512 x 512 x 512", product, a.astype(float) @ b))
    return all(results)
