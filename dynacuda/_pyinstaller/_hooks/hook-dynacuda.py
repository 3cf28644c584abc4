"""PyInstaller runs this file, outside the package, for a program that imports dynacuda."""

from importlib import import_module

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

datas = collect_data_files("dynacuda", excludes=["**/*.pyi", "testing", "_codegen"])
datas += import_module("dynacuda._pyinstaller._wheels").wheel_files()
# These are imported by name, on first use.
hiddenimports = [*collect_submodules("dynacuda.sys"), *collect_submodules("dynacuda.safe")]
# dynacuda takes their arrays. That is no reason to carry them in a program that does not import them itself.
excludedimports = ["cupy", "jax", "mpi4py", "numba", "scipy", "torch"]
