"""Every function and constant of the CUDA libraries, under its C name.

`driver`, `nvrtc`, `cublas` and the others are the default libraries. Each is found and loaded on first use.
"""

from dynacuda.sys._arguments import OUT
from dynacuda.sys._declarations import Declarations, Function, Parameter, declarations, versions
from dynacuda.sys._library import Library
from dynacuda.sys._loading import DEFAULTS as _DEFAULTS
from dynacuda.sys._version import Version

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dynacuda.sys._generated.typed import (
        cublas,
        cublaslt,
        cudnn,
        cufft,
        cufile,
        cupti,
        curand,
        cusolver,
        cusolvermg,
        cusparse,
        cutensor,
        driver,
        load,
        nccl,
        nvjitlink,
        nvml,
        nvrtc,
        nvtx,
        runtime,
    )
else:
    from dynacuda.sys._loading import load

    globals().update(_DEFAULTS)

__all__ = [
    "OUT",
    "Declarations",
    "Function",
    "Library",
    "Parameter",
    "Version",
    "cublas",
    "cublaslt",
    "cudnn",
    "cufft",
    "cufile",
    "cupti",
    "curand",
    "cusolver",
    "cusolvermg",
    "cusparse",
    "cutensor",
    "declarations",
    "driver",
    "load",
    "nccl",
    "nvjitlink",
    "nvml",
    "nvrtc",
    "nvtx",
    "runtime",
    "versions",
]
