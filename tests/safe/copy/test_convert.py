"""`Array.astype`, against NumPy and ml_dtypes."""

import itertools

import ml_dtypes  # noqa: F401 (it registers its names with NumPy)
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
        return np.concatenate([noise, noise >> rng.integers(0, 8 * dtype.itemsize, 4096).astype(dtype)])
    ties = []
    for name in (*NARROW, "float16"):
        exact = np.unique(samples(np.dtype(name)).astype("f4")).astype(np.finfo(dtype).dtype)
        middle = exact[1:] / 2 + exact[:-1] / 2
        ties += [exact, middle, np.nextafter(middle, np.inf), np.nextafter(middle, -np.inf)]
    edges = [-0.0, 464, 465, 61439, 61440, 65519, 65520, 3.4e38, 2**31 - 128, 1e19]
    return np.concatenate([noise, *ties, edges], dtype=dtype)


def expected_of(host, target):
    # As in PyTorch, the narrow formats are reached through float32.
    through = "float32" if host.dtype.name in NARROW or target.name in NARROW else host.dtype
    return host if host.dtype == target else host.astype(through).astype(target)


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
