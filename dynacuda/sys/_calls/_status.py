"""Turning a library's status into an exception."""

from __future__ import annotations

from ..._errors import CudaError, OutOfMemoryError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._declared._declarations import Declarations
    from ._library import Library

_FORK = (
    "CUDA does not work in a child that was forked after CUDA started: "
    "use multiprocessing's 'spawn' start method."
)
_STUB = "This libcuda is the toolkit's stub, which is only for linking: take it off the library path."
_NO_DEVICE = "The driver sees no GPU: check nvidia-smi, CUDA_VISIBLE_DEVICES and the container's GPU options."
_MISMATCH = "The driver's library and its kernel module differ, as they do after an update: reboot."
_FAULT = (
    "A kernel that was launched earlier has faulted, and CUDA is lost to this process. To find the kernel "
    "and its line, run again with DYNACUDA_DEBUG=1, or with DYNACUDA_EXACT_ALLOCATIONS=1 under "
    "compute-sanitizer."
)
_FAULTS = (
    *("CUDA_ERROR_ILLEGAL_ADDRESS", "CUDA_ERROR_MISALIGNED_ADDRESS", "CUDA_ERROR_INVALID_ADDRESS_SPACE"),
    *("CUDA_ERROR_ILLEGAL_INSTRUCTION", "CUDA_ERROR_INVALID_PC", "CUDA_ERROR_HARDWARE_STACK_ERROR"),
    *("CUDA_ERROR_LAUNCH_FAILED", "cudaErrorIllegalAddress", "cudaErrorMisalignedAddress"),
    *("cudaErrorInvalidAddressSpace", "cudaErrorIllegalInstruction", "cudaErrorInvalidPc"),
    *("cudaErrorHardwareStackError", "cudaErrorLaunchFailure"),
)
_HINTS = {
    **dict.fromkeys(_FAULTS, _FAULT),
    "CUDA_ERROR_NOT_INITIALIZED": f"Either cuInit has not succeeded, or this process is a fork. {_FORK}",
    "cudaErrorInitializationError": _FORK,
    "CUDA_ERROR_STUB_LIBRARY": _STUB,
    "cudaErrorStubLibrary": _STUB,
    "CUDA_ERROR_NO_DEVICE": _NO_DEVICE,
    "cudaErrorNoDevice": _NO_DEVICE,
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": _MISMATCH,
    "cudaErrorSystemDriverMismatch": _MISMATCH,
    "NVML_ERROR_LIB_RM_VERSION_MISMATCH": _MISMATCH,
    "cudaErrorInsufficientDriver": "The driver is missing or too old: see `dynacuda doctor`.",
    "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE": "Its builtins library should lie beside NVRTC: reinstall it.",
}
_OUT_OF_MEMORY = (
    "OUT_OF_MEMORY",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
    "ALLOCATOR_FAILURE",
    "cudaErrorMemoryAllocation",
    "NVML_ERROR_MEMORY",
)


# What some libraries answer when they cannot allocate while making a handle or a plan.
_PERHAPS_OUT_OF_MEMORY = ("INTERNAL_ERROR", "NOT_INITIALIZED", "INITIALIZATION_FAILED")
_ON_THE_HOST = ("nvrtc", "nvjitlink", "nvvm", "nvfatbin", "nvml", "cupti")

retry_with_room: Callable[[Callable[[], bool], bool], None] | None = None
"""Set by the safe layer, whose caches may hold the memory that a call lacks."""


def recover(library: Library, status: Any, function: str, arguments: tuple[object, ...]) -> None:
    """Raise for a failed call, unless it lacked memory and works once there is more."""
    failures = [error(library, status, function)]
    is_certain = isinstance(failures[0], OutOfMemoryError)
    is_making = any([word in function for word in ("Create", "Plan")])  # noqa: C419
    is_possible = is_making and failures[0].name.endswith(_PERHAPS_OUT_OF_MEMORY)

    def call() -> bool:
        raw = library._raw(function)
        status = raw(*arguments)
        # After a failed allocation, cuRAND's next call only reports that there was one.
        if status and library._status_names.get(status) == "CURAND_STATUS_PREEXISTING_FAILURE":
            status = raw(*arguments)
        if not status:
            failures.clear()
            return True
        failures[1:] = [error(library, status, function)]
        return failures[1].code != failures[0].code

    if retry_with_room and isinstance(status, int) and (is_certain or is_possible):  # noqa: SIM102
        # Nothing says that a function of the user's may be called twice.
        if library._facts.name not in _ON_THE_HOST and not library._facts.definition:
            retry_with_room(call, is_certain)
    if failures:
        raise failures.pop()


def error(library: Library, status: Any, function: str) -> CudaError:
    facts = library._facts
    text, enumeration = "", facts.status
    if facts.name == "cufile":
        enumeration = "CUfileOpError"
        if not isinstance(status, int):  # A struct, with the driver's status beside its own.
            text = f"driver status {status.cu_err}" if status.cu_err else ""
            status = status.err
    api = library._api()
    declared = api.functions.get(function) if facts.definition else None
    if declared and declared.result != enumeration and declared.result in facts.statuses:
        name = _names(api, declared.result).get(status, f"status {status}")
    elif "declarations" not in vars(library):  # It is absent, so the status is a mock's.
        name = _names(api, enumeration).get(status, f"status {status}")
    else:
        if enumeration and not library._status_names:
            library._status_names = _names(api, enumeration)
        name = library._status_names.get(status, f"status {status}")
        text = text or _describe(library, status)
    message = f"{function} failed with {name}"
    if not name.startswith("status"):
        message += f" ({status})"
    if text and text != name:
        message += f": {text.rstrip('. ')}"
    kind = OutOfMemoryError if name.endswith(_OUT_OF_MEMORY) else CudaError
    return kind(f"{message}. {_HINTS.get(name, '')}".rstrip(), status, name, function)


def _names(api: Declarations, enumeration: str) -> dict[int, str]:
    """Reversed, so that the first name of a value wins."""
    return {value: name for name, value in reversed(api._enumerators(enumeration).items())}


def _describe(library: Library, status: int) -> str:
    """The library's own words for a status. Several have none."""
    describe = library._facts.text
    if not library.has(describe):
        return ""
    if len(library.declarations.functions[describe].parameters) == 1:
        text = library._raw(describe)(status)
    else:
        slot = library.new("char *")
        library._raw(describe)(status, slot)
        text = slot[0]
    return library.string(text) if text else ""
