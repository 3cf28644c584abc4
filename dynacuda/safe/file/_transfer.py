"""Moving bytes between an open file and contiguous device memory: by cuFile, or else through the host."""

from __future__ import annotations

import functools
import os
from io import BufferedRandom, BufferedReader
from typing import Any

import numpy as np

from ..._errors import CudaError, LibraryNotFoundError, UnsupportedError
from ..._signals import unless_interrupt
from ...sys import cufile, driver
from .._core._process import process
from .._objects._array import Array
from .._objects._stream import Stream

File = BufferedReader | BufferedRandom

_HOST_CHUNK = 64 << 20


def move(file: File, array: Array, offset: int, stream: Stream, *, is_write: bool, fallback: bool) -> None:
    if not array.size:
        return
    data = array.reshape(-1).view("uint8")
    slot = driver._ffi.new("uintptr_t *")  # `cufile.new` would search for a missing library each time.
    try:
        try:
            with stream.enqueue():
                _register(file, slot)
        except (LibraryNotFoundError, UnsupportedError):
            if not fallback:
                raise
        else:
            _by_cufile(slot[0], file, data, offset, stream, is_write)
            return
    finally:
        if slot[0]:
            cufile.cuFileHandleDeregister(slot[0])
    _by_host(file, data, offset, stream, is_write)


@functools.cache
def _start() -> LibraryNotFoundError | CudaError | None:
    """Why cuFile cannot be used, if so. Finding that out is too slow to repeat."""
    try:
        cufile.checked.cuFileDriverOpen()
    except (LibraryNotFoundError, CudaError) as error:
        return error
    return None


def _register(file: File, slot: Any) -> None:
    refusal: Exception | None = _start()
    if isinstance(refusal, LibraryNotFoundError):
        raise LibraryNotFoundError(*refusal.args)
    if refusal is None:
        import fcntl  # cuFile exists only on Linux.

        _ = cufile.cuFileHandleDeregister  # Its first look-up runs Python, which a cleanup must not.
        description = cufile.new("CUfileDescr_t")
        description.type = cufile.CU_FILE_HANDLE_TYPE_OPAQUE_FD
        description.handle.fd = file.fileno()
        flags = fcntl.fcntl(file, fcntl.F_GETFL)
        # The plain flags come last, which is how the way through the host needs the file.
        for direct in (os.O_DIRECT, 0):
            try:
                fcntl.fcntl(file, fcntl.F_SETFL, flags | direct)
                cufile.checked.cuFileHandleRegister(slot, description)
            except unless_interrupt(OSError, CudaError) as error:
                slot[0], refusal = 0, error.with_traceback(None)
            else:
                return
    raise UnsupportedError(
        f"cuFile refuses {os.fsdecode(file.name)!r}: {refusal} Its log, cufile.log, says why; "
        "fallback=True copies through host memory instead."
    )


def _by_cufile(handle: int, file: File, data: Array, offset: int, stream: Stream, is_write: bool) -> None:
    name = "cuFileWrite" if is_write else "cuFileRead"
    function, base = getattr(cufile, name), cufile.cast("void *", data.ptr)
    with stream.enqueue(reads=[data], writes=[] if is_write else [data]) as raw_stream:
        # These calls take no stream, so they run while it is idle and other threads are kept out.
        driver.checked.cuStreamSynchronize(raw_stream)
        process.require_results()
        done = 0
        while True:
            if done >= data.size:
                break
            count = function(handle, base, data.size - done, offset + done, done)
            if count == -1:
                code = cufile._ffi.errno
                raise OSError(code, os.strerror(code), file.name)
            if count < 0:
                raise cufile._error(-count, name)
            if count == 0:
                raise _stopped(file, offset + done)
            done += count


def _by_host(file: File, data: Array, offset: int, stream: Stream, is_write: bool) -> None:
    buffer = np.empty(min(data.size, _HOST_CHUNK), "uint8")
    file.seek(offset)
    for start in range(0, data.size, _HOST_CHUNK):
        part = data[start : start + _HOST_CHUNK]
        host = buffer[: part.size]
        if is_write:
            file.write(part.to_numpy(out=host, stream=stream).data)
        elif file.readinto(host.data) == part.size:
            part.copy_from(host, stream=stream)
        else:
            raise _stopped(file, file.tell())


def _stopped(file: File, position: int) -> OSError:
    return OSError(f"{os.fsdecode(file.name)!r} ended at byte {position:,}, in the middle of the transfer")
