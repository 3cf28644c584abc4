"""The kernels that copy and fill memory of any strides, against NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynacuda.safe._copy import _strided

DTYPES = ("u1", "i2", "f4", "f8", "c8", "c16", "V3", "V6", "V12", "V24", "V48", "V33", "V600")
LENGTHS = (1, 2, 3, 5, 16, 31, 32, 33, 70)


def random_view(rng, shape, dtype):
    """The bytes of a buffer, and the function that makes one view of it, NumPy's or dynacuda's."""
    order = rng.permutation(len(shape)) if rng.integers(3) else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 2, -1, -3], len(shape))
    stored = [
        shape[axis] * abs(step) + rng.choice([0, 0, 1, 4]) for axis, step in zip(order, steps, strict=True)
    ]
    start, nbytes = 256 + rng.choice([0, 0, 1, 3]) * dtype.itemsize, math.prod(stored) * dtype.itemsize

    def view(flat):
        whole = flat[start : start + nbytes].view(dtype).reshape(stored)
        stepped = whole[tuple(slice(None, None, step) for step in steps)]
        return stepped[tuple(slice(shape[axis]) for axis in order)].transpose(list(np.argsort(order)))

    return np.frombuffer(rng.bytes(start + nbytes + 256), "u1").copy(), view


def random_cases(seed, dtype):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    for _ in range(25):
        shape = [int(length) for length in rng.choice(LENGTHS, rng.integers(1, 5))]
        while math.prod(shape) * dtype.itemsize > 1 << 18:
            shape.pop()
        yield rng, shape, dtype


@pytest.fixture(params=[32, 64])
def index_bits(request, monkeypatch):
    if request.param == 64:
        monkeypatch.setattr(_strided, "_WIDE", 0)
    return request.param


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_copy_moves_its_own_bytes_and_no_others(stream, dtype, index_bits):
    for rng, shape, element in random_cases(index_bits, dtype):
        (target, to), (source, origin) = (random_view(rng, shape, element) for _ in range(2))
        buffer = stream.to_device(target)
        to(buffer).copy_from(origin(stream.to_device(source)))
        to(target)[...] = origin(source)
        assert buffer.to_numpy().tobytes() == target.tobytes(), (shape, to(target).strides)


NUMBERS = (
    1,
    2,
    3,
    0.5,
    0.25,
    0.1,
    0.0,
    1 / 3,
    -0.0,
    0,
    -1,
    255,
    257,
    70000,
    2**31,
    2**53 + 1,
    2**64 - 1,
    2**64,
)
NUMBERS += (1e5, 1e39, 1e-50, math.inf, math.nan, 10**400, 7.0, 4, 4.5)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "u4", "f4", "i8", "u8", "f8"])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:], np.s_[1:6], np.s_[::3]], ids=str)
def test_a_fill_with_a_new_value_does_what_a_first_fill_does(device, stream, dtype, part):
    def outcome(array, value):
        try:
            array[part].fill(value)
        except (TypeError, ValueError) as error:
            return repr(error)
        return array.to_numpy().tobytes()

    warm = stream.zeros(24, dtype)
    for value in NUMBERS:
        with device.create_stream() as other:
            assert outcome(warm, value) == outcome(other.zeros(24, dtype), value), value


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_fill_sets_its_own_bytes_and_no_others(stream, dtype, index_bits):
    for rng, shape, element in random_cases(index_bits, dtype):
        target, view = random_view(rng, shape, element)
        value = (rng.integers(1, 100, element.itemsize, "u1")).view(element)[0]
        buffer = stream.to_device(target)
        view(buffer).fill(value)
        view(target)[...] = value
        assert buffer.to_numpy().tobytes() == target.tobytes(), (shape, view(target).strides)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(16, 17), (32, 64), (1000, 333), (3, 65, 2, 47)])
def test_a_transposing_copy_is_right_at_the_edges_of_its_squares(stream, dtype, shape):
    host = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    x = stream.to_device(host)
    np.testing.assert_array_equal(x.T.copy().to_numpy(), host.T)
    np.testing.assert_array_equal(x[::-1, ::-1].T.copy().to_numpy(), host[::-1, ::-1].T)


@pytest.mark.gpu
@pytest.mark.parametrize("columns", [slice(2048), slice(1, -3)])
def test_a_large_block_of_long_rows(stream, columns):
    host = np.arange(1 << 23, dtype="i4").reshape(2048, -1)
    np.testing.assert_array_equal(stream.to_device(host)[:, columns].copy().to_numpy(), host[:, columns])


@pytest.mark.gpu
def test_more_words_than_32_bits_can_count(stream):
    count = 2**31 + 5
    x = stream.zeros((count, 2), "u1")
    x[:, 0].fill(7)
    x[-1, 0] = 9
    y = x[:, 0].copy()
    assert x[-3:].to_numpy().tolist() == [[7, 0], [7, 0], [9, 0]]
    assert y[-3:].to_numpy().tolist() == [7, 7, 9] and (y[::4099].to_numpy() >= 7).all()


@given(st.data(), st.sampled_from([32, 64]))
def test_multiplying_by_a_reciprocal_divides_exactly(data, bits):
    top = 2 ** (bits - 1) - 1
    divisor, anywhere = data.draw(st.integers(1, top)), data.draw(st.integers(0, top))
    factor, shift = _strided.reciprocal(divisor, bits)
    assert factor < 2**bits
    for n in (anywhere, top, top - top % divisor, top - top % divisor - 1):
        assert ((n * factor >> bits) + n) % 2**bits >> shift == n // divisor
