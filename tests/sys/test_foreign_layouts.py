"""Other systems' installations, as folder trees. The files are only listed, never opened."""

import pytest

from dynacuda.sys._discovery import _dependencies, _installation, _os, _places
from dynacuda.sys._discovery._candidates import candidates
from dynacuda.sys._libraries import KNOWN_LIBRARIES
from dynacuda.sys._settings._config import LibraryRequest

TOOLKITS = "programs/NVIDIA GPU Computing Toolkit/CUDA"


@pytest.fixture
def found(machine, monkeypatch):
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "LD_LIBRARY_PATH", "PATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PROGRAMFILES", str(machine.top / "programs"))
    monkeypatch.setattr("sys.prefix", str(machine.top / "python"))
    monkeypatch.setattr("sys.base_prefix", str(machine.top / "python"))
    monkeypatch.setattr(_places, "TOP", str(machine.top))
    monkeypatch.setattr(_places, "sites", lambda: [str(machine.top / "site")])
    monkeypatch.setattr(_os, "loaded_files", lambda words: [])

    def search(name, system="windows", processor="x86_64"):
        monkeypatch.setattr(_os, "SYSTEM", system)
        monkeypatch.setattr(_installation, "MACHINE", processor)
        return list(candidates(LibraryRequest(KNOWN_LIBRARIES[name], {})))

    return search


@pytest.mark.parametrize(
    ("name", "path", "majors"),
    [
        ("nvrtc", f"{TOOLKITS}/v12.4/bin/nvrtc64_120_0.dll", {12}),
        ("nvrtc", f"{TOOLKITS}/v11.8/bin/nvrtc64_112_0.dll", {11}),
        ("runtime", f"{TOOLKITS}/v13.0/bin/x64/cudart64_13.dll", {13}),
        ("runtime", f"{TOOLKITS}/v11.8/bin/cudart64_110.dll", {11}),
        ("cupti", f"{TOOLKITS}/v12.8/extras/CUPTI/lib64/cupti64_2025.1.1.dll", set()),
        ("cufft", "site/nvidia/cufft/bin/cufft64_11.dll", {12}),
        ("nvjitlink", "site/nvidia/cu13/bin/x86_64/nvJitLink_130_0.dll", {13}),
        ("cublas", "python/Library/bin/cublas64_12.dll", {12}),
        ("cudnn", "programs/NVIDIA/CUDNN/v9.10/bin/12.9/cudnn64_9.dll", set()),
        ("cutensor", "site/cutensor/bin/cutensor.dll", set()),
        ("nvtx", "site/nvidia/nvtx/bin/nvToolsExt64_1.dll", set()),
    ],
)
def test_windows_files_are_candidates_and_their_lookalikes_are_not(machine, found, name, path, majors):
    machine.write("python/conda-meta/history")
    file = machine.write(path)
    for decoy in (
        "nvrtc64_120_0.alt.dll",
        "cublasLt64_12.dll",
        "cufftw64_11.dll",
        "cutensorMg.dll",
        "cudnn_ops64_9.dll",
    ):
        file.with_name(decoy).touch()
    assert [(copy.path, copy.majors) for copy in found(name)] == [(str(file), majors)]


def test_the_windows_driver_is_asked_for_by_name(found):
    assert [copy.path for copy in found("driver")] == ["nvcuda.dll"]
    assert found("nccl") == []


def test_windows_builtins_are_opened_by_full_path(machine, found):
    machine.write("site/nvidia_cuda_nvrtc_cu12-12.4.127.dist-info/METADATA")
    machine.write("site/nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll")
    machine.write("site/nvidia/cuda_nvrtc/bin/nvrtc-builtins64_118.dll")
    builtins = machine.write("site/nvidia/cuda_nvrtc/bin/nvrtc-builtins64_124.dll")
    assert _dependencies.parts(found("nvrtc")[0]) == [str(builtins)]


@pytest.mark.parametrize("target", ["sbsa-linux", "aarch64-linux"])
def test_arm_takes_its_own_target_and_not_the_cross_compilers(machine, found, target):
    machine.write("usr/local/cuda-12.6/targets/x86_64-linux/lib/libnvrtc.so.12")
    file = machine.write(f"usr/local/cuda-12.6/targets/{target}/lib/libnvrtc.so.12")
    assert [copy.path for copy in found("nvrtc", "linux", "aarch64")] == [str(file)]
