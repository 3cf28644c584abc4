"""Linking, with and without link-time optimization."""

import functools
from pathlib import Path

import pytest

import dynacuda as dc
from dynacuda import sys as cuda
from dynacuda._errors import CompileError, LibraryNotFoundError, UnsupportedError
from dynacuda.safe import _compiler
from dynacuda.safe._compiler import _link
from tests import wheels

CALLER = """
extern __device__ float twice(float);
__device__ int counter;
#define MAKE(name) extern "C" __global__ void name(const int *) {}
MAKE(made)
template <class T> __global__ void k(const T *x, float *y) { *y = twice(*x); counter++; }
"""
CALLEE = "__device__ float twice(float x) { return 2 * x; }"

build = functools.partial(_compiler.build, arch="sm_80")


@pytest.fixture
def link():
    try:
        return functools.partial(_compiler.link, arch="sm_80", nvjitlink=cuda.load("nvjitlink"))
    except LibraryNotFoundError:
        pytest.skip("nvJitLink is not installed")


def caller(**how):
    return build(CALLER, instantiate=["k<size_t>"], **how)


@pytest.mark.parametrize("how", [{"relocatable": True}, {"lto": True}, {"options": ["-dlto"]}], ids=str)
def test_linked_kernels_keep_their_names_and_signatures(link, how):
    unlinked = caller(**how)
    linked = link([unlinked, build(CALLEE, **how)])
    assert (unlinked.is_loadable, linked.is_loadable, linked.arch) == (False, True, "sm_80")
    assert linked.kernels == unlinked.kernels
    assert str(linked.find("made").signature) == "made(const int *)"
    assert linked.find("k<size_t>").signature.parameters[0].type.target.dtype == "uint64"
    assert linked.globals == {"counter": "counter"}


def test_lto_inlines_across_inputs(link):
    inputs = [caller(lto=True), build(CALLEE, lto=True)]
    assert (inputs[0].ptx, inputs[0].cubin) == (None, None)
    assert "call" in caller(relocatable=True).ptx
    assert "call" not in link(inputs, arch="compute_80").ptx


def test_lto_takes_two_runs_or_needs_a_newer_nvrtc(nvrtc, runs):
    if nvrtc.version < (12, 0):
        with pytest.raises(UnsupportedError, match=r"12\.0 or later"):
            caller(lto=True, nvrtc=nvrtc)
    else:
        assert caller(lto=True, nvrtc=nvrtc) == caller(lto=True, nvrtc=nvrtc)
        assert len(runs) == 2


def test_inputs_may_be_text_bytes_or_files(link, tmp_path):
    callee = build(CALLEE, relocatable=True)
    (tmp_path / "callee.cubin").write_bytes(callee.cubin)
    for given in (callee.ptx, callee.cubin, tmp_path / "callee.cubin", build(CALLEE, lto=True).ltoir):
        assert set(link([caller(relocatable=True), given]).kernels) == {"made", "k<size_t>"}


def test_inputs_for_an_older_gpu_link_through_their_ptx(link):
    linked = link([caller(relocatable=True), build(CALLEE, relocatable=True)], arch="sm_90")
    assert _compiler.read(linked.cubin).arch == "sm_90"


@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_only_strong_symbols_may_not_repeat(link, form):
    shared = """
    static __device__ int mine; inline __device__ __noinline__ int one() { return ++mine; }
    template <class T> __global__ void t(T *p) { printf("%d", one()); } template __global__ void t(int *);
    """
    assert list(link([getattr(build(shared, relocatable=True), form)] * 2).kernels) == ["t<int>"]
    for strong in ("__device__ int x;", "__global__ void x() {}", "__device__ int x() { return 1; }"):
        with pytest.raises(CompileError, match=r"x is defined in both inputs\[0\] and inputs\[1\]"):
            link([getattr(build(strong, relocatable=True), form)] * 2)


def test_the_device_runtime_links_and_its_own_kernels_are_not_listed(link):
    library = Path(cuda.nvrtc.path).with_name("libcudadevrt.a")
    if not library.exists():
        pytest.skip("libcudadevrt.a is not beside NVRTC")
    nested = build("__global__ void child() {} __global__ void k() { child<<<1, 1>>>(); }", relocatable=True)
    assert set(link([nested, library]).kernels) == {"child", "k"}


NESTED = "__global__ void child() {} __global__ void k() { child<<<1, 1>>>(); }"


