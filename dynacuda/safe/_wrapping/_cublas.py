"""What each stream holds for cuBLAS, which `blas` and `solver` both call."""

from __future__ import annotations

import math
import warnings

from ..._errors import UnsupportedError
from ...sys import Library, Version, cublas
from .._allocation._dtypes import DType
from .._objects._array import Array
from .._objects._stream import Stream
from ._routine import Routine
from ._session import Session
from ._view import View

PREFIXES = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
"""The letter that each dtype has in the names of BLAS and LAPACK."""
MAX_INT = 2**31 - 1
_MAX_BATCHED_LENGTH = 512


def workspace_size(stream: Stream) -> int:
    """NVIDIA's recommendation for the GPU. With less, the fastest kernels are left out."""
    return (32 if stream.device.compute_capability >= (9, 0) else 4) << 20


def workspace(stream: Stream) -> Array:
    return stream._cached("cublas workspace", lambda: stream.empty(workspace_size(stream), "uint8"))


def multiprocessors(stream: Stream, library: Library) -> int:
    """How many a green context has, which cuBLAS must be told. 0 stands for the whole GPU."""
    count = stream._live().queue.context.sm_count or 0
    if count and library.version < Version(13, 3):
        warnings.warn(
            f"NVIDIA supports cuBLAS in a green context only from CUDA 13.3; this is {library.version}",
            RuntimeWarning,
            stacklevel=1,
        )
    return count


class Classic(Session):
    """The handle of the classic API. Work lists it and its `scratch` in `writes`."""

    __slots__ = ("scratch", "pointer_mode")

    def __init__(self, stream: Stream) -> None:
        self.scratch = workspace(stream)
        self.pointer_mode: int | None = None
        count = multiprocessors(stream, cublas)
        super().__init__(cublas, "cublas", stream.device)
        cublas.checked.cublasSetMathMode(self.handle, cublas.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        if count:
            cublas.checked.cublasSetSmCountTarget(self.handle, count)

    def set_pointer_mode(self, mode: int) -> None:
        self.pointer_mode = None  # True after an interrupt, whether or not cuBLAS was told.
        cublas.checked.cublasSetPointerMode(self.handle, mode)
        self.pointer_mode = mode

    def _move(self, handle: int, raw_stream: int) -> None:
        super()._move(handle, raw_stream)
        # Setting the stream forgets the workspace, and without one a capture would get allocation nodes.
        cublas.checked.cublasSetWorkspace(handle, self.scratch.ptr, self.scratch.nbytes)


def classic_of(stream: Stream) -> Classic:
    return stream._cached(Classic, lambda: Classic(stream))


def classic(routine: Routine, *, scalars: str = "HOST") -> int:
    """The handle, for the routine's next calls. `scalars` says where alpha or a result lies."""
    session = classic_of(routine.stream)
    handle = routine.session(session)
    routine.keep(session.scratch)
    mode = getattr(cublas, f"CUBLAS_POINTER_MODE_{scalars}")
    routine.ensure(session, "pointer_mode", mode, session.set_pointer_mode)
    return handle


def routine_name(dtype: DType, name: str, reach: int = 0) -> str:
    """The function whose integers can count `reach` elements."""
    return wide_enough(f"cublas{PREFIXES[dtype.name]}{name}", reach)


def wide_enough(name: str, reach: int) -> str:
    if reach <= MAX_INT:
        return name
    if not cublas.has(f"{name}_64"):
        raise UnsupportedError(f"an array that spans more than {MAX_INT:,} elements needs cuBLAS 12")
    return f"{name}_64"


def is_batched(batch: tuple[int, ...], *lengths: int) -> bool:
    """Whether one batched call is better than a call for each matrix, which then fills the GPU itself."""
    return 1 < math.prod(batch) <= MAX_INT and max(lengths) <= _MAX_BATCHED_LENGTH


def substitute(
    routine: Routine,
    a: View,
    leading: int,
    x: View,
    alpha: object,
    *,
    left: bool = True,
    lower: bool,
    operation: str = "N",
    unit: bool = False,
) -> None:
    """BLAS's trsm in place, on dense column-major matrices `x`, to whose batch `a` is broadcast."""
    batch, (rows, columns) = x.shape[:-2], x.shape[-2:]
    modes = (
        cublas.CUBLAS_SIDE_LEFT if left else cublas.CUBLAS_SIDE_RIGHT,
        cublas.CUBLAS_FILL_MODE_LOWER if lower else cublas.CUBLAS_FILL_MODE_UPPER,
        getattr(cublas, f"CUBLAS_OP_{operation}"),
        cublas.CUBLAS_DIAG_UNIT if unit else cublas.CUBLAS_DIAG_NON_UNIT,
    )
    head, triangles, sides = (classic(routine), *modes, rows, columns, alpha), a.each(batch), x.each(batch)
    if is_batched(batch, rows, columns):
        tables = routine.table(triangles), leading, routine.table(sides), rows
        routine.call(cublas, routine_name(a.dtype, "trsmBatched"), *head, *tables, math.prod(batch))
    else:
        routine.call(cublas, routine_name(a.dtype, "trsm"), *head, triangles, leading, sides, rows)
