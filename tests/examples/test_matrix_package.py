"""tinymatrix as a package beside others. None of this needs a GPU."""

import ast
import importlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tinymatrix
from tests import wheels

PROJECT = Path(tinymatrix.__file__).parent.parent
OLDEST_CUDA = [
    "nvidia-cuda-nvrtc-cu12==12.0.140",
    "nvidia-cuda-runtime-cu12==12.0.146",
    "nvidia-cuda-nvcc-cu12==12.0.140",
    "nvidia-cuda-cccl-cu12==12.0.140",
]
# PTX names the NVRTC that made it.
RELEASES_USED = """
import re, tinymatrix
print(*{re.search(r"release (\\d+\\.\\d+)", p.ptx)[1] for p in tinymatrix.compile_all("sm_80")})
"""


def output(python, code, *folders, **env):
    result = python(code, env={"PYTHONPATH": os.pathsep.join(map(str, [PROJECT, *folders])), **env})
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_it_imports_with_no_cuda_and_fails_clearly_on_first_use(python, tmp_path):
    code = """
    import dynacuda, tinymatrix
    for use in (lambda: tinymatrix.compile_all("sm_80"), lambda: tinymatrix.Matrix.from_numpy([[1]])):
        try:
            use()
        except dynacuda.LibraryNotFoundError:
            print("not found")
    """
    lines = output(python, code, DYNACUDA_CUDA_ROOT=tmp_path, DYNACUDA_DRIVER_PATH=tmp_path / "absent")
    assert lines == ["not found"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_importing_it_loads_no_cuda_library(python):
    mapped = "\n".join(output(python, "import tinymatrix; print(open('/proc/self/maps').read())"))
    assert "numpy" in mapped
    assert not [name for name in ("libcuda", "libnvrtc", "libcublas") if name in mapped]


def test_every_kernel_compiles_with_no_gpu_and_no_warning():
    programs = tinymatrix.compile_all("sm_90")
    assert all(program.cubin and program.kernel_names and not program.log for program in programs)
    assert sum("mma.sync" in program.ptx for program in programs) == 1


@pytest.mark.downloads
def test_it_keeps_to_the_applications_pin_down_to_its_oldest_release(python):
    folder = wheels.install(*OLDEST_CUDA)
    assert output(python, RELEASES_USED, folder, DYNACUDA_CUDA_VERSION="12.0") == ["12.0"]


@pytest.mark.downloads
@pytest.mark.parametrize("other_goes_first", [True, False])
def test_its_requirement_leaves_cuda_11_to_another_package_and_the_application(python, other_goes_first):
    other = """
import dynacuda as dc
from dynacuda.sys import load, nvrtc
dc.configure(cuda_version="11.8")
for library in (load("nvrtc", version="<12"), None):
    assert "release 11.8" in dc.compile("__global__ void k() {}", arch="sm_80", nvrtc=library).ptx
"""
    code = other + RELEASES_USED + other if other_goes_first else RELEASES_USED + other
    (release,) = output(python, code, wheels.install(wheels.NVRTC["11.8"]))
    assert release.startswith(("12.", "13."))


@pytest.mark.downloads  # pip fetches the build backend.
def test_its_wheel_holds_the_kernels_and_forwards_the_extras(tmp_path):
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, PROJECT]
    subprocess.run(command, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        metadata = wheel.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    kernels = {path.relative_to(PROJECT).as_posix() for path in PROJECT.glob("tinymatrix/kernels/*")}
    assert {"tinymatrix/py.typed", "tinymatrix/kernels/pack.cuh", *kernels} <= names
    for extra in ("cu12", "cu13"):
        assert f"Requires-Dist: dynacuda[{extra}]; extra == '{extra}'" in metadata


def test_it_uses_only_public_names_of_dynacuda():
    used = set()
    for path in PROJECT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dynacuda"):
                used |= {(node.module, alias.name) for alias in node.names}
            elif isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) not in (
                "self",
                "torch",
            ):
                assert not node.attr.startswith("_") or node.attr.endswith("__"), ast.unparse(node)
                if owner == "dc":
                    used.add(("dynacuda", node.attr))
    assert ("dynacuda", "compile") in used
    for module, name in used:
        assert "._" not in f"{module}.{name}"
        assert module == "dynacuda.safe" or name in importlib.import_module(module).__all__
