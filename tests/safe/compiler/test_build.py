"""Architectures, options, headers and bad input."""

import sys

import pytest

from dynacuda._errors import CompileError, UnsupportedError
from dynacuda.safe._compiler._request import MAX_SOURCE_BYTES

KERNEL = 'extern "C" __global__ void k(float *x) {\n    *x = 2;\n}\n'


def test_a_real_architecture_gives_a_cubin_and_a_virtual_one_only_ptx(build):
    real, virtual = build(KERNEL, arch="sm_86"), build(KERNEL, arch="compute_86")
    assert real.cubin.startswith(b"\x7fELF")
    assert ".target sm_86" in real.ptx
    assert (virtual.arch, virtual.cubin, virtual.ptx) == ("compute_86", None, real.ptx)


def test_the_drivers_header_compiles_even_if_the_option_that_it_needs_is_given_too(build):
    assert list(build(f"#include <cuda.h>\n{KERNEL}", options=["-default-device"]).kernels) == ["k"]


def test_an_architecture_specific_target(build, nvrtc):
    if nvrtc.version < (12, 0):
        pytest.skip("sm_90a came with CUDA 12")
    assert ".target sm_90a" in build(KERNEL, arch="sm_90a").ptx


def test_a_gpu_newer_than_nvrtc_gets_ptx_for_the_highest_known_architecture(build):
    with pytest.raises(UnsupportedError, match="sm_990, which needs a newer NVRTC") as refusal:
        build(KERNEL, arch="sm_990")
    highest = str(refusal.value).rstrip(".").rpartition("sm_")[2]
    lowered = build(KERNEL, arch="sm_990", lower=True)
    assert (lowered.arch, lowered.cubin) == (f"compute_{highest}", None)
    assert f".target sm_{highest}" in lowered.ptx


def test_a_gpu_older_than_nvrtc_is_refused(build):
    with pytest.raises(UnsupportedError, match="an older NVRTC"):
        build(KERNEL, arch="sm_20", lower=True)


@pytest.mark.parametrize(
    "header", ["cuda_fp16.h", "cuda_bf16.h", "mma.h", "cooperative_groups.h", "cuda/std/type_traits"]
)
def test_cuda_headers_need_no_options(build, header):
    assert list(build(f"#include <{header}>\n{KERNEL}").kernels) == ["k"]


@pytest.mark.parametrize(
    ("header", "advice"),
    [
        ("cuda_fp16.h", 'pip install .*"nvidia-cuda-runtime'),
        ("cuda/std/atomic", 'pip install .*"nvidia-cuda-cccl'),
        ("crt/mma.h", 'pip install .*"nvidia-cuda-(crt|nvcc)'),
        ("curand_kernel.h", 'pip install .*"nvidia-curand'),
        ("iostream", 'backend="nvcc"'),
        ("mine.cuh", "include_dirs"),
    ],
)
def test_a_missing_header_says_what_to_do(build, nvrtc, monkeypatch, header, advice):
    monkeypatch.setattr(type(nvrtc), "_include_dirs", lambda self: [])
    with pytest.raises(CompileError, match=advice):
        build(f"#include <{header}>\n{KERNEL}")


@pytest.mark.parametrize("source", [KERNEL.replace("2;", "oops;"), KERNEL.replace("}", "")])
def test_an_error_shows_only_the_users_own_lines(build, source):
    with pytest.raises(CompileError, match=r"could not compile mine\.cu") as error:
        build(source, name="mine.cu")
    assert error.value.log in str(error.value)
    assert "mine.cu(2)" in error.value.log or "end of source" in error.value.log
    assert "__dc" not in error.value.log


def test_the_users_own_stdint_is_preferred(build, tmp_path):
    source = "#include <stdint.h>\n__global__ void k(int8_t n) {}"
    assert str(build(source, include_dirs=[tmp_path]).find("k").signature) == "k(signed char n)"
    (tmp_path / "stdint.h").write_text("typedef char int8_t;")
    assert str(build(source, include_dirs=[tmp_path]).find("k").signature) == "k(char n)"


@pytest.mark.parametrize("name", ["Jos\xe9", "\u7530\u4e2d"], ids=["accent", "outside ANSI"])
def test_a_folders_name_may_be_in_any_script(build, runs, tmp_path, name):
    (folder := tmp_path / name / "include").mkdir(parents=True)
    (folder.parent / "near.h").write_text("#include <far.h>")
    (folder.parent / "k.cu").write_text('#include "near.h"\n__global__ void k(T n) {}')
    for ctype in ("int", "int", "float"):
        (folder / "far.h").write_text(f"typedef {ctype} T;")
        assert (
            str(build(folder.parent / "k.cu", include_dirs=[folder]).find("k").signature) == f"k({ctype} n)"
        )
    assert len(runs) == 2


def test_a_list_of_architectures_gives_the_code_for_each(build):
    binary = build(KERNEL, arch=["sm_80", "sm_86", "sm_80", "compute_86"])
    forms = [(each.arch, each.cubin is not None, each.ptx is not None) for each in binary.members]
    assert forms == [("sm_80", True, False), ("sm_86", True, False), ("compute_86", False, True)]


