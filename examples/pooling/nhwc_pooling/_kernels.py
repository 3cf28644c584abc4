"""Compiling the kernels."""

from __future__ import annotations

import functools
from importlib.resources import files

import dynacuda as dc

THREADS = 256

_NAMES = "max_forward", "max_backward", "average_forward", "average_backward"
_C_TYPES = {"float16": "__half", "float32": "float"}


@functools.cache
def compile_kernels(arch: str, dtype: str, lanes: int) -> dict[str, dc.Kernel]:
    """The kernels, by name, whose threads each take `lanes` channels. Compiling them needs no GPU."""
    instances = {name: f"{name}<{_C_TYPES[dtype]}, {lanes}>" for name in _NAMES}
    program = dc.compile(
        (files("nhwc_pooling") / "pooling.cu").read_text("utf-8"),
        arch=arch,
        name="pooling.cu",
        options=[f"-DTHREADS={THREADS}"],
        instantiate=list(instances.values()),
    )
    return {name: program[instance] for name, instance in instances.items()}


@functools.cache
def kernels_on(device: dc.Device, itemsize: int, lanes: int) -> dict[str, dc.Kernel]:
    return compile_kernels(device.arch, f"float{8 * itemsize}", lanes)
