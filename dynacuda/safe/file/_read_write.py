"""`read` and `write`: checking the file and the array, and making the array contiguous."""

from __future__ import annotations

import operator
import os
import stat
from contextlib import ExitStack

from ..._errors import CaptureError
from ..._public_names import public
from ..._signals import unless_interrupt
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, asarray
from .._objects._stream import Stream
from .._wrapping._checks import require_output, stream_reaching
from ._transfer import move

_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


@public(".safe.file")
def read(
    path: _Path, out: object, *, offset: int = 0, fallback: bool = True, stream: StreamLike | None = None
) -> Array:
    """Fill `out`, in row-major order, with the file's bytes from `offset` on. It returns `out`, when done.

    Where cuFile is missing or refuses the file, the bytes go through host memory, unless `fallback=False`.
    """
    target = asarray(out)
    require_output(target, target.shape, target.dtype)
    chosen = _stream(stream, target)
    offset = _offset(offset, target)
    size = _regular_size(path)
    if offset + target.nbytes > size:
        raise ValueError(
            f"{os.fsdecode(path)!r} has {size:,} bytes, but the array needs {target.nbytes:,} "
            f"from offset {offset:,}"
        )
    dense = target if _is_plain(target) else chosen.empty(target.shape, target.dtype)
    with open(path, "rb") as file:
        move(file, dense, offset, chosen, is_write=False, fallback=fallback)
    if dense is not target:
        target.copy_from(dense, stream=chosen)
    return target


@public(".safe.file")
def write(
    path: _Path,
    x: object,
    *,
    offset: int | None = None,
    fallback: bool = True,
    stream: StreamLike | None = None,
) -> None:
    """Write the bytes of `x`, in row-major order, and return when done. A missing file is created.

    They replace the file's contents or, given an `offset`, just that part. `fallback` is as for `read`.
    """
    path = os.fspath(path)
    source = asarray(x)
    chosen = _stream(stream, source)
    start = _offset(0 if offset is None else offset, source)
    dense = source if _is_plain(source) else source.copy(stream=chosen)
    with ExitStack() as undo:
        try:
            open(path, "xb").close()
            undo.callback(os.remove, path)
        except unless_interrupt(FileExistsError):
            _regular_size(path)
        # Readable too, since cuFile reads the blocks at the edges of an unaligned write.
        with open(path, "r+b") as file:
            move(file, dense, start, chosen, is_write=True, fallback=fallback)
            if offset is None:  # Not before, so that a refusal costs no data.
                file.truncate(source.nbytes)
        undo.pop_all()


def _stream(stream: StreamLike | None, array: Array) -> Stream:
    chosen = stream_reaching(stream, array=array)
    if chosen.is_capturing:
        raise CaptureError("reading or writing a file is not possible on a stream that is being captured")
    return chosen


def _offset(offset: int, array: Array) -> int:
    offset = operator.index(offset)
    if not 0 <= offset < 2**63 - array.nbytes:
        raise ValueError(f"offset must be a position in a file, in bytes from its start, not {offset}")
    return offset


def _regular_size(path: _Path) -> int:
    status = os.stat(os.fspath(path))
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for its other end.
        raise ValueError(f"{os.fsdecode(path)!r} is not a regular file")
    return status.st_size


def _is_plain(array: Array) -> bool:
    return array.is_contiguous and array.kind == "device" and not array._layout.hides_fields
