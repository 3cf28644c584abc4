"""Code that was compiled elsewhere: the types that it tells, and those that it is given."""

import functools
import shutil
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe._compiler import _dwarf

SOURCE = """
struct Pair { int a; float b; };
extern "C" __global__ void put(float *out, float v, int n) { *out = v + n; }
extern "C" __global__ void pair(Pair p, const Pair *q) {}
__global__ void clear(float *x, const float4 *v, unsigned n, Pair p) { *x = n; }
template <class T, int N> __global__ void fill(T *out, const T *in, T value) {}
"""
HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"
ONE = {"grid": 1, "block": 1}


@functools.cache
def compiled(*options):
    return dc.compile(SOURCE, arch="sm_90", instantiate=["fill<short, 2>"], options=options)


@pytest.mark.parametrize("form", ["cubin", "ptx"])
def test_a_symbol_spells_out_the_types(form):
    program = dc.load_program(getattr(compiled(), form))
    assert str(program["clear"].signature) == "clear(float *, const float4 *, unsigned int, Pair)"
    assert str(program["fill<short, 2>"].signature) == "fill<short, 2>(short *, const short *, short)"


@pytest.mark.any_driver
def test_those_types_are_checked_and_raw_bits_still_pass(stream, is_real):
    clear, x = dc.load_program(compiled().ptx)["clear"], stream.zeros(1, "f4")
    for first, n in [(x, 3), (np.uint64(x.ptr), np.int32(3)), (x, struct.pack("I", 3))]:
        clear(first, None, n, np.zeros((), "i4,f4")[()], stream=stream, **ONE)
    assert x.to_numpy()[0] == 3 * is_real
    for first, n in [(stream.zeros(1, "f8"), 3), (np.float64(1), 3), (x, np.float32(3)), (x.ptr, 3)]:
        with pytest.raises(TypeError, match="expected a"):
            clear(first, None, n, bytes(8), **ONE)


@pytest.mark.any_driver
def test_ptx_floats_are_converted_and_kept_from_integers(stream, is_real, request):
    put, x = dc.load_program(compiled().ptx)["put"], stream.zeros(1, "f4")
    put(x, np.int32(2), np.int32(1), **ONE)
    if is_real:
        assert x.to_numpy()[0] == 3
    else:
        assert request.getfixturevalue("fake").launches()[-1].arguments[1] == struct.pack("f", 2)
    with pytest.raises(TypeError, match="declares an integer"):
        put(x, 2.0, np.float32(1), **ONE)


@pytest.mark.any_driver
def test_given_signatures_are_checked_at_launch_and_saved(stream, is_real, tmp_path):
    texts = ['extern "C" __global__ void put(float* __restrict__ out, float v, int32_t n);']
    dc.load_program(compiled().ptx, signatures=[*texts, compiled()["pair"].signature]).save(tmp_path / "p")
    program, x = dc.load_program(tmp_path / "p"), stream.zeros(1, "f4")
    assert program["put"].signature == compiled()["put"].signature
    program["put"](x, 2, 1, **ONE)
    program["pair"]({"a": 1, "b": 2}, None, stream=stream, **ONE)
    assert x.to_numpy()[0] == 3 * is_real
    with pytest.raises(TypeError, match="float32, got int32"):
        program["put"](x.view("i4"), 2, 1, **ONE)


def test_a_struct_in_a_given_signature_takes_its_size_from_the_code():
    program = dc.load_program(compiled().cubin, signatures=["pair(struct Pair p, struct Pair const *q)"])
    first, second = (each.type for each in program["pair"].signature.parameters)
    assert (first.kind, first.size, second.target.is_const) == ("struct", 8, True)


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("put(float *out, float v)", ValueError, "has 2 parameters"),
        ("put(float *out, double v, int n)", ValueError, "parameter 2 .* disagrees"),
        ("put(float *out, int v, float n)", ValueError, "parameter 2 .* disagrees"),
        ("clear(int *, const float4 *, unsigned, struct Pair)", ValueError, "parameter 1 .* disagrees"),
        (
            "clear(const float *, const float4 *, unsigned, struct Pair)",
            ValueError,
            "parameter 1 .* disagrees",
        ),
        ("put(flaot *out, float v, int n)", ValueError, "cannot read the parameter 'flaot"),
        ("put", ValueError, "looks like"),
        ("other(int)", KeyError, "no kernel 'other'"),
    ],
)
def test_a_signature_that_the_code_contradicts_is_refused(text, error, words):
    with pytest.raises(error, match=words):
        dc.load_program(compiled().ptx, signatures=[text])


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*"*,()&[]x1", "const", "struct", "long", "float", "void", "::", "<"]), max_size=9
    )
)
def test_any_text_is_a_signature_or_is_refused(words):
    ptx = HEAD + ".entry k(.param .b64 a){}"
    try:
        program = dc.load_program(ptx, signatures=[f"k({' '.join(words)})"])
    except (ValueError, KeyError):
        return
    assert [each.type.size for each in program["k"].signature.parameters] == [8]


