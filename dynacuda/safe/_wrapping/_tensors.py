"""The part of a generated library call that takes PyTorch's tensors without making Arrays of them.

It makes the launch's check of a tensor, at a fifth of the cost of `asarray`. Whatever that does not pass goes
to `asarray`, which alone produces errors.
"""

from __future__ import annotations

from typing import Any

from ..._signals import unless_interrupt
from .._allocation._layout import Layout
from .._core._context_state import started_primary
from .._core._queue import Queue
from .._interop import _torch_tensors
from .._interop._foreign_memory import NoMemory
from .._interop._torch_tensors import KnownTensor, TensorMemory, inspect
from .._launch import _mixes
from .._objects._array import Array, asarray
from ._checks import named_array

_CHECK = """
        try:
            l_{x} = type(a_{x}) in TENSORS and (current or (current := {find_current})) and {layout}
        except unless_interrupt(Exception):
            l_{x} = None
        if l_{x}:
            m_{x} = TENSOR"""
# PyTorch's current stream on the tensor's device, if PyTorch owns it and it takes fast paths.
_FIND_CURRENT = """(
                (primary := started_primary(ordinal := a_{x}.get_device()))
                and not torch["dispatch_modes"]()
                and (owner := primary.library_streams.get(torch["torch_stream"](ordinal)))
                and (queue := owner.queue).torch_stream and queue.fast_key and owner
            )"""
# The caller gets the written operand back as an Array.
_VIEW = """
            viewed = Array(); viewed._ptr = p_{x}; viewed._layout = l_{x}
            viewed._resource = TensorMemory(a_{x}.untyped_storage(), primary, current, None)
            a_{x} = viewed"""

_classes: set[type] = set()
"""Empty until a call has met a tensor."""
_torch: dict[str, Any] = {}
"""PyTorch's functions, under the launch's names for them."""
TENSOR = NoMemory()
"""Stands for the memory of a checked tensor, which needs no ordering on PyTorch's current stream.

It serves only the hurried way through a routine. The other declines, and the call starts again.
"""


def check_of(name: str, is_written: bool) -> str:
    """Lines that end in an `if`, which holds if the operand `a_{name}` is a tensor that needs no Array."""
    layout = _mixes.TENSOR_LAYOUT.format(
        f"_{name}", is_written, ptr=f"a_{name}.data_ptr()", storage=f"a_{name}.untyped_storage()"
    )
    return (_CHECK + _VIEW * is_written).format(
        x=name, layout=layout, find_current=_FIND_CURRENT.format(x=name)
    )


def as_operand(value: object, name: str) -> Array:
    """`named_array`, which also opens the way for later tensors."""
    array = named_array(value, name)
    if not _classes and type(array._resource) is TensorMemory:
        _mixes.kind_of(value, _torch)
        _classes.update(_torch.get("TENSORS", ()))
    return array


def as_operands(*values: object) -> list[Array | None]:
    return [None if value is None else asarray(value) for value in values]


# The launch's `admit` and `renew` also order a tensor that shows an Array's memory, for which they need the
# queue's lock. A library call checks its operands before it takes that, and so declines such a tensor.
def admit(tensor: Any, queue: Queue, is_write: bool) -> Layout | None:
    _, layout, _, origin = inspect(tensor, queue)
    return layout if origin is None else None


def renew(
    known: KnownTensor, tensor: Any, ptr: int, storage: Any, queue: Queue, is_write: bool
) -> Layout | None:
    if storage.resizable():
        return _torch_tensors.renew(known, tensor, ptr, storage, queue, is_write)
    return admit(tensor, queue, is_write)


NAMES: dict[str, Any] = {
    **{each.__name__: each for each in (admit, as_operand, as_operands, renew, unless_interrupt)},
    "started_primary": started_primary,
    "TensorMemory": TensorMemory,
    "TENSOR": TENSOR,
    "TENSORS": _classes,
    "torch": _torch,
}
"""What the text above refers to."""
