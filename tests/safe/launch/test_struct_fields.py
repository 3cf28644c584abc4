"""Fields whose name or type could be mistaken for another's. Launches repeat, to reach the fast path."""

import collections
import ctypes
import functools
import pickle
import struct
import sys
import warnings

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._launch._arguments import converter
from tests.safe.compiler.backends import require_nvcc

pytestmark = pytest.mark.any_driver

SOURCE = """
#include <array>
#include <cuda/std/complex>
struct Conv { int size, pad, stride, dilation; };
struct Marked { int size, _pad, stride; };
struct Last { int size, stride, padding; };
struct Body { float3 at; float pad1; float3 speed; float pad2; };
struct Filled { int n; char pad[4]; };
struct Shape { int rows, cols; };

namespace my {
struct int2 { float x, y; };
struct float2 { float y, x; };
struct dim3 { unsigned long long x, y, z; };
struct short2 { short x, y; };
struct int1 { const int1 *next; };
template <class T> struct complex { T im, re; };
template <class T> struct atomic { float value; };
}
template <class T> struct complex { T re, im; };
struct Namesakes {
    my::int2 a; my::float2 b; my::dim3 c; my::complex<float> d; my::atomic<int> e; my::int1 f;
};
struct Waves { complex<float> own; cuda::std::complex<float> standard; int2 size; };

enum class Signed : signed char { a };
enum class Unsigned : unsigned { a };
namespace my { enum Wide : unsigned long long { all = ~0ull }; }
enum Plain { plain };
typedef enum : short { aliased } Aliased;
class Enums {
    enum class Private : short { a };
public:
    Signed s; Unsigned u; my::Wide w; Plain p; Aliased a; Private hidden; enum : signed char { x } unnamed;
};

typedef std::array<int, 3> Three;
typedef std::array<int, 1> One;
typedef std::array<std::array<short, 2>, 2> Square;
typedef std::array<short, 20> Twenty;
struct Holder { Three three; int n; };
#ifndef _WIN32
struct Huge { __int128 s; unsigned __int128 u; };
#endif
template <class T> __global__ void echo(T value, unsigned char *out) { memcpy(out, &value, sizeof value); }
"""
NAMES = [
    *("Conv", "Marked", "Last", "Body", "Filled", "Shape", "int2", "Namesakes", "Waves", "complex<float>"),
    *("my::short2", "Enums", "Three", "One", "Square", "Twenty", "Holder"),
    *("Huge", "__int128") * (sys.platform != "win32"),
]
ENUMS = {"s": -1, "u": 2**31, "w": 2**64 - 1, "p": -1, "a": -2, "hidden": -3, "unnamed": -4}


@functools.cache
def compiled(backend):
    if backend == "nvcc":
        require_nvcc()
    return dc.compile(SOURCE, instantiate=[f"echo<{name} >" for name in NAMES], backend=backend)


@pytest.fixture(params=["nvrtc", "nvcc"])
def program(request, stream):
    return compiled(request.param)


@pytest.fixture
def ctype(program):
    return lambda name: program[f"echo<{name} >"].signature.parameters[0].type


@pytest.fixture
def echo(program, ctype, stream, is_real, request):
    def run(name, value):
        seen, out = set(), stream.zeros(ctype(name).size, "uint8")
        for _ in range(3):
            program[f"echo<{name} >"](value, out, grid=1, block=1)
            launches = () if is_real else request.getfixturevalue("fake").launches()
            seen.add(out.to_numpy().tobytes() if is_real else launches[-1].arguments[0])
        (data,) = seen
        return data

    return run


def named(names, *values):
    return collections.namedtuple("Given", names)(*values)


def test_a_short_tuple_that_may_have_shifted_warns_once(fake):
    kernel = dc.compile("struct Conv { int size, pad, stride, dilation; }; __global__ void k(Conv c) {}")["k"]
    for _ in range(2):
        kernel((3, 4, 1, 2), grid=1, block=1)
    with pytest.warns(RuntimeWarning, match="leaves 'pad' zero, and fills size, stride, dilation") as caught:
        for _ in range(3):
            kernel((3, 1, 2), grid=1, block=1)
    assert len(caught) == 1
    assert fake.launches()[-1].arguments[0] == struct.pack("4i", 3, 0, 1, 2)


def test_where_warnings_are_errors_such_a_tuple_is_refused_every_time(ctype):
    convert = converter(ctype("Conv"))
    with warnings.catch_warnings(action="error"):
        for value in [(3, 1, 2), [3, 1, 2], (3, 1, 2)]:
            with pytest.raises(RuntimeWarning):
                convert(value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("Conv", (3, 4, 1, 2), struct.pack("4i", 3, 4, 1, 2)),
        ("Conv", {"size": 3, "stride": 1, "dilation": 2}, struct.pack("4i", 3, 0, 1, 2)),
        ("Conv", named("size stride dilation", 3, 1, 2), struct.pack("4i", 3, 0, 1, 2)),
        ("Marked", (3, 1), struct.pack("3i", 3, 0, 1)),
        ("Last", (3, 1), struct.pack("3i", 3, 1, 0)),
        ("Body", ((1, 2, 3), (4, 5, 6)), struct.pack("8f", 1, 2, 3, 0, 4, 5, 6, 0)),
    ],
)
def test_padding_may_be_left_out_where_that_is_plain(ctype, echo, name, value, expected):
    assert converter(ctype(name))(value)[0] == echo(name, value) == expected


