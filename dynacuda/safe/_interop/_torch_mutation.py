"""What an operator of PyTorch's that writes to its inputs needs, beyond what `custom_op` gives it."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._signals import unless_interrupt
from .._allocation._layout import Layout
from .._core._frameworks import imported
from ._export import host_view


def share_copies(names: list[str], given: tuple[Any, ...], inputs: list[Any], written: list[int]) -> None:
    """Mutated arguments that are the same view get one copy, or a write through either would be lost."""
    present = [each for each in written if given[each] is not None and given[each].numel()]
    for first, second in itertools.combinations(present, 2):
        a, b = given[first], given[second]
        if a.untyped_storage() is not b.untyped_storage() or (inputs[first] is a and inputs[second] is b):
            continue
        views = [(each.dtype, each.storage_offset(), each.shape, each.stride()) for each in (a, b)]
        if views[0] == views[1]:
            inputs[second] = inputs[first]
        elif _overlap(*views):
            raise ValueError(
                f"{names[first]} and {names[second]} are both mutated and overlap, which needs them to be "
                "contiguous or the same view"
            )


@functools.lru_cache(maxsize=256)
def _overlap(*views: tuple[Any, int, tuple[int, ...], tuple[int, ...]]) -> bool:
    """Whether two views of a storage have a byte in common. NumPy reads nothing at the made-up addresses."""
    arrays = []
    for dtype, offset, shape, steps in views:
        size = dtype.itemsize
        layout = Layout(tuple(shape), np.dtype(f"V{size}"), tuple([step * size for step in steps]))
        arrays.append(host_view(None, 4096 + offset * size, layout))
    return np.shares_memory(arrays[0], arrays[1])


def guard_gradients(made: Any, name: str, written: dict[int, str]) -> None:
    """Tell autograd of the writes. `custom_op` does not, and calls the function with gradients turned off."""
    import torch

    try:
        library, proceed = made._lib, torch._library.autograd.make_autograd_impl(made._opoverload, made)
    except unless_interrupt(AttributeError, TypeError):  # They are not public, so a release may lack them.
        return
    watch = _gradient_watcher()

    def record(keys: Any, *given: Any) -> Any:
        if torch.is_grad_enabled():
            for position, each in enumerate(given):
                if position in written and each is not None and _is_computed(each):
                    # It copies nothing, but autograd and torch.compile take it for a write.
                    each.copy_(watch(each, f"{name} mutates {written[position]}"))
        return proceed(keys, *given)

    for key in ("AutogradCPU", "AutogradCUDA"):  # These come before the `Autograd` that `custom_op` has.
        library.impl(name, record, key, with_keyset=True)


def _is_computed(tensor: Any) -> bool:
    """Whether a gradient would pass through it. That of a leaf, such as a parameter, ends there."""
    if not (tensor.requires_grad and tensor._is_view()):
        return not tensor.is_leaf
    # Autograd allows no write to some views, such as those of `chunk`.
    making = imported("torch")._C._autograd._get_creation_meta(tensor)
    return not tensor._base.is_leaf and making.name == "DEFAULT"


@functools.cache
def _gradient_watcher() -> Callable[[Any, str], Any]:
    """A function that gives an alias of a tensor, through which a backward pass warns."""
    import torch

    def warn(gradient: Any, what: str) -> Any:
        warnings.warn(
            f"{what}, and the gradient passes through that as if nothing had changed; to differentiate it, "
            "make the operator return a new tensor, with outputs= and backward=",
            RuntimeWarning,
            stacklevel=1,
        )
        return gradient.clone()

    # An operator, since torch.compile traces the backward pass even if that never runs.
    unchanged = torch.library.custom_op(
        "dynacuda::unchanged_gradient", warn, mutates_args=(), schema="(Tensor gradient, str what) -> Tensor"
    )
    unchanged.register_fake(lambda gradient, what: torch.empty_like(gradient))
    unchanged.register_autograd(lambda ctx, gradient: (gradient, None))

    class Mutation(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, tensor: Any, what: str) -> Any:
            ctx.what = what
            return tensor.detach()

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> Any:
            return unchanged(gradient, ctx.what), None

    return Mutation.apply  # type: ignore[no-any-return]
