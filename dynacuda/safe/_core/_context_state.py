"""What the safe layer knows about one CUDA context. Its public face is `_context.Context`."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..._errors import UnsupportedError
from ..._signals import WithLock
from ...sys import OUT, driver
from ._bare_calls import BareCalls
from ._collector import watch_collections
from ._current import Current
from ._foreign_captures import forget_framework_streams
from ._interrupts import Scope
from ._process import process
from ._queue import Queue
from ._release import Release
from ._resource import Resource, own
from ._stream_owner import StreamOwner
from ._waits import DeviceWide, is_capturing_elsewhere

if TYPE_CHECKING:
    from _thread import RLock

_primaries: dict[int, ContextState] = {}
started_primary = _primaries.get
"""`primary_context` at a tenth of its cost, for libraries that do not survive a reset themselves."""
_listing = WithLock()
_new, _IDENTITY = driver._ffi.new, driver._ffi.typeof("unsigned long long *")


class ContextState:
    """A context. What belongs to the whole device is kept by its `primary`."""

    def __init__(self, handle: int, ordinal: int, primary: ContextState | None = None) -> None:
        self.handle = handle
        self.ordinal = ordinal
        self._primary = primary
        self.lock = WithLock()
        """Guards what is made on first use. Its holder never waits for a queue."""
        self.queues: dict[int, Queue] = {}
        """By the stream's handle."""
        self.unused: Queue = primary.unused if primary else Queue(self, None)
        """The home of what no stream has used yet."""
        self.nowhere: Release = primary.nowhere if primary else Release(self)
        """The usage of all that is `Foreign`, which never changes."""
        self.resource: Resource | None = None
        """Destroys a context that is not primary."""
        self.green: int | None = None
        self.sm_count: int | None = None
        """Of a green context."""
        self.peers: set[int] = set()
        """Other devices whose memory kernels may use."""
        self.builtins: dict[tuple[str, str], int] = {}
        """The `CUfunction` of each of dynacuda's own kernels."""
        self.library_streams: dict[int, StreamOwner] = {}
        """Other libraries' streams that stay adopted. Needs `lock`."""
        self.per_thread = threading.local()
        self.per_thread_queue: Queue | None = None
        self.device_waits: list[RLock] = []
        self.allocator_pools: list[Resource] = []
        self.user_pools: list[Callable[[], Resource | None]] = []
        self.growth = self.direct_growth = 0
        """The bytes taken from the driver since the caches were last cut back: by streams, and otherwise."""
        self.frees = 0
        """How many blocks have gone back to the driver."""
        self._default_owner: StreamOwner | None = None
        self.housekeeping: Resource | None = None
        self.scouts: list[Resource] = []
        """The streams by which `_foreign_events` finds an event's capture. Needs `lock`."""
        self._attributes: dict[str, int] = {}
        self.switch = driver.cuCtxPushCurrent, driver.cuCtxPopCurrent, driver.new("CUcontext")
        """For `try_enqueue`, which has no time to look them up."""
        self.bare = BareCalls()
        self.is_lost = False
        """Whether the device has been found reset, which destroyed all that was made in this context."""
        self._identity = None if primary else _identity_of(handle)
        self.reference = weakref.ref(self)
        with _listing:
            process.contexts = [*filter(lambda reference: reference(), process.contexts), self.reference]

    def current(self) -> Scope[None]:
        """Make it current for a block, and then restore the caller's."""
        return Current(self.handle)

    def device_wide(self, operation: str) -> Scope[None]:
        """The same for a block that waits for the whole device. It raises during a capture."""
        return DeviceWide(self, operation)

    @property
    def primary(self) -> ContextState:
        return self._primary or self

    def was_reset(self) -> bool:
        """Whether the host program has reset the device since. Drivers before CUDA 12 do not tell."""
        primary = self._primary or self
        if primary._identity is None or primary.is_lost or process.is_forked or process.callback_threads:
            return primary.is_lost
        if _identity_of(primary.handle) not in (primary._identity, None):
            _abandon(primary)
        return primary.is_lost

    def attribute(self, name: str) -> int:
        """A device attribute that never changes, named without its prefix. 0 if the driver predates it."""
        if name not in self._attributes:
            code = driver.declarations.constants.get("CU_DEVICE_ATTRIBUTE_" + name)
            value = 0 if code is None else driver.checked.cuDeviceGetAttribute(OUT, code, self.ordinal)
            self._attributes[name] = value
        return self._attributes[name]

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

    def new_stream(self, priority: int = 0) -> Resource:
        calls, flags = driver.checked, driver.CU_STREAM_NON_BLOCKING
        stream = own(self, calls.cuStreamDestroy)
        with self.current():
            if self.green is not None:
                return stream.create(calls.cuGreenCtxStreamCreate, OUT, self.green, flags, priority)
            return stream.create(calls.cuStreamCreateWithPriority, OUT, flags, priority)

    def new_owner(self, priority: int = 0) -> StreamOwner:
        return StreamOwner(self, self.new_stream(priority))

    def default_owner(self) -> StreamOwner:
        """The device's default stream."""
        primary = self.primary
        if primary._default_owner is None:
            made = primary.new_owner()
            with primary.lock:
                primary._default_owner = primary._default_owner or made
        return primary._default_owner

    def housekeeping_stream(self) -> int:
        """A stream of the primary context that takes no work, and that nobody else knows."""
        primary = self.primary
        if primary.housekeeping is None:
            made = primary.new_stream()
            with primary.lock:
                primary.housekeeping = primary.housekeeping or made
        return primary.housekeeping.handle

    def all_queues(self) -> list[Queue]:
        """The open queues of every context on this device."""
        return [queue for queue in process.queues() if queue.context.ordinal == self.ordinal]

    def is_capturing(self) -> bool:
        """Whether a stream of any context on this device is being captured, as far as can be known."""
        if [capture for capture in list(process.captures) if capture.context.ordinal == self.ordinal]:
            return True
        with self.current():
            return is_capturing_elsewhere(self)

    def is_idle(self) -> bool:
        return all(map(Queue.is_idle, self.all_queues()))


