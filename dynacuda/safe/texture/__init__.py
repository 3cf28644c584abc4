"""CUDA arrays, and the textures and surfaces through which kernels use them."""

from ._cuda_array import CudaArray
from ._objects import Surface, Texture

__all__ = ["CudaArray", "Surface", "Texture"]
