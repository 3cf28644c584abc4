"""The driver, the runtime and NVRTC in the calling convention of `cuda.bindings`."""

from . import driver, nvrtc, runtime
from ._install import install

__all__ = ["driver", "install", "nvrtc", "runtime"]
