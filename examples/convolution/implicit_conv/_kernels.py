"""Compiling the kernel's variants."""

from __future__ import annotations

import functools
from importlib.resources import files
from typing import Literal

import dynacuda as dc

Variant = Literal["tma", "vectors", "elements"]

THREADS, TILE_PIXELS, TILE_DEPTH, STAGES = 256, 128, 64, 3


def shared_memory(tile_filters: int) -> int:
    """The bytes of all stages, and room to align them."""
    return STAGES * (TILE_PIXELS + tile_filters) * TILE_DEPTH * 2 + 1024


@functools.cache
def compile_kernel(arch: str, variant: Variant, tile_filters: Literal[64, 128]) -> dc.Kernel:
    """One variant of the kernel, which needs no GPU to compile. `sm_90a` gets wgmma, and others mma.sync.

    `"vectors"` and `"elements"` are the plain loader, copying 16 or 2 bytes at a time.
    """
    macros = {
        "THREADS": THREADS,
        "TILE_PIXELS": TILE_PIXELS,
        "TILE_FILTERS": tile_filters,
        "TILE_DEPTH": TILE_DEPTH,
        "STAGES": STAGES,
        "LOADER_TMA": int(variant == "tma"),
        "LOADER_VECTORS": int(variant == "vectors"),
    }
    folder = files("implicit_conv")
    return dc.compile(
        (folder / "convolution.cu").read_text("utf-8"),
        arch=arch,
        name="convolution.cu",
        headers={
            file.name: file.read_text("utf-8") for file in folder.iterdir() if file.name.endswith(".cuh")
        },
        options=[f"-D{name}={value}" for name, value in macros.items()],
    )["convolve"]
