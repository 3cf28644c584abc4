"""The package's floors: imports are relative and go down only. docs/contributing.md draws them."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "dynacuda"
WRAPPERS = "blas dnn fft file memory nccl profile random solver sparse texture tma"
# Lowest first. Each part is a folder or a file. A file belongs to the longest part that begins its name.
FLOORS = [
    "_public_names _signals __version__",
    "_errors _operators",
    "_first_use",
    "sys._version sys._generated",
    "sys._libraries",
    "sys._declared",
    "sys._settings",
    "sys._discovery",
    "sys._calls",
    "sys._defining",
    "sys._loading",
    "sys.__init__",
    "safe._bounds safe._core safe._compiler",
    "safe._allocation",
    "safe._interop",
    "safe._launch safe._copy",
    "safe._objects",
    "safe._tuning",
    "safe._wrapping safe.__init__",
    " ".join(f"safe.{name}" for name in WRAPPERS.split()),
    "_diagnosis _pyinstaller",
    "__init__",
    "torch jax compat testing _cli",
    "__main__",
]
FLOOR_OF = {part: number for number, floor in enumerate(FLOORS) for part in floor.split()}
PUBLIC = {"sys", "safe", *(part for part in FLOOR_OF if not part.rpartition(".")[2].startswith("_"))}
PUBLIC |= {"compat.driver", "compat.runtime", "compat.nvrtc"}
# Importer and imported, under `if TYPE_CHECKING:` alone.
ALLOWED_FOR_TYPES = {("safe._core._handle", "safe._objects._device.Device")}
FORBIDDEN = {"dynacuda", "codegen", "tests", "benchmarks"}


def modules():
    """Each source file, under a name such as "safe.blas.__init__"."""
    for path in sorted(PACKAGE.rglob("*.py")):
        yield ".".join(path.relative_to(PACKAGE).with_suffix("").parts), path.read_bytes()


def part_of(name):
    return max((part for part in FLOOR_OF if f"{name}.".startswith(f"{part}.")), key=len, default=None)


def part_imported(name):
    """What is no file or folder is a name in the `__init__` above it."""
    above = name.rpartition(".")[0]
    if name in ("sys", "safe"):
        return f"{name}.__init__"
    return part_of(name) or part_of(f"{above}.__init__".lstrip("."))


def imports(source):
    """Each imported name, its number of leading dots, and whether only a type checker imports it."""
    tree = ast.parse(source)
    guards = [node for node in ast.walk(tree) if isinstance(node, ast.If)]
    guarded = [line for node in guards if ast.unparse(node.test) == "TYPE_CHECKING" for line in node.body]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0, node in guarded) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield ".".join(filter(None, [node.module, alias.name])), node.level, node in guarded


def wrong_imports(module, source):
    home = part_of(module)
    for name, dots, is_for_types in imports(source):
        if not dots:
            top, is_below_safe = name.partition(".")[0], FLOOR_OF[home] < FLOOR_OF["safe._core"]
            if top in FORBIDDEN or (top == "numpy" and is_below_safe):
                yield f"outside: {name}"
            continue
        folders = module.split(".")
        target = ".".join([*folders[: len(folders) - dots], name])
        part = part_imported(target)
        if dots > len(folders) or part is None:
            yield f"outside: {name}"
        elif part != home and not (is_for_types and (module, target) in ALLOWED_FOR_TYPES):
            if FLOOR_OF[part] > FLOOR_OF[home]:
                yield f"upward: {target}"
            elif FLOOR_OF[part] == FLOOR_OF[home]:
                yield f"sideways: {target}"


def all_wrong_imports():
    found = {module: list(wrong_imports(module, source)) for module, source in modules()}
    assert found
    return {module: wrong for module, wrong in found.items() if wrong}


def lacks_underscore(module):
    """Generated files are named after their libraries, and PyInstaller's hook as it demands."""
    name = module.removesuffix(".__init__")
    steps = name.split(".")
    paths = [".".join(steps[: count + 1]) for count in range(len(steps))]
    is_private = all(step.startswith("_") or path in PUBLIC for step, path in zip(steps, paths, strict=True))
    return not is_private and not name.startswith(("sys._generated.", "_pyinstaller._hooks."))


