"""A machine of its own for a test: a folder tree with stand-in libraries, and a process that sees only it.

Never load a stand-in into the test process: it would take the real library's soname.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from dynacuda.sys._libraries import KNOWN_LIBRARIES

REPOSITORY = Path(__file__).parents[2]
PRELUDE = """
import ctypes, os, sys
from dynacuda.sys import *
from dynacuda.sys._discovery import _installation, _os, _places
from dynacuda import config, configure

top = _places.TOP = {top!r}
sys.prefix = sys.base_prefix = top + "/python"
sites = _places.sites
_places.sites = lambda: [site for site in sites() if site.startswith(top)]
sys.path.insert(0, top + "/site")
if "LD_LIBRARY_PATH" not in os.environ:  # The loader would find the real machine's driver.
    driver_files = _places.driver_files
    _places.driver_files = lambda row: driver_files(row)[1:]

def where(library):
    return os.path.relpath(library.path, top)

def failure(action):
    try:
        action()
    except Exception as error:
        return f"{{type(error).__name__}}: {{error}}".replace(top + "/", "")
    raise AssertionError("it did not fail")
"""
LINKS_TO = {"cublas": "cublaslt", "cusparse": "nvjitlink"}


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="dynacuda-stand-ins-")


def soname(name, version):
    major, minor, *_ = version.split(".")
    if name == "builtins":
        return f"libnvrtc-builtins.so.{major}.{minor}"
    fixed = {"driver": 1, "nvml": 1, "nvtx": 1, "cufile": 0}
    if major == "11":
        fixed |= {"nvrtc": "11.2", "runtime": "11.0"}
    return f"lib{KNOWN_LIBRARIES[name].stems['linux'][0]}.so.{fixed.get(name, major)}"


@functools.cache
def build(name, version, *flags):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in libraries need Linux and a C compiler")
    output = Path(tempfile.mkdtemp(dir=_scratch().name)) / soname(name, version)
    numbers = zip(("MAJOR", "MINOR", "PATCH"), [*version.split("."), "0"], strict=False)
    command = ["cc", "-shared", "-fPIC", "-o", output, Path(__file__).with_name("stand_in.c"), f"-DIS_{name}"]
    command += [f"-Wl,-soname,{output.name}", *(f"-D{key}={number}" for key, number in numbers), *flags]
    if name in LINKS_TO:
        command.append(build(LINKS_TO[name], version))
    subprocess.run([*command, "-ldl"], check=True)
    return output


class Machine:
    """`site` is on its `sys.path`, `python` is its prefix, and `usr` and `etc` are the system's."""

    def __init__(self, top):
        self.top = top.resolve()
        self.env = {}

    def write(self, path, text=""):
        file = self.top / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def add(self, folder, name, version, *flags, file=None):
        """A library under its soname alone, whose own version is `version`. NVRTC brings its builtins."""
        if name == "nvrtc" and not file:
            self.add(folder, "builtins", version)
        return Path(
            shutil.copy(build(name, version, *flags), self.write(f"{folder}/{file or soname(name, version)}"))
        )

    def driver(self, version, *flags):
        return self.add("usr/lib64", "driver", version, *flags)

    def wheel(self, name, version, major, site="site"):
        row = KNOWN_LIBRARIES[name]
        merged = major >= 13 and row.kind != "separate"
        package = row.package.replace("-", "_") + ("" if merged else f"_cu{major}")
        self.write(f"{site}/{package}-{version}.dist-info/METADATA")
        folder = f"{site}/{f'nvidia/cu{major}' if merged else row.folder}/lib"
        if name == "cublas":
            self.add(folder, "cublaslt", version)
        return self.add(folder, name, version)

    def toolkit(self, root, release, lib="lib64"):
        """NVRTC, cuBLAS and the headers of a release up to 13.0, as NVIDIA's installer names them."""
        for name in ("nvrtc", "cublas", "cublaslt"):
            short = self.add(f"{root}/{lib}", name, release)
            full = short.with_name(f"{short.name.partition('.so')[0]}.so.{release}.1")
            short.rename(full)
            short.symlink_to(full.name)
        self.headers(f"{root}/include", release)
        return self.top / root

    def headers(self, folder, release):
        major, minor = map(int, release.split("."))
        self.write(f"{folder}/cuda_runtime_api.h", f"#define CUDART_VERSION  {major * 1000 + minor * 10}\n")
        self.write(f"{folder}/cuda_fp16.h")

    def start(self, code, **env):
        hidden = ("DYNACUDA_", "CUDA_", "CONDA_", "LD_LIBRARY_PATH")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        variables |= {name: str(value) for name, value in (self.env | env).items()}
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(REPOSITORY), variables.get("PYTHONPATH")])
        )
        source = PRELUDE.format(top=str(self.top)) + textwrap.dedent(code)
        command = [sys.executable, "-c", source]
        return subprocess.run(command, env=variables, cwd=self.top, capture_output=True, text=True)

    def run(self, code, **env):
        """What the code prints. It has dynacuda.sys's names, `where(library)` and `failure(action)`."""
        result = self.start(code, **env)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return result.stdout.strip()

    def value(self, expression, **env):
        return self.run(f"print({expression})", **env)

    def failure(self, expression, **env):
        return self.value(f"failure(lambda: {expression})", **env)
