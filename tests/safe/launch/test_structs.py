"""Structs, field by field. Each launch is made twice, since the second takes the fast path."""

import collections
import ctypes
import functools
import gc
import random
import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe._launch._arguments import arrays_in, converter
from dynacuda.safe._launch._structs import Members

pytestmark = pytest.mark.any_driver

SOURCE = """
struct Options { int count; float rate; };
struct Probe { double time; int id; float2 at; double gain; };
struct Empty {};
struct Base { short tag; };
enum class Mode : unsigned char { off, on };
struct All : Base, Empty {
    Mode mode; Options inner[2]; int grid[2][2]; unsigned low : 3; int high : 7;
    union { int whole; float real; }; char name[4]; Empty nothing; bool flag; All *next;
};
struct __attribute__((packed)) Tight { char c; int n; };
struct Axpy { float *y; const float *x; float a; int n; };
struct Rows { Axpy rows[2]; };
template <class T> __global__ void echo(T value, unsigned char *out) { memcpy(out, &value, sizeof value); }
__global__ void axpy(Axpy s) { if (threadIdx.x < s.n) s.y[threadIdx.x] += s.a * s.x[threadIdx.x]; }
__global__ void rows(Rows r) {}
__global__ void many(const Options *p) {}
typedef float (*Op)(float);
__device__ float twice(float x) { return 2 * x; }
__device__ Op twice_address = twice;
__global__ void apply(Op op, float *out) { *out = op(4); }
__global__ void move(float3 *p) {}
namespace cuda { template <class T, int> struct atomic { T value; }; }
__global__ void count(cuda::atomic<int, 1> *n) {}
__global__ void corner(const float *a, int pitch, float4 *out) { out->x = a[pitch + 1]; }
"""
ALL = {
    "tag": -2, "mode": 1, "inner": [(1, 2.5), {"rate": 4.5, "count": 3}], "grid": [[5, 6], [7, 8]],
    "low": 5, "high": -3, "real": 1.5, "name": b"ab", "flag": True, "next": None,
}  # fmt: skip
ONE = {"grid": 1, "block": 1}


@functools.cache
def program():
    names = ["Options", "Probe", "Empty", "All", "Tight", "float3"]
    return dc.compile(SOURCE, instantiate=[f"echo<{name}>" for name in names])


def ctype(name):
    return program()[f"echo<{name}>"].signature.parameters[0].type


@pytest.fixture
def echo(stream, is_real, request):
    def run(name, value):
        seen, out = set(), stream.zeros(ctype(name).size, "uint8")
        for _ in range(2):
            program()[f"echo<{name}>"](value, out, **ONE)
            launches = () if is_real else request.getfixturevalue("fake").launches()
            seen.add(out.to_numpy().tobytes() if is_real else launches[-1].arguments[0])
        (data,) = seen
        return data

    return run


def test_fields_have_the_compilers_names_and_places():
    found = [(each.name, each.offset, each.shape, each.bits) for each in ctype("All").fields]
    assert found == [
        ("tag", 0, (), None), ("mode", 2, (), None), ("inner", 4, (2,), None), ("grid", 20, (2, 2), None),
        ("low", 36, (), (0, 3)), ("high", 36, (), (3, 7)), ("whole", 40, (), None), ("real", 40, (), None),
        ("name", 44, (4,), None), ("nothing", 48, (), None), ("flag", 49, (), None), ("next", 56, (), None),
    ]  # fmt: skip
    assert [each.offset for each in ctype("Tight").fields] == [0, 1]


def test_a_dict_fills_every_kind_of_member(echo):
    data = echo("All", ALL)
    bits = 5 | (-3 % 128) << 3
    assert struct.unpack("<hBxifif4iHxxf4sx?6xQ", data) == (
        *(-2, 1, 1, 2.5, 3, 4.5, 5, 6, 7, 8, bits, 1.5, b"ab\0\0", True, 0),
    )
    record = np.frombuffer(data, ctype("All").numpy_dtype)[0]
    assert (record["inner"]["rate"].tolist(), record["grid"].tolist()) == ([2.5, 4.5], [[5, 6], [7, 8]])
    assert converter(ctype("All"))(record)[0][:36] == data[:36]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow], max_examples=25)