def primary_context(ordinal: int) -> ContextState:
    """The primary context of a device, retained for the life of the process."""
    context = _primaries.get(ordinal)
    if context is None or context.was_reset():
        start()
        handle = driver.checked.cuDevicePrimaryCtxRetain(OUT, ordinal)
        context = _primaries.setdefault(ordinal, ContextState(handle, ordinal))
    return context


def current_ordinal() -> int:
    """The device of the thread's current context, which `cudaSetDevice` chooses, or else 0."""
    start()
    ordinal = driver.new("CUdevice")
    return 0 if driver.cuCtxGetDevice(ordinal) else int(ordinal[0])


def started_primaries() -> list[ContextState]:
    return list(_primaries.values())


def context_of(device: object) -> ContextState:
    """The context behind a `device=` argument, by default the current device's."""
    if device is None:
        return primary_context(current_ordinal())
    # The class is asked, since `getattr` with a default would hide an AttributeError inside the property.
    context = device._context if hasattr(type(device), "_context") else None  # type: ignore[attr-defined]
    if not isinstance(context, ContextState):
        raise TypeError(f"device must be a Device, such as dynacuda.Device(0), not {type(device).__name__}")
    return context


def start() -> None:
    """Initialise the driver."""
    process.require_cuda()
    if not process.is_started:
        driver.checked.cuInit(0)
        process.is_started = True


def _identity_of(handle: int) -> int | None:
    """A primary context keeps its handle through a reset, but not this number. `None` if it is not told."""
    if not driver.has("cuCtxGetId"):
        return None
    identity = _new(_IDENTITY)
    if status := driver.cuCtxGetId(handle, identity):
        return -1 if status == driver.CUDA_ERROR_CONTEXT_IS_DESTROYED else None
    return int(identity[0])


def _abandon(primary: ContextState) -> None:
    """Forget a device's streams and contexts without a driver call, in which a stale handle could crash."""
    for context in filter(None, [reference() for reference in process.contexts]):
        if context.primary is primary:
            for queue in list(context.queues.values()):
                queue.handle = queue.fast_key = None
                if owner := queue.owner():
                    owner.shortcuts.clear()
            context.queues.clear()
    forget_framework_streams(primary.ordinal)
    if _primaries.get(primary.ordinal) is primary:
        _primaries.pop(primary.ordinal, None)
    primary.is_lost = True


def _disable_queues() -> None:
    """Send every call in a forked child to the slow path, which explains."""
    global _listing
    _listing = WithLock()
    for queue in process.queues():
        queue.fast_key = None
        if owner := queue.owner():
            owner.shortcuts.clear()
    for context in filter(None, [reference() for reference in process.contexts]):
        context.lock = WithLock()


watch_collections()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_queues)
