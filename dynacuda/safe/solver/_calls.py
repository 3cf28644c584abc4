"""Calling cuSOLVER's dense routines, which work in place on column-major matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._errors import CudaError, UnsupportedError
from ...sys import OUT, Version, cusolver
from .._allocation._dtypes import DType
from .._core._handle import Handle
from .._wrapping._cublas import PREFIXES
from .._wrapping._routine import Routine
from .._wrapping._session import Descriptors, Session, session_of
from .._wrapping._view import FULL_ALIGNMENT, View

_DATA_TYPES = {"float32": "R_32F", "float64": "R_64F", "complex64": "C_32F", "complex128": "C_64F"}
_TOO_LARGE = ("CUSOLVER_STATUS_INVALID_VALUE", "CUSOLVER_STATUS_NOT_SUPPORTED")


def data_type(dtype: DType) -> int:
    return int(getattr(cusolver, "CUDA_" + _DATA_TYPES[dtype.name]))


def vectors(view: View) -> tuple[int, View]:
    """The arguments that stand for each vector of a batch in turn."""
    return data_type(view.dtype), view.each(view.shape[:-1], 1)


def matrices(view: View, batch: tuple[int, ...] | None = None) -> tuple[int, View, int]:
    """The same for dense, column-major matrices."""
    return data_type(view.dtype), view.each(view.shape[:-2] if batch is None else batch), view.shape[-2]


def session(routine: Routine) -> Session:
    # NVIDIA mended it in the first update of 13.4, which the release's number does not tell from 13.4 itself.
    if routine.context.green is not None and cusolver.version < Version(13, 5):
        raise UnsupportedError(
            f"cuSOLVER can hang in a green context before CUDA 13.4 Update 1, so dynacuda asks for "
            f"13.5 there, and this is {cusolver.version}; use a stream of the whole device"
        )
    made = session_of(routine.stream, cusolver, "cusolverDn")
    routine.session(made)
    return made


def handles(routine: Routine) -> tuple[int, int]:
    """The first two arguments of the 64-bit API."""

    def make() -> tuple[Descriptors, int]:
        owner, calls = Descriptors(routine.stream.device), cusolver.checked
        return owner, owner.make(calls.cusolverDnCreateParams, calls.cusolverDnDestroyParams, OUT)

    handle = session(routine).handle
    owner, parameters = routine.stream._cached("cusolver parameters", make)
    routine.keep(owner)
    return handle, parameters


def factorize(
    routine: Routine, name: str, *arguments: View | int, info: View, tail: Sequence[int] = ()
) -> None:
    """A routine of the 64-bit API, with its two workspaces."""
    handle, parameters = handles(routine)
    asked = [parameters, *arguments]
    if name == "getrf":
        del asked[-2]  # Its size query alone lacks an argument: the pivots.
    on_device, on_host = _sizes(routine, f"X{name}", [*asked, OUT, OUT, *tail])
    host_scratch = cusolver.new(f"char[{max(on_host, 1)}]")
    if on_host:  # Queued work, and a graph, may use it after the routine is gone.
        routine.keep(Handle(0, None, device=routine.stream.device, keep=host_scratch))
    scratch = routine.temporary((on_device,), "uint8"), on_device, host_scratch, on_host
    routine.call(cusolver, f"cusolverDnX{name}", handle, parameters, *arguments, *scratch, info, *tail)


def call_typed(
    routine: Routine, dtype: DType, name: str, *arguments: View | int, info: View, tail: Sequence[int] = ()
) -> None:
    """A routine that has no 64-bit form, with its workspace."""
    name = PREFIXES[dtype.name] + name
    count = _sizes(routine, name, [*arguments, OUT, *tail])
    if count < 0:
        raise ValueError(f"these matrices are too large for cuSOLVER's {name}, which counts in 32 bits")
    scratch = routine.temporary((count,), dtype)
    routine.call(
        cusolver, f"cusolverDn{name}", session(routine).handle, *arguments, scratch, count, info, *tail
    )


def _sizes(routine: Routine, name: str, arguments: Sequence[object]) -> Any:
    """The query follows no pointer, so any address will do."""
    values, library = [FULL_ALIGNMENT if isinstance(x, View) else x for x in arguments], session(routine)
    try:
        with routine.stream.enqueue(writes=[library]) as raw_stream:
            return getattr(cusolver.checked, f"cusolverDn{name}_bufferSize")(library.on(raw_stream), *values)
    except CudaError as error:
        if error.name not in _TOO_LARGE:
            raise
        raise ValueError(
            f"these matrices are too large for the {name} of cuSOLVER {cusolver.version}"
        ) from error
