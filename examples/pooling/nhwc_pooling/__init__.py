"""Channels-last pooling in float16 and float32. Importing it needs neither CUDA nor PyTorch.

A `Max`, `Average` or `AdaptiveAverage` says how to pool. `forward` and `backward` do it on the GPU,
`nhwc_pooling.reference` does it in NumPy, and `nhwc_pooling.autograd` does it in a PyTorch model.
"""

from nhwc_pooling._geometry import AdaptiveAverage, Average, Max, Pooling, output_shape
from nhwc_pooling._kernels import compile_kernels
from nhwc_pooling._passes import backward, forward

__all__ = [
    "AdaptiveAverage",
    "Average",
    "Max",
    "Pooling",
    "backward",
    "compile_kernels",
    "forward",
    "output_shape",
]
