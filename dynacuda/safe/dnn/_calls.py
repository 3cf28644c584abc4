"""What every cuDNN call needs: a handle, cached descriptors, a workspace and checked operands."""

from __future__ import annotations

import operator
import struct
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

from ..._errors import CudaError, UnsupportedError
from ...sys import OUT, cudnn
from .._allocation._dtypes import DType
from .._core._handle import Handle
from .._core._resource import own
from .._objects._array import Array
from .._objects._stream import Stream
from .._wrapping._dense import Order, Shape, common_dtype, layout_in, row_major
from .._wrapping._session import Session, session_of

T = TypeVar("T")

_DATA_TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE"}
_MAX_CACHED = 2048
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


def axes_of(given: Sequence[int], ndim: int) -> list[int]:
    """The axes, counted from the front."""
    axes = [axis + ndim if axis < 0 else axis for axis in map(operator.index, given)]
    if len(set(axes)) < len(axes) or not all(0 <= axis < ndim for axis in axes):
        raise ValueError(
            f"axis {', '.join(map(str, given))} is repeated or out of range for {ndim} dimensions"
        )
    return axes


def checked_dtype(**arrays: Array | None) -> DType:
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


def cache_of(stream: Stream) -> dict[object, Any]:
    """The stream's descriptors and engines. Ever new shapes must not fill the host's memory."""
    cache: dict[object, Any] = stream._cached(cache_of, dict)
    if len(cache) > _MAX_CACHED:
        cache.clear()
    return cache


def workspace(stream: Stream, nbytes: int) -> Array:
    """One workspace serves all of a stream's calls, so that a graph of many does not hold one for each."""
    cache = cache_of(stream)
    array: Array | None = cache.get(workspace)
    if array is None or array.size < nbytes:
        array = cache[workspace] = stream.empty(nbytes, "uint8")
    return array


def descriptor(stream: Stream, kind: str, setter: str, *values: Hashable) -> Handle:
    """A descriptor from `cudnnCreate{kind}Descriptor`, on which `setter(*values)` was called."""
    cache, calls = cache_of(stream), cudnn.checked
    made: Handle | None = cache.get((kind, values))
    if made is None:
        create, destroy = (getattr(calls, f"cudnn{verb}{kind}Descriptor") for verb in ("Create", "Destroy"))
        context = stream._live().queue.context
        with context.current():
            made = Handle._wrap(own(context.primary, destroy).create(create, OUT))
            getattr(calls, setter)(made.handle, *values)
        cache[kind, values] = made
    return made


def tensor(stream: Stream, shape: Shape, dtype: DType, order: Order | None = None) -> Handle:
    """The descriptor of a dense tensor. Without `order` it is row-major, and may have under four axes."""
    if order is None:
        shape += (1,) * (4 - len(shape))
        order = row_major(len(shape))
    strides = element_strides(shape, dtype, order)
    return descriptor(
        stream, "Tensor", "cudnnSetTensorNdDescriptor", data_type(dtype), len(shape), shape, strides
    )


def call(
    stream: Stream,
    function: str,
    settings: Sequence[Handle | int | None],
    inputs: Sequence[Handle | None],
    output: tuple[Handle, Array],
    *,
    add: bool = False,
) -> None:
    """Queue `function(handle, *settings, alpha, *inputs, beta, *output)`. `add` keeps what the output held.

    An array among the settings is a workspace.
    """
    library, target = session(stream), output[1]
    code = "d" if target.dtype.itemsize == 8 else "f"
    given = (*settings, struct.pack(code, 1), *inputs, struct.pack(code, add), *output)
    arguments = [item.handle if isinstance(item, Handle) else item for item in given]
    reads = [item for item in inputs if isinstance(item, Array)]
    writes = [library, target, *(item for item in settings if isinstance(item, Array))]
    try:
        with stream.enqueue(reads=reads, writes=writes) as raw_stream:
            getattr(cudnn.checked, function)(library.on(raw_stream), *arguments)
    except CudaError as error:
        if not is_unsupported(error):
            raise
        raise UnsupportedError(
            f"{function} of cuDNN {cudnn.version} does not take these {target.dtype} arrays on this GPU; "
            "it needs another dtype, smaller arrays or a later cuDNN"
        ) from error
