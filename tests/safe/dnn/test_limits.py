"""Arrays of the most elements that the manual allows. A fault would end CUDA, so each gets a process."""

import numpy as np
import pytest

from dynacuda.safe import dnn
from tests.safe.room import require_free

LIMIT = 2**31 - 1
PRELUDE = """
import numpy as np, dynacuda as dc
from dynacuda.safe import dnn
stream = dc.Device(0).create_stream()
N = 2**31 - 1
whole = stream.empty(N + 1, "float16")
whole.fill(2)
marked = []
def last_is_3(*shape):
    x = whole[: int(np.prod(shape))]
    while marked:
        whole[marked.pop()] = 2
    x[-1] = 3
    marked.append(x.size - 1)
    return x.reshape(shape)
def require(result, usual, last):
    flat = result.reshape(-1)
    assert abs(flat[-1].item() - last) < 2e-3, flat[-1].item()
    assert np.allclose(flat[: -4096 : 65521].to_numpy(), usual, atol=2e-3)
one = stream.to_device(np.ones((1, 1, 1, 1), "float16"))
"""
CALLS = {
    "reduce": """
require(dnn.reduce(last_is_3(N // 8, 8), "max", axis=1), 2, 3)
require(dnn.reduce(last_is_3(8, N // 8), "max", axis=0), 2, 3)
require(dnn.reduce(last_is_3(N), "mean"), 2, 2)
require(dnn.reduce(last_is_3(N, 1), "sum", axis=1), 2, 3)
""",
    "activation": """
require(dnn.activation(last_is_3(N), "relu"), 2, 3)
x = last_is_3(N)
require(dnn.activation_backward(x, x, x, "relu"), 2, 3)
require(dnn.activation_backward(x, x, x, "sigmoid"), -4, -18)
""",
    "softmax": """
require(dnn.softmax(last_is_3(N // 2, 2)), 0.5, 1 / (1 + np.exp(-1)))
require(dnn.softmax(last_is_3(2, N // 2), axis=0), 0.5, 1 / (1 + np.exp(-1)))
""",
    "pooling": """
for shape in [(N // 1024, 1, 32, 32), (1, 1, 2, N // 4 * 2)]:
    require(dnn.max_pool(last_is_3(*shape), 2), 2, 3)
    require(dnn.average_pool(last_is_3(*shape), 2), 2, 2.25)
require(dnn.average_pool(last_is_3(N // 1024, 8, 16, 8), 2, channels_last=True), 2, 2.25)
require(dnn.max_pool(last_is_3(2**20, 1, 32, 32), 2), 2, 3)
require(dnn.average_pool(last_is_3(1, 1, 2, 2**29), 2), 2, 2.25)
dy = last_is_3(N // 1024, 1, 16, 16)
require(dnn.average_pool_backward(dy, (N // 1024, 1, 32, 32), 2), 0.5, 0.75)
""",
    "convolution": """
require(dnn.convolution(last_is_3(N // 1024, 1, 32, 32), one), 2, 3)
require(dnn.convolution(last_is_3(1, 1, 1, N), one), 2, 3)
""",
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_the_largest_arrays_work(python, device, name):
    require_free(device, 14)
    result = python(PRELUDE + CALLS[name])
    assert result.returncode == 0, result.stderr[-1500:]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2**30,), None), ((LIMIT,), None), ((2**18, 8191), 1), ((16383, 2**17 + 1), 0), ((2**18, 129), 1)],
)
def test_the_longest_float32_sums_keep_the_tolerance(stream, shape, axis):
    count = shape[axis or 0]
    for value in np.float32([0.1, 1.1, 1 / 3]):
        x, term = stream.to_device([value], "float32").broadcast_to(shape), float(value)
        sums = {"sum": count * term, "norm1": count * term, "mean": term, "norm2": count**0.5 * term}
        for kind, expected in sums.items():
            np.testing.assert_allclose(dnn.reduce(x, kind, axis=axis).to_numpy(), expected, rtol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("length", [127, 128, 129, 256, 300])
def test_a_sum_of_several_runs_takes_each_term_once(stream, length):
    host = np.random.default_rng(0).integers(0, 100, (length, 1)).astype("float32")
    x = stream.to_device(host).broadcast_to((length, 2**18))  # So many results leave one thread for each.
    assert (dnn.reduce(x, "sum", axis=0).to_numpy() == host.sum()).all()


@pytest.mark.any_driver
def test_one_element_more_is_refused(stream):
    x = stream.zeros(1, "float16").broadcast_to((1, 1, 2, (LIMIT + 1) // 2))
    w = stream.zeros((1, 1, 1, 1), "float16")
    for call in (
        lambda: dnn.reduce(x, "sum"),
        lambda: dnn.activation(x, "relu"),
        lambda: dnn.softmax(x),
        lambda: dnn.max_pool(x, 2),
        lambda: dnn.average_pool_backward(w, x.shape, 2),
        lambda: dnn.convolution(x, w),
        lambda: dnn.convolution(w, w, padding=30000),
    ):
        with pytest.raises(ValueError, match="2,147,483,647"):
            call()