@pytest.mark.gpu
def test_a_compressed_fatbins_kernels_go_by_their_names_and_types(tmp_path, stream):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    (tmp_path / "a.cu").write_text(SOURCE)
    command = "nvcc -arch=compute_80 -code=compute_80 -Xfatbin -compress-all -fatbin a.cu -o a.fatbin"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    program, x = dc.load_program(tmp_path / "a.fatbin"), stream.zeros(1, "f4")
    program["clear"](x, None, 4, bytes(8), **ONE)
    assert (x.to_numpy()[0], "put" in program, "other" in program) == (4, True, False)
    with pytest.raises(ValueError, match="disagrees"):
        dc.load_program(tmp_path / "a.fatbin", signatures=["put(float *, double, int)"])["put"]


N = 100_000


@pytest.mark.parametrize(
    "body",
    [
        ".entry k(.param .u64 a" + " " * N + "?){}",
        ".entry k(.param .u64" + " .a 1" * N + "?){}",
        ".entry k(.param .b8 a[99999999999999999999]){}",
        ".entry k(" * N,
        ".entry k()" + " " * N,
        ".visible .func (" * N,
        ".visible" + " " * N,
        ".global .attribute(" * N,
        ".global " + ".align 4 " * N,
        "/* " * N,
    ],
    ids=range(10),
)
def test_odd_ptx_takes_no_quadratic_time(body):
    start = time.process_time()
    try:
        dc.load_program(HEAD + body)
    except ValueError as error:
        assert "cannot read" in str(error)
    assert time.process_time() - start < 5  # Quadratic time would be minutes.


@settings(max_examples=60)
@given(
    st.dictionaries(
        st.floats(0, 0.999), st.sampled_from([0, 1, 2, 19, 127, 128, 255]), min_size=1, max_size=3
    )
)
def test_damaged_debug_information_raises_nothing(changes):
    lines = compiled("-G").ptx.splitlines()
    data = [index for index, line in enumerate(lines) if line.startswith((".b8", ".b32"))]
    for place, value in changes.items():
        index = data[int(place * len(data))]
        lines[index] = f"{lines[index].split()[0]} {value}"
    assert (
        _dwarf.read_parameters("\n".join(lines)).keys() <= _dwarf.read_parameters(compiled("-G").ptx).keys()
    )


def test_only_a_program_with_structs_is_compiled_again(build, runs):
    build("__global__ void k(float4 *x, int n) {}")
    assert len(runs) == 1
    source = "struct N { N *next; double v[2]; }; __global__ void k(const N *x) {}"
    for _ in range(2):
        target = build(source).find("k").signature.parameters[0].type.target
        assert [(each.name, each.offset, each.shape) for each in target.fields] == [
            ("next", 0, ()),
            ("v", 8, (2,)),
        ]
    assert len(runs) == 3


BASES = """
struct A { short tag; }; struct B { int tag; char z; __device__ B() {} }; struct Empty {};
struct D : A, B, Empty { char tag; union { int u, v; }; int : 4; int w : 2; };
struct V : virtual A { int q; };
__global__ void k(D d, V *v) {}
"""


def check_bases(binary):
    derived, virtual = (each.type for each in binary.find("k").signature.parameters)
    tag, union = (12, 16) if sys.platform == "win32" else (9, 12)  # Windows leaves a base's padding empty.
    assert [(each.name, each.offset, each.bits) for each in derived.fields] == [
        *[("A::tag", 0, None), ("B::tag", 4, None), ("z", 8, None), ("tag", tag, None)],
        *[("u", union, None), ("v", union, None), ("w", union + 4, (4, 2))],
    ]
    assert virtual.target.fields is None


def test_the_members_of_bases_count_as_a_structs_own(build):
    check_bases(build(BASES))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_gives_the_same_fields():
    check_bases(dc.compile(BASES, arch="compute_80", backend="nvcc")._module().binary)


@pytest.mark.parametrize("options", [[], ["-G"], ["-rdc=true"], ["-std=c++11"]], ids=str)
def test_only_an_enumeration_in_a_field_takes_a_third_run(build, runs, options):
    source = "enum class E : signed char { a }; struct S { %s n; }; __global__ void k(S s, E e) {}"
    build(source % "int", options=options)
    without = len(runs)
    [field] = build(source % "E", options=options).find("k").signature.parameters[0].type.fields
    assert (field.type.dtype, len(runs)) == ("int8", 2 * without + 1)
