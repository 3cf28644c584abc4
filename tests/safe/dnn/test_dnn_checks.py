"""What dynacuda.safe.dnn refuses, before it calls cuDNN or the driver."""

import pytest

import dynacuda as dc
from dynacuda.safe import dnn
from tests.safe.views import assert_refused

X, W, Y = (2, 4, 5, 5), (6, 4, 3, 3), (2, 6, 3, 3)
POOLED = (2, 4, 2, 2)

# Each gets `a(shape, dtype="float32")`, which makes an array.
MISTAKES = [
    (TypeError, "not a GPU array", lambda a: dnn.convolution([1.0], a(W))),
    (TypeError, "w is float16, but x is float32", lambda a: dnn.convolution(a(X), a(W, "float16"))),
    (TypeError, "bias is float64", lambda a: dnn.convolution(a(X), a(W), bias=a(6, "float64"))),
    (TypeError, "x is int32", lambda a: dnn.softmax(a(X, "int32"))),
    (TypeError, "out is float16", lambda a: dnn.convolution(a(X), a(W), out=a(Y, "float16"))),
    (TypeError, "stride is an integer", lambda a: dnn.convolution(a(X), a(W), stride=1.0)),
    (TypeError, "padding is an integer", lambda a: dnn.convolution(a(X), a(W), padding="same")),
    (ValueError, "1 to 3 spatial axes", lambda a: dnn.convolution(a((2, 4)), a((6, 4)))),
    (ValueError, "w needs 4 axes", lambda a: dnn.convolution(a(X), a((6, 4, 3)))),
    (ValueError, "4 channels.*takes 8", lambda a: dnn.convolution(a(X), a(W), groups=2)),
    (ValueError, "they are the last axis", lambda a: dnn.convolution(a(X), a(W), channels_last=True)),
    (ValueError, "into 4 groups", lambda a: dnn.convolution(a(X), a((6, 1, 3, 3)), groups=4)),
    (ValueError, "into 0 groups", lambda a: dnn.convolution(a(X), a(W), groups=0)),
    (ValueError, "does not fit", lambda a: dnn.convolution(a(X), a(W), dilation=3)),
    (ValueError, "is empty", lambda a: dnn.convolution(a(X), a((6, 4, 0, 3)))),
    (ValueError, "stride must be from 1", lambda a: dnn.convolution(a(X), a(W), stride=(1, 0))),
    (ValueError, "padding has 3 numbers", lambda a: dnn.convolution(a(X), a(W), padding=(1, 1, 1))),
    (ValueError, "y has .* split the batch", lambda a: dnn.convolution(a(X), a(W), padding=10**5)),
    (ValueError, "bias has the shape", lambda a: dnn.convolution(a(X), a(W), bias=a(4))),
    (ValueError, "activation is one of", lambda a: dnn.convolution(a(X), a(W), activation="ReLU")),
    (ValueError, "out has the shape", lambda a: dnn.convolution(a(X), a(W), out=a(X))),
    (ValueError, "out is read-only", lambda a: dnn.convolution(a(X), a(W), out=a(1).broadcast_to(Y))),
    (ValueError, "dy has the shape", lambda a: dnn.convolution_backward_data(a(Y), a(W), (2, 4, 6, 5))),
    (ValueError, "dy has the shape", lambda a: dnn.convolution_backward_weights(a(Y), a(X), (6, 4, 2, 2))),
    (ValueError, "at most half", lambda a: dnn.max_pool(a(X), 3, padding=2)),
    (ValueError, "cannot be empty", lambda a: dnn.max_pool(a((1, 1, 0)), 2, padding=1)),
    (ValueError, "does not fit", lambda a: dnn.average_pool(a(X), 6)),
    (ValueError, "^y has the shape", lambda a: dnn.max_pool_backward(a(POOLED), a(X), a(X), 2)),
    (ValueError, "dy has the shape", lambda a: dnn.average_pool_backward(a(X), X, 2)),
    (ValueError, "kind is one of", lambda a: dnn.activation(a(X), "gelu")),
    (ValueError, "x has the shape", lambda a: dnn.activation_backward(a(X), a(Y), a(X), "relu")),
    (ValueError, "split the batch", lambda a: dnn.activation(a(1).broadcast_to(2**31), "relu")),
    (ValueError, "axis 4 is", lambda a: dnn.softmax(a(X), axis=4)),
    (ValueError, "dy has the shape", lambda a: dnn.softmax_backward(a(Y), a(X))),
    (ValueError, "axis 1, -3 is repeated", lambda a: dnn.reduce(a(X), "sum", axis=(1, -3))),
    (ValueError, "no max of no elements", lambda a: dnn.reduce(a((0, 3)), "max", axis=0)),
]


@pytest.mark.parametrize(("kind", "words", "call"), MISTAKES, ids=[words for _, words, _ in MISTAKES])
def test_a_mistake_is_named(fake, stream, kind, words, call):
    assert_refused(fake, kind, words, lambda: call(lambda shape, dtype="float32": stream.empty(shape, dtype)))


@pytest.mark.parametrize("stray", ["w", "bias", "out"])
def test_another_devices_array_is_refused_rather_than_copied(fake, stream, stray):
    arrays = {
        name: (dc.Device(1).default_stream if name == stray else stream).empty(shape, "float32")[::-1]
        for name, shape in {"x": X, "w": W, "bias": 6, "out": Y}.items()
    }
    assert_refused(fake, ValueError, "on device 1", lambda: dnn.convolution(**arrays))


@pytest.mark.any_driver
def test_an_empty_batch_needs_no_library(stream):
    x, w = stream.empty((0, 4, 5, 5), "float32"), stream.zeros(W, "float32")
    y = dnn.convolution(x, w)
    assert y.shape == (0, 6, 3, 3)
    assert not dnn.convolution_backward_weights(y, x, W).to_numpy().any()
    assert dnn.reduce(x, "prod", axis=(0, 2, 3)).to_numpy().tolist() == [1] * 4