@given(st.integers(-(2**31), 2**31 - 1), st.floats(width=32, allow_nan=False))
def test_every_spelling_of_a_struct_gives_the_same_bytes(echo, count, rate):
    class Options(ctypes.Structure):
        _fields_ = (("count", ctypes.c_int), ("rate", ctypes.c_float))

    expected = struct.pack("if", count, rate)
    for value in [
        {"rate": rate, "count": count},
        (count, rate),
        [count, rate],
        collections.namedtuple("Swapped", "rate count")(rate, count),
        np.array((count, rate), "i4,f4"),
        np.array((count, rate), ctype("Options").numpy_dtype),
        Options(count, rate),
        expected,
    ]:
        assert echo("Options", value) == expected


def test_vector_members_packed_and_empty_structs(echo):
    assert struct.unpack("<di4xffd", echo("Probe", (1.0, 2, (3, 4), 5.0))) == (1, 2, 3, 4, 5)
    assert echo("Tight", {"c": 1, "n": 2}) == struct.pack("<bi", 1, 2)
    assert [len(echo("Empty", value)) for value in ((), {}, b"\0")] == [1, 1, 1]
    for value in (np.array((1, 2, 3), "f4,f4,f4"), {"z": 3, "y": 2, "x": 1}):
        assert echo("float3", value) == struct.pack("3f", 1, 2, 3)


def structure(*fields, base=ctypes.Structure):
    return type("Given", (base,), {"_fields_": fields})()


@pytest.mark.parametrize(
    ("name", "value", "error", "words"),
    [
        ("Options", {"count": 1}, TypeError, "'rate' of Options is missing"),
        ("Options", {"count": 1, "rat": 2.0}, TypeError, "no field 'rat'; it has count, rate"),
        ("Options", {"count": 1, "rate": 2.0, "more": 3}, TypeError, "no field 'more'"),
        ("Options", {"count": 1.0, "rate": 2.0}, TypeError, "field 'count': expected an integer"),
        ("Options", {"count": 2**31, "rate": 2.0}, ValueError, "field 'count'.*out of range"),
        ("Options", (1, 2.0, 3), TypeError, r"2 fields \(count, rate\)"),
        ("Options", 1, TypeError, r"a dict or a tuple of its fields \(count, rate\)"),
        ("Options", np.zeros((), [("rate", "f4"), ("count", "i4")]), TypeError, "'rate' is at offset 0"),
        ("Options", np.zeros((), "f4,f4"), TypeError, "'f0' is float32.*'count', int32"),
        ("Options", np.zeros((), "u4,f4"), TypeError, "'f0' is uint32"),
        ("Options", np.zeros((), "i4,>f4"), TypeError, "'f1' is big-endian"),
        (
            "Options",
            np.zeros((), {"names": ["count"], "formats": ["i4"], "itemsize": 8}),
            TypeError,
            "'rate'",
        ),
        ("Options", structure(("count", ctypes.c_int), ("rate", ctypes.c_int)), TypeError, "'rate' is int32"),
        (
            "Options",
            structure(("count", ctypes.c_int), ("rate", ctypes.c_float), base=ctypes.BigEndianStructure),
            TypeError,
            "'count' is big-endian",
        ),
        (
            "Probe",
            np.zeros(
                (), np.dtype([("time", "f8"), ("id", "i4"), ("at", "f4", 2), ("gain", "f8")], align=True)
            ),
            TypeError,
            "'at' is at offset 12, but in Probe at 16.*numpy_dtype",
        ),
        ("float3", np.zeros((), [("y", "f4"), ("x", "f4"), ("z", "f4")]), TypeError, "'y' is at offset 0"),
        ("All", {**ALL, "whole": 1}, TypeError, "share memory"),
        ("All", {**ALL, "low": 8}, ValueError, r"'low'.*\(0 to 7\)"),
        ("All", {**ALL, "high": 64}, ValueError, r"'high'.*\(-64 to 63\)"),
        ("All", {**ALL, "name": b"abcde"}, ValueError, "'name'.*do not fit"),
        ("All", {**ALL, "grid": [[1, 2], [3]]}, TypeError, r"'grid\[1\]' is an array of 2"),
        ("All", {**ALL, "inner": [(1, 2), (1, "")]}, TypeError, r"'inner\[1\]': field 'rate'"),
        ("All", {**ALL, "next": 4096}, TypeError, "'next'.*never a pointer"),
    ],
)
def test_a_value_that_disagrees_is_refused_with_the_fields_name(echo, name, value, error, words):
    for good in ({"count": 1, "rate": 2.0}, (1, 2.0)):
        echo("Options", good)
    with pytest.raises(error, match=f"argument 1 .*{words}"):
        echo(name, value)