def test_a_no_break_space_is_pointed_out(build):
    with pytest.raises(CompileError, match="no-break space"):
        build(KERNEL.replace("    ", "\u00a0"))


def test_options_reach_nvrtc(build):
    assert "0f40400000" in build(KERNEL.replace("2", "V * x[1]"), options=["-DV=3"]).ptx
    with pytest.raises(CompileError, match="--no-such-option"):
        build(KERNEL, options=["--no-such-option"])


def test_a_bad_instance_is_a_compile_error(build):
    with pytest.raises(CompileError, match="nothing"):
        build(KERNEL, instantiate=["nothing<int>"])


def test_marked_headers_still_find_their_neighbours_and_are_read_once(build, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.h").write_text('#include "b.h"\n#include "c.h"', encoding="utf-8-sig")
    (tmp_path / "sub/b.h").write_text("#pragma once\nstruct B {};", encoding="utf-8-sig")
    (tmp_path / "sub/c.h").write_text('#include "b.h"\nstruct C {};')
    source = "#include <sub/a.h>\n#include <sub/b.h>\n__global__ void k(B b, C c) {}"
    assert str(build(source, include_dirs=[tmp_path]).find("k").signature) == "k(B b, C c)"


@pytest.mark.skipif(sys.platform == "win32", reason="there NVRTC reads the mark itself")
def test_a_marked_header_whose_name_is_ambiguous_is_explained(build, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "same.h").write_text("// text\n", encoding="utf-8-sig")
        (tmp_path / folder / "outer.h").write_text(f'#include "same.h"\nstruct {folder} {{}};')
    with pytest.raises(CompileError, match="byte order mark"):
        build("#include <a/outer.h>\n#include <b/outer.h>", include_dirs=[tmp_path])


@pytest.mark.parametrize(("mark", "end"), [("\ufeff", "\r\n"), ("", "\r")])
def test_a_byte_order_mark_and_line_ends_change_nothing(build, tmp_path, mark, end):
    def saved(text):
        return mark + text.replace("\n", end)

    source = '#include "a.h"\n#include <b.h>\n#define TWO \\\n 2\n' + KERNEL.replace("2", "TWO")
    on_disk = "// b\n__global__ void b(int \\\n n) {}\n"
    (tmp_path / "b.h").write_text(on_disk)
    clean = build(source, headers={"a.h": "// a\n"}, include_dirs=[tmp_path], cache=False)
    (tmp_path / "b.h").write_bytes(saved(on_disk).encode())
    marked = build(saved(source), headers={"a.h": saved("// a\n")}, include_dirs=[tmp_path], cache=False)
    assert marked.headers.keys() == clean.headers.keys()  # Their digests are of the bytes on disk.
    assert marked._replace(headers=clean.headers) == clean


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"source": KERNEL.encode()}, TypeError, "as a str"),
        ({"source": KERNEL + "\0more"}, ValueError, "NUL"),
        ({"arch": "90"}, ValueError, "sm_90"),
        ({"arch": []}, ValueError, "arch is empty"),
        ({"arch": ["sm_80", "sm_86"], "lto": True}, ValueError, "one architecture"),
        ({"backend": "clang"}, ValueError, "'nvrtc' or 'nvcc'"),
        ({"options": ["-I"]}, ValueError, "needs a value"),
        ({"arch": 90}, ValueError, "sm_90"),
        ({"options": "-O3"}, TypeError, "options must be a list"),
        ({"options": [3]}, TypeError, "options takes str"),
        ({"options": ["-arch=sm_75"]}, ValueError, "as arch"),
        ({"include_dirs": "folder"}, TypeError, "include_dirs must be a list"),
        ({"instantiate": "k<int>"}, TypeError, "instantiate must be a list"),
        ({"instantiate": ["k\n#error"]}, ValueError, "one line"),
        ({"headers": ["a.h"]}, TypeError, "headers must map"),
        ({"headers": {"a.h": b""}}, TypeError, "the header a.h"),
        ({"nvrtc": "12"}, TypeError, "dynacuda.sys.load"),
    ],
)
def test_bad_arguments_are_refused_before_compiling(build, runs, arguments, error, message):
    with pytest.raises(error, match=message):
        build(**{"source": KERNEL, **arguments})
    assert not runs


def test_a_source_past_the_limit_is_refused(build):
    with pytest.raises(ValueError, match="limit of 64 MiB"):
        build(" " * (MAX_SOURCE_BYTES + 1))


def test_a_cache_hit_imports_no_parser_and_loads_no_driver(python, cache_dir):
    script = f"""
        import sys
        from dynacuda.safe import compile
        compile({KERNEL!r}, arch="sm_80")
        print("dynacuda.safe._compiler._demangle" in sys.modules, sys.modules["dynacuda.sys"].driver)
    """
    printed = [python(script, env={"DYNACUDA_CACHE_DIR": cache_dir}).stdout.strip() for _ in "12"]
    assert printed == [f"{is_miss} <driver library, not loaded yet>" for is_miss in (True, False)]
