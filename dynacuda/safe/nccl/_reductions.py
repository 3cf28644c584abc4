"""Which dtypes each reduction takes, and NCCL's names for both."""

from __future__ import annotations

import functools

from ..._errors import UnsupportedError
from ...sys import nccl
from .._allocation._dtypes import DType
from .._core._context_state import ContextState

_OPS = {"sum": "ncclSum", "prod": "ncclProd", "min": "ncclMin", "max": "ncclMax", "mean": "ncclAvg"}
_INTEGER_OPS = ("sum", "prod", "min", "max")  # NCCL's mean of integers is rounded.
_TYPES = {
    **{
        name: ("nccl" + name.capitalize(), _INTEGER_OPS)
        for name in ("int8", "uint8", "int32", "uint32", "int64", "uint64")
    },
    **{
        name: ("nccl" + name.capitalize(), (*_OPS,)) for name in ("float16", "bfloat16", "float32", "float64")
    },
    "float8_e4m3fn": ("ncclFloat8e4m3", (*_OPS,)),
    "float8_e5m2": ("ncclFloat8e5m2", (*_OPS,)),
    "complex64": ("ncclFloat32", ("sum", "mean")),
    "complex128": ("ncclFloat64", ("sum", "mean")),
    "bool": ("ncclUint8", ("min", "max")),
}


def reduction(dtype: DType, size: int, op: str, context: ContextState) -> tuple[int, int, int]:
    """The count, `ncclDataType_t` and `ncclRedOp_t` that reduce `size` elements."""
    if not isinstance(op, str) or op not in _OPS:
        raise ValueError(f"op must be one of {', '.join(map(repr, _OPS))}, not {op!r}")
    per_element, code, op_code = _codes(dtype, op, context.primary)
    return size * per_element, code, op_code


@functools.cache
def _codes(dtype: DType, op: str, context: ContextState) -> tuple[int, int, int]:
    name = dtype.name
    if name not in _TYPES:
        raise TypeError(f"NCCL cannot reduce {dtype}, only {', '.join(_TYPES)}")
    code, ops = _TYPES[name]
    if op not in ops:
        raise TypeError(f"the op for {dtype} must be {' or '.join(map(repr, ops))}, not {op!r}")
    if "float8" in name and (nccl.version < (2, 24) or context.attribute("COMPUTE_CAPABILITY_MAJOR") < 9):
        raise UnsupportedError(f"reducing {dtype} needs NCCL 2.24 and compute capability 9.0, or later ones")
    return 2 if dtype.kind == "c" else 1, getattr(nccl, code), getattr(nccl, _OPS[op])
