"""Whatever holds the host's data, a copy changes no value and no neighbouring field."""

import array
import ctypes
import mmap

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dynacuda.safe import memory, texture
from dynacuda.safe._copy import _contiguous, _host_fast_path

pytestmark = pytest.mark.any_driver
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
XYZ = np.dtype([("x", "i4"), ("y", "i4"), ("z", "i4")])
PADDED = np.dtype([("position", "f4", 3), ("id", "i8")], align=True)
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


class Table:
    """Like a data frame, it has `__array__` and no `dtype`."""

    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data if dtype is None else self.data.astype(dtype)


def mapped(data):
    result = mmap.mmap(-1, len(data))
    result.write(data)
    return result


def swapped_ctypes(host):
    return (np.ctypeslib.as_ctypes_type(host.dtype.newbyteorder()) * len(host))(*host.tolist())


CONTAINERS = [
    lambda host: array.array(host.dtype.char, host.tolist()),
    np.ctypeslib.as_ctypes,
    swapped_ctypes,
    Table,
    list,
    np.ndarray.tolist,
]


@pytest.mark.filterwarnings("ignore:.*was converted:RuntimeWarning", "ignore::DeprecationWarning")
@with_fixtures
@given(st.data(), st.sampled_from(CONTAINERS), st.sampled_from(INTEGERS), st.sampled_from(INTEGERS))
def test_integers_arrive_unchanged_or_are_refused(stream, data, container, source_type, target_type):
    limits, target_limits = np.iinfo(source_type), np.iinfo(target_type)
    values = data.draw(st.lists(st.integers(int(limits.min), int(limits.max)), min_size=1, max_size=3))
    target, source = stream.zeros(len(values), target_type), container(np.array(values, source_type))
    if target_limits.min <= min(values) and max(values) <= target_limits.max:
        target.copy_from(source)
        assert target.to_numpy().tolist() == values
    else:
        with pytest.raises((TypeError, ValueError, OverflowError)):
            target.copy_from(source)
        assert not target.to_numpy().any()


@pytest.mark.filterwarnings("ignore:overflow", "ignore:Casting complex")
@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        (array.array("d", [0.1]), "f4"),
        (array.array("q", [2**53 + 1]), "f8"),
        (Table(np.array([1.5])), "i4"),
        (Table(np.array([1j])), "f4"),
        (Table(np.ma.array([1.0], mask=True)), "f8"),
        (memoryview(np.array([1], ">i4")), "i4"),
        (mapped(b"\xff"), "i1"),
        ([1.5], "i4"),
        ([2], "?"),
        (["1"], "i4"),
        ([None], "f4"),
        ([1e300], "f4"),
        ([1000.0], ml_dtypes.float8_e4m3fn),
        ([np.complex64(1j)], "f4"),
        ([np.array(0.1)], "f4"),
        ([np.ma.array(1.0, mask=True)], "f8"),
        ([b"abcd"], "S3"),
        ([(1, 2.5, 3)], XYZ),
        ([((1, 2, 1e300), 4)], PADDED),
        (list(np.array([(1, 2)], [("y", "i4"), ("x", "i4")])), [("x", "i4"), ("y", "i4")]),
    ],
)
def test_a_copy_that_would_change_a_value_is_refused(stream, source, dtype):
    target = stream.zeros(1, dtype)
    with pytest.raises((TypeError, ValueError)):
        target.copy_from(source)
    with pytest.raises((TypeError, ValueError)):
        target[:] = source
    assert not any(target.to_numpy().tobytes())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ([0.1, 2, np.inf, np.nan], "f4"),
        ([0.1, np.float64(0.2)], ml_dtypes.bfloat16),
        ([2.0, True, np.int64(3)], "u1"),
        ([1, 0], "?"),
        ([1, 2j], "c8"),
        ([2**64 - 1, 0], "u8"),
        (range(3), "i2"),
        ([], "f4"),
        ([b"ab"], "S3"),
        (["2020-01-01"], "M8[D]"),
        ([np.ones(2, "f4")] * 2, "f4"),
        ([(np.array([0.1, 2, 3]), 4), ((1, 2, 3), 5)], PADDED),
        (list(np.ones(2, XYZ)), XYZ),
        (array.array("f", [0.1]), "f4"),
        ((ctypes.c_int16 * 2)(1, 2), "i2"),
        (mapped(b"ab"), "u1"),
        (bytearray(b"ab"), "u1"),
        (Table(np.ones(2, "f4")), "f4"),
    ],
)
def test_data_that_the_dtype_holds_is_copied_quietly(stream, source, dtype):
    expected = np.array(source, dtype)
    target = stream.zeros(expected.shape, dtype)
    target.copy_from(source)
    assert repr(target.to_numpy()) == repr(expected)


