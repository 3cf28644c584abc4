"""GPUs."""

from __future__ import annotations

import operator
from typing import ClassVar, NamedTuple

from ..._errors import UnsupportedError
from ..._public_names import public
from ...sys import OUT, driver
from ...sys._settings._blame import warn_if_due_to_a_setting
from .._allocation import _allocator
from .._allocation._out_of_memory import trim
from .._core._context_state import ContextState, primary_context, start
from .._core._interrupts import is_interrupt
from .._core._queue import PER_THREAD
from .._interop import _foreign_streams
from ._context import Context, create_context, create_green_contexts
from ._stream import Stream, stream_of


@public()
class MemoryInfo(NamedTuple):
    free: int
    total: int


@public()
class Device:
    """A GPU, by its number. Its context is the primary one, which PyTorch and CuPy use too."""

    __slots__ = ("_ordinal", "_default_stream", "_capability")
    _ordinal: int
    _default_stream: Stream | None
    _capability: tuple[int, int] | None
    _known: ClassVar[dict[int, Device]] = {}

    def __new__(cls, ordinal: int = 0) -> Device:
        ordinal = operator.index(ordinal)
        device = cls._known.get(ordinal)
        if device is None:
            if not 0 <= ordinal < (count := _count()):
                raise ValueError(f"there is no device {ordinal}; this process sees {count}")
            device = super().__new__(cls)
            device._ordinal, device._default_stream, device._capability = ordinal, None, None
            device = cls._known.setdefault(ordinal, device)
        return device

    @property
    def ordinal(self) -> int:
        """Its number, as `CUDA_VISIBLE_DEVICES` leaves it."""
        return self._ordinal

    @property
    def handle(self) -> int:
        """The `CUdevice`."""
        return driver.checked.cuDeviceGet(OUT, self._ordinal)

    @property
    def uuid(self) -> str:
        """Its id as `nvidia-smi -L` and NVML spell it, "GPU-...". It is the same in every process."""
        text = driver.to_bytes(driver.checked.cuDeviceGetUuid_v2(OUT, self._ordinal)).hex()
        return f"GPU-{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"

    @property
    def pci_bus_id(self) -> str:
        """Its address on the bus, such as "0000:3B:00.0"."""
        return driver.checked.cuDeviceGetPCIBusId(OUT(32), 32, self._ordinal)

    @property
    def name(self) -> str:
        """Its product name."""
        return str(driver.checked.cuDeviceGetName(OUT(256), 256, self._ordinal))

    @property
    def compute_capability(self) -> tuple[int, int]:
        """Major and minor."""
        if self._capability is None:
            major, minor = (self.attribute(f"compute_capability_{part}") for part in ("major", "minor"))
            self._capability = major, minor
        return self._capability

    @property
    def arch(self) -> str:
        """Its architecture, such as `sm_90`."""
        return "sm_{}{}".format(*self.compute_capability)

    @property
    def priority_range(self) -> range:
        """The priorities that its streams can have, most urgent first."""
        with self._context.current():
            least, greatest = driver.checked.cuCtxGetStreamPriorityRange(OUT, OUT)
        return range(greatest, least + 1)

    @property
    def default_stream(self) -> Stream:
        """Where work runs when nothing else names a stream. It is non-blocking, like any other."""
        stream = self._default_stream
        if stream is None or (owner := stream._resource) is None or owner.queue.context.was_reset():
            stream = self._default_stream = stream_of(self._context.default_owner())
        return stream

    @property
    def legacy_stream(self) -> Stream:
        """CUDA's legacy default stream, on which PyTorch and CuPy start."""
        return stream_of(_foreign_streams.remember(self._context, 0))

    @property
    def per_thread_stream(self) -> Stream:
        """CUDA's per-thread default stream, of whichever thread uses it."""
        return stream_of(_foreign_streams.adopt(self._context, PER_THREAD))

    @property
    def primary_context(self) -> Context:
        """The context of the device's own streams."""
        return Context._wrap(self._context)

    def create_stream(self, *, priority: int = 0) -> Stream:
        """A new non-blocking stream. Lower priorities run first."""
        return self.primary_context.create_stream(priority=priority)

    def create_context(self) -> Context:
        """A new context beside the primary one."""
        return create_context(self._context)

    def create_green_contexts(self, count: int, *, sm_count: int) -> list[Context]:
        """`count` contexts that each have at least `sm_count` multiprocessors to themselves."""
        return create_green_contexts(self._context, operator.index(count), operator.index(sm_count))

    def attribute(self, name: str) -> int:
        """A device attribute, such as `"multiprocessor_count"`."""
        code = _constant("CUdevice_attribute", "CU_DEVICE_ATTRIBUTE_", name)
        return int(driver.checked.cuDeviceGetAttribute(OUT, code, self._ordinal))

    def get_limit(self, name: str) -> int:
        """A limit of the primary context, such as `"stack_size"`."""
        with self._context.current():
            return int(driver.checked.cuCtxGetLimit(OUT, _constant("CUlimit", "CU_LIMIT_", name)))

    def set_limit(self, name: str, value: int) -> None:
        """Change a limit of the primary context."""
        with self._context.current():
            driver.checked.cuCtxSetLimit(_constant("CUlimit", "CU_LIMIT_", name), value)

    def memory_info(self) -> MemoryInfo:
        """The `free` and `total` bytes, as the driver sees them. Cached memory is not free."""
        with self._context.current():
            return MemoryInfo(*driver.checked.cuMemGetInfo(OUT, OUT))

    def trim(self) -> None:
        """Wait for dynacuda's streams on the device, and give its cached memory back."""
        trim(self._context)

    def synchronize(self) -> None:
        """Wait for all work in the primary context, other libraries' too."""
        self.primary_context.synchronize()

    def can_access_peer(self, peer: Device) -> bool:
        """Whether `enable_peer_access` would work."""
        if not isinstance(peer, Device):
            raise TypeError(f"peer must be a Device, such as dynacuda.Device(0), not {type(peer).__name__}")
        return peer is not self and bool(
            driver.checked.cuDeviceCanAccessPeer(OUT, self._ordinal, peer.ordinal)
        )

    def enable_peer_access(self, peer: Device) -> None:
        """Let kernels on this device take the arrays of `peer`'s streams. Copies work without it."""
        if not self.can_access_peer(peer):
            raise UnsupportedError(
                f"{self} needs NVLink or PCIe peer access to another device, such as {peer}"
            )
        with self._context.current():
            status = driver.cuCtxEnablePeerAccess(peer._context.handle, 0)
            if status not in (0, driver.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED):
                raise driver._error(status, "cuCtxEnablePeerAccess")
            for pool in _allocator.device_pools(peer._context):
                access = driver.new("CUmemAccessDesc")
                access.location.type, access.location.id = driver.CU_MEM_LOCATION_TYPE_DEVICE, self._ordinal
                access.flags = driver.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                driver.checked.cuMemPoolSetAccess(pool, access, 1)
        self._context.peers.add(peer.ordinal)

    def __reduce__(self) -> tuple[type[Device], tuple[int]]:
        return Device, (self._ordinal,)

    def __repr__(self) -> str:
        return f"Device({self._ordinal})"

    @property
    def _context(self) -> ContextState:
        return primary_context(self._ordinal)


