import copy
import itertools
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import dynacuda as dc
from dynacuda.sys import OUT, driver

pytestmark = pytest.mark.any_driver

PARTICLE = np.dtype([("position", "f4", 3), ("id", "i8")], align=True)
DTYPES = ["bool", "int8", "uint16", "float16", "int32", "float64", "complex64", "complex128", PARTICLE, "V3"]
DTYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn]
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])


def random_array(shape, dtype, seed=0):
    dtype = np.dtype(dtype)
    data = np.random.default_rng(seed).bytes(int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0), (7, 5), (100_000,)])
def test_a_round_trip_keeps_every_element(stream, shape, dtype):
    host = random_array(shape, dtype)
    array = stream.to_device(host)
    assert (array.shape, array.dtype, array.nbytes) == (shape, host.dtype, host.nbytes)
    assert array.to_numpy().tobytes() == host.tobytes()


def test_small_float_types_are_known_by_name(stream):
    assert stream.empty(3, "bfloat16").dtype == ml_dtypes.bfloat16


def test_zeros_clears_recycled_memory(stream):
    stream.to_device(np.ones(1001, "int8")).close()
    assert not stream.zeros(1001, "int8").to_numpy().any()


@pytest.mark.parametrize(
    ("source", "dtype", "expected"),
    [
        ([1, 2], "float32", np.array([1, 2], "float32")),
        (np.array([1.5, 2.5]), "float16", np.array([1.5, 2.5], "float16")),
        (np.array([1, 2], ">i4"), None, np.array([1, 2], "int32")),
        (np.arange(6).reshape(2, 3).T, None, np.arange(6).reshape(2, 3).T),
        (b"ab", None, np.array([97, 98], "uint8")),
    ],
)
def test_to_device_takes_host_data_in_its_usual_forms(stream, source, dtype, expected):
    np.testing.assert_array_equal(stream.to_device(source, dtype).to_numpy(), expected, strict=True)


def test_the_host_array_may_change_once_the_copy_returns(stream):
    for size in (10, 1_000_000):
        host = np.ones(size, "int32")
        array = stream.to_device(host)
        host[:] = 2
        assert (array.to_numpy() == 1).all()


def test_to_numpy_fills_a_strided_out(stream):
    out = np.zeros(8, "int32")
    stream.to_device(np.arange(4, dtype="int32")).to_numpy(out=out[::2])
    assert out.tolist() == [0, 0, 1, 0, 2, 0, 3, 0]


def test_copies_between_unlike_arrays_are_refused(stream):
    array = stream.zeros(4, "int32")
    out = np.full(8, 7, "int32")
    with pytest.raises(ValueError, match=r"shape \(4,\) into one of shape \(8,\)"):
        array.to_numpy(out=out)
    assert (out == 7).all()
    with pytest.raises(ValueError, match="shape"):
        array.copy_from(out)
    with pytest.raises(ValueError, match="shape"):
        array.copy_from(stream.zeros(8, "int32"))
    with pytest.raises(TypeError, match="float32 into int32"):
        array.copy_from(np.zeros(4, "float32"))
    with pytest.raises(ValueError, match="read-only"):
        array.to_numpy(out=np.frombuffer(bytes(16), "int32"))
    with pytest.raises(ValueError, match="pinned"):
        array.copy_from(out[:4], wait=False)


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "words"),
    [
        (-1, "f4", ValueError, "negative"),
        (2.5, "f4", TypeError, "integer"),
        ((1,) * 33, "f4", ValueError, "at most 32"),
        (1, object, TypeError, "cannot be the element"),
        (1, ">f4", TypeError, "byte-swapped"),
        (1, None, TypeError, "dtype is needed"),
        (1 << 45, "f4", dc.OutOfMemoryError, "caches emptied"),
        (1 << 70, "f4", MemoryError, "no GPU can hold"),
    ],
)
def test_a_bad_allocation_is_explained_and_later_ones_work(stream, shape, dtype, error, words):
    with pytest.raises(error, match=words):
        stream.empty(shape, dtype)
    assert stream.zeros([2], "f4").to_numpy().tolist() == [0, 0]


