"""Arm's ABI and NVIDIA's Arm libraries. `.ci/run arm` runs these under qemu."""

import platform

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.sys._declared._declarations import LIBRARIES

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="needs Arm: .ci/run arm")


def test_nvrtc_compiles_and_nvjitlink_links():
    assert dc.probe("nvrtc", "nvjitlink")
    sources = [
        "#include <cuda_fp16.h>\n__device__ int f(); __global__ void k(__half *x, long n) { x[n] = f(); }",
        "__device__ int f() { return 7; }",
    ]
    parts = [dc.compile(source, arch="sm_87", relocatable=True, cache=False) for source in sources]
    program = dc.link(parts)
    assert program.cubin.startswith(b"\x7fELF")
    assert str(program["k"].signature) == "k(__half *x, long n)"


def test_a_char_pointer_takes_int8_though_arms_char_is_unsigned(stream):
    kernel = dc.compile("__global__ void k(char *x) {}")["k"]
    x = stream.to_device(np.int8([-1, 2]))
    kernel(x, grid=1, block=1)
    assert x.to_numpy().tolist() == [-1, 2]


@pytest.mark.downloads
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_compiler_agrees_with_the_newest_release(library):
    from codegen import abi, sources

    report = abi.check(sources.from_wheels([library])[-1])
    assert report.failures == [] and report.counts["functions"] > 0
