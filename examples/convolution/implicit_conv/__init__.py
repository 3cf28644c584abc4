"""A float16 2D convolution on tensor cores, as an implicit matrix product. Importing it needs no CUDA."""

from implicit_conv._conv2d import conv2d
from implicit_conv._kernels import compile_kernel

__all__ = ["compile_kernel", "conv2d"]
