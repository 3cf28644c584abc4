"""What the safe layer knows about one CUDA context. Its public face is `_context.Context`."""

from __future__ import annotations

import gc
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

from ..._errors import UnsupportedError
from ...sys import OUT, driver
from ._process import process
from ._queue import Queue, StreamOwner
from ._release import drain

if TYPE_CHECKING:
    from ._resource import Resource

_primaries: dict[int, ContextState] = {}
_contexts: weakref.WeakSet[ContextState] = weakref.WeakSet()


class ContextState:
    """`with context:` makes it current, and then restores the caller's."""

    def __init__(self, handle: int, ordinal: int, primary: ContextState | None = None) -> None:
        self.handle = handle
        self.ordinal = ordinal
        self._primary = primary
        self.lock = threading.RLock()
        """Guards what is made on first use."""
        self.queues: dict[int, Queue] = {}
        """By the stream's handle."""
        self.unused: Queue = primary.unused if primary else Queue(self, None)
        """The home of what no stream has used yet."""
        self.resource: Resource | None = None
        """Destroys a context that is not primary."""
        self.green: int | None = None
        self.peers: set[int] = set()
        """Other devices whose memory kernels may use."""
        self.pools: set[int] = set()
        """The pools that users made. Needs `lock`."""
        self.lazy: dict[object, Any] = {}
        self._attributes: dict[int, int] = {}
        self._push, self._pop = driver.cuCtxPushCurrent, driver.cuCtxPopCurrent
        self._popped = driver.new("CUcontext")
        _contexts.add(self)

    def __enter__(self) -> None:
        if process.is_forked or process.callback_threads:
            process.require_cuda()
        if status := self._push(self.handle):
            raise driver._error(status, "cuCtxPushCurrent")

    def __exit__(self, *exception: object) -> None:
        # An error raised here would hide the block's result from its owner, so a failure is tried again.
        if self._pop(self._popped):
            self._pop(self._popped)

    @property
    def primary(self) -> ContextState:
        return self._primary or self

    def attribute(self, name: str) -> int:
        """A device attribute that never changes, named without its prefix. 0 if the driver predates it."""
        code = driver.declarations.constants.get("CU_DEVICE_ATTRIBUTE_" + name)
        if code is None:
            return 0
        if code not in self._attributes:
            self._attributes[code] = driver.checked.cuDeviceGetAttribute(OUT, code, self.ordinal)
        return self._attributes[code]

    def require(self, feature: str, *, function: str | None = None, attribute: str | None = None) -> None:
        """Raise unless the driver has `function` and the GPU has `attribute`."""
        if function and not driver.has(function):
            api = driver.declarations
            raise UnsupportedError(
                f"{feature} needs a driver for CUDA {min(api._releases_with(function))} or later; "
                f"this one, used as CUDA {api.version}, has no {function}"
            )
        if attribute and not self.attribute(attribute):
            raise UnsupportedError(
                f"{feature} needs a GPU and driver with CU_DEVICE_ATTRIBUTE_{attribute}, "
                f"which device {self.ordinal} lacks"
            )

    def new_stream(self, priority: int = 0) -> int:
        flags = driver.CU_STREAM_NON_BLOCKING
        with self:
            if self.green is not None:
                return int(driver.checked.cuGreenCtxStreamCreate(OUT, self.green, flags, priority))
            return int(driver.checked.cuStreamCreateWithPriority(OUT, flags, priority))

    def new_owner(self, priority: int = 0) -> StreamOwner:
        return StreamOwner(self, self.new_stream(priority), is_owned=True)

    def default_owner(self) -> StreamOwner:
        """The device's default stream."""
        primary = self.primary
        with primary.lock:
            if "default stream" not in primary.lazy:
                primary.lazy["default stream"] = primary.new_owner()
            owner: StreamOwner = primary.lazy["default stream"]
        return owner

    def all_queues(self) -> list[Queue]:
        """The open queues of every context on this device."""
        return [queue for queue in _all_queues() if queue.context.ordinal == self.ordinal]

    def is_capturing(self) -> bool:
        """Whether dynacuda is capturing a stream of any context on this device."""
        return any(capture.context.ordinal == self.ordinal for capture in list(process.captures))

    def is_idle(self) -> bool:
        return all(queue.is_idle() for queue in self.all_queues())


def primary_context(ordinal: int) -> ContextState:
    """The primary context of a device, retained for the life of the process."""
    context = _primaries.get(ordinal)
    if context is None:
        start()
        handle = driver.checked.cuDevicePrimaryCtxRetain(OUT, ordinal)
        context = _primaries.setdefault(ordinal, ContextState(handle, ordinal))
    return context


def context_of(device: object) -> ContextState:
    """The context behind a `device=` argument, by default device 0's."""
    context = primary_context(0) if device is None else getattr(device, "_context", None)
    if not isinstance(context, ContextState):
        raise TypeError(f"device must be a Device, such as dynacuda.Device(0), not {type(device).__name__}")
    return context


def start() -> None:
    """Initialise the driver."""
    process.require_cuda()
    if not process.is_started:
        driver.checked.cuInit(0)
        process.is_started = True


def _all_queues() -> list[Queue]:
    # Each list() is one step, so no other thread can change the container meanwhile.
    contexts = [reference() for reference in list(_contexts.data)]  # type: ignore[attr-defined]
    return [queue for context in contexts if context for queue in list(context.queues.values())]


def _let_go_of_foreign_arrays(phase: str, info: dict[str, int]) -> None:
    """People call `gc.collect()` to get memory back, so it ends the hold on finished foreign arrays."""
    if phase == "stop" and info["generation"] == 2 and not process.is_exiting:
        for queue in _all_queues():
            queue.try_let_go()
        drain("never")


def _disable_queues() -> None:
    """Send every call in a forked child to the slow path, which explains."""
    for queue in _all_queues():
        queue.lock = threading.Lock()
        queue.route = None
        for blocks in queue.free_lists.values():
            blocks.clear()
    for context in _contexts:
        context.lock = threading.RLock()


gc.callbacks.append(_let_go_of_foreign_arrays)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_queues)