def test_an_array_in_a_field_is_checked_like_any_other(stream, is_real):
    x, y = stream.to_device(np.ones(4, "f4")), stream.zeros(4, "f4")
    good = {"y": y, "x": x, "a": 2.0, "n": 4}
    for _ in range(3):
        program()["axpy"](good, grid=1, block=4)
    for change, error, words in [
        ({"x": stream.zeros(4, "f8")}, TypeError, "'x'.*float32, got float64"),
        ({"y": y[::2]}, ValueError, "'y'.*not contiguous.*strided"),
        ({"y": y.broadcast_to(4)}, ValueError, "'y'.*read-only"),
    ]:
        with pytest.raises(error, match=words):
            program()["axpy"]({**good, **change}, grid=1, block=4)
    assert y.to_numpy().tolist() == [6 * is_real] * 4


def test_an_array_in_a_field_is_ordered_and_kept_alive(device, stream, is_real):
    y = stream.zeros(4, "f4")
    with device.create_stream() as other:
        for _ in range(3):
            x = stream.to_device(np.ones(4, "f4"))
            program()["axpy"]((y, x, 1.0, 4), grid=1, block=4, stream=other)
            x.close()
            stream.empty(4, "f4").fill(9)
        bound = program()["axpy"].bind((y, stream.to_device(np.ones(4, "f4")), 1.0, 4), grid=1, block=4)
        gc.collect()
        stream.empty(4, "f4").fill(9)
        bound()
    assert y.to_numpy().tolist() == [4 * is_real] * 4


def test_a_dict_takes_the_fast_path_on_its_first_arrays_stream(fake, device, stream, monkeypatch):
    with device.create_stream() as other:
        x, y = other.zeros(4, "f4"), stream.zeros(4, "f4")
        for a in (1.0, 2.0):
            program()["axpy"]({"y": y, "x": x, "a": a, "n": 4}, grid=1, block=4)
            monkeypatch.setattr("dynacuda.safe._launch._by_value.ByValue._fill", None)
            last = fake.launches()[-1]
            assert (last.stream, last.arguments[0]) == (
                stream.handle,
                struct.pack("QQfi", y.ptr, x.ptr, a, 4),
            )


def test_the_arrays_of_a_nested_struct_can_be_listed(stream):
    x, y = stream.zeros(4, "f4"), stream.zeros(8, "f4")
    value = {"rows": [(dc.strided(y[::2]), None, 1, 1), (y, x, 1, 1)]}
    held = arrays_in(program()["rows"].signature.parameters[0].type, value)
    assert [(each.offset, each.path, each.span and each.span.ptr, each.is_written) for each in held] == [
        (0, ".rows[0].y", y.ptr, True),
        (8, ".rows[0].x", None, False),
        (24, ".rows[1].y", y.ptr, True),
        (32, ".rows[1].x", x.ptr, False),
    ]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [("many", "i4,f4", "f4,i4"), ("move", "f4,f4,f4", "f4,i4,f4"), ("count", "i4", "f4")],
)
def test_arrays_of_structs_vectors_and_atomics(stream, name, good, bad):
    wrong = stream.zeros(2, bad)
    for array in (stream.zeros(2, good), dc.reinterpret(wrong)) * 2:
        program()[name](array, **ONE)
    with pytest.raises(TypeError, match="reinterpret"):
        program()[name](wrong, **ONE)


