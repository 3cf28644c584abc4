"""Pooling in a PyTorch model. This is the only module that imports PyTorch."""

from __future__ import annotations

from typing import Any

import torch

import nhwc_pooling
from nhwc_pooling import Max, Pooling

__all__ = ["Pool", "pool"]


class Pool(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """`Pool.apply(pooling, images, wants_indices)` gives the output, and int32 indices or `None`.

    Tensors have PyTorch's axis order, (batch, channels, height, width). The kernels see permuted views of
    them, and run on PyTorch's current stream. Input that is not `torch.channels_last` is copied.
    """

    @staticmethod
    def forward(
        context: Any, pooling: Pooling, images: torch.Tensor, wants_indices: bool
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        if images.ndim != 4:
            raise ValueError(f"images are (batch, channels, height, width); got {tuple(images.shape)}")
        x = _channels_last(images)
        context.pooling, context.shape = pooling, tuple(x.shape)
        out = _empty(nhwc_pooling.output_shape(pooling, context.shape), images.dtype, images.device)
        indices = None
        if wants_indices:
            indices = torch.empty_like(out, dtype=torch.int32)
            context.mark_non_differentiable(indices)
        nhwc_pooling.forward(pooling, x, indices=_channels_last(indices), out=_channels_last(out))
        context.save_for_backward(indices)
        context.set_materialize_grads(False)  # Else autograd fills a gradient of zeros for the indices.
        return out, indices

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> tuple[None, torch.Tensor | None, None]:
        gradient, (indices,) = gradients[0], context.saved_tensors
        if gradient is None:
            return None, None, None
        if torch.is_grad_enabled() and gradient.requires_grad:
            raise NotImplementedError("this pooling has no second derivative; use create_graph=False")
        out = _empty(context.shape, gradient.dtype, gradient.device)
        nhwc_pooling.backward(
            context.pooling,
            _channels_last(gradient),
            context.shape,
            indices=_channels_last(indices),
            out=_channels_last(out),
        )
        return None, out, None


def pool(pooling: Pooling, images: torch.Tensor) -> torch.Tensor:
    """Pool (batch, channels, height, width) images, differentiably. The result is `torch.channels_last`."""
    wants_indices = isinstance(pooling, Max) and images.requires_grad and torch.is_grad_enabled()
    out: torch.Tensor = Pool.apply(pooling, images, wants_indices)[0]  # type: ignore[no-untyped-call, unused-ignore]
    return out


def _channels_last(tensor: torch.Tensor | None) -> Any:
    return None if tensor is None else tensor.permute(0, 2, 3, 1)


def _empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    # Not a permuted view of a new tensor: autograd forbids changing a Function's views in place.
    batch, height, width, channels = shape
    return torch.empty(
        (batch, channels, height, width), dtype=dtype, device=device, memory_format=torch.channels_last
    )
