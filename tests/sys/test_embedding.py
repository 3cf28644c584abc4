"""The programs in examples/embedding."""

import importlib.util
import math
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from dynacuda._errors import LibraryNotFoundError
from dynacuda.sys import load
from tests import wheels

EXAMPLES = Path(__file__).parents[2] / "examples" / "embedding"


@pytest.fixture
def example(python):
    def run(name, **env):
        result = python(f"import runpy; runpy.run_path({str(EXAMPLES / name)!r})", env=env)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run


def release_of(name):
    try:
        return tuple(load(name).version)
    except LibraryNotFoundError:
        pytest.skip(f"{name} is not installed")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
def test_a_c_extension_calls_by_address_and_hands_over_a_handle(example):
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        pytest.skip("needs Python's headers")
    release = release_of("nvrtc")
    assert example("c_extension.py") == [f"C sees NVRTC {release}", f"Python sees NVRTC {release}"]


def test_a_numba_function_calls_a_ctypes_prototype(example):
    if not importlib.util.find_spec("numba"):
        pytest.skip("numba is not installed")
    release_of("curand")
    assert float(example("numba_function.py")[0].split()[-1]) == pytest.approx(math.pi, abs=0.01)


@pytest.mark.downloads
def test_two_packages_hold_different_releases(example):
    folders = [str(wheels.install(wheels.NVRTC[release])) for release in ("12.9", "13.5")]
    assert example("two_releases.py", PYTHONPATH=os.pathsep.join(folders)) == [
        "NVRTC 12 compiles for sm_50 and later",
        "NVRTC 13 compiles for sm_75 and later",
    ]
