"""Convolution, pooling, activations, softmax and reductions, from cuDNN 8.9 or 9."""

from ._convolution import convolution, convolution_backward_data, convolution_backward_weights
from ._pointwise import activation, activation_backward, softmax, softmax_backward
from ._pooling import average_pool, average_pool_backward, max_pool, max_pool_backward
from ._reduction import reduce

__all__ = [
    "activation",
    "activation_backward",
    "average_pool",
    "average_pool_backward",
    "convolution",
    "convolution_backward_data",
    "convolution_backward_weights",
    "max_pool",
    "max_pool_backward",
    "reduce",
    "softmax",
    "softmax_backward",
]