def only_exports(source):
    """Whether a module is a docstring, relative imports, and an `__all__` that lists just those."""
    tree = ast.parse(source)
    if not ast.get_docstring(tree) or len(tree.body) < 3:
        return False
    _, *middle, last = tree.body
    return (
        all(isinstance(node, ast.ImportFrom) and node.level for node in middle)
        and ast.unparse(last).startswith("__all__ = ")
        and set(ast.literal_eval(last.value)) == {alias.name for node in middle for alias in node.names}
    )


def test_every_file_has_a_floor():
    assert [module for module, _ in modules() if part_of(module) is None] == []


def test_imports_are_relative_and_go_down():
    assert all_wrong_imports() == {}


def test_private_files_and_folders_start_with_an_underscore():
    assert [module for module, _ in modules() if lacks_underscore(module)] == []


@pytest.mark.parametrize("wrapper", WRAPPERS.split())
def test_a_wrappers_front_file_only_exports(wrapper):
    assert only_exports((PACKAGE / "safe" / wrapper / "__init__.py").read_bytes())


def test_the_examples_use_only_public_names():
    private = [
        (path.name, name)
        for path in (ROOT / "examples").rglob("*.py")
        for name, _, _ in imports(path.read_bytes())
        if name.startswith("dynacuda") and "._" in name
    ]
    assert private == []


@pytest.mark.parametrize(
    ("module", "source", "kind"),
    [
        ("sys._calls._library", "from ...safe import Array", "upward"),
        ("sys._settings._config", "from .._discovery import _search", "upward"),
        ("sys._calls._checked", "from .. import driver", "upward"),
        ("sys._calls._library", "def f():\n    import numpy", "outside"),
        ("safe._objects._array", "import dynacuda", "outside"),
        ("safe._objects._array", "from dynacuda.sys import driver", "outside"),
        ("safe._objects._array", "from .... import other", "outside"),
        ("safe._objects._array", "from .. import blas", "upward"),
        ("safe._objects._array", "from .. import Stream", "upward"),
        ("safe._objects._array", "from ... import Error", "upward"),
        ("safe._objects._array", "from ... import safe", "upward"),
        ("safe._objects._array", "from ...torch import op", "upward"),
        ("safe._core._queue", "def f():\n    from .._objects._array import Array", "upward"),
        ("safe._core._queue", "if TYPE_CHECKING:\n    from .._objects._device import Device", "upward"),
        ("safe._core._handle", "from .._objects._device import Device", "upward"),
        ("safe._core._handle", "if TYPE_CHECKING:\n    from .._objects._array import Array", "upward"),
        ("safe._core.__init__", "from .._compiler import build", "sideways"),
        ("safe._copy._ptx", "from .._launch._module import Module", "sideways"),
        ("safe.solver._calls", "from ..blas._session import session", "sideways"),
        ("safe.__init__", "from . import blas", "upward"),
        ("__init__", "from . import torch", "upward"),
        ("torch.__init__", "from ..jax import op", "sideways"),
        ("_cli._demo", "import codegen", "outside"),
    ],
)
def test_a_wrong_import_is_found(module, source, kind):
    assert [fault.partition(":")[0] for fault in wrong_imports(module, source)] == [kind]


@pytest.mark.parametrize("module", ["safe.blas.plan", "safe._core.queue", "safe.core._queue", "utils"])
def test_a_missing_underscore_is_found(module):
    assert lacks_underscore(module)


@pytest.mark.parametrize(
    "source",
    [
        'from ._a import f\n__all__ = ["f"]',
        '"Doc."\nfrom ._a import f, g\n__all__ = ["f"]',
        '"Doc."\nfrom ._a import f\ndef g(): ...\n__all__ = ["f"]',
        '"Doc."\nfrom ._a import f\n__all__ = ["f"]\nf()',
    ],
)
def test_a_front_file_with_more_than_exports_is_found(source):
    assert not only_exports(source)