def test_a_field_named_like_padding_is_checked_if_it_is_given(echo):
    class Given(ctypes.Structure):
        _fields_ = (("size", ctypes.c_int), ("stride", ctypes.c_int), ("padding", ctypes.c_float))

    for value in [
        np.zeros((), [("size", "i4"), ("stride", "i4"), ("padding", "f4")]),
        np.zeros((), "i4,i4,f4"),
        Given(),
    ]:
        with pytest.warns(RuntimeWarning, match="'padding'.*harmless only if"):
            echo("Last", value)
    for value in [(3, 1, 1.5), {"size": 3, "stride": 1, "padding": 1.5}]:
        with pytest.raises(TypeError, match="'padding'"):
            echo("Last", value)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("Last", "i4,i4,i4"),
        ("Last", "i4,i4,V4"),
        ("Last", "i4,i4,4u1"),
        ("Last", {"names": ["size", "stride"], "formats": ["i4", "i4"], "itemsize": 12}),
        ("Filled", "i4,f4"),
    ],
)
def test_padding_in_a_record_may_be_missing_or_mere_bytes(echo, name, dtype):
    assert not any(echo(name, np.zeros((), dtype))[:8])


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("Shape", named("cols row", 5, 7), "'cols' fills 'rows'"),
        ("Conv", named("size pad strides", 3, 1, 2), "'pad' fills 'stride'"),
    ],
)
def test_a_named_tuple_that_puts_one_fields_value_into_another_is_warned_of(echo, name, value, words):
    with pytest.warns(RuntimeWarning, match=words):
        echo(name, value)


def test_a_named_tuple_goes_by_name_or_else_by_position(echo):
    for name, value in [
        ("Shape", named("rows columns", 5, 7)),
        ("Shape", named("height width", 5, 7)),
        ("int2", named("y x", 5, 7)),
        ("int2", named("width height", 5, 7)),
    ]:
        assert echo(name, value) == struct.pack("2i", 5, 7)


def test_a_struct_that_only_shares_a_cuda_types_name_keeps_its_fields(echo):
    value = [(1, 2), {"x": 3, "y": 4}, (5, 6, 2**40), {"re": 7, "im": 8}, (9,), (None,)]
    expected = 1, 2, 4, 3, 5, 6, 2**40, 8, 7, 9, 0
    assert struct.unpack("4f3Q3fQ", echo("Namesakes", tuple(value))) == expected
    with pytest.raises(TypeError, match=r"field 'd'.*im, re"):
        echo("Namesakes", (*value[:3], 7 + 8j, *value[4:]))
    assert echo("my::short2", {"x": 1, "y": 2}) == struct.pack("2h", 1, 2)
    assert echo("complex<float>", {"im": 2, "re": 1}) == struct.pack("2f", 1, 2)


def test_a_field_of_ones_own_complex_takes_its_fields_or_a_number(echo, ctype):
    for own in (1 + 2j, (1, 2), [1, 2], {"im": 2, "re": 1}, 1 + 2j):
        assert echo("Waves", (own, 3 + 4j, (5, 6))) == struct.pack("4f2i", 1, 2, 3, 4, 5, 6)
    assert ctype("Waves").numpy_dtype["own"] == ctype("Waves").numpy_dtype["standard"] == np.complex64


def test_an_enumeration_has_the_sign_that_it_declares(echo, ctype):
    dtype = ctype("Enums").numpy_dtype
    assert [dtype[name] for name in ENUMS] == ["i1", "u4", "u8", "i4", "i2", "i2", "i1"]
    assert np.frombuffer(echo("Enums", ENUMS), dtype).item() == tuple(ENUMS.values())
    for wrong in ({"s": 200}, {"u": -1}):
        with pytest.raises(ValueError, match="out of range"):
            echo("Enums", ENUMS | wrong)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Three", [(1, 2, 3), [1, 2, 3], ((1, 2, 3),)], struct.pack("3i", 1, 2, 3)),
        ("One", [(1,), ((1,),), (1,)], struct.pack("i", 1)),
        ("Square", [((1, 2), (3, 4)), ([((1, 2),), (3, 4)],)], struct.pack("4h", 1, 2, 3, 4)),
        ("Twenty", [tuple(range(20))], struct.pack("20h", *range(20))),
        ("Holder", [((1, 2, 3), 4), {"n": 4, "three": (1, 2, 3)}], struct.pack("4i", 1, 2, 3, 4)),
    ],
)
def test_a_struct_that_is_one_array_takes_its_elements(echo, name, values, expected):
    assert {echo(name, value) for value in values} == {expected}


def test_such_a_struct_refuses_another_length(echo):
    for value in [(), (1, 2), (1, 2, 3, 4)]:
        with pytest.raises(TypeError, match="an array of 3"):
            echo("Three", value)


@pytest.mark.skipif(sys.platform == "win32", reason="CUDA has no __int128 on Windows")
def test_integers_of_128_bits(echo, ctype):
    assert [each.type.spelling for each in ctype("Huge").fields] == ["__int128", "unsigned __int128"]
    assert echo("Huge", (-2, 2**128 - 1)) == b"\xfe" + b"\xff" * 31
    assert echo("__int128", 2**100) == (2**100).to_bytes(16, "little")
    for value, error in [((2**127, 0), ValueError), ((0, -1), ValueError), ((1.0, 0), TypeError)]:
        with pytest.raises(error, match="field"):
            echo("Huge", value)


def test_a_saved_program_knows_the_same(program, ctype):
    saved = pickle.loads(pickle.dumps(program))
    for name, value in [("Enums", ENUMS), ("Waves", ((1, 2), 3j, (5, 6)))]:
        loaded = saved[f"echo<{name} >"].signature.parameters[0].type
        assert converter(loaded)(value) == converter(ctype(name))(value)
