"""Rows that need a new process for each figure."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dynacuda
from benchmarks import jobs
from benchmarks.trial import Trial

_SCRIPTS = Path(__file__).with_name("processes")
_PACKAGE_HOME = str(Path(dynacuda.__file__).parents[1])
_TIMED = """
import time
start = time.perf_counter()
{}
print(time.perf_counter() - start, {})
"""
IMPORTS = {
    "dynacuda": _TIMED.format("import dynacuda", "'Device' in dynacuda.__all__"),
    "cuda.bindings": _TIMED.format("import cuda.bindings.driver as driver", "'cuInit' in vars(driver)"),
}
SAFE_IMPORTS = {
    "dynacuda": _TIMED.format("from dynacuda import Device, compile", "callable(Device)"),
    "cuda.core": _TIMED.format("from cuda.core import Device, Program", "callable(Device)"),
    "CuPy": _TIMED.format("from cupy import RawKernel", "callable(RawKernel)"),
}
FIRST_CALLS = {
    "dynacuda": _TIMED.format(
        "from dynacuda.sys import driver; version = driver.new('int'); driver.cuDriverGetVersion(version)",
        "version[0] > 11000",
    ),
    "ctypes": _TIMED.format(
        "import ctypes; version = ctypes.c_int()\n"
        "ctypes.CDLL('libcuda.so.1').cuDriverGetVersion(ctypes.byref(version))",
        "version.value > 11000",
    ),
}

# The warm-up round fills it with everyone's bytecode and kernels, however their packages were installed.
_caches = tempfile.TemporaryDirectory()


def _first_line(*arguments):
    """Runs Python, and gives the first line that it prints and the seconds until then."""
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": _caches.name,
        "PYTHONPATH": os.pathsep.join([_PACKAGE_HOME, os.environ.get("PYTHONPATH", "")]),
        "CUPY_CACHE_DIR": os.path.join(_caches.name, "cupy"),
        "DYNACUDA_CACHE_DIR": os.path.join(_caches.name, "dynacuda"),
    }
    start = time.perf_counter()
    command = [sys.executable, "-u", "-P", *arguments]  # -P: not the working folder's dynacuda.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        line = child.stdout.readline()
        seconds = time.perf_counter() - start
        child.communicate()
    if child.returncode:
        raise RuntimeError(f"the process exited with status {child.returncode}")
    return line.strip(), seconds


def self_timed(code):
    answers = []

    def run(calls):
        seconds, answer = _first_line("-c", code)[0].split()
        answers.append(answer)
        return float(seconds)

    return Trial(run, lambda: answers[-1])


def first_result(script):
    answers = []

    def run(calls):
        answer, seconds = _first_line(_SCRIPTS / script, jobs.SAXPY, os.path.join(_caches.name, script))
        answers.append(answer)
        return seconds

    return Trial(run, lambda: answers[-1])
