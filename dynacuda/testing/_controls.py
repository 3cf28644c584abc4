"""Watches and steers the test driver."""

import ctypes
import functools
import itertools
import os
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_long, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

from ._build import enumerators, find_header

REPORT = ctypes.CFUNCTYPE(None, c_char_p, c_uint64)
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "access": (c_int, c_bool, c_void_p, c_uint64, c_size_t, c_bool),
    "configure": (None, c_int, c_int, c_int64),
    "counts": (None, REPORT),
    "declare_read": (None, c_char_p, c_size_t),
    "fail": (None, c_char_p, c_long, c_long, c_int),
    "failed": (c_char_p,),
    "history": (c_size_t, c_void_p, c_size_t),
    "holding": (c_bool,),
    "launch_count": (c_uint64,),
    "launches": (c_size_t, c_char_p, c_size_t),
    "live": (c_long, c_char_p),
    "live_bytes": (c_size_t, c_bool),
    "nest_failures": (c_bool, c_int),
    "set_attribute": (c_bool, c_char_p, c_int, c_int),
    "violation": (c_char_p, c_size_t),
}
# The keys of `live()`, and the names of the C `Kind`s that each one counts.
KINDS = {
    "streams": ["stream"],
    "events": ["event"],
    "allocations": ["device memory", "managed memory", "physical memory", "external memory", "address range"],
    "pinned": ["pinned memory", "registered memory"],
    "pools": ["pool"],
    "textures": ["CUDA array", "texture or surface"],
    "modules": ["module", "library"],
    "graphs": ["graph", "executable graph", "conditional handle"],
}
LAUNCH = struct.Struct("2Q10I32I")  # Launch, in launches.c


@functools.cache
def constants() -> dict[str, int]:
    """The enumerators of cuda.h, by name."""
    return enumerators(find_header(), "CU")


def status_code(status: int | str) -> int:
    """Takes 2, "OUT_OF_MEMORY" or "CUDA_ERROR_OUT_OF_MEMORY"."""
    if isinstance(status, int):
        return status
    return constants()["CUDA_ERROR_" + status.removeprefix("CUDA_ERROR_")]


