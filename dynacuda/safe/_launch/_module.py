"""Loading compiled code onto devices, on first use."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..._errors import CompileError, CudaError, Error, StateError, UnsupportedError
from ..._signals import WithLock
from ...sys import OUT, driver
from .._allocation._span import Memory
from .._compiler._binary import Binary, RequiredBlock
from .._core._context_state import ContextState
from .._core._queue import PER_THREAD, Queue
from .._core._release import Release

if TYPE_CHECKING:
    from ._debug_code import Checks

_LOG_BYTES = 1 << 14


class Loaded(Memory):
    """Code on one device. Launches read it; it is also the memory of its global variables."""

    __slots__ = ("binary", "required_blocks", "checks", "is_library", "is_exclusive")

    def __init__(self, context: ContextState, binary: Binary, *, is_library: bool, keep: object) -> None:
        unload = driver.checked.cuLibraryUnload if is_library else driver.checked.cuModuleUnload
        self.binary = binary
        """The code for this device's architecture."""
        self.required_blocks: Mapping[str, RequiredBlock] | None = None
        """Read from the code for its first kernel."""
        self.checks: Checks | None = None
        """Set in debug mode."""
        self.is_library = is_library
        self.is_exclusive = False
        """Set once a variable has been viewed: any kernel may write it, so launches then take turns."""
        super().__init__(context.default_owner(), Release(context, unload, keep=keep, blocks=True))

    def module(self) -> int:
        """The `CUmodule` in the current context."""
        return int(driver.checked.cuLibraryGetModule(OUT, self.handle)) if self.is_library else self.handle

    def give_up(self) -> None:
        raise ValueError("a program's variable cannot be given up")


