"""Element types."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

DType = np.dtype[Any]


def as_dtype(given: DTypeLike | None) -> DType:
    """The dtype that `given` names, if a GPU can hold it."""
    if given is None:
        raise TypeError("a dtype is needed, such as 'float32'")
    if isinstance(given, str) and given.startswith(("bfloat16", "float8_", "float6_", "float4_")):
        try:
            import ml_dtypes  # noqa: F401 (it registers these names with NumPy)
        except ImportError:
            raise TypeError(f"the dtype {given} needs ml_dtypes: pip install ml_dtypes") from None
    dtype = np.dtype(given)
    if dtype.hasobject or dtype.itemsize == 0 or dtype.subdtype is not None:
        raise TypeError(f"the dtype {dtype} cannot be the element of a GPU array")
    if not dtype.isnative:
        raise TypeError(f"the dtype {dtype} is byte-swapped; convert it to {dtype.newbyteorder('=')} first")
    return dtype


def alignment_of(dtype: DType) -> int:
    """The alignment that CUDA gives such an element. A packed structure has 1."""
    dtype = dtype.base
    if dtype.fields is None:
        return 1 if dtype.kind in "SU" or dtype.type is np.void else dtype.itemsize
    alignments = [(alignment_of(field[0]), field[1]) for field in dtype.fields.values()]
    largest = max((alignment for alignment, _ in alignments), default=1)
    is_packed = dtype.itemsize % largest or any(offset % alignment for alignment, offset in alignments)
    return 1 if is_packed else largest
