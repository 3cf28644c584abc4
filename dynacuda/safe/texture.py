"""CUDA arrays, and the textures and surfaces through which kernels use them."""

from dynacuda.safe._texture_array import CudaArray
from dynacuda.safe._texture_objects import Surface, Texture

__all__ = ["CudaArray", "Surface", "Texture"]
