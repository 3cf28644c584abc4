"""Compiling the kernels."""

from __future__ import annotations

import functools
from importlib.resources import files

import dynacuda as dc

THREADS = 256

_NAMES = "max_forward", "max_backward", "average_forward", "average_backward"
_C_TYPES = {"float16": "__half", "float32": "float"}


@functools.cache
def compile_kernels(target: dc.Device | str, dtype: str, lanes: int) -> dict[str, dc.Kernel]:
    """The kernels, by name, whose threads each take `lanes` channels. An arch as `target` needs no GPU."""
    instances = {name: f"{name}<{_C_TYPES[dtype]}, {lanes}>" for name in _NAMES}
    program = dc.compile(
        (files("nhwc_pooling") / "pooling.cu").read_text("utf-8"),
        arch=target if isinstance(target, str) else None,
        device=None if isinstance(target, str) else target,
        name="pooling.cu",
        options=[f"-DTHREADS={THREADS}"],
        instantiate=list(instances.values()),
    )
    return {name: program[instance] for name, instance in instances.items()}
