"""`Array.astype`, against NumPy and exact rounding."""

import bisect
import itertools

import ml_dtypes
import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._copy._convert import DTYPES, conversion
from dynacuda.safe._copy._elementwise import elementwise
from tests.safe.strided import LAYOUTS, Placed, require_library

NARROW = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
PAIRS = [(np.dtype(a), np.dtype(b)) for a, b in itertools.product(DTYPES, repeat=2)]
PAIRS = [(source, target) for source, target in PAIRS if source.kind != "c" or target.kind in "cb"]


def samples(dtype):
    """Every value of a small dtype. For others, random bits, and the ties of each narrower float."""
    rng = np.random.default_rng(0)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    noise = rng.integers(0, 256, 4096 * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        near = [
            sign * ((tie << shift) + step)
            for sign, tie, shift, step in itertools.product((1, -1), (257, 259, 511), range(56), (-1, 0, 1))
        ]
        ties = np.array([limits.min, limits.max, *(n for n in near if limits.min <= n <= limits.max)], dtype)
        return np.concatenate([noise, noise >> rng.integers(0, 8 * dtype.itemsize, 4096).astype(dtype), ties])
    ties = []
    for name in (*NARROW, "float16"):
        exact = np.unique(samples(np.dtype(name)).astype("f4")).astype(np.finfo(dtype).dtype)
        middle = exact[1:] / 2 + exact[:-1] / 2
        ties += [exact, middle, np.nextafter(middle, np.inf), np.nextafter(middle, -np.inf)]
    edges = [-0.0, 464, 465, 61439, 61440, 65519, 65520, 3.4e38, 2**31 - 128, 1e19]
    edges += [464.00001, 61439.9999, 2.0**128 - 2.0**119 - 2.0**80, 1e300, -1e-300]
    return np.concatenate([noise, *ties, edges], dtype=dtype)


def rounded_once(host, target):
    """To the nearest even, by Python's exact comparisons. Some releases of ml_dtypes round twice."""
    unsigned, sign = f"u{target.itemsize}", 1 << (8 * target.itemsize - 1)
    values = np.arange(sign).astype(unsigned).view(target).astype("f4")
    values = values[np.isfinite(values)].tolist()
    values.append(2 * values[-1] - values[-2])  # Its code is infinity's, or NaN's if there is no infinity.
    middles = [(low + high) / 2 for low, high in itertools.pairwise(values)]

    def code_of(size):
        code = bisect.bisect_left(middles, size)
        return code + (code % 2 and middles[code : code + 1] == [size])

    codes = np.array([sign - 1 if n != n else code_of(abs(n)) for n in host.tolist()])
    return (codes + sign * np.signbit(host.astype("f8"))).astype(unsigned).view(target)


def expected_of(host, target):
    if host.dtype == target:
        return host
    exact = host.astype("float32") if host.dtype.name in NARROW else host
    return rounded_once(exact, target) if target.name in NARROW else exact.astype(target)


@pytest.mark.parametrize("target", [np.dtype(name) for name in NARROW], ids=NARROW)
def test_the_reference_agrees_with_ml_dtypes_on_float32_and_rounds_wider_numbers_once(target):
    with np.errstate(all="ignore"):
        host = samples(np.dtype("float32"))
        np.testing.assert_array_equal(
            rounded_once(host, target).astype("f4"), host.astype(target).astype("f4")
        )
    step = float(ml_dtypes.finfo(target).eps)
    near_a_tie = 1 + step / 2 + np.array([-1e-12, 0, 1e-12])
    assert rounded_once(near_a_tie, target).astype("f4").tolist() == [1, 1, 1 + step]


@pytest.mark.gpu
@pytest.mark.parametrize("source", DTYPES)
def test_values_are_converted_as_numpy_converts_them(stream, source):
    with np.errstate(all="ignore"):
        host = samples(np.dtype(source))
        for target in [b for a, b in PAIRS if a == source]:
            given = host
            if target.kind in "iu" and host.dtype.kind not in "iub":  # Outside, C leaves it undefined.
                limits, whole = np.iinfo(target), np.trunc(host.astype(float))
                given = host[(whole >= limits.min) & (whole < limits.max + 1.0)]
            result, expected = stream.to_device(given).astype(target).to_numpy(), expected_of(given, target)
            assert result.dtype == target
            if target.kind not in "iub":
                result, expected = (
                    x.astype("c16" if target.kind == "c" else "f8").view("f8") for x in (result, expected)
                )
                assert (np.signbit(result) == np.signbit(expected))[expected == 0].all(), target
            np.testing.assert_array_equal(result, expected, err_msg=str(target))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_a_contiguous_array(stream, layout):
    for shape in [(), (0, 3), (1,), (1000,), (3, 1, 5), (2, 3, 4, 5)]:
        host = np.arange(np.prod(shape), dtype="int16").reshape(shape)
        placed = Placed(stream, host, layout)
        for array in (placed.array, placed.array.broadcast_to((2, *shape))):
            result = array.astype("float64")
            assert result.is_contiguous
            np.testing.assert_array_equal(
                result.to_numpy(), np.broadcast_to(host, array.shape).astype(float), strict=True
            )
        placed.assert_unchanged()


@pytest.mark.gpu
def test_a_conversion_can_be_captured(stream):
    x = stream.zeros(100, "float32")
    with stream.capture() as graph:
        y = x.astype("bfloat16").astype("int8")
    x.fill(-7.9)
    graph.launch()
    assert (y.to_numpy() == -7).all()


def test_the_kernels_assemble():
    require_library("nvjitlink")
    body = "\n".join({conversion(target, source) for source, target in PAIRS})
    (name, ptx), _ = elementwise("convert", body, (2, 3), [(3, 1), (1, 2)])
    assert dc.link([ptx], arch="sm_80", cache=False).kernel_names == [name]


@pytest.mark.any_driver
def test_the_same_dtype_is_a_copy(stream):
    x = stream.to_device(np.array([b"ab", b"c"]))
    y = x.astype(x.dtype)
    assert not y.overlaps(x) and y.to_numpy().tolist() == [b"ab", b"c"]


@pytest.mark.any_driver
@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("complex64", "float32", "imaginary parts"),
        ("S2", "int8", "cannot convert"),
        ("f4", None, "a dtype is needed"),
    ],
)
def test_what_has_no_conversion_is_refused(stream, source, target, words):
    with pytest.raises(TypeError, match=words):
        stream.empty(0, source).astype(target)


def test_a_conversion_follows_the_arrays_writer_and_stays_on_its_device(fake, device, stream):
    x, other = stream.zeros(8, "float32"), device.create_stream()
    y = x.astype("float16", stream=other)
    x.fill(1)
    assert y.stream.handle == other.handle
    assert [launch.name for launch in fake.launches()][-1:] == ["dynacuda_convert"]
    with pytest.raises(ValueError, match="is on device 0, but the stream is on device 1"):
        x.astype("float16", stream=dc.Device(1).default_stream)