def devices() -> list[Device]:
    """Every GPU that this process sees."""
    return [Device(ordinal) for ordinal in range(_count())]


def is_available() -> bool:
    """Whether a GPU can be used. It never raises, but warns if a setting is why the answer is False.

    It calls `cuInit`, so a later fork cannot use CUDA. `probe` does not.
    """
    try:
        return _count() > 0
    except Exception as error:
        if is_interrupt(error):
            raise
        warn_if_due_to_a_setting(error, "dynacuda.is_available() is False")
        return False


def _count() -> int:
    start()
    return int(driver.checked.cuDeviceGetCount(OUT))


def _constant(enumeration: str, prefix: str, name: str) -> int:
    if not isinstance(name, str):
        raise TypeError(f"expected a name, such as 'warp_size' or 'stack_size', not {name!r}")
    key = prefix + name.upper().removeprefix(prefix)
    code: int | None = driver.declarations.constants.get(key)
    if code is None or key == prefix + "MAX":
        import difflib

        known = [each.removeprefix(prefix).lower() for each in driver.declarations._enumerators(enumeration)]
        nearest = difflib.get_close_matches(name.lower(), known, 1, 0)[0]
        raise ValueError(f"CUDA {driver.declarations.version} has no {key}; the nearest is {nearest!r}")
    return code
