"""What a new process leaves unloaded. Tests time nothing, so these guard the benchmark's start-up rows."""

import importlib.util
import os
import shutil
import sys

import pytest

from benchmarks import jobs
from tests.conftest import ROOT

FEATURES = {
    "debug mode": "_bounds _launch._debug_code _launch._debug_launch",
    "tuning": "_tuning",
    "the compiler's parsers": "_compiler._passes _compiler._demangle _compiler._dwarf _compiler._read",
    "nvcc and linking": "_compiler._nvcc _compiler._link",
    "graphs": "_core._capture _objects._graph _objects._conditional _launch._bound",
    "structs": "_launch._by_value _launch._records",
    "conversions": "_copy._convert",
    "the libraries' wrappers": "_wrapping",
}
UNUSED = {f"dynacuda.safe.{name}" for names in FEATURES.values() for name in names.split()}
UNUSED |= {"queue", "shlex", "tempfile", "traceback"}


def loaded_by(python, code, **options):
    """The modules that `code` adds to those of Python and NumPy."""
    ending = "print(*set(sys.modules) - before)"
    result = python(f"import sys, numpy\nbefore = set(sys.modules)\n{code}\n{ending}", **options)
    assert (result.returncode, result.stderr) == (0, "")
    return set(result.stdout.splitlines()[-1].split())


@pytest.mark.stand_in
def test_a_first_result_loads_no_feature_that_it_does_not_use(python, tmp_path):
    assert all(map(importlib.util.find_spec, UNUSED))
    script = (ROOT / "benchmarks/processes/with_dynacuda.py").read_text()
    code = f"sys.argv.append({jobs.SAXPY!r})\n{script}"
    miss, hit = (loaded_by(python, code, env={"DYNACUDA_CACHE_DIR": tmp_path}) for _ in "12")
    assert miss & UNUSED == {"dynacuda.safe._compiler._passes", "dynacuda.safe._compiler._demangle"}
    assert hit & UNUSED == set()


def test_importing_the_safe_layer_loads_neither_the_compiler_nor_launches(python):
    later = {
        f"dynacuda.safe.{name}" for name in ("_compiler._build", "_objects._program", "_objects._kernel")
    }
    assert loaded_by(python, "from dynacuda import Device, compile") & (UNUSED | later) == set()
    assert loaded_by(python, "from dynacuda.safe import *\ncompile('', arch='sm_80')") >= later


@pytest.mark.stand_in
@pytest.mark.skipif(sys.platform != "linux", reason="names the driver as Linux does")
def test_a_driver_that_the_loader_finds_needs_no_search(python, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(os.environ["DYNACUDA_DRIVER_PATH"])
    env = {"DYNACUDA_DRIVER_PATH": None, "LD_LIBRARY_PATH": tmp_path}
    code = f"from dynacuda.sys import driver\nassert driver.path == {str(tmp_path / 'libcuda.so.1')!r}"
    search = "dynacuda.sys._discovery._search"
    assert search not in loaded_by(python, code, env=env)
    assert search in loaded_by(python, code, env=env | {"DYNACUDA_DRIVER_VERSION": "12"})


@pytest.mark.stand_in
def test_patches_that_a_first_use_meets_leave_nothing_behind(python):
    result = python("""
        import pickle, sys
        from unittest import mock
        import dynacuda as dc
        x = dc.Device(0).create_stream().zeros(8, "f4")
        source = "__global__ void touch(float *x) {}"
        with mock.patch.dict(sys.modules, {"torch": None}), mock.patch("dynacuda.safe.is_available"):
            dc.compile(source)["touch"](x, grid=1, block=1)
            dc.is_available()
        kernel = dc.compile(source)["touch"]
        kernel(dc.strided(x[::2]), grid=1, block=1)
        print(isinstance(pickle.loads(pickle.dumps(kernel)), dc.Kernel), dc.is_available())
    """)
    assert (result.stdout, result.stderr) == ("True True\n", "")


def test_an_archive_with_a_relative_path_serves_a_first_use_after_a_chdir(python, tmp_path):
    shutil.make_archive(tmp_path / "archive", "zip", ROOT, "dynacuda")
    result = python(f"""
        import os, sys
        os.chdir({str(tmp_path)!r})
        sys.path.insert(0, "archive.zip")
        import dynacuda.safe
        os.chdir("..")
        print("archive.zip" in sys.modules[dynacuda.Graph.__module__].__file__)
    """)
    assert (result.stdout, result.stderr) == ("True\n", "")
