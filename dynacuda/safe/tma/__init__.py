"""Tensor maps, with which kernels copy boxes of an array to and from shared memory (compute capability 9.0).

Shapes and offsets are in NumPy's axis order. A kernel's coordinates are the reverse: the last axis first.
"""

from ._tensor_map import TensorMap, im2col, tiled

__all__ = ["TensorMap", "im2col", "tiled"]