@dataclass(frozen=True)
class Launch:
    """A kernel launch, direct or by a graph. `attributes` maps an id to its value's first three words."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_memory: int
    stream: int
    attributes: dict[int, tuple[int, ...]]
    arguments: list[bytes]

    def unpack(self, formats: str) -> tuple[Any, ...]:
        """The arguments as values, given one `struct` letter for each: `unpack("fPPi")`."""
        return tuple(struct.unpack(f, data)[0] for f, data in zip(formats, self.arguments, strict=True))


def read_launches(data: bytes) -> Iterator[Launch]:
    at = 0
    while at < len(data):
        _, stream, *words = LAUNCH.unpack_from(data, at)
        shared, attribute_count, name_size, argument_count, *slots = words[6:]
        attributes = {slots[i]: tuple(slots[i + 1 : i + 4]) for i in range(0, 4 * attribute_count, 4)}
        at += LAUNCH.size + name_size
        name = data[at - name_size : at - 1].decode()
        arguments = []
        for _ in range(argument_count):
            (size,) = struct.unpack_from("I", data, at)
            at += 4 + size
            arguments.append(data[at - size : at])
        yield Launch(name, tuple(words[:3]), tuple(words[3:6]), shared, stream, attributes, arguments)


class Controls:
    """The controls of the test driver at `path`, which a subprocess finds in DYNACUDA_DRIVER_PATH."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = str(path)
        self.library = ctypes.CDLL(self.path)
        for name, (result, *parameters) in SIGNATURES.items():
            function = getattr(self.library, f"fake_{name}")
            function.restype, function.argtypes = result, parameters

    def violations(self, *, clear: bool = False) -> list[str]:
        """The misuses seen so far (at most 100). A test that provokes one must clear it."""
        messages = map(self.library.fake_violation, itertools.count())
        found = [message.decode() for message in itertools.takewhile(bool, messages)]
        if clear:
            self.library.fake_clear_violations()
        return found

    def live(self) -> dict[str, int]:
        """How many objects of each kind exist, and the bytes of `allocations` and of `pinned`."""
        counts = {key: sum(self.library.fake_live(n.encode()) for n in names) for key, names in KINDS.items()}
        return counts | {
            "contexts": self.library.fake_live_contexts(),
            "bytes": self.library.fake_live_bytes(False),
            "pinned_bytes": self.library.fake_live_bytes(True),
        }

    def context_depth(self) -> int:
        """How many contexts are on this thread's stack."""
        return int(self.library.fake_context_depth())

    def capture_mode(self) -> int:
        """This thread's capture mode: 0 (global) until it is exchanged, 1 (thread-local) or 2 (relaxed)."""
        return int(self.library.fake_capture_mode())

    def calls(self) -> Counter[str]:
        """A Counter of the calls since `clear_calls`, by name without `_v2` and the like."""
        counts: Counter[str] = Counter()
        self.library.fake_counts(REPORT(lambda name, count: counts.update({name.decode(): count})))
        return counts

    def call_log(self, *, exact: bool = False) -> list[str]:
        """The last 65,536 of those calls in order; with `exact`, as symbols such as `cuMemAlloc_v2`."""
        symbols = (c_char_p * (1 << 16))()
        count = self.library.fake_history(symbols, len(symbols))
        names = [symbol.decode() for symbol in symbols[:count] if symbol]
        return names if exact else [name.partition("_")[0] for name in names]

    def clear_calls(self) -> None:
        self.library.fake_clear_calls()

    def launches(self) -> list[Launch]:
        """The last 4,096 launches since `clear_launches`, oldest first."""
        buffer = ctypes.create_string_buffer(0)
        while (size := self.library.fake_launches(buffer, len(buffer))) > len(buffer):
            buffer = ctypes.create_string_buffer(size)
        return list(read_launches(buffer.raw[:size]))

    def clear_launches(self) -> None:
        self.library.fake_clear_launches()

    def declare_reads(self, kernel: str, positions: Iterable[int]) -> None:
        """Makes these pointer arguments (from 0) of the kernel with this symbol reads, not writes."""
        for position in positions:
            self.library.fake_declare_read(kernel.encode(), position)

    def access(self, pointer: int, size: int, *, write: bool, stream: int | None = None) -> None:
        """Declares a use that the driver cannot see: foreign work on a stream's handle, else the host's."""
        status = self.library.fake_access(stream is None, stream, pointer, size, write)
        assert status == 0, f"the access was refused with status {status}"

    def finish(self) -> None:
        """Completes all pending work."""
        self.library.fake_finish()

    def fail(self, call: str | int, status: int | str = "UNKNOWN", *, nth: int = 1, times: int = 1) -> None:
        """Makes a call fail without effect: the `call`th from now, or the `nth` that matches a name or glob.

        `times` matching calls in a row fail. This replaces any earlier `fail`.
        """
        pattern, nth = ("*", call) if isinstance(call, int) else (call, nth)
        self.library.fake_fail(pattern.encode(), nth, times, status_code(status))

    def stop_failing(self) -> str | None:
        """Cancels `fail`. Returns the name of the last function that it made fail, or None."""
        name = self.library.fake_failed()
        self.library.fake_fail(b"", 0, 0, 0)
        return name.decode() if name else None

    def fault(self, status: int | str = "ILLEGAL_ADDRESS") -> None:
        """Acts as if a kernel faulted: the next synchronize fails, and all work after it. 0 undoes it."""
        self.library.fake_fault(status_code(status))

    @contextmanager
    def hold(self, call: str = "cuLaunch*Kernel*") -> Iterator[Callable[..., None]]:
        """Stops the next matching call, before it reads its arguments, until the block ends.

        Yields a function that waits for a thread to be stopped there.
        """

        def wait(timeout: float = 30) -> None:
            deadline = time.monotonic() + timeout
            while not self.library.fake_holding():
                assert time.monotonic() < deadline, f"no thread called {call}"
                time.sleep(0.001)

        self.library.fake_hold(call.encode())
        try:
            yield wait
        finally:
            self.library.fake_hold(None)

    def configure(self, *, version: int = -1, devices: int = -1, memory: int = -1) -> None:
        """Sets the reported version (such as 12040), the number of devices, or each device's bytes."""
        self.library.fake_configure(version, devices, memory)

    def set_attribute(self, name: str, value: int, *, device: int = -1) -> None:
        """Sets an attribute, such as "MEMORY_POOLS_SUPPORTED", of one device or of all."""
        if not self.library.fake_set_attribute(name.encode(), value, device):
            raise KeyError(name)

    def restore(self) -> None:
        """Undoes every control, and empties the logs. Objects, pending work and violations stay."""
        self.stop_failing()
        self.fault(0)
        self.clear_calls()
        self.clear_launches()
        self.library.fake_clear_reads()
        self.library.fake_restore_settings()