def test_strided_and_reinterpret_each_waive_one_check(stream, is_real):
    a, out = stream.to_device(np.arange(16, dtype="f4").reshape(4, 4)), stream.zeros(8, "f4")
    view, corner = a[1:, 1:3], program()["corner"]
    for given_ in (dc.strided(view), dc.reinterpret(dc.strided(a.view("i4")[1:, 1:3]))):
        corner(given_, 4, out, **ONE)
        assert out.to_numpy()[0] == 10 * is_real
    for first, last, error, words in [
        (view, out, ValueError, "strided"),
        (dc.reinterpret(view), out, ValueError, "strided"),
        (dc.strided(a.view("i4")), out, TypeError, "reinterpret"),
        (a, dc.reinterpret(out[1:]), ValueError, "multiple of 16"),
        (a, dc.strided(out[:1].broadcast_to(4)), ValueError, "read-only"),
        (dc.strided(np.ones(4, "f4")), out, TypeError, "to_device"),
    ]:
        with pytest.raises(error, match=words):
            corner(first, 4, last, **ONE)


def test_a_function_pointer_takes_an_address_and_no_array(stream, is_real):
    out = stream.zeros(1, "f4")
    address = program().get_global("twice_address", "uint64").to_numpy()[0]
    for value in (address, int(address)):
        program()["apply"](value, out, **ONE)
    assert out.to_numpy()[0] == 8 * is_real
    with pytest.raises(TypeError, match="get_global"):
        program()["apply"](out, out, **ONE)


def test_char_pointers_take_both_signs_where_char_is_unsigned(stream):
    unsigned = dc.CType("char *", "pointer", 8, 8, target=dc.CType("char", "scalar", 1, 1, "uint8"))
    for dtype in ("int8", "uint8", "S1"):
        array = stream.zeros(1, dtype)
        assert converter(unsigned)(array)[0] == struct.pack("Q", array.ptr)


def random_structs(random, count):
    """Their source, with a kernel for each."""
    types = ["char", "bool", "short", "unsigned", "double", "float3", "uchar2", "double2", "const int *"]
    source, names = "", []
    for number in range(count):
        members = "".join(
            f"{random.choice(types + names[:4])} m{n}{random.choice(['', '', '[1]', '[3]', '[2][2]'])}; "
            for n in range(random.randint(1, 4))
        )
        names.append(name := f"S{number}")
        source += f"{random.choice(['struct', 'struct', 'union'])} {name} {{ {members}}};\n"
        source += f"__global__ void k{number}(const {name} *p) {{}}\n"
    return source


def test_every_struct_takes_its_own_dtype_and_numbers_arrive_in_place():
    def value_of(ctype, record, shape=()):
        if shape:
            return [value_of(ctype, row, shape[1:]) for row in record]
        if ctype.kind != "struct":
            return None if ctype.kind == "pointer" else record.tolist()
        return tuple(value_of(f.type, record[f.name], f.shape) for f in Members(ctype).positional)

    def fill(ctype, records):
        for field in Members(ctype).positional:
            if field.type.kind == "struct":
                fill(field.type, records[field.name])
            elif field.type.kind != "pointer":
                records[field.name] = np.arange(1, records[field.name].size + 1).reshape(
                    records[field.name].shape
                )

    structs = dc.compile(random_structs(random.Random(1), 40), arch="compute_75")
    for name in structs:
        target = structs[name].signature.parameters[0].type.target
        fill(target, records := np.zeros(1, target.numpy_dtype))
        convert = converter(target)
        assert convert(records)[0] == convert(value_of(target, records[0]))[0] == records.tobytes()
