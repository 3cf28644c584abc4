"""Convolution, pooling, activations, softmax and reductions, from cuDNN 8.9 or 9."""

from dynacuda.safe._dnn.convolution import (
    convolution,
    convolution_backward_data,
    convolution_backward_weights,
)
from dynacuda.safe._dnn.pointwise import activation, activation_backward, softmax, softmax_backward
from dynacuda.safe._dnn.pooling import average_pool, average_pool_backward, max_pool, max_pool_backward
from dynacuda.safe._dnn.reduction import reduce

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
