"""Programs that are zipped, frozen, or run by a user with no home folder."""

import importlib.util
import shutil
import subprocess
import sys
import tomllib
import zipapp
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROGRAM = '''
import sys
import dynacuda as dc

assert dc.probe(), dc.probe()
source = """#include <cuda_fp16.h>
#include <cuda/std/type_traits>
__global__ void k(__half *p) { *p = 1; }"""
kernel = dc.compile(source, cache=False)["k"]
with dc.Device(0).create_stream() as stream:
    kernel(stream.zeros(1, "float16"), grid=1, block=1)
    assert stream.to_device([[1, 2], [3, 4]]).to_numpy().sum() == 10
from dynacuda.safe import blas
print(kernel.signature, dc.__file__, dc.doctor()["libraries"]["nvrtc"]["path"], sep="\\n")
'''
# The doctor looks for the driver's NVML by its bare name, which fails on a machine with no GPU.
ABSENT_LIBRARIES = "import dynacuda; assert (report := dynacuda.doctor()).ok, str(report)"
NO_HOME = """
import os, pwd
pwd.getpwuid = lambda uid: {}[uid]
import dynacuda as dc
from dynacuda._cli import main
print(dc.compile("__global__ void k() {}", arch="sm_80")["k"].signature, main(["cache"]), os.listdir())
"""


def output_of(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.stand_in
def test_a_zipapp_compiles_and_launches(tmp_path):
    shutil.copytree(
        ROOT / "dynacuda", tmp_path / "app/dynacuda", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "app/__main__.py").write_text(PROGRAM)
    zipapp.create_archive(tmp_path / "app")
    signature, package, _ = output_of(sys.executable, "app.pyz", cwd=tmp_path)
    assert signature == "k(__half *p)" and "app.pyz" in package


@pytest.mark.stand_in
@pytest.mark.downloads
@pytest.mark.timeout(900)
def test_plain_pyinstaller_makes_a_program_that_outlives_its_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    output_of(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    output_of(
        "venv/bin/pip", "install", "-q", "--no-compile", f"{ROOT}[compile-cu13]", "pyinstaller", cwd=tmp_path
    )
    assert not list(tmp_path.glob("venv/**/libcublas*"))
    (tmp_path / "app.py").write_text(f"{ABSENT_LIBRARIES}{PROGRAM}")
    output_of("venv/bin/pyinstaller", "app.py", cwd=tmp_path)
    shutil.rmtree(tmp_path / "venv")
    signature, _, nvrtc = output_of("dist/app/app", cwd=tmp_path)
    assert signature == "k(__half *p)" and Path(nvrtc).is_relative_to(tmp_path / "dist")


@pytest.mark.skipif(not importlib.util.find_spec("pwd"), reason="every Windows user has a home")
@pytest.mark.parametrize("cache_home", [None, "relative"])
def test_with_no_home_it_compiles_and_writes_nothing(python, tmp_path, cache_home):
    env = {"HOME": None, "DYNACUDA_CACHE_DIR": None, "XDG_CACHE_HOME": cache_home}
    result = python(NO_HOME, env=env, cwd=tmp_path)
    assert result.stdout == "k() 1 []\n" and "Set DYNACUDA_CACHE_DIR" in result.stderr


def test_no_extra_asks_for_a_wheel_that_nvidia_does_not_make():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    needs = [Requirement(text) for texts in extras.values() for text in texts if text.startswith("nvidia-")]

    def on(system):
        return {
            need.name for need in needs if not need.marker or need.marker.evaluate({"sys_platform": system})
        }

    assert on("darwin") == set(), "add the marker: ; sys_platform != 'darwin'"
    assert on("linux") == {need.name for need in needs}
    assert on("linux") - on("win32") == {name for name in on("linux") if "nccl" in name or "cufile" in name}