def test_bad_views_are_explained(stream):
    array = stream.zeros((4, 6), "uint8")
    for error, words, make in [
        (IndexError, "out of range for axis 1", lambda: array[0, 6]),
        (IndexError, "too many", lambda: array[0, 0, 0]),
        (TypeError, "integers, slices", lambda: array[[0, 1]]),
        (ValueError, "cannot take the shape", lambda: array.reshape(5, -1)),
        (ValueError, "not an order", lambda: array.transpose(0, 0)),
        (ValueError, "no whole number", lambda: array.view("int32")),
        (ValueError, "multiples of 4", lambda: array.reshape(-1)[1:5].view("int32")),
        (ValueError, "contiguous last axis", lambda: array.T.view("int16")),
        (ValueError, "broadcast", lambda: array.broadcast_to((3, 6))),
        (ValueError, "read-only", lambda: array.broadcast_to((2, 4, 6)).fill(1)),
        (ValueError, "out of range", lambda: array.fill(256)),
    ]:
        with pytest.raises(error, match=words):
            make()


def test_an_array_never_reaches_the_host_by_accident(stream):
    array = stream.zeros(4, "int32")
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(array)
    for duplicate in (pickle.dumps, copy.copy, copy.deepcopy):
        with pytest.raises(TypeError, match="cannot be pickled or copied"):
            duplicate(array)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
@pytest.mark.parametrize("dtype", ["?", "i4", "f4", "bfloat16", "c8"])
@pytest.mark.parametrize("value", [0, 1])
def test_one_element_gives_its_value(stream, shape, dtype, value):
    array = stream.to_device(np.full(shape, value), dtype)
    assert array.item() == value and bool(array) is bool(value)
    assert (array == value, array != value, value == array) == (True, False, True)
    assert (array == np.int8(1 - value), array != 0.5) == (False, True)


def test_several_elements_keep_their_truth_with_a_warning(stream):
    array = stream.zeros(4, "i4")
    with pytest.warns(RuntimeWarning, match="whatever they hold") as caught:
        assert array
    assert caught[0].filename == __file__ and not array[:0]
    with pytest.raises(ValueError, match="one element"):
        array.item()


def test_arrays_compare_and_hash_by_identity(stream):
    x, y = stream.zeros(1, "i4"), stream.zeros(4, "i4")
    assert x == x and x != y and x != x[:] and {x: 1, y: 2}[y] == 2
    assert [None, "auto", stream, x, y].index(y) == 4


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.ge, operator.add])
@pytest.mark.parametrize(
    "other", [0, 0.0, np.int32(0), [0, 0], (0, 0), np.zeros(2, "i4"), bytes(2)], ids=repr
)
def test_comparing_several_elements_with_data_raises(stream, compare, other):
    array = stream.zeros(2, "i4")
    for operands in ((array, other), (other, array)):
        with pytest.raises(TypeError):
            compare(*operands)


def test_comparing_with_a_tensor_raises(stream):
    torch = pytest.importorskip("torch")
    for operands in itertools.permutations((stream.zeros(2, "i4"), torch.zeros(2))):
        with pytest.raises(TypeError):
            operator.eq(*operands)


@pytest.mark.parametrize("use", [int, float, complex, operator.index, list, reversed, lambda x: 0 in x])
def test_an_element_is_neither_a_number_nor_a_sequence(stream, use):
    with pytest.raises(TypeError):
        use(stream.zeros((), "i4"))


def test_iteration_gives_views(stream):
    array = stream.to_device([[0, 1], [2, 3]])
    assert [[element.item() for element in row] for row in array] == [[0, 1], [2, 3]]
    assert (any(array[0]), all(array[0]), all(array[1])) == (True, False, True)
    with pytest.raises(TypeError, match="to_numpy"):
        operator.contains(array, 2)


def test_repr_changes_nothing(device, stream, fake):
    array = stream.zeros((2, 3), "i4")
    with device.create_stream() as other:
        array.fill(1, stream=other)
        fake.clear_calls()
        assert repr(array) == "<Array int32[2, 3], device memory of device 0>" and not fake.call_log()
    array.close()
    assert repr(array) == "<Array int32[2, 3], closed>"


