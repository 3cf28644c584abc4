"""Imports point one way: command line -> safe -> sys -> errors."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["dynacuda._errors", "dynacuda.sys", "dynacuda.safe", "dynacuda._cli"]
WRAPPERS = ["blas", "dnn", "fft", "file", "nccl", "profile", "random", "solver", "sparse"]


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ("." * node.level + f"{node.module}.{alias.name}" for alias in node.names)


def layer(module):
    """The top package re-exports `safe`, so all of it but the version is in the command line's layer."""
    if module == "dynacuda.__version__":
        return 0
    return next((n for n, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}.")), len(LAYERS) - 1)


def wrapper(module):
    """The library wrapper that a module belongs to: `blas`, `_blas` and `_blas_plan` all give "blas"."""
    name = module.removeprefix("dynacuda.safe.").split(".")[0].lstrip("_").split("_")[0]
    return name if module.startswith("dynacuda.safe.") and name in WRAPPERS else None


def faults(module, source):
    for name in imports(source):
        top = name.split(".")[0]
        is_outside = top in ("", "codegen", "tests", "benchmarks") or (top == "numpy" and layer(module) < 2)
        is_upward = top == "dynacuda" and layer(name) > layer(module)
        is_sideways = layer(module) == 2 and wrapper(name) not in (None, wrapper(module))
        if is_outside or is_upward or is_sideways:
            yield name


def test_the_package_keeps_the_direction():
    found = {}
    for path in (ROOT / "dynacuda").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        if wrong := list(faults(module, path.read_bytes())):
            found[module] = wrong
    assert found == {}


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("dynacuda.sys._library", "from dynacuda.safe import Array"),
        ("dynacuda.sys._library", "def f():\n    import numpy"),
        ("dynacuda.safe._array", "import dynacuda"),
        ("dynacuda.safe._array", "from dynacuda.safe import blas"),
        ("dynacuda.safe.solver", "from dynacuda.safe._blas_plan import Plan"),
        ("dynacuda._cli._demo", "import codegen"),
    ],
)
def test_a_wrong_import_is_found(module, source):
    assert list(faults(module, source))


def test_the_examples_use_only_public_names():
    private = [
        (path.name, name)
        for path in (ROOT / "examples").rglob("*.py")
        for name in imports(path.read_bytes())
        if name.startswith("dynacuda") and "._" in name
    ]
    assert private == []
