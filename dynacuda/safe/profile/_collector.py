"""Collecting CUPTI's activity records."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
import time
from collections.abc import Callable
from itertools import starmap
from types import TracebackType
from typing import Any

from ..._errors import CudaError, Error, StateError, UnsupportedError
from ..._signals import is_interrupt, unless_interrupt
from ...sys import OUT, Declarations, cupti
from .._core._collector import raising_later
from .._core._process import process
from ._activity import Activity

# Each kind's family of record types, and the fields that are read from it.
_COMMON = ("start", "end", "deviceId", "streamId")
FAMILIES = {
    "CONCURRENT_KERNEL": (
        "Kernel",
        (*_COMMON, "name", "gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ"),
    ),
    "MEMCPY": ("Memcpy", (*_COMMON, "bytes", "copyKind")),
    "MEMCPY2": ("MemcpyPtoP", (*_COMMON, "bytes", "copyKind")),
    "MEMSET": ("Memset", (*_COMMON, "bytes")),
}
_PLACES = {"H": "host", "D": "device", "A": "texture", "P": "peer"}
_BUFFER_BYTES = 1 << 20
_buffers: dict[int, Any] = {}


def record_type(api: Declarations, family: str) -> str:
    """The type that a release writes: the last of the family that it declares."""
    for number in [*range(40, 1, -1), ""]:
        name = f"CUpti_Activity{family}{number}"
        try:
            api.sizeof(name)
        except unless_interrupt(Error, LookupError, ValueError):
            continue
        return name
    raise UnsupportedError(f"CUPTI {api.version} declares no record for {family}")


class Collector:
    """Gathers GPU activities between `start` and `stop`. A process has one at a time."""

    current: Collector | None = None

    def __init__(self) -> None:
        self.found: list[Activity | None] = []
        """`None` stands for work that had not finished, or for whose times the device had no room."""
        self.activities: list[Activity] = []
        self.lost = 0
        self._enabled: list[int] = []
        self._names: dict[bytes, str] = {}

    def start(self) -> None:
        """Even if it raises, `withdraw` must follow."""
        calls = cupti.checked
        self._types, self._copy_names = _tables()
        Collector.current = self
        try:
            # Each time, because PyTorch's profiler may have put its own in their place.
            calls.cuptiActivityRegisterCallbacks(*_callbacks())
            self._first = _clocks()
            for kind in self._types:
                self._enabled.append(kind)
                calls.cuptiActivityEnable(kind)
        except CudaError as error:
            del self._enabled[-1:]
            if "MULTIPLE_SUBSCRIBERS" in error.name:
                raise StateError(
                    "another profiler, such as Nsight Systems, already has CUPTI; use only one"
                ) from error
            raise

    def withdraw(self) -> int:
        """Take what CUPTI still has, and leave it to others. It can be repeated, and gives a status."""
        status = 0
        if Collector.current is self:
            for kind in self._enabled:
                cupti.cuptiActivityDisable(kind)
            if self._enabled:
                status = cupti.cuptiActivityFlushAll(cupti.CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)
            Collector.current = None
        return status

    def stop(self) -> None:
        """Afterwards the activities have the times of `perf_counter_ns`."""
        cupti.check(self.withdraw(), "cuptiActivityFlushAll")
        self.lost = self.found.count(None) + cupti.checked.cuptiActivityGetNumDroppedRecords(None, 0, OUT)
        (first, host_first), (last, host_last) = self._first, _clocks()
        # Once PyTorch's profiler has run, CUPTI counts the processor's ticks rather than nanoseconds.
        scale = (host_last - host_first) / max(last - first, 1)
        scale = 1 if abs(scale - 1) < 0.05 else scale
        self.activities = [
            item._replace(
                start_ns=host_first + round((item.start_ns - first) * scale),
                duration_ns=round(item.duration_ns * scale),
            )
            for item in filter(None, self.found)
        ]

    def read(self, buffer: Any, size: int) -> list[Activity | None]:
        found, cursor = [], cupti.new("CUpti_Activity *")
        while not cupti.cuptiActivityGetNextRecord(buffer, size, cursor):
            if (entry := self._types.get(cursor[0].kind)) is not None:
                found.append(self._activity(entry[0], cupti._ffi.cast(entry[1], cursor[0])))
        return found

    def _activity(self, family: str, record: Any) -> Activity | None:
        start, end = record.start, record.end
        if not 0 < start <= end:
            return None
        when = (start, end - start, record.deviceId, record.streamId)
        if family == "Kernel":
            symbol = cupti._ffi.string(record.name) if record.name else b"kernel"
            name = self._names.get(symbol) or self._names.setdefault(symbol, _demangle(symbol))
            grid = record.gridX, record.gridY, record.gridZ
            item = Activity("kernel", name, *when, 0, grid, (record.blockX, record.blockY, record.blockZ))
        elif family == "Memset":
            item = Activity("fill", "fill", *when, record.bytes)
        else:
            item = Activity("copy", self._copy_names.get(record.copyKind, "copy"), *when, record.bytes)
        return item


@functools.cache
def _tables() -> tuple[dict[int, tuple[str, Any]], dict[int, str]]:
    """By kind of record, its family and pointer type; and by kind of copy, its name."""
    api = cupti.declarations
    types = {
        api.constants[f"CUPTI_ACTIVITY_KIND_{kind}"]: (family, api._ctype(record_type(api, family) + " *"))
        for kind, (family, _) in FAMILIES.items()
    }
    copies = {
        code: f"copy {_PLACES[source]} to {_PLACES[target]}"
        for source in _PLACES
        for target in _PLACES
        if (code := api.constants.get(f"CUPTI_ACTIVITY_MEMCPY_KIND_{source}TO{target}"))
    }
    return types, copies


def _clocks() -> tuple[int, int]:
    """One instant, by CUPTI's clock and by Python's: the best of a few, since any may be interrupted."""
    tries = []
    for _ in range(5):
        before = time.perf_counter_ns()
        stamp = cupti.checked.cuptiGetTimestamp(OUT)
        after = time.perf_counter_ns()
        tries.append((after - before, stamp, (before + after) // 2))
    return min(tries)[1:]


@functools.cache
def _callbacks() -> tuple[Any, Any]:
    """They live for ever, because CUPTI has no way to withdraw them."""
    return (
        _callback("CUpti_BuffersCallbackRequestFunc", _lend_buffer),
        _callback("CUpti_BuffersCallbackCompleteFunc", _take_buffer),
    )


def _callback(ctype: str, function: Callable[..., None]) -> Any:
    """CUPTI may call it on the main thread. Cut short by an interrupt, it runs again and passes that on."""

    def run(*arguments: object) -> None:
        thread, threads = threading.get_ident(), process.callback_threads
        try:
            threads.add(thread)  # A garbage collection in here must not release anything.
            _is_done = [*starmap(function, [arguments])]  # With no point for an interrupt before the store.
        finally:
            threads.discard(thread)

    def recover(kind: type[BaseException], error: BaseException, traceback: TracebackType) -> None:
        if not is_interrupt(error.with_traceback(traceback)):
            sys.__excepthook__(kind, error, traceback)
            return
        if "_is_done" not in (variables := traceback.tb_frame.f_locals):
            run(*variables["arguments"])
        _ = [*raising_later(error)]

    return cupti._ffi.callback(cupti.declarations._ctype(ctype), run, onerror=recover)


def _lend_buffer(buffer: Any, size: Any, most_records: Any) -> None:
    memory = cupti.new(f"uint64_t[{_BUFFER_BYTES // 8}]")  # Records are aligned to 8 bytes.
    address, start = int(cupti.cast("uintptr_t", memory)), cupti.cast("uint8_t *", memory)
    _buffers[address] = memory
    buffer[0], size[0], most_records[0] = start, _BUFFER_BYTES, 0


def _take_buffer(context: int, stream: int, buffer: Any, size: int, used: int) -> None:
    address, collector = int(cupti.cast("uintptr_t", buffer)), Collector.current
    if collector and used:
        collector.found += collector.read(buffer, used)
    if address in _buffers:  # After a call of `pop`, an interrupt would have the freed buffer read again.
        del _buffers[address]  # noqa: RUF051


def _demangle(symbol: bytes) -> str:
    # The C++ runtime's reader knows the whole grammar, which other libraries' kernels use.
    if symbol.startswith(b"_Z") and (runtime := _cpp_runtime()):
        text = runtime["__cxa_demangle"]
        text.restype = ctypes.POINTER(ctypes.c_char)
        if pointer := text(symbol, None, None, None):
            symbol = ctypes.string_at(pointer).removeprefix(b"void ")
            runtime.free(pointer)
    return symbol.decode(errors="replace")


@functools.cache
def _cpp_runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except unless_interrupt(OSError):
        return None
