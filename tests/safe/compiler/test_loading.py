"""Compiled code on its way to a driver."""

import re

import numpy as np
import pytest

from dynacuda._errors import CompileError
from dynacuda.safe import compile, link, load_program
from dynacuda.sys import nvrtc

KERNEL = 'extern "C" __global__ void k(float *x, float v) { *x = v; }'
MAIN = """
extern __device__ float twice(float);
__constant__ float offset = 1;
namespace n { template <class T> __global__ void k(T *x, T v) { *x = twice(v) + offset; } }
"""
TWICE = "__device__ float twice(float x) { return 2 * x; }"
THREE = np.float32(3)


def result(kernel, stream, value=THREE):
    x = stream.zeros(1, "float32")
    kernel(x, value, grid=1, block=1, stream=stream)
    return x.to_numpy()[0]


def test_an_nvrtc_newer_than_the_driver_gives_it_a_cubin(fake, stream):
    if nvrtc.version <= (12, 0):
        pytest.skip("this NVRTC is too old to be newer")
    program = compile(KERNEL)
    fake.configure(version=12000)
    result(program["k"], stream)
    assert [launch.name for launch in fake.launches()] == ["k"]
    with pytest.raises(CompileError, match="too new"):
        result(load_program(program.ptx)["k"], stream)


@pytest.mark.any_driver
def test_ptx_that_is_too_new_gives_both_versions_and_the_drivers_log(stream):
    ptx = re.sub(r"\.version \S+", ".version 99.0", compile(KERNEL).ptx)
    with pytest.raises(CompileError, match=r"(?s)ISA 99\.0.*supports CUDA \d+\.\d") as error:
        result(load_program(ptx)["k"], stream)
    assert "99.0" in error.value.log


def test_a_gpu_newer_than_nvrtc_is_given_ptx(fake, python):
    script = f"""
        from dynacuda.safe import Device, compile
        from tests.driver.control import Fake
        fake = Fake({fake.path!r})
        fake.set_attribute("COMPUTE_CAPABILITY_MAJOR", 99)
        program = compile({KERNEL!r})
        program["k"](Device(0).default_stream.zeros(1, "float32"), 2.0, grid=1, block=1)
        print(program.arch, fake.launches()[0].name)
    """
    finished = python(script)
    assert re.fullmatch(r"compute_\d+ k\n", finished.stdout), finished.stderr


@pytest.mark.any_driver
def test_a_damaged_cache_entry_never_reaches_the_driver(stream, cache_dir, runs):
    good = compile(KERNEL).cubin
    [entry] = cache_dir.rglob("*.dynacuda")
    entry.write_bytes(entry.read_bytes()[:-200] + bytes(200))
    program = compile(KERNEL)
    result(program["k"], stream)
    assert (program.cubin, len(runs)) == (good, 2)


@pytest.mark.gpu
def test_a_cache_hit_a_cubin_and_ptx_all_run(stream):
    compile(KERNEL)
    hit = compile(KERNEL)
    programs = [hit, load_program(hit.cubin), load_program(hit.ptx), compile(KERNEL, arch="compute_75")]
    assert [result(program["k"], stream) for program in programs] == [3] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["relocatable", "lto"])
def test_linked_code_runs(stream, how):
    parts = [compile(MAIN, instantiate=["n::k<float>"], **{how: True}), compile(TWICE, **{how: True})]
    program = link(parts)
    assert result(program["n::k<float>"], stream, 3.0) == 7
    program.get_global("offset", "float32").fill(10)
    assert result(program["n::k<float>"], stream, 3.0) == 16


@pytest.mark.gpu
@pytest.mark.parametrize(
    "source",
    [
        "static __global__ void k(float *x, float v) { *x = v; }",
        "namespace { __global__ void k(float *x, float v) { *x = v; } }",
        "#define MAKE(name) __global__ void name(float *x, float v) { *x = v; }\nMAKE(k)",
        "#include <cuda_fp16.h>\n__global__ void k(float *x, __half v) { *x = v; }",
    ],
    ids=["static", "anonymous", "macro", "half"],
)
def test_kernels_of_any_linkage_and_origin_run(stream, source):
    assert result(compile(source)["k"], stream, 3.0) == 3
