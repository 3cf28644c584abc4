"""Calling cuSOLVER's dense routines, which work in place on column-major matrices."""

from __future__ import annotations

from collections.abc import Sequence

from ...sys import OUT, cusolver
from .._allocation._dtypes import DType
from .._copy._ptx import clear_above_diagonal, launch_builtin
from .._core._handle import Handle
from .._objects._array import Array
from .._objects._stream import Stream
from .._wrapping._session import Session, session_of

# Each dtype's name in `cudaDataType`, and its routine that multiplies Householder reflections out.
DTYPES = {
    "float32": ("R_32F", "Sorgqr"),
    "float64": ("R_64F", "Dorgqr"),
    "complex64": ("C_32F", "Cungqr"),
    "complex128": ("C_64F", "Zungqr"),
}


def data_type(dtype: DType) -> int:
    return int(getattr(cusolver, "CUDA_" + DTYPES[dtype.name][0]))


def vector(array: Array) -> tuple[int, Array]:
    """The arguments that stand for a vector."""
    return data_type(array.dtype), array


def matrix(array: Array) -> tuple[int, Array, int]:
    """The arguments that stand for a dense, column-major matrix."""
    return *vector(array), array.shape[0]


def factorize(stream: Stream, routine: str, *arguments: Array | int) -> Array:
    """Queue a routine of the 64-bit API, which may write every array. Returns its `info`."""
    session, parameters = _handles(stream)
    values = [parameters.handle, *_values(arguments)]
    if routine == "getrf":
        del values[-2]  # Its size query alone lacks an argument: the pivots.
    with stream.enqueue(writes=[session]) as raw_stream:
        ask_sizes = getattr(cusolver.checked, f"cusolverDnX{routine}_bufferSize")
        on_device, on_host = ask_sizes(session.on(raw_stream), *values, OUT, OUT)
    scratch, host_scratch = stream.empty(max(on_device, 1), "uint8"), bytearray(on_host)
    # Queued work, and a graph, may use the host's workspace after the call has returned.
    holder = Handle(0, None, device=stream.device, keep=host_scratch) if on_host else None
    everything = [
        parameters.handle,
        *arguments,
        scratch,
        on_device,
        host_scratch if on_host else None,
        on_host,
    ]
    return _call(stream, "X" + routine, everything, also=holder)


def substitute(stream: Stream, factors: Array, pivots: Array, b: Array) -> None:
    """Overwrite `b` with the solution."""
    parameters = _handles(stream)[1]
    arguments = [parameters.handle, cusolver.CUBLAS_OP_N, *b.shape, *matrix(factors), pivots, *matrix(b)]
    _call(stream, "Xgetrs", arguments, reads=(factors, pivots))


def expand_reflections(stream: Stream, q: Array, scales: Array) -> None:
    """Overwrite what `geqrf` left with the orthonormal columns. This routine has no 64-bit form."""
    session, routine = _handles(stream)[0], DTYPES[q.dtype.name][1]
    arguments = [*q.shape, scales.size, q, q.shape[0], scales]
    with stream.enqueue(writes=[session]) as raw_stream:
        ask_size = getattr(cusolver.checked, f"cusolverDn{routine}_bufferSize")
        count = ask_size(session.on(raw_stream), *_values(arguments), OUT)
    _call(stream, routine, [*arguments, stream.empty(max(count, 1), q.dtype), count])


def keep_lower_triangle(stream: Stream, array: Array) -> None:
    """Zero the rest of a row-major matrix."""
    words = array.dtype.itemsize // 4
    arguments = [array.ptr, array.size * words, array.shape[1] * words, words]
    with stream.enqueue(writes=[array]) as raw_stream:
        launch_builtin(
            stream._live().queue.context, raw_stream, clear_above_diagonal(), arguments[1], arguments
        )


def _handles(stream: Stream) -> tuple[Session, Handle]:
    def make_parameters() -> Handle:
        calls = cusolver.checked
        return Handle(calls.cusolverDnCreateParams(OUT), calls.cusolverDnDestroyParams, device=stream.device)

    return session_of(stream, cusolver, "cusolverDn"), stream._cached(_handles, make_parameters)


def _values(arguments: Sequence[object]) -> list[object]:
    return [item.ptr if isinstance(item, Array) else item for item in arguments]


def _call(
    stream: Stream,
    routine: str,
    arguments: Sequence[object],
    reads: Sequence[Array] = (),
    also: Handle | None = None,
) -> Array:
    session, parameters = _handles(stream)
    info = stream.zeros((), "int32")
    written = [item for item in arguments if isinstance(item, Array) and item not in reads]
    with stream.enqueue(reads=reads, writes=[*written, info, session, parameters, also]) as raw_stream:
        getattr(cusolver.checked, "cusolverDn" + routine)(
            session.on(raw_stream), *_values(arguments), info.ptr
        )
    return info
