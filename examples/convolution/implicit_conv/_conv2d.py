"""Checking a convolution's arrays, choosing its kernel and launching it."""

from __future__ import annotations

import math
from typing import Literal

import dynacuda as dc
from dynacuda.safe import tma
from implicit_conv._kernels import THREADS, TILE_DEPTH, TILE_PIXELS, Variant, compile_kernel, shared_memory
from implicit_conv._problem import Pair, Problem, describe

Loader = Literal["plain", "tma"]
Instruction = Literal["mma", "wgmma"]


def conv2d(
    images: object,
    weights: object,
    bias: object = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    loader: Loader | None = None,
    instruction: Instruction | None = None,
    out: object = None,
    stream: dc.StreamLike | None = None,
) -> dc.Array:
    """Slide (filters, rows, columns, channels) weights over (batch, height, width, channels) images.

    All arrays are float16 GPU arrays of any library, and sums are float32. The options mean what PyTorch's
    do. `loader` and `instruction` are by default the best that the GPU and the problem allow.
    """
    x, w = _float16("images", images), _float16("weights", weights)
    problem = describe(x.shape, w.shape, stride, padding, dilation)
    b = None if bias is None else _float16("bias", bias, (problem.filters,))
    y = None if out is None else _float16("out", out, problem.out_shape)
    stream = dc.stream_for(x, w, b, y, stream=stream)
    x, w, b = _dense(x, stream), _dense(w, stream), None if b is None else _dense(b, stream)
    if y is None:
        y = stream.empty(problem.out_shape, "float16")
    elif any(a is not None and y.overlaps(a) for a in (x, w, b)):
        raise ValueError("out overlaps an input, which other blocks would still be reading")

    arch = _arch(stream.device, instruction)
    variant = _variant(stream.device, loader, problem, x, w)
    if not y.size:
        return y
    tile_filters: Literal[64, 128] = 64 if 0 < problem.filters % 128 <= 64 else 128
    compile_kernel(arch, variant, tile_filters)(
        *(_tensor_maps(problem, x, w, tile_filters) if variant == "tma" else (x, w)),
        b,
        y,
        problem.pack(),
        grid=math.ceil(y.size / problem.filters / TILE_PIXELS) * math.ceil(problem.filters / tile_filters),
        block=THREADS,
        shared_memory=shared_memory(tile_filters),
        stream=stream,
    )
    return y


def _float16(name: str, source: object, shape: tuple[int, ...] | None = None) -> dc.Array:
    array = dc.asarray(source)
    if array.dtype != "float16":
        raise TypeError(f"{name} must be float16, not {array.dtype}")
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
    return array


def _dense(array: dc.Array, stream: dc.Stream) -> dc.Array:
    return array if array.is_contiguous else array.copy(stream=stream)


def _arch(device: dc.Device, instruction: Instruction | None) -> str:
    if instruction not in (None, "mma", "wgmma"):
        raise ValueError(f"instruction is 'mma', 'wgmma' or None, not {instruction!r}")
    major, minor = device.compute_capability
    if major < 8:
        raise dc.UnsupportedError(f"conv2d needs compute capability 8.0; {device} has {major}.{minor}")
    if instruction == "wgmma" and major != 9:
        raise dc.UnsupportedError(
            f"wgmma exists only in compute capability 9.0; {device} has {major}.{minor}"
        )
    return "sm_90a" if major == 9 and instruction != "mma" else f"sm_{major}{minor}"


def _variant(device: dc.Device, loader: Loader | None, problem: Problem, x: dc.Array, w: dc.Array) -> Variant:
    if loader not in (None, "plain", "tma"):
        raise ValueError(f"loader is 'plain', 'tma' or None, not {loader!r}")
    has_vectors = problem.channels % 8 == x.ptr % 16 == w.ptr % 16 == 0
    has_tma = device.compute_capability >= (9, 0)
    fits_map = all(
        axis.stride <= 8 and axis.padding < 128 and axis.reach <= axis.padding + 128
        for axis in (problem.y, problem.x)
    )
    if loader == "tma":
        if not has_tma:
            raise dc.UnsupportedError("the TMA loader needs compute capability 9.0; use loader='plain'")
        if not (has_vectors and fits_map):
            raise ValueError(
                "the TMA loader needs a multiple of 8 channels, arrays aligned to 16 bytes, a stride of at "
                "most 8, padding below 128, and (taps - 1) * dilation at most padding + 128; "
                "use loader='plain'"
            )
        return "tma"
    # TMA fills each tap up to whole tiles with zeros, where the plain loader packs the taps.
    if loader is None and has_tma and has_vectors and fits_map and problem.channels % TILE_DEPTH == 0:
        return "tma"
    return "vectors" if has_vectors else "elements"


def _tensor_maps(problem: Problem, x: dc.Array, w: dc.Array, tile_filters: int) -> list[tma.TensorMap]:
    axes = problem.y, problem.x
    windows = tma.im2col(
        x,
        channels=TILE_DEPTH,
        pixels=TILE_PIXELS,
        lower=[-axis.padding for axis in axes],
        upper=[axis.padding - axis.reach for axis in axes],
        steps=[axis.stride for axis in axes],
        swizzle=128,
        readonly=True,
    )
    taps = w.reshape(problem.filters, -1, problem.channels)
    return [windows, tma.tiled(taps, (tile_filters, 1, TILE_DEPTH), swizzle=128, readonly=True)]
