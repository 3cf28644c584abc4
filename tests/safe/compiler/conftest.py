import functools

import pytest

from dynacuda import sys as cuda
from dynacuda.safe import _compiler
from dynacuda.safe._compiler import _cache
from dynacuda.safe._compiler._nvrtc import Nvrtc
from tests import wheels

HEADERS = {
    "11.8": [f"nvidia-cuda-{part}-cu11==11.8.89" for part in ("runtime", "nvcc", "cccl")],
    "12.9": [
        f"nvidia-cuda-{pin}" for pin in ("runtime-cu12==12.9.79", "nvcc-cu12==12.9.86", "cccl-cu12==12.9.27")
    ],
    "13.5": [f"nvidia-cuda-{pin}" for pin in ("runtime==13.5.76", "crt==13.5.79", "cccl==13.3.5.0.6")],
}


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """An empty cache for each test."""
    folder = tmp_path / "cache"
    monkeypatch.setattr(_cache, "directory", lambda: str(folder))
    return folder


@pytest.fixture
def runs(monkeypatch):
    """Grows by one item each time that NVRTC runs."""
    seen, run = [], Nvrtc.run
    monkeypatch.setattr(Nvrtc, "run", lambda *arguments: seen.append(arguments) or run(*arguments))
    return seen


@pytest.fixture(
    scope="session",
    params=["installed", *(pytest.param(each, marks=pytest.mark.downloads) for each in HEADERS)],
)
def nvrtc(request):
    """The installed NVRTC and, with --downloads, other releases."""
    if request.param == "installed":
        return cuda.nvrtc
    return cuda.load("nvrtc", root=wheels.install(wheels.NVRTC[request.param], *HEADERS[request.param]))


@pytest.fixture
def build(nvrtc):
    return functools.partial(_compiler.build, arch="sm_80", nvrtc=nvrtc)
