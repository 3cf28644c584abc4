"""Contexts, for the few programs that need another than the primary one."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from ..._errors import CaptureError
from ...sys import OUT, driver
from .._core._context_state import ContextState, primary_context, start
from .._core._handle import Handle
from .._core._process import process
from .._core._release import Release, drain
from .._core._resource import own
from ._stream import Stream, stream_of

if TYPE_CHECKING:
    from ._device import Device


class Context(Handle):
    """A CUDA context, made by a `Device`. Work runs in the context of its stream."""

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("a Context is made by device.create_context()")

    @staticmethod
    def unsafe_from_handle(handle: int, *, owned: bool = False) -> Context:
        """Use a `CUcontext`, and with `owned`, destroy it in the end. Else it must outlive its streams."""
        start()
        calls = driver.checked
        calls.cuCtxPushCurrent(operator.index(handle))
        try:
            primary = primary_context(calls.cuCtxGetDevice(OUT))
        finally:
            calls.cuCtxPopCurrent(OUT)
        if handle != primary.handle:
            return _secondary(primary, handle, is_owned=owned)
        if owned:
            raise ValueError("a primary context cannot be owned")
        return Context._wrap(primary)

    def unsafe_detach(self) -> int:
        """Close this object and return the `CUcontext`, for the caller to destroy after its streams."""
        state = self._context
        if state.resource is None or state.green is not None:
            raise ValueError("only a context that dynacuda owns, and that is not green, can be given up")
        state.resource.release_by(Release(state.primary))
        self.close()
        return state.handle

    @property
    def device(self) -> Device:
        """Its device."""
        from ._device import Device

        return Device(self._context.ordinal)

    @property
    def sm_count(self) -> int:
        """The multiprocessors that its kernels can use."""
        state = self._context
        return int(state.lazy.get("sm count") or state.attribute("MULTIPROCESSOR_COUNT"))

    def create_stream(self, *, priority: int = 0) -> Stream:
        """A new non-blocking stream. Lower priorities run first."""
        return stream_of(self._context.new_owner(operator.index(priority)))

    def synchronize(self) -> None:
        """Wait for all work in the context, other libraries' too."""
        state = self._context
        if state.is_capturing():
            raise CaptureError("a device cannot be waited for while one of its streams is being captured")
        for queue in state.all_queues():
            queue.try_let_go()
        with state:
            driver.checked.cuCtxSynchronize()
        drain("if idle")
        process.require_results()

    @property
    def _context(self) -> ContextState:
        state: ContextState = self._live()
        return state


def create_context(primary: ContextState) -> Context:
    calls = driver.checked
    process.require_cuda()
    if driver.has("cuCtxCreate_v4"):
        handle = calls.cuCtxCreate_v4(OUT, None, 0, primary.ordinal)
    else:
        handle = calls.cuCtxCreate(OUT, 0, primary.ordinal)
    context = _secondary(primary, handle, is_owned=True)
    calls.cuCtxPopCurrent(OUT)
    return context


def create_green_contexts(primary: ContextState, count: int, sm_count: int) -> list[Context]:
    primary.require("a green context", function="cuGreenCtxStreamCreate")
    total = primary.attribute("MULTIPROCESSOR_COUNT")
    if not (count > 0 and sm_count > 0 and count * sm_count <= total):
        raise ValueError(f"{count} groups of {sm_count} multiprocessors cannot be had from {total}")
    calls = driver.checked
    whole, groups = driver.new("CUdevResource"), driver.new(f"CUdevResource[{count}]")
    made = driver.new("unsigned int", count)
    contexts = []
    with primary:
        calls.cuDeviceGetDevResource(primary.ordinal, whole, driver.CU_DEV_RESOURCE_TYPE_SM)
        calls.cuDevSmResourceSplitByCount(groups, made, whole, None, 0, sm_count)
        if made[0] < count:
            raise ValueError(f"this GPU splits into only {made[0]} groups of {sm_count} multiprocessors")
        for index in range(count):
            description = calls.cuDevResourceGenerateDesc(OUT, groups + index, 1)
            green = calls.cuGreenCtxCreate(
                OUT, description, primary.ordinal, driver.CU_GREEN_CTX_DEFAULT_STREAM
            )
            resource = own(primary, green, calls.cuGreenCtxDestroy, blocks=True)
            state = ContextState(calls.cuCtxFromGreenCtx(OUT, green), primary.ordinal, primary)
            state.resource, state.green = resource, green
            state.lazy["sm count"] = groups[index].sm.smCount
            contexts.append(Context._wrap(state))
    return contexts


def _secondary(primary: ContextState, handle: int, *, is_owned: bool) -> Context:
    state = ContextState(handle, primary.ordinal, primary)
    if is_owned:
        state.resource = own(primary, handle, driver.checked.cuCtxDestroy, blocks=True)
    return Context._wrap(state)