@pytest.mark.parametrize(
    "scalar",
    [
        np.float32(0.1),
        np.bool_(True),
        np.longdouble(2),
        np.datetime64(5, "s"),
        np.timedelta64(5, "ms"),
        np.str_("ab"),
        np.void(b"ab"),
        np.array((1, 2, 3), XYZ)[()],
        ml_dtypes.bfloat16(1.5),
        ml_dtypes.int4(3),
    ],
    ids=lambda scalar: str(scalar.dtype),
)
def test_a_numpy_scalar_is_copied_as_its_own_type(stream, scalar):
    copied, filled = stream.zeros((), scalar.dtype), stream.zeros((), scalar.dtype)
    copied.copy_from(scalar)
    results = [copied, stream.to_device(scalar)]
    if not isinstance(scalar, str):
        filled.fill(scalar)
        results.append(filled)
    for result in results:
        host = result.to_numpy()
        assert (host.dtype, host.shape, host[()]) == (scalar.dtype, (), scalar)


@pytest.mark.parametrize("source", [array.array("i", [1, 2]), swapped_ctypes(np.array([1, 2], "i8"))])
def test_a_conversion_that_changes_no_value_warns_the_caller(stream, source):
    target = stream.zeros(2, "i8")
    with pytest.warns(RuntimeWarning, match="converted to int64") as caught:
        target.copy_from(source)
    assert target.to_numpy().tolist() == [1, 2] and caught[0].filename == __file__


def test_a_list_that_holds_itself_is_refused(stream):
    source = []
    source.append(source)
    with pytest.raises(ValueError, match="dimension"):
        stream.to_device(source)


def test_a_tensor_with_a_pending_negation_keeps_its_sign(stream):
    torch = pytest.importorskip("torch")
    assert stream.to_device(torch.tensor([1 + 2j]).conj().imag).item() == -2


def test_a_texture_upload_never_converts(stream):
    texels = texture.CudaArray(2, "uint8", stream=stream)
    with pytest.raises(TypeError, match="never converts"):
        texels.copy_from(array.array("q", [300, -1]))


@pytest.mark.filterwarnings("ignore:overflow", "ignore:Casting complex")
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2.5, "i4"),
        (np.int64(300), "u1"),
        (np.array(-1), "u4"),
        (2, "?"),
        (1e9, "f2"),
        (np.complex64(1j), "f4"),
        (np.ma.masked, "f8"),
        ((1, 2.5, 3), XYZ),
    ],
)
def test_a_fill_with_what_the_dtype_cannot_hold_is_refused(stream, value, dtype):
    with pytest.raises((TypeError, ValueError)):
        stream.zeros(2, dtype).fill(value)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2.0, "i4"),
        (np.int64(3), "u1"),
        (True, "f4"),
        (0.1, "f2"),
        (-np.inf, "f4"),
        (0.1, "bfloat16"),
        (0, XYZ),
    ],
)
def test_a_fill_takes_any_number_that_fits(stream, value, dtype):
    target = stream.empty(2, dtype)
    target.fill(value)
    assert target.to_numpy().tobytes() == np.full(2, value, target.dtype).tobytes()