def test_views_share_memory(stream):
    array = stream.zeros((3, 4), "int32")
    array[1] = 5
    array.reshape(-1)[-2:] = [1, 2]
    array.view("uint8")[0, :1].fill(9)
    assert array.to_numpy().tolist() == [[9, 0, 0, 0], [5] * 4, [0, 0, 1, 2]]
    assert (array.T.strides, array[1:].ptr - array.ptr, len(array)) == ((4, 16), 16, 3)


def test_overlap_goes_by_address_ranges(stream):
    x = stream.zeros(8, "int32")
    assert x[:5].overlaps(x[4:]) and x[::-1].overlaps(x[:1]) and x[::2].overlaps(x[1::2])
    assert not (x[:4].overlaps(x[4:]) or x.overlaps(x[3:3]) or x.overlaps(x.copy()))


def test_padded_rows_are_copied(stream):
    host = random_array((5, 300), "int32")
    array = stream.to_device(host)
    np.testing.assert_array_equal(array[1:4, 10:200].to_numpy(), host[1:4, 10:200])


def test_an_overlapping_copy_reads_before_it_writes(stream):
    array = stream.to_device(np.arange(100_000, dtype="int32"))
    array[1:] = array[:-1]
    np.testing.assert_array_equal(array.to_numpy()[1:], np.arange(99_999))


@pytest.mark.gpu
@with_fixtures
@given(st.data(), st.sampled_from(["int8", "float16", "int32", "float64", "complex128", "V3"]))
def test_strided_copies_and_fills_touch_what_numpy_touches(stream, data, dtype):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=7))
    index = data.draw(arrays.basic_indices(shape, allow_ellipsis=False))
    index = (*(index if isinstance(index, tuple) else (index,)), ...)
    host = random_array(shape, dtype)
    array = stream.to_device(host)
    axes = data.draw(st.permutations(range(host[index].ndim)))
    view, expected = array[index].transpose(*axes), host[index].transpose(axes)
    assert view.to_numpy().tobytes() == expected.tobytes()
    expected[...] = update = random_array(expected.shape, dtype, 1)
    view.copy_from(update)
    assert array.to_numpy().tobytes() == host.tobytes()
    expected[...] = value = np.void(b"abc") if dtype == "V3" else 3
    view.fill(value)
    assert array.to_numpy().tobytes() == host.tobytes()


@pytest.mark.gpu
def test_a_large_transposed_volume_is_copied(stream):
    host = random_array((70, 300, 130), "int32")
    view = stream.to_device(host).transpose(2, 0, 1)[::-1, 3:, 1::2]
    np.testing.assert_array_equal(view.copy().to_numpy(), host.transpose(2, 0, 1)[::-1, 3:, 1::2])


def test_a_foreign_pointer_is_borrowed_or_owned(device, stream):
    lender = stream.to_device(np.arange(4, dtype="int32"))
    borrowed = dc.Array.unsafe_from_pointer(lender.ptr, 4, "int32", stream=stream, keep=lender)
    assert borrowed.to_numpy().tolist() == [0, 1, 2, 3]

    freed = []
    with stream.enqueue():
        ptr = driver.checked.cuMemAlloc(OUT, 16)
    release = lambda ptr: freed.append((ptr, driver.cuMemFree(ptr)))  # noqa: E731
    owned = dc.Array.unsafe_from_pointer(ptr, 4, "int32", stream=stream, release=release)
    owned.copy_from(borrowed)
    view = owned[2:]
    owned.close()
    assert (view.to_numpy().tolist(), freed) == ([2, 3], [])
    view.close()
    device.trim()
    assert freed == [(ptr, 0)]
    with pytest.raises(ValueError, match="not memory that CUDA knows"):
        dc.Array.unsafe_from_pointer(np.zeros(4).ctypes.data, 4, "int32")


def test_memory_that_was_given_up_is_neither_freed_nor_reused(device, stream):
    ptr = stream.to_device(np.arange(4, dtype="int32")).unsafe_detach()
    assert stream.zeros(4, "int32").ptr != ptr
    device.trim()
    assert dc.Array.unsafe_from_pointer(ptr, 4, "int32", stream=stream).to_numpy().tolist() == [0, 1, 2, 3]
    with stream.enqueue() as handle:
        driver.checked.cuMemFreeAsync(ptr, handle)
