"""Which element types cuBLAS multiplies, and in which precision."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._allocation._dtypes import DType, as_dtype
from .._wrapping._checks import require_dtype


class Element(NamedTuple):
    c_type: str
    compute: str
    scale: str
    """The dtype of alpha and beta."""
    results: tuple[str, ...]
    """The dtypes that a product can have, the default first."""


_FROM_FP8 = ("bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2")
ELEMENTS = {
    "float16": Element("CUDA_R_16F", "32F", "float32", ("float16", "float32")),
    "bfloat16": Element("CUDA_R_16BF", "32F", "float32", ("bfloat16", "float32")),
    "float32": Element("CUDA_R_32F", "32F", "float32", ("float32",)),
    "float64": Element("CUDA_R_64F", "64F", "float64", ("float64",)),
    "complex64": Element("CUDA_C_32F", "32F", "complex64", ("complex64",)),
    "complex128": Element("CUDA_C_64F", "64F", "complex128", ("complex128",)),
    "float8_e4m3fn": Element("CUDA_R_8F_E4M3", "32F", "float32", _FROM_FP8),
    "float8_e5m2": Element("CUDA_R_8F_E5M2", "32F", "float32", _FROM_FP8),
    "int8": Element("CUDA_R_8I", "32I", "int32", ("int32",)),
}


def c_type(library: Any, dtype: DType) -> int:
    return int(getattr(library, "CUDA_R_32I" if dtype == np.int32 else ELEMENTS[dtype.name].c_type))


def is_fp8(dtype: DType) -> bool:
    return dtype.name.startswith("float8")


def compute_type(library: Any, dtype: DType, tf32: bool) -> int:
    is_fast = tf32 and dtype.name in ("float32", "complex64")
    return int(getattr(library, f"CUBLAS_COMPUTE_{ELEMENTS[dtype.name].compute}{'_FAST_TF32' * is_fast}"))


def result_dtype(a: DType, b: DType, wanted: DType | None) -> DType:
    require_dtype(a, ELEMENTS, "a")
    require_dtype(b, ELEMENTS, "b")
    if a != b and not (is_fp8(a) and is_fp8(b)):
        raise TypeError(f"a is {a} and b is {b}; a product never converts, so give them one dtype")
    if a.name == b.name == "float8_e5m2":
        raise TypeError("cuBLAS cannot multiply float8_e5m2 by itself; make a or b float8_e4m3fn")
    results = ELEMENTS[a.name].results
    if wanted is None:
        return as_dtype(results[0])
    require_dtype(wanted, results, f"the product of {a} arrays")
    return wanted