@pytest.mark.parametrize(
    "fields", [[("v", ">f4", 3)], [("outer", [("v", ">f4", 3)])], [("o", [("v", ">f4")], 3)]]
)
def test_byte_swapped_fields_are_found_at_any_depth(stream, fields):
    table = np.array([1, 2, 3], ">f4").view(fields)
    assert stream.to_device(table).view("f4").to_numpy().tolist() == [1, 2, 3]
    with pytest.raises(TypeError, match="byte-swapped"):
        stream.empty(1, fields)
    with pytest.raises(TypeError, match="never converts"):
        stream.to_device(table).copy_from(table)


def test_overlapping_fields_are_copied_but_never_swapped(stream):
    union = np.dtype({"names": ["whole", "half"], "formats": ["i4", "i2"], "offsets": [0, 0]})
    host = np.array([0x01020304], "i4").view(union)
    assert stream.to_device(host).to_numpy().tobytes() == host.tobytes()
    with pytest.raises(TypeError, match="overlap"):
        stream.to_device(host.view(union.newbyteorder()))


@pytest.mark.parametrize("place", ["pageable", "every other", "buffer", "pinned"])
@pytest.mark.parametrize("names", [["x", "z"], ["y"], ["z", "x"]])
@pytest.mark.parametrize("length", [3, 10_000])
def test_a_download_into_some_fields_leaves_the_others(stream, place, names, length):
    records = {
        "pageable": lambda: np.empty(length, XYZ),
        "every other": lambda: np.empty(2 * length, XYZ)[::2],
        "buffer": lambda: np.frombuffer(bytearray(12 * length), XYZ),
        "pinned": lambda: memory.pinned(length, XYZ).as_numpy(),
    }[place]()
    records[:] = 7
    source = np.arange(3 * length, dtype="i4").view(XYZ)
    expected = records.copy()
    expected[names] = source[names]
    stream.to_device(source[names]).to_numpy(out=records[names])
    np.testing.assert_array_equal(records, expected)


@pytest.mark.gpu
def test_a_queued_download_into_some_fields_leaves_the_others(stream):
    landing, source = memory.pinned(2, XYZ), np.arange(6, dtype="i4").view(XYZ)
    records = landing.as_numpy()
    records[:] = 7
    stream.to_device(source[["x", "z"]]).to_numpy(out=records[["x", "z"]], wait=False)
    assert landing.as_numpy().tolist() == [(0, 7, 2), (3, 7, 5)]


def test_padded_records_reach_pinned_memory_in_one_copy(stream, fake):
    source, landing = stream.to_device(np.ones(4, PADDED)), memory.pinned(4, PADDED)
    out = landing.as_numpy()
    fake.clear_calls()
    source.to_numpy(out=out, wait=False)
    assert sum(call.startswith("cuMemcpy") for call in fake.call_log()) == 1
    np.testing.assert_array_equal(landing.as_numpy(), np.ones(4, PADDED))


def test_a_small_upload_waits_where_the_gpu_reads_pageable_memory_itself(device, fake, monkeypatch):
    for module in (_contiguous, _host_fast_path):
        monkeypatch.setattr(module, "reaches_pageable_memory", lambda context: True)
    target = device.create_stream().zeros(4, "i4")
    for _ in range(2):
        fake.clear_calls()
        target.copy_from(np.ones(4, "i4"))
        calls = fake.call_log()
        assert "cuStreamSynchronize" in calls[calls.index("cuMemcpyHtoDAsync") :]


def test_a_copy_does_not_import_masked_arrays(python):
    result = python(
        """
        import sys
        import numpy as np
        import dynacuda as dc

        sys.modules.pop("numpy.ma", None)
        dc.Device(0).default_stream.to_device([np.ones(2).view(np.recarray)])
        print("numpy.ma" in sys.modules)
        """
    )
    assert result.stdout == "False\n"