@pytest.mark.parametrize("how", [{"relocatable": True}, {"lto": True}], ids=str)
def test_the_device_runtime_is_found_when_a_kernel_launches_one(link, how):
    assert set(link([build(NESTED, **how)]).kernels) == {"child", "k"}


@pytest.mark.gpu
def test_a_kernel_launches_a_kernel(stream):
    source = """
    __global__ void child(int *x) { x[threadIdx.x] = threadIdx.x + 1; }
    __global__ void parent(int *x) { child<<<1, 4>>>(x); }"""
    x = stream.zeros(4, "int32")
    dc.link([dc.compile(source, relocatable=True)])["parent"](x, grid=1, block=1)
    assert x.to_numpy().tolist() == [1, 2, 3, 4]


def test_a_missing_device_runtime_says_how_to_get_it(link, monkeypatch):
    monkeypatch.setattr(_link._headers, "device_runtime", lambda *_: "")
    with pytest.raises(CompileError, match=r"libcudadevrt\.a.*install"):
        link([build(NESTED, relocatable=True)])


def test_errors_name_the_input(link, tmp_path):
    other = build("__device__ int other() { return 1; }", relocatable=True)
    for how in ({"relocatable": True}, {"lto": True}):
        with pytest.raises(CompileError, match=r"twice is used by inputs\[1\], and"):
            link([other, caller(**how)])
    (path := tmp_path / "bad.ptx").write_text(other.ptx.replace("ret;", "oops;"))
    with pytest.raises(CompileError, match=r"inputs\[0\] \(.*bad\.ptx"):
        link([path])
    for bad in (b"junk", 3, build(CALLEE).cubin):
        with pytest.raises((TypeError, ValueError), match=r"inputs\[1\]"):
            link([other, bad])


def test_a_hit_links_nothing(link, monkeypatch):
    inputs = [caller(relocatable=True), build(CALLEE, relocatable=True)]
    first = link(inputs)
    monkeypatch.delattr(_link, "_run")
    assert link(inputs) == first


@pytest.mark.parametrize("how", [{"relocatable": True}, {"lto": True}], ids=str)
def test_an_undefined_or_repeated_symbol_is_named(link, how):
    with pytest.raises(CompileError, match="twice") as error:
        link([caller(**how)])
    assert "twice" in error.value.log
    with pytest.raises(CompileError, match="twice"):
        link([caller(**how), build(CALLEE, **how), build(CALLEE + " ", **how)])


def test_bad_input_is_refused(link):
    callee = build(CALLEE, relocatable=True)
    with pytest.raises(ValueError, match="nothing to link"):
        link([])
    with pytest.raises(TypeError, match="inputs must be a list"):
        link(callee)
    with pytest.raises(ValueError, match="cut short"):
        link([callee.cubin[:-10]])
    with pytest.raises(CompileError, match=r"inputs\[0\]|end of file"):  # 13.5 reads it only at the end.
        link([build(CALLEE, lto=True).ltoir[:-100]])
    with pytest.raises(ValueError, match="finished cubin"):
        link([build(CALLEE).cubin])
    with pytest.raises(ValueError, match="only LTO-IR links to PTX"):
        link([callee], arch="compute_80")
    with pytest.raises(CompileError, match="nonsense"):
        link([callee], options=["-nonsense"])
    with pytest.raises(ValueError, match="a cubin for sm_80, so it cannot link for sm_90"):
        link([callee.cubin], arch="sm_90")


@pytest.mark.downloads
@pytest.mark.parametrize("release", ["12.0.140", "12.4.127", "12.9.86"])
def test_older_linkers_link_and_report_errors(release):
    root = wheels.install(f"nvidia-nvjitlink-cu12=={release}", f"nvidia-cuda-nvrtc-cu12=={release}")
    nvrtc, nvjitlink = cuda.load("nvrtc", root=root), cuda.load("nvjitlink", root=root)
    link = functools.partial(_compiler.link, arch="sm_80", nvjitlink=nvjitlink)
    for how in ({"relocatable": True}, {"lto": True}):
        unlinked = caller(nvrtc=nvrtc, **how)
        with pytest.raises(CompileError, match="could not link"):
            link([unlinked])
        linked = link([unlinked, build(CALLEE, nvrtc=nvrtc, **how)])
        assert (linked.producer, linked.kernels) == (f"nvJitLink {release[:4]}", unlinked.kernels)
