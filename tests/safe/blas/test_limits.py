"""The largest lengths and strides, where 32-bit kernels go wrong. A test takes up to 8 GiB."""

import numpy as np
import pytest

from dynacuda.safe import blas
from dynacuda.safe._allocation._layout import Layout
from tests.safe.blas.test_matmul import require
from tests.safe.room import require_free
from tests.safe.strided import assert_close, exact, values

pytestmark = pytest.mark.gpu
LONGEST = 2**31 - 1


@pytest.fixture(autouse=True)
def _give_the_memory_back(device):
    require_free(device, 10)
    yield
    device.synchronize()
    device.trim()


def spread(stream, host, pitch):
    """`host` on the GPU, with `pitch` bytes between the items of its first axis."""
    layout = Layout(host.shape, host.dtype, (pitch, *host.strides[1:]))
    array = stream.empty(layout.extent()[1], "uint8")._view(layout)
    array.copy_from(host)
    return array


@pytest.mark.parametrize("pitch", [2**31 - 128, 2**31 - 8, 2**31, 2**32 + 128])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "float8_e4m3fn", "int8"])
def test_rows_and_matrices_that_lie_far_apart(stream, dtype, pitch):
    require(stream.device, dtype)
    rng = np.random.default_rng(0)
    thin, square, batch = (values(rng, shape, dtype) for shape in [(2, 256), (256, 256), (2, 256, 256)])
    dense, expected = stream.to_device(square), exact(thin) @ exact(square)
    result = blas.matmul(spread(stream, thin, pitch), dense)
    assert_close(result, expected)
    assert_close(blas.matmul(dense.T, spread(stream, thin, pitch).T), expected.T)
    assert_close(blas.matmul(dense[:, :2], spread(stream, thin, pitch)), exact(square[:, :2]) @ exact(thin))
    assert_close(blas.matmul(spread(stream, batch, pitch), dense), exact(batch) @ exact(square))
    assert_close(blas.matmul(spread(stream, batch[:, :1], pitch), dense), exact(batch[:, :1]) @ exact(square))
    out = spread(stream, np.zeros(result.shape, result.dtype), pitch)
    assert_close(blas.matmul(stream.to_device(thin), dense, out=out), expected)
    del out
    if dtype in ("float32", "float64"):
        triangle = spread(stream, np.array([[2, 1], [0, 4]], dtype), pitch)
        assert_close(blas.trsm(triangle, dense[:2]), np.linalg.solve([[2, 1], [0, 4]], square[:2]))


def marked(stream, length, dtype):
    """Zeros, but for 1, 2 and 3 at the start, in the middle and at the end."""
    x = stream.zeros(length, dtype)
    for value, place in enumerate((0, length // 2, -1), 1):
        x[place].fill(value)
    return x


def marks(x):
    return [x[place].item() for place in (0, 1, len(x) // 2, -2, -1)]


@pytest.mark.parametrize("length", [2**30 + 64, LONGEST])
@pytest.mark.parametrize("axis", ["m", "n", "k", "batch"])
def test_the_longest_axis(stream, axis, length):
    x, two = marked(stream, length, "float16"), stream.to_device(np.full((1, 1), 2, "float16"))
    if axis == "k":
        assert blas.matmul(x, x).item() == 14
    elif axis == "batch":
        assert marks(blas.matmul(x[:, None, None], x[:, None, None]).reshape(-1)) == [1, 0, 4, 0, 9]
    else:
        result = blas.matmul(x[:, None], two) if axis == "m" else blas.matmul(two, x[None])
        assert marks(result.reshape(-1)) == [2, 0, 4, 0, 6]


def test_a_row_too_long_for_a_bias_is_refused(stream):
    one = stream.zeros((), "float16")
    a, b, bias, out = one.broadcast_to((2, 1)), one.broadcast_to((1, 2**30)), one.broadcast_to(2**30), None
    with pytest.raises(ValueError, match="at most 2,147,483,647 bytes"):
        blas.matmul(a, b, bias=bias, out=out)


@pytest.mark.parametrize("length", [2**30 - 1, LONGEST, LONGEST + 2])
def test_the_longest_vectors(stream, length):
    x = marked(stream, length, "float32")
    for part in (x, x[:: length // 2]):
        assert [blas.asum(part).item(), blas.dot(part, part).item()] == [6, 14]
        assert blas.nrm2(part).item() == pytest.approx(14**0.5)
    assert marks(blas.scal(x, alpha=2)) == [2, 0, 4, 0, 6]
    blas.axpy(stream.to_device(np.ones(3, "float32")), x[:: length // 2])
    assert marks(x) == [3, 0, 5, 0, 7]
