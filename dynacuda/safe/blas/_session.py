"""What each stream holds for cuBLAS: its two handles and a workspace."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ...sys import OUT, cublas, cublaslt
from .._core._handle import Handle
from .._objects._array import Array
from .._objects._stream import Stream


def workspace_size(stream: Stream) -> int:
    """NVIDIA's recommendation for the GPU. With less, the fastest kernels are left out."""
    return (32 if stream.device.compute_capability >= (9, 0) else 4) << 20


def workspace(stream: Stream) -> Array:
    return stream._cached("cublas workspace", lambda: stream.empty(workspace_size(stream), "uint8"))


def lt_handle(stream: Stream) -> Handle:
    calls = cublaslt.checked
    return stream._cached(
        "cublaslt", lambda: Handle(calls.cublasLtCreate(OUT), calls.cublasLtDestroy, device=stream.device)
    )


@contextmanager
def classic_call(
    stream: Stream, reads: Iterable[Array], writes: Iterable[Array], *, scalars: str = "HOST"
) -> Iterator[int]:
    """`Stream.enqueue` for cuBLAS's classic API. It gives the handle. `scalars` says where those lie."""
    calls = cublas.checked
    library = stream._cached(
        "cublas", lambda: Handle(calls.cublasCreate(OUT), calls.cublasDestroy, device=stream.device)
    )
    scratch, handle = workspace(stream), library.handle
    with stream.enqueue(reads=reads, writes=[*writes, scratch, library]) as raw_stream:
        calls.cublasSetStream(handle, raw_stream)
        # Setting the stream forgets the workspace, and without one a capture would get allocation nodes.
        calls.cublasSetWorkspace(handle, scratch.ptr, scratch.nbytes)
        calls.cublasSetPointerMode(handle, getattr(cublas, f"CUBLAS_POINTER_MODE_{scalars}"))
        yield handle
