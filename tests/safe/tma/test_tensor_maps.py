"""Tensor maps: their rules and ordering on any driver, and real copies on a GPU."""

import functools
import itertools
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe import tma

pytestmark = pytest.mark.any_driver

SOURCE = r"""
#include <cuda.h>
#define MAP const __grid_constant__ CUtensorMap map
#define SHARED(pointer) ((unsigned)__cvta_generic_to_shared(pointer))
__shared__ __align__(1024) unsigned char box[16384];
__shared__ unsigned long long barrier;

__device__ void expect(int nbytes) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" :: "r"(SHARED(&barrier)) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(SHARED(&barrier)), "r"(nbytes) : "memory");
}
// It gives up in the end, so that a wrong byte count fails the test instead of hanging it.
__device__ void collect(unsigned char *out, int nbytes) {
    int done = 0;
    for (int tries = 0; !done && tries < 100000; tries++)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.s32 %0,1,0,p; }"
                     : "=r"(done) : "r"(SHARED(&barrier)) : "memory");
    for (int i = 0; i < nbytes; i++) out[i] = done ? box[i] : 0xee;
}
#define LOAD(shape) \
    "cp.async.bulk.tensor." shape ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
#define OPERANDS "r"(SHARED(box)), "l"(map), "r"(SHARED(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
__device__ void load_box(const void *map, int rank, int4 at, void *out, int nbytes) {
    expect(nbytes);
    if (rank == 1) asm volatile(LOAD("1d") "[%1, {%3}], [%2];" :: OPERANDS : "memory");
    if (rank == 2) asm volatile(LOAD("2d") "[%1, {%3, %4}], [%2];" :: OPERANDS : "memory");
    if (rank == 3) asm volatile(LOAD("3d") "[%1, {%3, %4, %5}], [%2];" :: OPERANDS : "memory");
    if (rank == 4) asm volatile(LOAD("4d") "[%1, {%3, %4, %5, %6}], [%2];" :: OPERANDS : "memory");
    collect((unsigned char *)out, nbytes);
}
extern "C" __global__ void load(MAP, int rank, int4 at, void *out, int nbytes) {
    load_box(&map, rank, at, out, nbytes);
}
struct __align__(64) Own { char bytes[128]; };
extern "C" __global__ void load_own(const __grid_constant__ Own map, int rank, int4 at, void *out, int n) {
    load_box(&map, rank, at, out, n);
}
struct Loose { char bytes[128]; };
extern "C" __global__ void loose(Loose map) {}
extern "C" __global__ void load_column(MAP, int4 at, ushort2 tap, void *out, int nbytes) {
    expect(nbytes);
    asm volatile(LOAD("4d.im2col") "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                 :: "r"(SHARED(box)), "l"(&map), "r"(SHARED(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z),
                    "r"(at.w), "h"(tap.x), "h"(tap.y) : "memory");
    collect((unsigned char *)out, nbytes);
}
extern "C" __global__ void store(MAP, bool is_column, int4 at, const void *in, int nbytes) {
    for (int i = 0; i < nbytes; i++) box[i] = ((const unsigned char *)in)[i];
    asm volatile("fence.proxy.async;" ::: "memory");
    if (is_column)
        asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group"
                     "[%0, {%2, %3, %4, %5}], [%1];"
                     :: "l"(&map), "r"(SHARED(box)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w) : "memory");
    else
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];"
                     :: "l"(&map), "r"(SHARED(box)), "r"(at.x), "r"(at.y) : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}
"""
ONE = {"grid": 1, "block": 1}


@functools.cache
def program():
    return dc.compile(SOURCE)


@pytest.fixture(autouse=True)
def _needs_tensor_maps(device):
    if device.compute_capability < (9, 0):
        pytest.skip("needs compute capability 9.0")


def coordinates(at):
    return (*at[::-1], 0, 0, 0)[:4]


def load(tensor_map, at, dtype, stream, kernel="load"):
    out = stream.empty(tensor_map.box_nbytes, "uint8")
    program()[kernel](tensor_map, len(at), coordinates(at), out, len(out), stream=stream, **ONE)
    return out.to_numpy().view(dtype)


def counting(shape, dtype="float32"):
    return (np.arange(np.prod(shape)) % 2000 + 1).astype(dtype).reshape(shape)


