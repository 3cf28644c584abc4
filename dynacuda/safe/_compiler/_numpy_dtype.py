"""The NumPy dtype of a C type. This file is imported only when one is asked for."""

from typing import Any

import numpy as np

from ..._signals import unless_interrupt
from ._signature import CType


def dtype_of(ctype: CType) -> np.dtype[Any]:
    if not ctype.size:
        raise TypeError(f"{ctype.spelling} has no size, and so no dtype")
    if ctype.kind == "pointer":
        return np.dtype(np.uint64)
    if ctype.kind == "scalar":
        return _number(ctype)
    if ctype.kind == "vector":
        lane = _number(ctype)
        return _record([("xyzw"[n], lane, n * lane.itemsize) for n in range(ctype.lanes)], ctype.size)
    members: list[tuple[str, Any, int]] = []
    for field in ctype.fields or ():
        if field.bits is not None:
            members.append((field.name, f"V{field.size}", field.offset))
        elif field.type.kind == "vector":
            members.append(
                (field.name, (_number(field.type), (*field.shape, field.type.lanes)), field.offset)
            )
        elif not field.is_empty:
            members.append((field.name, (dtype_of(field.type), field.shape), field.offset))
    return _record(members, ctype.size) if members else np.dtype(f"V{ctype.size}")


def _number(ctype: CType) -> np.dtype[Any]:
    if ctype.dtype in np.sctypeDict:
        return np.dtype(ctype.dtype)
    try:
        import ml_dtypes
    except unless_interrupt(ImportError):
        raise TypeError(f"the dtype {ctype.dtype} needs ml_dtypes: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, ctype.dtype or ""))
    return dtype


def _record(members: list[tuple[str, Any, int]], size: int) -> np.dtype[Any]:
    names, formats, offsets = map(list, zip(*members, strict=True))
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
