"""Pooling in a PyTorch model, as operators. This is the only module that imports PyTorch."""

from __future__ import annotations

import torch
from torch import Tensor

import dynacuda.torch
import nhwc_pooling
from nhwc_pooling import AdaptiveAverage, Average, Max, Pooling
from nhwc_pooling._geometry import Pair

__all__ = ["Pool", "pool"]

_MAX, _AVERAGE, _ADAPTIVE = range(3)


def pool(pooling: Pooling, images: Tensor) -> Tensor:
    """Pool (batch, channels, height, width) images, differentiably. The result is `torch.channels_last`."""
    wants_indices = isinstance(pooling, Max) and images.requires_grad and torch.is_grad_enabled()
    return Pool.apply(pooling, images, wants_indices)[0]


class Pool:
    """`pool`, for callers that want the indices too."""

    @staticmethod
    def apply(pooling: Pooling, images: Tensor, wants_indices: bool) -> tuple[Tensor, Tensor | None]:
        """The output, and int32 indices or `None`. Input that is not `torch.channels_last` is copied."""
        if images.ndim != 4:
            raise ValueError(f"images are (batch, channels, height, width); got {tuple(images.shape)}")
        x = images.permute(0, 2, 3, 1)
        out, indices = _forward(x, _encode(pooling), list(x.shape), wants_indices)
        return out.permute(0, 3, 1, 2), indices.permute(0, 3, 1, 2) if wants_indices else None


# The operators' axes are (batch, height, width, channels). Indices that nobody wants are an empty tensor.


def _new_outputs(x: Tensor, code: list[int], shape: list[int], wants_indices: bool) -> tuple[Tensor, Tensor]:
    pooled = nhwc_pooling.output_shape(_decode(code), tuple(map(int, shape)))
    return x.new_empty(pooled), x.new_empty(pooled if wants_indices else 0, dtype=torch.int32)


@dynacuda.torch.operator("nhwc_pooling::backward", outputs=lambda dy, _, code, shape: dy.new_empty(shape))
def _backward(dy: Tensor, indices: Tensor, code: list[int], shape: list[int], *, out: Tensor) -> None:
    where = indices if indices.ndim == 4 else None
    nhwc_pooling.backward(_decode(code), dy, tuple(shape), indices=where, out=out)


def _gradient(grad_0: Tensor, result_1: Tensor, code: list[int], shape: list[int]) -> Tensor:
    """Of the forward pass's tensors, only the indices are kept for this."""
    if torch.is_grad_enabled() and grad_0.requires_grad:
        raise NotImplementedError("this pooling has no second derivative; use create_graph=False")
    gradient: Tensor = _backward(grad_0, result_1, code, shape)
    return gradient


@dynacuda.torch.operator("nhwc_pooling::forward", outputs=_new_outputs, backward=_gradient)
def _forward(
    x: Tensor, code: list[int], shape: list[int], wants_indices: bool, *, out: tuple[Tensor, Tensor]
) -> None:
    nhwc_pooling.forward(_decode(code), x, indices=out[1] if wants_indices else None, out=out[0])


def _encode(pooling: Pooling) -> list[int]:
    """An operator's arguments are tensors and numbers."""
    if isinstance(pooling, AdaptiveAverage):
        return [_ADAPTIVE, *_pair(pooling.output_size)]
    stride = pooling.kernel_size if pooling.stride is None else pooling.stride
    window = [*_pair(pooling.kernel_size), *_pair(stride), *_pair(pooling.padding), int(pooling.ceil_mode)]
    if isinstance(pooling, Max):
        return [_MAX, *window, *_pair(pooling.dilation)]
    divisor = [] if pooling.divisor_override is None else [pooling.divisor_override]
    return [_AVERAGE, *window, int(pooling.count_include_pad), *divisor]


def _decode(code: list[int]) -> Pooling:
    kind, *numbers = map(int, code)
    if kind == _ADAPTIVE:
        return AdaptiveAverage((numbers[0], numbers[1]))
    size, stride, padding = zip(numbers[0:6:2], numbers[1:6:2], strict=True)
    ceil_mode, rest = bool(numbers[6]), numbers[7:]
    if kind == _MAX:
        return Max(size, stride=stride, padding=padding, ceil_mode=ceil_mode, dilation=(rest[0], rest[1]))
    return Average(
        size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=bool(rest[0]),
        divisor_override=rest[1] if rest[1:] else None,
    )


def _pair(value: Pair) -> tuple[int, int]:
    if isinstance(value, tuple) and len(value) != 2:
        raise ValueError(f"expected an integer or a tuple of two, got {value}")
    return value if isinstance(value, tuple) else (value, value)
