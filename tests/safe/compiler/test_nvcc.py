"""The nvcc backend, on whole files. Each compile takes a second or so, so most of these are slow tests."""

import functools

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import _compiler
from dynacuda.safe._compiler._nvcc import Nvcc
from tests import wheels
from tests.safe.compiler.backends import require_nvcc

WHEELS = [f"nvidia-{name}==13.0.88" for name in ("cuda-nvcc", "nvvm", "cuda-crt")]
WHEELS += ["nvidia-cuda-runtime==13.0.96", "nvidia-cuda-cccl==13.0.85"]
slow = pytest.mark.downloads

DEVICE_CODE = """
#include "real.h"
struct Range { const real *data; int count; };
extern "C" __global__ void scale(real *x, real by, size_t n) { if (threadIdx.x < n) x[threadIdx.x] *= by; }
namespace { __global__ void hidden(Range range) {} }
static __global__ void overloaded(int *p) {}
__global__ void overloaded(uint4 *p, bool flag) {}
template <class T, int N>
__global__ void __launch_bounds__(N) fill(T *out, T value) { out[threadIdx.x] = value; }
__constant__ float weights[4];
"""
HOST_CODE = """
#include <cstdio>
#include <vector>
int main() {
    std::vector<real> host(32);
    real *x;
    if (cudaMalloc(&x, sizeof(real) * host.size())) return std::fprintf(stderr, "no memory");
    fill<real, 32><<<1, 32>>>(x, 1);
}
"""
KERNEL = "__global__ void k(VALUE *x) {}\n"


@pytest.fixture(autouse=True)
def nvcc(request, monkeypatch):
    """The slow tests bring NVIDIA's wheels, and the others use the machine's nvcc."""
    if request.node.get_closest_marker("downloads"):
        monkeypatch.setenv("DYNACUDA_NVCC_PATH", str(wheels.install(*WHEELS) / "nvidia/cu13/bin/nvcc"))
    return require_nvcc()


