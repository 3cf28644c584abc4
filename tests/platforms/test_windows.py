"""NVIDIA's real libraries under Windows' loader. `.ci/run windows` runs these under Wine."""

import ctypes
import json
import shutil
import sys
from pathlib import Path

import pytest

from dynacuda import LibraryNotFoundError
from dynacuda.sys import OUT, load

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows: .ci/run windows")
MAIN = "from dynacuda._cli import main; raise SystemExit(main({}))"


def file_of(name):
    try:
        return Path(load(name).path)
    except LibraryNotFoundError:
        pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize(
    ("library", "patterns"),
    [
        ("cudnn", ["cudnn_*.dll", "nvrtc64_*_0.dll", "nvrtc-builtins*.dll", "cublasLt*.dll"]),
        ("cufft", ["nvrtc64_*_0.dll", "nvrtc-builtins*.dll", "nvJitLink*.dll"]),
        ("cublas", ["nvrtc64_*_0.dll", "nvrtc-builtins*.dll"]),
        ("cupti", ["nvperf_*.dll"]),
        ("nvrtc", ["nvrtc-builtins*.dll"]),
    ],
)
def test_what_a_library_opens_by_bare_name_can_be_found(python, library, patterns):
    folders = {file_of(library).parent, file_of("nvrtc").parent}
    found = [[path.name for folder in folders for path in folder.glob(pattern)] for pattern in patterns]
    assert all(found)
    result = python(f"""
        import ctypes
        from dynacuda.sys import {library}
        {library}.path
        find = ctypes.WinDLL("kernel32").LoadLibraryA
        find.restype = ctypes.c_void_p
        print([name for names in {found} for name in names if not find(name.encode())])
    """)
    assert result.stdout == "[]\n", result.stderr


def test_cudnn_answers_through_its_parts():
    file_of("cudnn")
    cudnn = load("cudnn")
    assert cudnn.checked.cudnnGetProperty(0, OUT) == cudnn.version.major


def test_cudnn_without_its_parts_is_an_error_and_not_an_exit(python, tmp_path):
    alone = shutil.copy(file_of("cudnn"), tmp_path)
    result = python(f"from dynacuda.sys import load; load('cudnn', path={str(alone)!r})")
    assert "LibraryNotFoundError" in result.stderr and "cudnn_graph64" in result.stderr


def test_the_hosts_copy_is_taken_by_its_handle_and_a_wrong_handle_is_refused():
    path = file_of("nvrtc")
    assert Path(load("nvrtc", handle=ctypes.CDLL(str(path))).path) == path
    with pytest.raises(LibraryNotFoundError, match="not the handle"):
        load("nvrtc", handle=0x1230000)


def test_a_file_that_is_no_dll_is_an_error(tmp_path):
    (tmp_path / "nvrtc64_130_0.dll").write_bytes(file_of("nvrtc").read_bytes()[:5000])
    with pytest.raises(LibraryNotFoundError, match=r"nvrtc64_130_0\.dll"):
        load("nvrtc", path=tmp_path / "nvrtc64_130_0.dll")


def test_the_doctor_opens_every_library_and_finds_no_fault(python):
    result = python(MAIN.format(["doctor", "--json"]))
    report = json.loads(result.stdout)
    assert result.returncode == 0, report["problems"]
    assert report["libraries"]["nvrtc"]["include_dirs"] and "Windows" in report["libraries"]["nccl"]["fix"]
