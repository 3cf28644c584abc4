"""Making a context current for some driver calls, and leaving the thread as it was."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from ...sys import driver
from ._interrupts import Scope, Steps
from ._process import process

_new = driver._ffi.new
RELAXED = 2
"""`CU_STREAM_CAPTURE_MODE_RELAXED`."""


class Current(Scope[None]):
    """Inside, a `CUcontext` is current, and the thread's capture mode is relaxed.

    In the default mode, allocating, waiting and much else would spoil a capture that PyTorch has open on
    any thread.
    """

    __slots__ = ("_handle",)

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def steps(self) -> Steps[None]:
        return make_current(self._handle)


def make_current(handle: int) -> Steps[None]:
    if process.is_forked or process.callback_threads:
        process.require_cuda()
    push, pop, exchange = (
        driver.cuCtxPushCurrent,
        driver.cuCtxPopCurrent,
        driver.cuThreadExchangeStreamCaptureMode,
    )
    mode_type, popped = slots()
    mode = _new(mode_type, RELAXED)
    push_status = mode_status = 0
    # An error raised on the way out would hide the block's result from its owner, so a call is tried twice.
    try:
        if push_status := push(handle):
            raise driver._error(push_status, "cuCtxPushCurrent")
        try:
            if mode_status := exchange(mode):
                raise driver._error(mode_status, "cuThreadExchangeStreamCaptureMode")
            yield
        finally:
            if not mode_status and exchange(mode):
                exchange(mode)
    finally:
        if not push_status and pop(popped):
            pop(popped)


def relaxed_mode() -> Any:
    """For a bare `cuThreadExchangeStreamCaptureMode`. Every second exchange leaves it relaxed again."""
    return ctypes.byref(ctypes.c_int(RELAXED))


@functools.cache
def slots() -> tuple[Any, Any]:
    """The type of a pointer to a capture mode, and a place for popped contexts that nobody reads."""
    return driver._ffi.typeof(driver.new("CUstreamCaptureMode")), driver.new("CUcontext")
