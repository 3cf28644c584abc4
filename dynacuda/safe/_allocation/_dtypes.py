"""Element types."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._signals import unless_interrupt

DType = np.dtype[Any]


def as_dtype(given: DTypeLike | None) -> DType:
    """The dtype that `given` names, if a GPU can hold it."""
    if given is None:
        raise TypeError("a dtype is needed, such as 'float32'")
    if isinstance(given, str) and given.startswith(("bfloat16", "float8_", "float6_", "float4_")):
        try:
            import ml_dtypes  # noqa: F401 (it registers these names with NumPy)
        except unless_interrupt(ImportError):
            raise TypeError(f"the dtype {given} needs ml_dtypes: pip install ml_dtypes") from None
    dtype = np.dtype(given)
    if dtype.hasobject or dtype.itemsize == 0 or dtype.subdtype is not None:
        raise TypeError(f"the dtype {dtype} cannot be the element of a GPU array")
    if not is_native(dtype):
        raise TypeError(f"the dtype {dtype} is byte-swapped; convert it to {dtype.newbyteorder('=')} first")
    return dtype


def is_native(dtype: DType) -> bool:
    """Whether no part is byte-swapped. NumPy's `isnative` overlooks fields that are arrays."""
    return dtype.isnative if dtype.names is None else dtype == dtype.newbyteorder("=")


@functools.lru_cache(256)
def field_ranges(dtype: DType) -> tuple[tuple[int, int], ...]:
    """The start and the size of each run of an element's bytes that are not padding."""
    edges = np.flatnonzero(np.diff(_fields_at_each_byte(dtype) > 0, prepend=False, append=False))
    return tuple((start, end - start) for start, end in edges.reshape(-1, 2).tolist())


def has_padding(dtype: DType) -> bool:
    return dtype.names is not None and field_ranges(dtype) != ((0, dtype.itemsize),)


def has_overlapping_fields(dtype: DType) -> bool:
    return bool((_fields_at_each_byte(dtype) > 1).any())


def _fields_at_each_byte(dtype: DType) -> NDArray[np.int32]:
    if dtype.subdtype is not None:
        return np.tile(_fields_at_each_byte(dtype.base), math.prod(dtype.shape))
    if dtype.names is None or dtype.fields is None:
        return np.ones(dtype.itemsize, np.int32)
    counts = np.zeros(dtype.itemsize, np.int32)
    for name in dtype.names:
        field, offset = dtype.fields[name][:2]
        counts[offset : offset + field.itemsize] += _fields_at_each_byte(field)
    return counts


def alignment_of(dtype: DType) -> int:
    """The alignment that CUDA gives such an element. A packed structure has 1."""
    dtype = dtype.base
    if dtype.fields is None:
        return 1 if dtype.kind in "SU" or dtype.type is np.void else dtype.itemsize
    alignments = [(alignment_of(field[0]), field[1]) for field in dtype.fields.values()]
    largest = max((alignment for alignment, _ in alignments), default=1)
    is_packed = dtype.itemsize % largest or any(offset % alignment for alignment, offset in alignments)
    return 1 if is_packed else largest
