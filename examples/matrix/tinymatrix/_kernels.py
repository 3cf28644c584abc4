"""Compiles the files in kernels/, each on its first use."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

import dynacuda as dc
from dynacuda.sys import load

CUDA_REQUIREMENT = ">=12.0,<14"

DType = np.dtype[Any]
FLOAT32, FLOAT16 = np.dtype("float32"), np.dtype("float16")
C_TYPES: dict[DType, str] = {FLOAT32: "float", FLOAT16: "__half"}

_UNARY = ("negative", "abs", "sqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "swish")
_BINARY = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum")
_INSTANCES = {
    "elementwise": [
        *(f"unary<op::{name}>" for name in _UNARY),
        *(f"{form}<op::{name}>" for form in ("with_scalar", "binary", "broadcast") for name in _BINARY),
        *(f"convert<{name}>" for name in C_TYPES.values()),
    ],
    "layout": [],
    "reduce": ["softmax<32>", "softmax<256>", "sum_each_row<32>", "sum_each_row<256>"],
    "tiled": ["matmul_tiled<64>", "matmul_tiled<128>"],
    "mma": ["matmul_mma<true>", "matmul_mma<false>"],
}


@cache
def kernel(file: str, name: str, dtype: DType, device: dc.Device) -> dc.Kernel:
    return _program(file, dtype, device=device)[name]


def compile_all(arch: str) -> list[dc.Program]:
    """Compile every kernel for `arch`, which is `"sm_80"` or later. It needs no GPU."""
    return [
        _program(file, dtype, arch=arch)
        for file in _INSTANCES
        for dtype in ([FLOAT16] if file == "mma" else C_TYPES)
    ]


@cache
def _program(
    file: str, dtype: DType, *, arch: str | None = None, device: dc.Device | None = None
) -> dc.Program:
    folder = files("tinymatrix") / "kernels"
    return dc.compile(
        (folder / f"{file}.cu").read_text("utf-8"),
        arch=arch,
        device=device,
        name=f"{file}.cu",
        options=[f"-DELEMENT={C_TYPES[dtype]}"],
        headers={"pack.cuh": (folder / "pack.cuh").read_text("utf-8")},
        instantiate=_INSTANCES[file],
        # Unlike dynacuda.configure, this leaves the application and other packages their own choice.
        nvrtc=load("nvrtc", version=CUDA_REQUIREMENT),
    )


def blocks(length: int, each: int) -> int:
    """How many parts of size `each` cover `length`."""
    return -(-length // each)
