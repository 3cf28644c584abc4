"""Which GPUs a CUDA major can serve, and which ones are here. Nothing here starts CUDA."""

from __future__ import annotations

import ctypes
import os

from ..._signals import unless_interrupt
from .._libraries import KNOWN_LIBRARIES
from .._version import Version
from . import _opened, _os, _places

# CUDA 13 dropped every GPU before Turing. Its first driver is the last that runs them, so only with that
# driver can a library be too new for the GPU and yet not too new for the driver.
_TURING = 75
_LAST_DRIVER_BEFORE_TURING = Version(13, 0)
LAST_MAJOR_BEFORE_TURING = 12
_COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)


def may_be_too_old(driver: Version | None) -> bool:
    return driver == _LAST_DRIVER_BEFORE_TURING


def are_too_old(architectures: list[int]) -> bool:
    """Whether CUDA 13 serves none of them. If it serves one, the program may well be meant for that one."""
    return bool(architectures) and max(architectures) < _TURING


def architectures() -> list[int]:
    """Such as 70 for each V100. Empty if that cannot be known, and perhaps if none is too old."""
    return _from_started_driver() or ([] if _has_open_kernel_module() else _from_nvml())


def are_known_to_be_served() -> bool:
    """Whether it is plain, with no need to ask NVML, that `are_too_old` does not hold."""
    started = _from_started_driver()
    return not are_too_old(started) if started else _has_open_kernel_module()


def _has_open_kernel_module() -> bool:
    """It runs no GPU before Turing, which saves the tens of milliseconds that NVML takes to say so."""
    try:
        with open(os.path.join(_places.TOP, "proc/driver/nvidia/version"), "rb") as file:
            return b"Open Kernel Module" in file.read()
    except unless_interrupt(OSError):
        return False


def _from_started_driver() -> list[int]:
    driver, count = _opened.defaults.get("driver"), ctypes.c_int()
    if driver is None or driver.dll.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for index in range(count.value):
        major, minor = ctypes.c_int(), ctypes.c_int()
        for value, attribute in zip((major, minor), _COMPUTE_CAPABILITY_ATTRIBUTES, strict=True):
            if driver.dll.cuDeviceGetAttribute(ctypes.byref(value), attribute, index):
                return []
        found.append(10 * major.value + minor.value)
    return found


def _from_nvml() -> list[int]:
    for path in _places.driver_files(KNOWN_LIBRARIES["nvml"]):
        try:
            nvml = _os.open_file(path)
        except unless_interrupt(OSError):
            continue
        if _os.address(nvml, "nvmlInit_v2") and not nvml.nvmlInit_v2():
            try:
                return _listed_by(nvml)
            finally:
                nvml.nvmlShutdown()
    return []


def _listed_by(nvml: ctypes.CDLL) -> list[int]:
    count, found = ctypes.c_uint(), []
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        device, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
            return []
        if nvml.nvmlDeviceGetCudaComputeCapability(device, ctypes.byref(major), ctypes.byref(minor)):
            return []
        found.append(10 * major.value + minor.value)
    return found
