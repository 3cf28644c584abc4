"""Small C stand-ins for NVIDIA's libraries, for tests of what dynacuda does around the calls."""

import ctypes
import shutil
import subprocess

import pytest

from dynacuda.sys import load


class StandIn:
    """`source`, compiled and loaded as the library `name`. Its `int` globals steer it."""

    def __init__(self, name, source, folder, *flags):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler named cc")
        self.path = folder / f"lib{name}-stand-in.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-Wall", *flags, source, "-o", self.path], check=True)
        self.dll = ctypes.CDLL(str(self.path))
        self.library = load(name, path=self.path)

    def get(self, name):
        return ctypes.c_int.in_dll(self.dll, name).value

    def set(self, name, value):
        ctypes.c_int.in_dll(self.dll, name).value = value

    def connect(self, name, address):
        """Sets a global function pointer."""
        ctypes.c_void_p.in_dll(self.dll, name).value = address
