"""CUDA arrays, textures and surfaces."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe import memory
from dynacuda.safe.texture import CudaArray, Surface, Texture

pytestmark = pytest.mark.any_driver

SOURCE = r"""
template <class T> __global__ void sample(cudaTextureObject_t t, int rank, const float *at, T *out) {
    const float *p = at + rank * threadIdx.x;
    out[threadIdx.x] =
        rank == 1 ? tex1D<T>(t, p[0]) : rank == 2 ? tex2D<T>(t, p[1], p[0]) : tex3D<T>(t, p[2], p[1], p[0]);
}
extern "C" __global__ void fetch(cudaTextureObject_t t, int2 *out) {
    out[threadIdx.x] = tex1Dfetch<int2>(t, threadIdx.x);
}
extern "C" __global__ void twice(cudaSurfaceObject_t s, int rank) {
    for (long long start = clock64(); clock64() - start < 20000000;) {}
    int x = 4 * threadIdx.x, y = threadIdx.y, z = threadIdx.z;
    if (rank == 1) surf1Dwrite(2 * surf1Dread<float>(s, x), s, x);
    if (rank == 2) surf2Dwrite(2 * surf2Dread<float>(s, x, y), s, x, y);
    if (rank == 3) surf3Dwrite(2 * surf3Dread<float>(s, x, y, z), s, x, y, z);
}
"""
TYPES = {"float": ("float32", ()), "float4": ("float32", (4,)), "int": ("int32", ())}
SHAPES = [(7,), (5, 7), (3, 5, 7)]


@functools.cache
def program():
    return dc.compile(SOURCE, instantiate=[f"sample<{name}>" for name in TYPES])


def sample(texture, points, stream, result="float"):
    points = np.array(points, "float32").reshape(len(points), -1)
    dtype, lanes = TYPES[result]
    out = stream.empty((len(points), *lanes), dtype)
    kernel = program()[f"sample<{result}>"]
    kernel(texture, points.shape[1], stream.to_device(points), out, grid=1, block=len(points), stream=stream)
    return out.to_numpy()


def counting(shape, dtype="float32"):
    return (np.arange(np.prod(shape)) % 101).astype(dtype).reshape(shape)


def centres(shape):
    return np.array(list(np.ndindex(shape))) + 0.5


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 37), min_size=1, max_size=3),
    st.sampled_from([1, 2, 4]),
    st.sampled_from(["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32"]),
)
def test_data_comes_back_from_host_and_device_copies(extent, channels, dtype):
    stream = dc.Device(0).default_stream
    host = counting((*extent, channels) if channels > 1 else extent, dtype)
    array = CudaArray.from_array(host, channels=channels)
    assert (array.shape, array.dtype, array.channels) == (host.shape, host.dtype, channels)
    np.testing.assert_array_equal(array.to_numpy(), host)
    offset = stream.to_device(np.append(host.dtype.type(0), host + 1))[1:].reshape(host.shape)
    array.copy_from(offset)
    offset.fill(0)
    np.testing.assert_array_equal(array.to_array(out=offset).to_numpy(), host + 1)


def test_pinned_memory_is_copied_both_ways(stream):
    host = memory.pinned((6, 5), "float32")
    host.as_numpy()[:] = counting((6, 5))
    array = CudaArray.from_array(host, stream=stream)
    host.as_numpy()[:] = 0
    np.testing.assert_array_equal(array.to_array(out=host).as_numpy(), counting((6, 5)))


@pytest.mark.gpu
def test_strided_arrays_are_copied_both_ways(stream):
    host = counting((6, 10))
    x = stream.to_device(host)
    CudaArray.from_array(x[::-1, ::2]).to_array(out=x[:, 1::2])
    host[:, 1::2] = host[::-1, ::2]
    np.testing.assert_array_equal(x.to_numpy(), host)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES)
def test_a_texture_on_another_stream_sees_what_a_surface_wrote(device, stream, shape):
    host = counting(shape)
    array = CudaArray.from_array(host, stream=stream)
    texture = Texture(array)
    np.testing.assert_array_equal(sample(texture, centres(shape), stream), host.ravel())
    with device.create_stream() as other:
        program()["twice"](Surface(array), len(shape), grid=1, block=shape[::-1], stream=other)
    array.close()
    np.testing.assert_array_equal(sample(texture, centres(shape), stream), 2 * host.ravel())


@pytest.mark.gpu
@pytest.mark.parametrize("normalized", [False, True])
def test_each_axis_has_its_own_addressing(stream, normalized):
    host = counting((4, 8))
    array = CudaArray.from_array(host, stream=stream)
    pads = {"clamp": {"mode": "edge"}, "border": {"constant_values": -3}}
    pads |= {"wrap": {"mode": "wrap"}, "mirror": {"mode": "symmetric"}} if normalized else {}
    points = (centres((10, 14)) - 3) / (host.shape if normalized else 1)
    for down, across in zip(pads, [*pads][::-1], strict=True):
        texture = Texture(array, address=(down, across), border=-3, normalized_coordinates=normalized)
        expected = np.pad(np.pad(host, [(3, 3), (0, 0)], **pads[down]), [(0, 0), (3, 3)], **pads[across])
        np.testing.assert_array_equal(sample(texture, points, stream), expected.ravel())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
def test_integers_and_their_border_are_read_as_integers(stream, dtype):
    border = 300 if dtype == "uint16" else -7
    texture = Texture(CudaArray.from_array(np.array([5, 100], dtype)), address="border", border=border)
    np.testing.assert_array_equal(sample(texture, [-1, 0, 1], stream, "int"), [border, 5, 100])


@pytest.mark.gpu
def test_filtering_blends_normalized_channels(stream):
    host = np.random.default_rng(0).integers(0, 256, (2, 2, 4), "uint8")
    array, border = CudaArray.from_array(host, channels=4), (0, 0.2, 0.4, 1)
    texture = Texture(array, filter="linear", normalized_reads=True, address="border", border=border)
    expected = [*np.divide([host.mean((0, 1)), 0.75 * host[0, 0] + 0.25 * host[0, 1]], 255), border]
    found = sample(texture, [(1, 1), (0.5, 0.75), (-5, -5)], stream, "float4")
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.gpu
def test_arrays_are_sampled_where_they_lie(stream):
    host = counting((6, 32), "float16")
    x = stream.to_device(host)
    texture = Texture(x[::2, :21], filter="linear")
    x[0].fill(9)
    host[0] = 9
    np.testing.assert_array_equal(sample(texture, centres((3, 21)), stream), host[::2, :21].ravel())
    np.testing.assert_array_equal(sample(Texture(x[:1, :3]), centres((1, 3)), stream), [9] * 3)
    pairs, out = counting((50, 2), "int16"), stream.empty((50, 2), "int32")
    program()["fetch"](Texture(stream.to_device(pairs), channels=2), out, grid=1, block=50)
    np.testing.assert_array_equal(out.to_numpy(), pairs)


@pytest.mark.gpu
def test_a_graph_keeps_its_texture_and_repeats_its_copies(device, stream):
    x, out, array = stream.zeros(4, "float32"), stream.empty(4, "float32"), CudaArray(4, "float32")
    at, kernel = stream.to_device(centres((4,)), "float32"), program()["sample<float>"]
    with stream.capture() as graph:
        array.copy_from(x, stream=stream)
        kernel(Texture(array), 1, at, out, grid=1, block=4, stream=stream)
    array.close()
    device.trim()
    for value in (1, 2):
        x.fill(value)
        graph.launch()
        np.testing.assert_array_equal(out.to_numpy(), [value] * 4)


def test_textures_are_reads_and_surfaces_are_writes(device, stream, fake):
    fake.declare_reads("fetch", [0])
    array = CudaArray.from_array(counting((8,)), stream=stream)
    texture, surface = Texture(array), Surface(array)
    with device.create_stream() as other:
        program()["fetch"](texture, None, grid=1, block=1, stream=other)
        fake.clear_calls()
        array.to_array()
        assert not fake.calls()["cuStreamWaitEvent"]
        program()["twice"](surface, 1, grid=1, block=1)
        assert fake.launches()[-1].stream == stream.handle
        with other.enqueue(reads=[texture]) as handle:
            fake.access(texture.handle, 32, write=False, stream=handle)
        array.copy_from(counting((8,)))
        program()["fetch"](0, None, grid=1, block=1, reads=[texture], writes=[array], stream=other)


def test_a_closed_texture_outlasts_its_launch(stream, fake, census):
    program()["fetch"](0, None, grid=1, block=1, stream=stream)
    before = census()
    for source in (CudaArray(8, "int32", stream=stream), stream.zeros(8, "int32")):
        with source, Texture(source) as texture:
            program()["fetch"](texture, None, grid=1, block=1)
    assert fake.live()["textures"] == before["textures"] + 3
    with pytest.raises(dc.ClosedError, match="argument 1"):
        program()["fetch"](texture, None, grid=1, block=1)
    assert census() == before


def test_a_texture_stays_on_its_device_and_in_its_context(device, fake):
    texture = Texture(CudaArray(8, "int32"))
    with pytest.raises(ValueError, match="is on device 0"):
        program()["fetch"](texture, None, grid=1, block=1, stream=dc.Device(1).default_stream)
    with device.create_context() as context, pytest.raises(ValueError, match="only in the context"):
        program()["fetch"](texture, None, grid=1, block=1, stream=context.create_stream())


def test_each_rule_has_its_message(stream):
    x, floats, ints = stream.empty((8, 256), "float32"), CudaArray((4, 4), "f4"), CudaArray((4, 4), "uint8")
    for error, words, call in [
        (TypeError, "but not float64", lambda: CudaArray(4, "float64")),
        (ValueError, "pad three", lambda: CudaArray((4, 3), "uint8", channels=3)),
        (ValueError, "last axis must have that length", lambda: CudaArray((4, 3), "uint8", channels=4)),
        (ValueError, "1 to 3 axes", lambda: CudaArray((2, 2, 2, 2), "uint8")),
        (ValueError, "none of them empty", lambda: CudaArray((2, 0), "uint8")),
        (ValueError, "height of such a 2D texture is at most", lambda: CudaArray((1 << 20, 1), "uint8")),
        (ValueError, "has the shape", lambda: floats.copy_from(np.zeros((4, 5), "float32"))),
        (TypeError, "never converts", lambda: floats.copy_from(np.zeros((4, 4)))),
        (ValueError, "read-only", lambda: floats.to_array(out=x[0, :4].broadcast_to((4, 4)))),
        (TypeError, "needs a CudaArray", lambda: Surface(x)),
        (ValueError, "1D surface is at most", lambda: Surface(CudaArray(100_000, "uint8"))),
        (ValueError, "has 1 channels", lambda: Texture(floats, channels=4)),
        (ValueError, "needs normalized_coordinates", lambda: Texture(floats, address="wrap")),
        (ValueError, "address is one of", lambda: Texture(floats, address="repeat")),
        (ValueError, "has 2 axes", lambda: Texture(floats, address=["clamp"])),
        (ValueError, "filter is", lambda: Texture(floats, filter="cubic")),
        (ValueError, "has 1 channels", lambda: Texture(floats, border=(1, 2))),
        (ValueError, "does not fit in uint8", lambda: Texture(ints, border=-1)),
        (TypeError, "8 or 16 bits", lambda: Texture(floats, normalized_reads=True)),
        (TypeError, "linear filtering needs", lambda: Texture(ints, filter="linear")),
        (ValueError, "by index alone", lambda: Texture(x[0], filter="linear")),
        (ValueError, "1 or 2 axes", lambda: Texture(x.reshape(2, 4, 256))),
        (ValueError, "must be contiguous", lambda: Texture(x.T)),
        (ValueError, "start at a multiple", lambda: Texture(x[:, 1:])),
        (ValueError, "bytes apart.* not 8;", lambda: Texture(x.reshape(-1, 2))),
        (ValueError, "bytes apart.* not -1024", lambda: Texture(x[::-1])),
        (
            TypeError,
            "argument 2 .* cudaTextureObject_t",
            lambda: program()["fetch"](0, Texture(x), grid=1, block=1),
        ),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.gpu
def test_a_torch_tensor_is_sampled_after_torchs_work(stream):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(4, 8, device="cuda")
        texture = Texture(tensor)
        sample(texture, centres((4, 8)), stream)
        torch.cuda._sleep(50_000_000)
        tensor += 3
        np.testing.assert_array_equal(sample(texture, centres((4, 8)), stream), [3] * 32)
        np.testing.assert_array_equal(CudaArray.from_array(tensor.T).to_numpy(), np.full((8, 4), 3))