@pytest.mark.gpu
@settings(max_examples=60)
@given(st.data())
def test_a_load_gives_numpys_slice_with_zeros_outside(data):
    stream = dc.Device(0).default_stream
    dtype = np.dtype(
        data.draw(st.sampled_from(["int8", "float16", "int16", "float32", "float64", "complex64"]))
    )
    unit, outer = 16 // dtype.itemsize, data.draw(st.integers(0, 3))

    def draw(least, most):
        return [data.draw(st.integers(least, most)) for _ in range(outer)]

    whole = counting((*draw(1, 6), 4 * unit), dtype)
    order, width = data.draw(st.permutations(range(outer))), data.draw(st.integers(1, 3 * unit))
    host, x = (a.transpose(*order, outer)[..., unit : unit + width] for a in (whole, stream.to_device(whole)))
    box, steps, at = (
        [*draw(1, 5), 2 * unit],
        [*draw(1, 3), 1],
        [*draw(-2, 3), unit * data.draw(st.integers(-1, 1))],
    )
    padded = np.pad(host, [*[(8, 8)] * outer, (64, 64)])
    starts = np.add(at, [*[8] * outer, 64])
    expected = padded[tuple(slice(a, a + n, step) for a, n, step in zip(starts, box, steps, strict=True))]
    found = load(tma.tiled(x, box, steps=steps, readonly=True), at, dtype, stream)
    np.testing.assert_array_equal(found, expected.ravel())


