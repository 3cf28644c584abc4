"""Every function and constant of the CUDA libraries, under its C name.

`driver`, `nvrtc`, `cublas` and the others are the default libraries. Each is found and loaded on first use.
"""

from .._public_names import keep_pickles_loading as _keep_pickles_loading
from ._calls._library import Library
from ._calls._out import OUT
from ._declared._declarations import Declarations, Function, Parameter, declarations, versions
from ._loading import DEFAULTS as _DEFAULTS
from ._loading import define
from ._version import Version

_keep_pickles_loading(".sys._arguments", ".sys._calls._out", "Out")
_keep_pickles_loading(".sys._config", "", "Config")
_keep_pickles_loading(".sys._declarations", ".sys", "Parameter")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._generated.typed import (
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
        nvfatbin,
        nvjitlink,
        nvjpeg,
        nvml,
        nvrtc,
        nvtx,
        nvvm,
        runtime,
    )
else:
    from ._loading import load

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
    "define",
    "driver",
    "load",
    "nccl",
    "nvfatbin",
    "nvjitlink",
    "nvjpeg",
    "nvml",
    "nvrtc",
    "nvtx",
    "nvvm",
    "runtime",
    "versions",
]
