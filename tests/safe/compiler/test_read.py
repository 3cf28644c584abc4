"""Existing PTX, cubins and fatbins: what they tell, and that no broken one gets through."""

import struct
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dynacuda.safe import _compiler
from dynacuda.safe._compiler import read

SOURCE = """
struct Pair { char c; double d; };
__device__ int counter; __constant__ float table[4]; namespace n { __device__ double g = 1; }
extern "C" __global__ void k(char c, float f, int *p, Pair pair, double d) {
    __shared__ int s[4096]; s[c] = *p; __syncthreads(); printf("%d", s[1]);
}
namespace n { __global__ void none() {} }
"""
LAYOUT = [("unknown", 1), ("unknown", 4), ("unknown", 8), ("unknown", 16), ("unknown", 8)]
GLOBALS = {"counter": "counter", "table": "table", "n::g": "_ZN1n1gE"}


def types(binary):
    return [parameter.type for parameter in binary.find("k").signature.parameters]


def fatbin(*members, flags=0x11):
    """Members are (kind, bytes), where PTX is 1 and a cubin 2."""
    body = b"".join(
        struct.pack("<HHIQ12xI8xQ16x", kind, 0x101, 64, len(code), 80, flags) + code for kind, code in members
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


@pytest.fixture(scope="module")
def compiled():
    return _compiler.build(SOURCE, arch="sm_80", cache=False)


@pytest.mark.parametrize("relocatable", [False, True])
@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_an_image_tells_its_kernels_globals_and_sizes(build, form, relocatable):
    image = getattr(build(SOURCE, relocatable=relocatable), form)
    binary = read(image)
    assert getattr(binary, form) == image
    assert binary.arch == {"ptx": "compute_80", "cubin": "sm_80"}[form]
    assert binary.is_loadable == (form == "ptx" or not relocatable)
    assert set(binary.kernels) == {"k", "n::none"}
    assert binary.find("n::none").signature.parameters == ()
    assert [(each.kind, each.size) for each in types(binary)] == LAYOUT
    assert binary.globals == GLOBALS


def test_the_newest_architecture_and_large_parameters(build, nvrtc):
    if nvrtc.version < (12, 8):
        pytest.skip("sm_120 came with CUDA 12.8")
    source = SOURCE + "struct Big { char c[20000]; }; __global__ void big(Big b, int n) {}"
    compiled = build(source, arch="sm_120")
    for binary in (read(compiled.cubin), read(compiled.ptx)):
        assert binary.arch.endswith("_120")
        assert [(each.kind, each.size) for each in types(binary)] == LAYOUT
        assert [each.type.size for each in binary.find("big").signature.parameters] == [20000, 4]
        assert binary.globals == GLOBALS


def test_ptx_tells_alignments_floats_and_integers(compiled):
    found = [(each.alignment, each.dtype) for each in types(read(compiled.ptx))]
    assert found == [(1, None), (4, "float32"), (8, "uint64"), (8, None), (8, "float64")]


def test_ptx_reads_the_same_however_it_was_saved(compiled, tmp_path):
    path = tmp_path / "k.ptx"
    path.write_bytes(("\ufeff" + compiled.ptx.replace("\n", "\r\n") + "\0").encode())
    assert (read(path).ptx, read(path).kernels) == (compiled.ptx, read(compiled.ptx).kernels)


def test_a_fatbin_tells_what_its_members_agree_on(compiled):
    other = compiled.ptx.replace(".u8 k_param_0", ".u32 k_param_0").encode() + b"\0"
    image = fatbin((2, compiled.cubin), (1, compiled.ptx.encode() + b"\0"))
    assert (read(image).fatbin, read(image).globals) == (image, GLOBALS)
    assert [(each.kind, each.size) for each in types(read(image))] == LAYOUT
    assert read(fatbin((2, compiled.cubin), (1, other))).find("k").signature is None


def test_a_compressed_fatbin_leaves_its_kernels_to_the_driver():
    binary = read(fatbin((2, bytes(64)), flags=0x8011))
    assert binary.is_opaque
    assert binary.find("any") == _compiler.Entry("any", None)


def test_an_image_that_is_cut_short_anywhere_is_refused(compiled):
    for image in (compiled.cubin, fatbin((2, compiled.cubin))):
        for length in [*range(80), *range(80, len(image), 61), len(image) - 1]:
            with pytest.raises(ValueError, match="cannot read"):
                read(image[:length])
    with pytest.raises(ValueError, match="cut short"):
        read(compiled.ptx[: compiled.ptx.rindex("}")])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(["cubin", "ptx", "fatbin"]), st.dictionaries(st.floats(0, 0.999), st.integers(0, 255)))
def test_a_damaged_image_is_read_or_refused_but_raises_nothing_else(compiled, form, changes):
    images = {"cubin": compiled.cubin, "ptx": compiled.ptx.encode(), "fatbin": fatbin((2, compiled.cubin))}
    image = bytearray(images[form])
    for place, value in changes.items():
        image[int(place * len(image))] = value
    try:
        assert isinstance(read(image), _compiler.Binary)
    except ValueError as error:
        assert str(error).startswith("cannot read the given image: ")


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        ("kernel.ptx", ValueError, "pathlib.Path"),
        (SOURCE, ValueError, r"\.version"),
        (Path("absent.cubin"), FileNotFoundError, "absent.cubin"),
        (Path(sys.executable), ValueError, "cubin"),
        (3, TypeError, "not int"),
    ],
    ids=["a name", "source", "no file", "a program", "a number"],
)
def test_what_is_no_image_is_refused(image, error, message):
    with pytest.raises(error, match=message):
        read(image)