@pytest.fixture
def build():
    return functools.partial(_compiler.build, arch="sm_80", backend="nvcc")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "real.h").write_text("typedef float real;\n", encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "main.cu").write_text(DEVICE_CODE + HOST_CODE, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "main.cu"


def pointee(binary):
    return binary.find("k").signature.parameters[0].type.target.spelling


@slow
def test_a_whole_file_has_the_signatures_that_nvrtc_gives_its_device_code(build, file):
    whole = build(file)
    instance = "\ntemplate __global__ void fill<real, 32>(real *, real);"
    device = build(DEVICE_CODE + instance, name=str(file), backend="nvrtc")
    assert {name: entry.signature for name, entry in whole.kernels.items()} == {
        name: entry.signature for name, entry in device.kernels.items()
    }
    assert len(whole.kernels) == 5 and list(whole.globals) == ["weights"]
    assert [field.name for field in whole.find("hidden").signature.parameters[0].type.fields] == [
        "data",
        "count",
    ]
    assert "__dc" not in whole.ptx.replace("__dc_source", "") and whole.cubin.startswith(b"\x7fELF")


@pytest.mark.gpu
def test_a_whole_files_kernels_run(stream, file):
    program = dc.compile(file, backend="nvcc")
    x = stream.to_device(np.zeros(32, np.float32))
    program["fill<float, 32>"](x, 2, grid=1, block=32)
    program["scale"](x, 3, 32, grid=1, block=32)
    assert x.to_numpy().tolist() == [6] * 32


@slow
def test_a_kernel_that_is_private_to_relocatable_code_has_its_name_and_types(build):
    source = "static __global__ void k(float *x) {} namespace { __global__ void other(int *y) {} }"
    binary = build(source + "void host() { k<<<1, 1>>>(0); other<<<1, 1>>>(0); }", relocatable=True)
    assert sorted(str(each.signature) for each in binary.kernels.values()) == ["k(float *x)", "other(int *y)"]


@slow
def test_the_cache_follows_headers(build, tmp_path, monkeypatch):
    folders = [tmp_path / "first", tmp_path / "second"]
    compiled = functools.partial(
        build, "#include NAME\n" + KERNEL, options=["-DNAME=<v.h>"], include_dirs=folders
    )
    for folder, ctype in ((folders[1], "int"), (folders[1], "float"), (folders[0], "char")):
        folder.mkdir(exist_ok=True)
        (folder / "v.h").write_text(f"typedef {ctype} VALUE;")
        assert pointee(compiled()) == ctype
    monkeypatch.delattr(Nvcc, "_call")
    assert pointee(compiled()) == "char"


@slow
@pytest.mark.parametrize(
    ("variable", "value"),
    [("CPATH", "{0}/:{1}"), ("CPLUS_INCLUDE_PATH", "{0}:{1}"), ("NVCC_APPEND_FLAGS", "-I{0} -I {1}")],
)
def test_the_cache_follows_the_environments_folders(build, tmp_path, monkeypatch, variable, value):
    folders = [tmp_path / "first", tmp_path / "second"]
    monkeypatch.setenv(variable, value.format(*folders))
    for folder, ctype in ((folders[1], "int"), (folders[0], "char")):
        folder.mkdir()
        (folder / "v.h").write_text(f"typedef {ctype} VALUE;")
        assert pointee(build("#include <v.h>\n" + KERNEL)) == ctype
    monkeypatch.delattr(Nvcc, "_call")
    assert pointee(build("#include <v.h>\n" + KERNEL)) == "char"


@slow
@pytest.mark.parametrize(
    ("option", "flags"), [("--options-file={}", ""), ("-Xcompiler=@{}", ""), ("-O3", "--options-file {}")]
)
def test_the_cache_follows_a_file_of_options(build, tmp_path, monkeypatch, option, flags):
    file = tmp_path / "options"
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", flags.format(file))
    for ctype in ("int", "char"):
        file.write_text(f"-DVALUE={ctype}")
        assert pointee(build(KERNEL, options=[option.format(file)])) == ctype


def test_paths_and_macros_reach_no_shell(build, tmp_path):
    command = f"$(touch {tmp_path}/ran)`touch {tmp_path}/ran`"
    folder = tmp_path / 'José\'s $HOME, `id`; "x" & y'
    folder.mkdir()
    (folder / "v.h").write_text("typedef TYPE VALUE;")
    (folder / "a b.cu").write_text(
        f"#include <v.h>\nstatic_assert(sizeof TEXT == {len(command) + 1});\n{KERNEL}"
    )
    options = ["-DTYPE=unsigned short", f'-DTEXT="{command}"']
    assert pointee(build(folder / "a b.cu", include_dirs=[folder], options=options)) == "unsigned short"
    with pytest.raises(ValueError, match="shell"):
        build(KERNEL, options=["-Xptxas", command])
    assert not (tmp_path / "ran").exists()


@slow
def test_errors_and_warnings_name_the_users_lines(build):
    with pytest.raises(dc.CompileError, match=r"nvcc .* could not compile mine\.cu") as error:
        build("\n" + KERNEL, name="mine.cu")
    assert 'mine.cu(2): error: identifier "VALUE"' in error.value.log and "__dc" not in error.value.log
    with pytest.raises(dc.CompileError, match=r"absent\.h to include_dirs"):
        build('#include "absent.h"')
    binary = build("#include <sub/a.h>", headers={"sub/a.h": "__global__ void k() { int unused; }"})
    assert "sub/a.h(1)" in binary.log and list(binary.kernels) == ["k"]


@slow
@pytest.mark.parametrize(
    "options", [["-G"], ["-lineinfo", "-O3", "-Xcompiler", "-fPIC", "-std=c++20"]], ids=str
)
def test_debug_information_names_the_source(build, options):
    binary = build(KERNEL.replace("VALUE", "int"), name="/src/mine.cu", options=options)
    assert '"/src/mine.cu"' in binary.ptx and (pointee(binary), binary.globals) == ("int", {})


@slow
@pytest.mark.parametrize("how", [{"relocatable": True}, {"options": ["-G", "-dc"]}, {"lto": True}], ids=str)
def test_code_links(build, nvcc, how):
    if "lto" in how and dc.sys.nvjitlink.version < nvcc.version:
        pytest.skip("nvJitLink is older than nvcc")
    caller = "extern __device__ int f(); template <class T> __global__ void k(T *x) { *x = f(); }"
    callee = "__device__ int f() { return 1; } __global__ void other(int n) {}"
    linked = _compiler.link(
        [build(caller, instantiate=["k<int>"], **how), build(callee, **how)], arch="sm_80"
    )
    assert {str(entry.signature) for entry in linked.kernels.values()} == {"k<int>(int *x)", "other(int n)"}


def test_what_nvcc_cannot_do_is_refused(build, monkeypatch, nvcc):
    with pytest.raises(dc.UnsupportedError, match="needs a newer nvcc"):
        build(KERNEL, arch="sm_990")
    with pytest.raises(ValueError, match="relative"):
        build(KERNEL, headers={"../../a.h": ""})
    with pytest.raises(dc.LibraryNotFoundError, match="no host compiler at no-such-c"):
        build(KERNEL, options=["-ccbin", "no-such-cxx"])
    monkeypatch.setenv("DYNACUDA_NVCC_PATH", nvcc.path)
    for name in ("PATH", "CXX", "NVCC_CCBIN"):
        monkeypatch.setenv(name, "")
    with pytest.raises(dc.LibraryNotFoundError, match="needs a host compiler"):
        build(KERNEL)
