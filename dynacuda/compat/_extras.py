"""The functions of `cuda.bindings` that no library exports. `find` looks a name up in the same module."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from ._classes import Handle, Struct

# Fields that CUDA 13 took out of cudaDeviceProp, and the attributes that have their values.
_LOST_PROPERTIES = {
    "clockRate": "cudaDevAttrClockRate",
    "memoryClockRate": "cudaDevAttrMemoryClockRate",
    "computeMode": "cudaDevAttrComputeMode",
    "deviceOverlap": "cudaDevAttrGpuOverlap",
    "kernelExecTimeoutEnabled": "cudaDevAttrKernelExecTimeout",
    "maxTexture1DLinear": "cudaDevAttrMaxTexture1DLinearWidth",
    "singleToDoublePrecisionPerfRatio": "cudaDevAttrSingleToDoublePrecisionPerfRatio",
}


def sizeof(objType: type) -> int:
    """The size in bytes of a struct or handle class."""
    if isinstance(objType, type) and issubclass(objType, Struct):
        return objType._size
    if isinstance(objType, type) and issubclass(objType, Handle):
        return ctypes.sizeof(objType)  # type: ignore[arg-type]
    raise TypeError(f"sizeof() takes a struct or handle class, not {objType!r}.")


def extras(library: str, find: Callable[[str], Any]) -> dict[str, Any]:
    def filled(name: str, **fields: Any) -> Any:
        struct = find(name)()
        for field, value in fields.items():
            setattr(struct, field, value)
        return struct

    def make_cudaPitchedPtr(d: Any, p: int, xsz: int, ysz: int) -> Any:
        return filled("cudaPitchedPtr", ptr=d, pitch=p, xsize=xsz, ysize=ysz)

    def make_cudaPos(x: int, y: int, z: int) -> Any:
        return filled("cudaPos", x=x, y=y, z=z)

    def make_cudaExtent(w: int, h: int, d: int) -> Any:
        return filled("cudaExtent", width=w, height=h, depth=d)

    def getLocalRuntimeVersion() -> Any:
        return find("cudaRuntimeGetVersion")()

    of_runtime = [make_cudaPitchedPtr, make_cudaPos, make_cudaExtent, getLocalRuntimeVersion]
    return {
        function.__name__: function for function in [sizeof, *(of_runtime if library == "runtime" else ())]
    }


def with_lost_properties(get_properties: Callable[[int], Any], find: Callable[[str], Any]) -> Any:
    """CUDA 12's `cudaGetDeviceProperties`, on a later runtime."""
    # The cooperative launch on several devices is gone, so no device supports it.
    members = {"__slots__": tuple(_LOST_PROPERTIES), "cooperativeMultiDeviceLaunch": 0}
    cls = type("cudaDeviceProp", (find("cudaDeviceProp"),), members)

    def cudaGetDeviceProperties(device: int) -> Any:
        status, properties = get_properties(device)
        if status:
            return status, None
        fuller = cls(properties.getPtr())
        fuller._owner = properties._owner
        for field, attribute in _LOST_PROPERTIES.items():
            setattr(
                fuller, field, find("cudaDeviceGetAttribute")(find("cudaDeviceAttr")[attribute], device)[1]
            )
        return status, fuller

    return cudaGetDeviceProperties
