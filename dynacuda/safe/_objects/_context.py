"""Contexts, for the few programs that need another than the primary one."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from ...sys import OUT, driver
from .._core._context_state import ContextState, primary_context, start
from .._core._current import Current
from .._core._handle import Handle
from .._core._held_arrays import release_held_arrays
from .._core._resource import Resource, own
from .._core._waits import after_waiting
from ._stream import Stream, stream_of

if TYPE_CHECKING:
    from ._device import Device


class Context(Handle):
    """A CUDA context, made by a `Device`. Work runs in the context of its stream."""

    __slots__ = ()
    _resource: ContextState | None

    def __init__(self) -> None:
        raise TypeError("a Context is made by device.create_context()")

    @staticmethod
    def unsafe_from_handle(handle: int, *, owned: bool = False) -> Context:
        """Use a `CUcontext`, and with `owned`, destroy it in the end. Else it must outlive its streams."""
        start()
        with Current(operator.index(handle)):
            primary = primary_context(driver.checked.cuCtxGetDevice(OUT))
        if handle != primary.handle:
            resource = own(primary, driver.checked.cuCtxDestroy, handle, blocks=True) if owned else None
            return _secondary(primary, handle, resource)
        if owned:
            raise ValueError("a primary context cannot be owned")
        return Context._wrap(primary)

    def unsafe_detach(self) -> int:
        """Close this object and return the `CUcontext`, for the caller to destroy after its streams."""
        state = self._context
        if state.resource is None or state.green is not None:
            raise ValueError("only a context that dynacuda owns, and that is not green, can be given up")
        state.resource.usage.cancel()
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
        return int(state.sm_count or state.attribute("MULTIPROCESSOR_COUNT"))

    def create_stream(self, *, priority: int = 0) -> Stream:
        """A new non-blocking stream. Lower priorities run first."""
        return stream_of(self._context.new_owner(operator.index(priority)))

    def synchronize(self) -> None:
        """Wait for all work in the context, other libraries' too."""
        state = self._context
        with state.device_wide("waiting for the device"):
            for queue in state.all_queues():
                release_held_arrays(queue)
            driver.checked.cuCtxSynchronize()
        after_waiting()

    def __repr__(self) -> str:
        if (state := self._resource) is None:
            return super().__repr__()
        kind = (
            "primary"
            if state is state.primary
            else f"green, {state.sm_count} SMs"
            if state.green
            else "secondary"
        )
        return f"<Context of Device({state.ordinal}), {kind}>"

    @property
    def _context(self) -> ContextState:
        state: ContextState = self._live()
        return state


def create_context(primary: ContextState) -> Context:
    calls, popped = driver.checked, driver.new("CUcontext")
    resource, pop = own(primary, calls.cuCtxDestroy, blocks=True), driver.cuCtxPopCurrent
    slot = resource.usage.slot
    with primary.current():
        try:
            if driver.has("cuCtxCreate_v4"):
                resource.create(calls.cuCtxCreate_v4, OUT, None, 0, primary.ordinal)
            else:
                resource.create(calls.cuCtxCreate, OUT, 0, primary.ordinal)
        finally:
            if slot[0]:  # A new context is pushed.
                pop(popped)
    return _secondary(primary, resource.handle, resource)


def create_green_contexts(primary: ContextState, count: int, sm_count: int) -> list[Context]:
    primary.require("a green context", function="cuGreenCtxStreamCreate")
    total = primary.attribute("MULTIPROCESSOR_COUNT")
    if not (count > 0 and sm_count > 0 and count * sm_count <= total):
        raise ValueError(f"{count} groups of {sm_count} multiprocessors cannot be had from {total}")
    calls = driver.checked
    whole, groups = driver.new("CUdevResource"), driver.new(f"CUdevResource[{count}]")
    made = driver.new("unsigned int", count)
    contexts = []
    with primary.current():
        calls.cuDeviceGetDevResource(primary.ordinal, whole, driver.CU_DEV_RESOURCE_TYPE_SM)
        calls.cuDevSmResourceSplitByCount(groups, made, whole, None, 0, sm_count)
        if made[0] < count:
            raise ValueError(f"this GPU splits into only {made[0]} groups of {sm_count} multiprocessors")
        for index in range(count):
            description = calls.cuDevResourceGenerateDesc(OUT, groups + index, 1)
            resource = own(primary, calls.cuGreenCtxDestroy, blocks=True)
            flags = driver.CU_GREEN_CTX_DEFAULT_STREAM
            green = resource.create(calls.cuGreenCtxCreate, OUT, description, primary.ordinal, flags).handle
            state = ContextState(calls.cuCtxFromGreenCtx(OUT, green), primary.ordinal, primary)
            state.resource, state.green = resource, green
            state.sm_count = groups[index].sm.smCount
            contexts.append(Context._wrap(state))
    return contexts


def _secondary(primary: ContextState, handle: int, resource: Resource | None) -> Context:
    state = ContextState(handle, primary.ordinal, primary)
    state.resource = resource
    return Context._wrap(state)