@pytest.mark.gpu
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_a_swizzle_shuffles_chunks_of_16_bytes(stream, swizzle):
    host = counting((16, swizzle // 4))
    tensor_map = tma.tiled(stream.to_device(host), host.shape, swizzle=swizzle, l2_promotion=128)
    chunk = np.arange(host.size // 4)
    expected = host.reshape(-1, 4)[chunk ^ (chunk // 8 % (swizzle // 16))]
    np.testing.assert_array_equal(load(tensor_map, (0, 0), "float32", stream), expected.ravel())


@pytest.mark.gpu
@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize(("channels", "swizzle"), [(4, None), (8, 32)])
def test_an_interleaved_load_takes_one_group_of_channels(stream, channels, swizzle, step):
    host = counting((2, 3, 4, 5, channels))
    box, steps = (2, 1, 3, 8, channels), (1, 1, 1, step, 1)
    tensor_map = tma.tiled(stream.to_device(host), box, steps=steps, interleaved=True, swizzle=swizzle)
    expected = np.pad(host, [(0, 0), (0, 0), (0, 1), (0, 4), (0, 0)])[:, 1, 2:, 1::step].reshape(-1, 4)
    chunk = np.arange(len(expected))
    expected = expected[chunk ^ (chunk // 8 % 2)] if swizzle else expected
    np.testing.assert_array_equal(load(tensor_map, (0, 1, 2, 1), "float32", stream), expected.ravel())


@pytest.mark.gpu
def test_nan_fill_tfloat32_broadcasts_and_a_struct_of_ones_own(stream):
    host = np.array([1, 1 + 2**-20, 3, 4], "float32")
    x = stream.to_device(host)
    found = load(tma.tiled(x, 8, fill="nan"), (0,), "float32", stream, "load_own")
    np.testing.assert_array_equal(found, [*host, *[np.nan] * 4])
    np.testing.assert_array_equal(
        load(tma.tiled(x, 4, float_mode="tfloat32"), (0,), "f4", stream), [1, 1, 3, 4]
    )
    repeated = tma.tiled(x.broadcast_to((3, 4)), (3, 4))
    assert repeated.is_readonly
    np.testing.assert_array_equal(load(repeated, (0, 0), "float32", stream), np.tile(host, 3))


@pytest.mark.gpu
def test_a_store_stays_inside_the_view(stream):
    x, tile = stream.zeros((10, 32), "float32"), counting((8, 16))
    tensor_map = tma.tiled(x[1:7, 4:16], (8, 16))
    program()["store"](tensor_map, False, coordinates((2, 4)), stream.to_device(tile), tile.nbytes, **ONE)
    expected = np.zeros((10, 32), "float32")
    expected[3:7, 8:16] = tile[:4, :8]
    np.testing.assert_array_equal(x.to_numpy(), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("steps", [(1, 1), (2, 1), (1, 3)])
def test_im2col_loads_the_pixels_under_each_tap_of_a_filter(stream, steps):
    host, (pad_h, pad_w), (taps_h, taps_w) = counting((2, 5, 7, 8)), (1, 2), (3, 4)
    padded = np.pad(host, [(0, 0), (pad_h, pad_h), (pad_w, pad_w), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (taps_h, taps_w), axis=(1, 2))
    columns = windows[:, :: steps[0], :: steps[1], 4:].reshape(-1, 4, taps_h, taps_w)
    lower, upper = (-pad_h, -pad_w), (pad_h - taps_h + 1, pad_w - taps_w + 1)
    tensor_map = tma.im2col(
        stream.to_device(host), channels=4, pixels=len(columns), lower=lower, upper=upper, steps=steps
    )
    out = stream.empty((len(columns), 4), "float32")
    for h, w in itertools.product(range(taps_h), range(taps_w)):
        program()["load_column"](
            tensor_map, coordinates((0, *lower, 4)), (w, h), out, tensor_map.box_nbytes, **ONE
        )
        np.testing.assert_array_equal(out.to_numpy(), columns[:, :, h, w])


@pytest.mark.gpu
def test_im2col_stores_a_run_of_pixels(stream):
    x, column = stream.zeros((2, 3, 5, 8), "float32"), counting((12, 4))
    tensor_map = tma.im2col(x, channels=4, pixels=12)
    program()["store"](
        tensor_map, True, coordinates((0, 1, 2, 4)), stream.to_device(column), column.nbytes, **ONE
    )
    expected = np.zeros((30, 8), "float32")
    expected[7:19, 4:] = column
    np.testing.assert_array_equal(x.to_numpy().reshape(30, 8), expected)


def test_axes_reach_the_driver_last_first(stream, fake):
    x = stream.empty((3, 5, 16), "float32")[1:, :, 4:12]
    tensor_map = tma.tiled(x, (2, 3, 4), steps=(1, 2, 1))
    program()["load"](tensor_map, 3, (0, 0, 0, 0), None, 0, **ONE)
    launch = fake.launches()[-1]
    assert launch.arguments[0] == bytes(tensor_map) and launch.stream == stream.handle
    assert struct.unpack_from("6Q", bytes(tensor_map)) == (x.ptr, 8, 5, 2, 64, 320)
    assert tensor_map.box_nbytes == 2 * 2 * 4 * 4


@pytest.mark.parametrize("readonly", [False, True])
def test_a_launch_is_a_write_unless_the_map_is_read_only(device, stream, fake, readonly):
    x = stream.zeros(64, "float32")
    ptr, tensor_map = x.ptr, tma.tiled(x, 4, readonly=readonly)
    with device.create_stream() as other:
        program()["load"](tensor_map, 1, (0, 0, 0, 0), None, 0, stream=other, **ONE)
        fake.access(ptr, 256, write=not readonly, stream=other.handle)
        fake.clear_calls()
        x.copy()
        assert fake.calls()["cuStreamWaitEvent"] == (0 if readonly else 1)
        x.close()
        with other.enqueue(writes=[tensor_map]) as handle:
            fake.access(ptr, 256, write=True, stream=handle)
        tensor_map.close()
    device.trim()


def test_each_rule_has_its_message(stream):
    x, images = stream.empty((64, 256), "float32"), stream.empty((2, 4, 4, 8), "float32")
    tiled, im2col = tma.tiled, functools.partial(tma.im2col, channels=4, pixels=4)
    woven = functools.partial(tiled, interleaved=True, swizzle=32)
    for error, words, call in [
        (ValueError, "16 or 32 bytes of channels", lambda: woven(images[..., :6], (1, 1, 4, 6))),
        (ValueError, "last two axes must be contiguous", lambda: woven(images[..., :4], (1, 1, 4, 4))),
        (ValueError, "takes 1 group", lambda: woven(images, (1, 2, 4, 8))),
        (ValueError, "width must be a multiple of 4", lambda: woven(images, (1, 1, 2, 8))),
        (ValueError, "needs swizzle=32", lambda: woven(images, (1, 1, 4, 8), swizzle=None)),
        (TypeError, "not a GPU array", lambda: tiled(np.zeros(4), 4)),
        (ValueError, "1 to 5 axes, not 6", lambda: tiled(x.reshape(2, 2, 2, 2, 4, 256), [4] * 6)),
        (ValueError, "3 to 5 axes, not 2", lambda: im2col(x)),
        (ValueError, r"1 to 2\*\*31", lambda: tiled(x[:0], (4, 4))),
        (
            ValueError,
            "would fill 262,144",
            lambda: tiled(x.broadcast_to((8, *x.shape)), (8, 256, 4), swizzle=128),
        ),
        (ValueError, r"1 to 2\*\*31", lambda: tiled(x[0].broadcast_to((2**31 + 1, 256)), (4, 4))),
        (ValueError, "last axis must be contiguous", lambda: tiled(x.T, (4, 4))),
        (ValueError, "start at a multiple of 16", lambda: tiled(x[:, 1:], (4, 4))),
        (ValueError, "stride of axis 0 .* not 8;", lambda: tiled(x.reshape(-1, 2), (4, 4))),
        (ValueError, "stride of axis 0 .* not -1024", lambda: tiled(x[::-1], (4, 4))),
        (TypeError, "1, 2, 4 or 8 bytes", lambda: tiled(x.view("complex128"), (4, 4))),
        (ValueError, "box needs 2 integers", lambda: tiled(x, 4)),
        (TypeError, "box takes integers", lambda: tiled(x, (4.0, 4))),
        (ValueError, "box must lie between 1 and 256", lambda: tiled(x, (257, 4))),
        (ValueError, "row of the box must be a multiple of 16", lambda: tiled(x, (4, 3))),
        (ValueError, "row of the box must be a multiple of 16", lambda: im2col(images, channels=3)),
        (ValueError, "past the end of each row", lambda: tiled(x[:, :9], (4, 4))),
        (ValueError, "past the end of each row", lambda: im2col(images[..., :5])),
        (ValueError, "of shared memory", lambda: tiled(x, (256, 256))),
        (ValueError, "steps must lie between 1 and 8", lambda: tiled(x, (4, 4), steps=(9, 1))),
        (ValueError, "last axis must be 1", lambda: tiled(x, (4, 4), steps=(1, 2))),
        (ValueError, "swizzle is one of", lambda: tiled(x, (4, 4), swizzle=16)),
        (ValueError, "swizzle=32, .* not 64", lambda: tiled(x, (4, 16), swizzle=32)),
        (ValueError, "l2_promotion is one of", lambda: tiled(x, (4, 4), l2_promotion=32)),
        (TypeError, "fill='nan' needs", lambda: tiled(x.view("int32"), (4, 4), fill="nan")),
        (TypeError, "needs an array of float32", lambda: tiled(x.view("i4"), (4, 4), float_mode="tfloat32")),
        (ValueError, "lower must lie between -128 and 127", lambda: im2col(images, lower=(-129, 0))),
        (ValueError, "upper must lie between -16 and 15", lambda: im2col(images[None], upper=(0, 16, 0))),
        (ValueError, "leave no pixel", lambda: im2col(images, lower=(2, 0), upper=(-2, 0))),
        (ValueError, "channels must lie between 1 and 256", lambda: im2col(images, channels=260)),
        (ValueError, "pixels must lie between 1 and 1024", lambda: im2col(images, pixels=1025)),
        (
            TypeError,
            "argument 1 .* aligned to at least 64",
            lambda: program()["loose"](tiled(x, (4, 4)), **ONE),
        ),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.stand_in
@pytest.mark.parametrize(("major", "expected"), [(9, "1 1"), (10, "0 1"), (12, "0 1"), (13, "1 1")])
def test_bit_85_is_cleared_for_small_arrays_on_blackwell(python, major, expected):
    code = """
        import dynacuda as dc
        from dynacuda.safe import tma
        from dynacuda.sys import driver
        def encode(struct, *arguments):
            struct.opaque[1] = 2**64 - 1
        x = dc.Device(0).default_stream.empty(128 << 10, "uint8")
        driver.checked.cuTensorMapEncodeTiled = encode
        print(*(int.from_bytes(bytes(tma.tiled(view, 16)), "little") >> 85 & 1 for view in (x[16:], x)))
    """
    result = python(code, env={"TEST_DRIVER_ATTRIBUTES": f"COMPUTE_CAPABILITY_MAJOR={major}"})
    assert result.stdout.strip() == expected, result.stderr


def test_what_the_rules_just_allow_the_driver_accepts(stream):
    x = stream.empty((2, 2, 2, 2, 256), "float32")
    assert tma.tiled(x, (1, 1, 1, 227, 256)).box_nbytes == 227 * 1024
    assert tma.tiled(x[:1, :1, :1, :1, :4], (256, 1, 1, 1, 4), steps=(8, 8, 8, 8, 1)).box_nbytes == 512
    assert tma.im2col(x, channels=4, pixels=1024, lower=[-16] * 3, upper=[15] * 3).box_nbytes == 16384
    assert tma.im2col(x[0, 0], channels=256, pixels=1, lower=[-32768], upper=[32767]).box_nbytes == 1024
