"""What every cuDNN call needs: a handle, descriptors and checked operands."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ..._errors import CudaError, UnsupportedError
from ..._signals import unless_interrupt
from ...sys import OUT, cudnn
from .._allocation._dtypes import DType
from .._objects._stream import Stream
from .._wrapping._dense import Order, Shape, common_dtype, layout_in, row_major
from .._wrapping._routine import Routine
from .._wrapping._session import Session, session_of
from .._wrapping._view import View

T = TypeVar("T")

_DATA_TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE"}
MAX_ELEMENTS = 2**31 - 1
SAFE_ELEMENTS = 2**30
"""Nearer to the limit, some of cuDNN's kernels fail."""


def constant(name: str) -> int:
    value: int = getattr(cudnn, "CUDNN_" + name)
    return value


def choice(option: str, given: str, choices: Mapping[str, T]) -> T:
    if not isinstance(given, str) or given not in choices:
        raise ValueError(f"{option} is one of {', '.join(map(repr, choices))}, not {given!r}")
    return choices[given]


def whole(name: str, given: Any) -> Any:
    """An option as plain integers, which may be a cache's key: 2.0 would find what 2 has left there."""
    if type(given) is int or given is None:
        return given
    try:
        return (
            tuple(map(operator.index, given)) if isinstance(given, (tuple, list)) else operator.index(given)
        )
    except unless_interrupt(TypeError):
        raise TypeError(f"{name} is an integer or a tuple of integers, not {given!r}") from None


def axes_of(given: Sequence[int], ndim: int) -> list[int]:
    """The axes, counted from the front."""
    axes = [axis + ndim if axis < 0 else axis for axis in map(operator.index, given)]
    if len(set(axes)) < len(axes) or not all(0 <= axis < ndim for axis in axes):
        raise ValueError(
            f"axis {', '.join(map(str, given))} is repeated or out of range for {ndim} dimensions"
        )
    return axes


def checked_dtype(**arrays: View | None) -> DType:
    """The operands' one dtype, once they are known to be of a kind and a size that cuDNN takes."""
    for name, array in arrays.items():
        if array is not None:
            require_countable(name, array.size)
    return common_dtype(_DATA_TYPES, **arrays)


def require_countable(name: str, size: int) -> None:
    if size > MAX_ELEMENTS:
        raise ValueError(f"{name} has {size:,} elements, but cuDNN takes {MAX_ELEMENTS:,}; split the batch")


def data_type(dtype: DType) -> int:
    return constant("DATA_" + _DATA_TYPES[dtype.type.__name__])


def compute_type(dtype: DType) -> int:
    return constant("DATA_DOUBLE" if dtype.itemsize == 8 else "DATA_FLOAT")


def element_strides(shape: Shape, dtype: DType, order: Order) -> Shape:
    return tuple(stride // dtype.itemsize for stride in layout_in(shape, dtype, order).strides)


def is_unsupported(error: CudaError) -> bool:
    return "NOT_SUPPORTED" in error.name or "ARCH_MISMATCH" in error.name


def session(stream: Stream) -> Session:
    return session_of(stream, cudnn, "cudnn")


def descriptor(routine: Routine, kind: str, setter: str, *values: object) -> int:
    """A descriptor from `cudnnCreate{kind}Descriptor`, on which `setter(*values)` was called."""
    calls = cudnn.checked
    create, destroy = (getattr(calls, f"cudnn{verb}{kind}Descriptor") for verb in ("Create", "Destroy"))
    made = routine.descriptors.make(create, destroy, OUT)
    getattr(calls, setter)(made, *values)
    return made


def tensor(routine: Routine, shape: Shape, dtype: DType, order: Order | None = None) -> int:
    """The descriptor of a dense tensor. Without `order` it is row-major, and may have under four axes."""
    if order is None:
        shape += (1,) * (4 - len(shape))
        order = row_major(len(shape))
    strides = element_strides(shape, dtype, order)
    return descriptor(
        routine, "Tensor", "cudnnSetTensorNdDescriptor", data_type(dtype), len(shape), shape, strides
    )


def call(
    routine: Routine,
    function: str,
    settings: Sequence[int],
    inputs: Sequence[View | int],
    output: tuple[int, View],
    *,
    add: bool = False,
) -> None:
    """`function(handle, *settings, alpha, *inputs, beta, *output)`. `add` keeps what the output held."""
    dtype = output[1].dtype
    alpha, beta = (struct.pack("d" if dtype.itemsize == 8 else "f", number) for number in (1, add))
    handle, explain = routine.session(session(routine.stream)), functools.partial(_explain, function, dtype)
    routine.call(cudnn, function, handle, *settings, alpha, *inputs, beta, *output, explain=explain)


def _explain(function: str, dtype: DType, error: CudaError) -> None:
    if is_unsupported(error):
        raise UnsupportedError(
            f"{function} of cuDNN {cudnn.version} does not take these {dtype} arrays on this GPU; "
            "it needs another dtype, smaller arrays or a later cuDNN"
        ) from error
