"""Typed launches. Each refusal is tried with the fast path already open, which must not let it through."""

import ctypes
import functools
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dynacuda as dc

pytestmark = pytest.mark.any_driver

SCALARS = {
    "bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "int": "int32",
    "unsigned": "uint32",
    "long long": "int64",
    "unsigned long long": "uint64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}
PARTICLE = np.dtype([("mass", "f4"), ("charge", "f8")], align=True)
SOURCE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
struct Particle { float mass; double charge; };
struct Pair { double value; };
template <class T> __global__ void echo(T value, T *out) { *out = value; }
__global__ void wide(const float4 *x, float4 *y) { *y = *x; }
__global__ void anything(void *p, const char *text) {}
__global__ void optional(const float *x, const float *bias, float *y) { *y = *x + (bias ? *bias : 0); }
__global__ void indirect(float **rows, float value) { *rows[0] = value; }
"""


@functools.cache
def program():
    types = [*SCALARS, "float3", "double2", "Particle", "Pair"]
    return dc.compile(SOURCE, instantiate=[f"echo<{name}>" for name in types])


@pytest.fixture
def echo(stream, is_real, request):
    """The bytes that a kernel receives for a value, the same from the slow path and the fast one."""

    def run(c_type, value, out):
        seen = set()
        for launch in (program()[f"echo<{c_type}>"],) * 2:
            launch(value, out, grid=1, block=1)
            seen.add(
                out.to_numpy().tobytes()
                if is_real
                else request.getfixturevalue("fake").launches()[-1].arguments[0]
            )
        (data,) = seen
        return data

    return run


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow], max_examples=150)
@given(st.sampled_from(sorted(SCALARS)), st.data())
def test_a_python_number_arrives_as_the_declared_type(stream, echo, c_type, data):
    out = stream.zeros(1, SCALARS[c_type])
    if out.dtype.kind in "iu":
        value = data.draw(st.integers(int(np.iinfo(out.dtype).min), int(np.iinfo(out.dtype).max)))
    elif out.dtype.kind == "b":
        value = data.draw(st.booleans())
    else:
        value = data.draw(st.floats(-60000, 60000, width=32) | st.integers(-100, 100))
    assert echo(c_type, value, out) == np.array(value, out.dtype).tobytes()


@pytest.mark.parametrize("value", [2, 2.0, np.float64(2), np.int8(2), ml_dtypes.bfloat16(2)])
def test_any_real_number_is_a_float(stream, echo, value):
    assert echo("float", value, stream.zeros(1, "float32")) == struct.pack("f", 2.0)


@pytest.mark.parametrize(
    ("c_type", "value", "error", "words"),
    [
        ("int", 2**31, ValueError, "out of range"),
        ("int", -(2**31) - 1, ValueError, "out of range"),
        ("unsigned", -1, ValueError, "out of range"),
        ("unsigned long long", 2**64, ValueError, "out of range"),
        ("int", 2.0, TypeError, "expected an integer, got float"),
        ("int", None, TypeError, "expected an integer"),
        ("bool", 2, ValueError, "out of range"),
        ("bool", "yes", TypeError, "expected an integer"),
        ("float", 1e39, ValueError, "out of range"),
        ("double", 10**400, ValueError, "out of range"),
        ("__half", 1e6, ValueError, "out of range"),
        ("__nv_bfloat16", 1e39, ValueError, "out of range"),
        ("float", 1j, TypeError, "real number"),
        ("float", np.complex64(1), TypeError, "real number"),
        ("float", "1", TypeError, "real number"),
        ("float", np.ones(1), TypeError, "real number"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(stream, echo, c_type, value, error, words):
    out = stream.zeros(1, SCALARS[c_type])
    echo(c_type, True if c_type == "bool" else 1, out)
    with pytest.raises(error, match=rf"argument 1 of echo.*: .*{words}"):
        program()[f"echo<{c_type}>"](value, out, grid=1, block=1)


def test_vectors_and_structs_pass_by_value(stream, echo):
    class Particle(ctypes.Structure):
        _fields_ = (("mass", ctypes.c_float), ("charge", ctypes.c_double))

    assert echo("float3", (1, 2, 3.5), stream.zeros(3, "f4")) == struct.pack("3f", 1, 2, 3.5)
    assert echo("double2", 1 + 2j, stream.zeros(1, "complex128")) == struct.pack("2d", 1, 2)
    for value in (np.array((1.5, -2), PARTICLE), np.array((1.5, -2), PARTICLE)[()], Particle(1.5, -2)):
        assert struct.unpack("fd", echo("Particle", value, stream.zeros(1, PARTICLE))) == (1.5, -2)


def test_structs_and_vectors_take_the_fast_path_too(fake, stream):
    out = stream.zeros(1, PARTICLE)
    for mass in (1, 2):
        fake.clear_calls()
        program()["echo<Particle>"](np.array((mass, 5), PARTICLE), out, total_threads=(9, 2), block=(4, 2))
    assert fake.call_log() == ["cuLaunchKernelEx"]
    last = fake.launches()[-1]
    assert (struct.unpack("fd", last.arguments[0]), last.grid) == ((2, 5), (3, 1, 1))
    with pytest.raises(TypeError, match=r"16 bytes, but .* has 15"):
        program()["echo<Particle>"](bytes(15), out, grid=1, block=1)


def test_a_struct_of_another_size_or_alignment_is_refused(stream):
    kernel, out = program()["echo<Particle>"], stream.zeros(1, PARTICLE)
    with pytest.raises(TypeError, match=r"16 bytes, but .* has 12.*align=True"):
        kernel(np.zeros((), [("mass", "f4"), ("charge", "f8")]), out, grid=1, block=1)
    with pytest.raises(TypeError, match=r"argument 2.*structured dtype"):
        kernel(np.zeros((), PARTICLE), stream.zeros(2, "f8"), grid=1, block=1)
    with pytest.raises(TypeError, match="'f0' is float32"):
        program()["echo<Pair>"](np.zeros((), "f4,f4"), stream.zeros(1, "V8"), grid=1, block=1)
    with pytest.raises(TypeError, match="tuple of 3 numbers, got tuple of length 2"):
        program()["echo<float3>"]((1, 2), stream.zeros(3, "f4"), grid=1, block=1)


def test_a_wrong_array_is_refused_and_nothing_runs(stream, saxpy, is_real, request):
    x, y = stream.to_device(np.ones(8, "f4")), stream.zeros(8, "f4")
    closed = stream.zeros(8, "f4")
    closed.close()
    for _ in range(2):
        saxpy(1.0, x, y, 8, grid=1, block=8)
    for arguments, error, words in [
        (
            (1, stream.zeros(8, "f8"), y, 8),
            TypeError,
            r"2 of saxpy \(const float \*x\).*float32, got float64",
        ),
        ((1, x, y[::2], 4), ValueError, r"3 of saxpy \(float \*y\).*not contiguous"),
        ((1, x, y.broadcast_to(8), 8), ValueError, "argument 3.*read-only"),
        ((1, np.ones(8, "f4"), y, 8), TypeError, "argument 2.*to_device"),
        ((1, x.ptr, y, 8), TypeError, "argument 2.*never a pointer"),
        ((x, x, y, 8), TypeError, r"1 of saxpy \(float a\).*got Array"),
        ((1, x, y, y), TypeError, r"4 of saxpy \(int n\).*got Array"),
        ((1, x, y), TypeError, r"takes 4 arguments, but 3 .* 4 \(int n\) is missing"),
        ((1, x, y, 8, 8), TypeError, "takes 4 arguments, but 5"),
        ((1, closed, y, 8), dc.ClosedError, "argument 2.*Array is closed"),
    ]:
        for launch in (saxpy, saxpy.bind):
            with pytest.raises(error, match=words):
                launch(*arguments, grid=1, block=8, stream=stream)
    if is_real:
        assert y.to_numpy().tolist() == [2] * 8
    else:
        assert len(request.getfixturevalue("fake").launches()) == 2


def test_a_read_only_array_suits_a_const_pointer(stream, saxpy, is_real):
    y = stream.zeros(4, "f4")
    saxpy(2, stream.to_device(np.ones(4, "f4")).broadcast_to(4), y, 4, total_threads=4)
    assert y.to_numpy().tolist() == [2 * is_real] * 4


def test_a_vector_pointer_needs_alignment(stream):
    x, y = stream.zeros(12, "f4"), stream.zeros(4, "f4")
    for _ in range(2):
        program()["wide"](x[4:], y, grid=1, block=1)
    with pytest.raises(ValueError, match=r"argument 1.*multiple of 16"):
        program()["wide"](x[1:], y, grid=1, block=1)


def test_void_takes_any_dtype_and_char_any_bytes(stream):
    kernel = program()["anything"]
    for dtype, text in [("f8", "int8"), (PARTICLE, "uint8"), ("bool", "S1")] * 2:
        kernel(stream.zeros(2, dtype), stream.zeros(2, text), grid=1, block=1)
    with pytest.raises(TypeError, match="int8, got float64"):
        kernel(stream.zeros(2, "f8"), stream.zeros(2, "f8"), grid=1, block=1)
    with pytest.raises(ValueError, match="read-only"):
        kernel(stream.zeros(2, "f8").broadcast_to(2), None, grid=1, block=1)


@pytest.mark.gpu
def test_none_is_a_null_pointer(stream):
    x, y = stream.to_device([1], "f4"), stream.zeros(1, "f4")
    for bias, expected in [(None, 1), (x, 2)] * 3:
        program()["optional"](x, bias, y, grid=1, block=1)
        assert y.to_numpy()[0] == expected


def test_memory_behind_a_pointer_table_is_declared(device, stream, is_real, request):
    row = stream.zeros(1, "f4")
    with device.create_stream() as other:
        table = other.to_device([row.ptr], "uint64")
        program()["indirect"](table, 5, grid=1, block=1, writes=[row])
        if not is_real:
            request.getfixturevalue("fake").access(row.ptr, 4, write=True, stream=other.handle)
    assert row.to_numpy()[0] == 5 * is_real
    with pytest.raises(TypeError, match="list of arrays"):
        program()["indirect"](table, 5, grid=1, block=1, writes=row)


@pytest.mark.stand_in
def test_an_array_of_another_device_is_refused_until_peers_are_enabled(python):
    result = python("""
        import pytest, dynacuda as dc
        from tests.safe import kernels
        near, far = dc.devices()
        x, y = far.default_stream.zeros(4, "int32"), near.default_stream.zeros(4, "int32")
        y.copy_from(x)
        x.copy_from(y, stream=near.default_stream)
        kernels.add(y, y)
        for _ in range(2):
            with pytest.raises(ValueError, match="argument 1 .* on device 1, but the stream is on device 0"):
                kernels.add(x, y, stream=near.default_stream)
        near.enable_peer_access(far)
        kernels.add(x, y, stream=near.default_stream)
    """)
    assert (result.returncode, result.stderr) == (0, "")