class Module:
    """A binary, and its copies on devices."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.renamed: Mapping[str, str] = {}
        """If `binary` has replaced others, the present symbol for each kernel's earlier ones."""
        self.program: Callable[[], object] = lambda: None
        """A weak reference to a `Program` of it."""
        self._lock = WithLock()
        self._loaded: dict[ContextState, Loaded] = {}

    def load(self, context: ContextState) -> Loaded:
        # A library serves all contexts of a device. Before CUDA 12 each needs a module of its own.
        is_library = driver.has("cuLibraryLoadData")
        context = context.primary if is_library else context
        loaded = self._loaded.get(context)
        if loaded is None:
            context.default_owner()
            with context.current(), self._lock:
                loaded = self._loaded.get(context) or self._load(context, is_library)
                self._loaded[context] = loaded
        return loaded

    def _load(self, context: ContextState, is_library: bool) -> Loaded:
        loaded = self._load_code(self._choose(context), context, is_library)
        if not self.binary.is_debug:
            return loaded
        from ._debug_code import load_checked

        return load_checked(
            self.binary, loaded, context, lambda code: self._load_code(code, context, is_library)
        )

    def _load_code(self, binary: Binary, context: ContextState, is_library: bool) -> Loaded:
        image = binary.fatbin or binary.cubin or (binary.ptx or "").encode()
        options = driver.new(
            "CUjit_option[2]", [driver.CU_JIT_ERROR_LOG_BUFFER, driver.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        )
        text = driver.new(f"char[{_LOG_BYTES}]")
        values = driver.new("void *[2]", [text, driver.cast("void *", _LOG_BYTES - 1)])
        calls = driver.checked
        # The driver loads lazily, and may write to the log's buffer whenever it does.
        loaded = Loaded(context, binary, is_library=is_library, keep=(image, text, values))
        try:
            if not is_library:
                return loaded.create(calls.cuModuleLoadDataEx, OUT, image, 2, options, values)
            loaded.create(calls.cuLibraryLoadData, OUT, image, options, values, 2, None, None, 0)
            loaded.module()
            return loaded
        except CudaError as error:
            log = driver.string(text)
            raise self._explain(
                binary, error, log if isinstance(log, str) else log.decode(), context
            ) from None

    def symbol_in(self, loaded: Loaded, symbol: str) -> str:
        """Each architecture has its own compile, which may name a static kernel otherwise, or lack it."""
        if not self.binary.members:
            return symbol
        name = next(name for name, entry in self.binary.kernels.items() if entry.symbol == symbol)
        if name not in loaded.binary.kernels:
            raise UnsupportedError(f"this program's code for {loaded.binary.arch} has no kernel {name}")
        return loaded.binary.kernels[name].symbol

    def _choose(self, context: ContextState) -> Binary:
        binary = self.binary
        if not binary.is_loadable:
            raise StateError("this program was compiled for linking; pass it to dynacuda.link() first")
        major, minor = (context.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        if (member := binary.member_for(major, minor)) is None:
            raise UnsupportedError(
                f"this program was compiled for {', '.join(binary.archs)}, and device {context.ordinal} is "
                f"{arch_of(context)}. Compile it for that too, or add PTX of that architecture or an older "
                "one, such as compute_75"
            )
        return member

    def _explain(self, binary: Binary, error: CudaError, log: str, context: ContextState) -> Error:
        if error.name == "CUDA_ERROR_UNSUPPORTED_PTX_VERSION":
            version = re.search(r"^\s*\.version\s+(\S+)", binary.ptx or "", re.MULTILINE)
            return CompileError(
                f"this PTX (ISA {version[1] if version else 'unknown'}, from {binary.producer}) is too new "
                f"for the driver, which supports CUDA {driver.version}. Compile for the GPU's own "
                f"architecture, {arch_of(context)}, use an older NVRTC, or update the driver.\n{log}",
                log,
            )
        if error.name == "CUDA_ERROR_NO_BINARY_FOR_GPU" or "higher than" in log:
            return UnsupportedError(
                f"this program was compiled for {binary.arch or 'other GPUs'}, and device {context.ordinal} "
                f"is {arch_of(context)}. {log}".rstrip()
            )
        if error.name == "CUDA_ERROR_INVALID_PTX":
            return CompileError(f"the driver could not compile this PTX, from {binary.producer}:\n{log}", log)
        return error


class Function:
    """One kernel in one context."""

    __slots__ = (
        "loaded",
        "handle",
        "portable",
        "attributes",
        "block_sizes",
        "occupancies",
        "launch_attributes",
        "limits",
        "required_block",
    )

    def __init__(self, context: ContextState, loaded: Loaded, symbol: str) -> None:
        """The context must be current."""
        calls = driver.checked
        self.loaded = loaded
        if loaded.required_blocks is None:
            loaded.required_blocks = loaded.binary.required_blocks()
        self.required_block = loaded.required_blocks.get(symbol)
        self.portable: int | None = None
        """The `CUkernel`, which takes its context from the stream."""
        if loaded.is_library:
            self.portable = calls.cuLibraryGetKernel(OUT, loaded.handle, symbol)
            self.handle: int = calls.cuKernelGetFunction(OUT, self.portable)
        else:
            self.handle = calls.cuModuleGetFunction(OUT, loaded.handle, symbol)
        self.attributes: dict[str, int] = {}
        self.block_sizes: dict[int, int] = {}
        self.occupancies: dict[tuple[int, int], int] = {}
        self.launch_attributes: dict[tuple[object, ...], Any] = {}
        self.limits = [
            context.attribute(f"MAX_{name}_DIM_{axis}") for name in ("GRID", "BLOCK") for axis in "XYZ"
        ]
        self.attribute("MAX_THREADS_PER_BLOCK")
        self.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")

    def attribute(self, name: str) -> int:
        """Named without its prefix. The context must be current."""
        if name not in self.attributes:
            code = driver.declarations.constants["CU_FUNC_ATTRIBUTE_" + name]
            self.attributes[name] = driver.checked.cuFuncGetAttribute(OUT, code, self.handle)
        return self.attributes[name]

    def set_attribute(self, name: str, value: int) -> None:
        code = driver.declarations.constants["CU_FUNC_ATTRIBUTE_" + name]
        driver.checked.cuFuncSetAttribute(self.handle, code, value)
        self.attributes[name] = value
        self.occupancies.clear()

    def handle_for(self, queue: Queue) -> int:
        # On a default stream a CUkernel would run in whichever context is current. A CUfunction fails
        # in any but its own, which sends a fast path that asked for no context to the slow one.
        return self.handle if self.portable is None or (queue.handle or 0) <= PER_THREAD else self.portable


def arch_of(context: ContextState) -> str:
    return (
        f"sm_{context.attribute('COMPUTE_CAPABILITY_MAJOR')}{context.attribute('COMPUTE_CAPABILITY_MINOR')}"
    )
