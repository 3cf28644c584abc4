"""What a signature says of each kind of C type."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dynacuda.safe import _compiler

PRELUDE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuComplex.h>
#include <cuda.h>
typedef float real;
enum Plain { plain = -1 };
enum class Small : unsigned short { small };
struct Pair { char c; double d; };
struct __align__(32) Wide { float f; };
union Either { int i; double d; };
struct Incomplete;
"""
# C type: kind, size, alignment, dtype, lanes.
TYPES = {
    "bool": ("scalar", 1, 1, "bool", 1),
    "signed char": ("scalar", 1, 1, "int8", 1),
    "unsigned char": ("scalar", 1, 1, "uint8", 1),
    "char16_t": ("scalar", 2, 2, "uint16", 1),
    "short": ("scalar", 2, 2, "int16", 1),
    "unsigned": ("scalar", 4, 4, "uint32", 1),
    "long long": ("scalar", 8, 8, "int64", 1),
    "size_t": ("scalar", 8, 8, "uint64", 1),
    "real": ("scalar", 4, 4, "float32", 1),
    "double": ("scalar", 8, 8, "float64", 1),
    "Plain": ("scalar", 4, 4, "int32", 1),
    "Small": ("scalar", 2, 2, "uint16", 1),
    "half": ("scalar", 2, 2, "float16", 1),
    "__half2": ("vector", 4, 4, "float16", 2),
    "__nv_bfloat16": ("scalar", 2, 2, "bfloat16", 1),
    "__nv_bfloat162": ("vector", 4, 4, "bfloat16", 2),
    "__nv_fp8_e4m3": ("scalar", 1, 1, "float8_e4m3fn", 1),
    "__nv_fp8x4_e5m2": ("vector", 4, 4, "float8_e5m2", 4),
    "float4": ("vector", 16, 16, "float32", 4),
    "float2": ("vector", 8, 8, "float32", 2),
    "int3": ("vector", 12, 4, "int32", 3),
    "uchar2": ("vector", 2, 2, "uint8", 2),
    "ulonglong2": ("vector", 16, 16, "uint64", 2),
    "dim3": ("vector", 12, 4, "uint32", 3),
    "cuComplex": ("scalar", 8, 8, "complex64", 1),
    "cuDoubleComplex": ("scalar", 16, 16, "complex128", 1),
    "Pair": ("struct", 16, 8, None, 1),
    "Wide": ("struct", 32, 32, None, 1),
    "Either": ("struct", 8, 8, None, 1),
    "uint16_t": ("scalar", 2, 2, "uint16", 1),
}


def facts(ctype):
    return ctype.kind, ctype.size, ctype.alignment, ctype.dtype, ctype.lanes


def types_of(build, declarations, prelude=""):
    binary = build(f'{prelude}\nextern "C" __global__ void k({", ".join(declarations)}) {{}}')
    return [parameter.type for parameter in binary.find("k").signature.parameters]


def test_values_and_pointees_have_their_layout_and_dtype(build):
    found = types_of(build, [*TYPES, *(f"const {name} *" for name in TYPES)], PRELUDE)
    values, pointers = found[: len(TYPES)], found[len(TYPES) :]
    assert dict(zip(TYPES, map(facts, values), strict=True)) == TYPES
    assert [facts(pointer.target) for pointer in pointers] == list(TYPES.values())
    assert all(pointer.kind == "pointer" and pointer.target.is_const for pointer in pointers)


def test_pointers_to_what_has_no_dtype(build):
    void, incomplete, function, rows, nested, reference = types_of(
        build,
        [
            "const void *",
            "struct Incomplete *",
            "void (*)(int)",
            "const float (*)[4]",
            "float *const *",
            "const int &",
        ],
    )
    assert (void.target.kind, void.target.is_const) == ("void", True)
    assert (incomplete.target.kind, incomplete.target.size) == ("unknown", 0)
    assert function.target.kind == "unknown"
    assert (rows.spelling, rows.target.dtype, rows.target.is_const) == ("const float (*)[4]", "float32", True)
    assert (nested.spelling, nested.target.kind, nested.target.is_const) == (
        "float *const *",
        "pointer",
        True,
    )
    assert (nested.target.target.dtype, nested.target.target.is_const) == ("float32", False)
    assert (reference.kind, reference.target.dtype) == ("pointer", "int32")


def test_the_standard_complex_types(build):
    single, double = types_of(
        build, ["cuda::std::complex<float>", "cuda::std::complex<double> *"], "#include <cuda/std/complex>"
    )
    assert (single.spelling, single.kind, single.dtype) == (
        "cuda::std::complex<float>",
        "scalar",
        "complex64",
    )
    assert double.target.dtype == "complex128"


def test_a_tensor_map_from_cudas_header_or_declared_by_hand(build, nvrtc):
    preludes = ["struct __align__(64) CUtensorMap { unsigned long long opaque[16]; };"]
    if nvrtc.version >= (12, 0):
        preludes.append("#include <cuda/std/cstdint>\n#include <cuda.h>\n#include <cooperative_groups.h>")
    for prelude in preludes:
        [found] = types_of(build, ["const __grid_constant__ CUtensorMap map"], prelude)
        assert (found.spelling, found.kind, found.size) == ("CUtensorMap", "tensor_map", 128)


def test_the_smallest_floats(build, nvrtc):
    if nvrtc.version < (12, 8):
        pytest.skip("fp4 and fp6 came with CUDA 12.8")
    names = ["__nv_fp4_e2m1", "__nv_fp6_e3m2", "__nv_fp8_e8m0", "__nv_fp4x2_e2m1"]
    dtypes = [each.dtype for each in types_of(build, names, "#include <cuda_fp4.h>")]
    assert dtypes == ["float4_e2m1fn", "float6_e3m2fn", "float8_e8m0fnu", None]


def test_plain_char_follows_the_compiler(build):
    [char] = types_of(build, ["char"])
    expected = "<" if char.dtype == "int8" else ">"
    build(f'static_assert((char)-1 {expected} 0, "");')


LEAVES = st.recursive(
    st.sampled_from(["int", "float", "unsigned char", "A", "n::B", "n::m::C", "n::E"]),
    lambda inner: (
        st.builds("Box<{}, {}>".format, inner, st.integers(-9, 9))
        | st.builds("n::Two<{} *, const {}>".format, inner, inner)
        | st.builds("Box<{}, 0>::In".format, inner)
    ),
    max_leaves=4,
)
DECLARATORS = st.sampled_from(
    ["{}", "{} *", "const {} *", "volatile {} **", "{} *const *", "const {} (*)[2][3]"]
)
NAMES = """
struct A {}; template <class, int> struct Box { struct In {}; };
namespace n { struct B {}; enum E {}; namespace m { struct C {}; } template <class, class> struct Two {}; }
"""


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.builds(str.format, DECLARATORS, LEAVES), min_size=1, max_size=8))
def test_any_type_is_spelled_as_it_was_written(declarations):
    build = functools.partial(_compiler.build, arch="compute_80", cache=False)
    assert [each.spelling for each in types_of(build, declarations, NAMES)] == declarations
