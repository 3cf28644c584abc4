import re
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
NUMBERED = sorted(EXAMPLES.glob("[0-9][0-9]_*.py"))


def case(path):
    needs_gpu = "Needs no GPU." not in path.read_text("utf-8")
    return pytest.param(path, id=path.stem, marks=[pytest.mark.gpu] if needs_gpu else [])


@pytest.mark.parametrize("path", [case(path) for path in NUMBERED])
def test_example_passes_its_own_checks(path, python):
    if "Needs PyTorch." in path.read_text("utf-8") and not find_spec("torch"):
        pytest.skip("needs PyTorch")
    result = python(f"import runpy; runpy.run_path({str(path)!r})", env={"PYTHONOPTIMIZE": None})
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_index_lists_exactly_the_examples():
    links = re.findall(r"\]\((\w[\w.]*)/?\)", (EXAMPLES / "README.md").read_text("utf-8"))
    present = {path.name for path in EXAMPLES.glob("[!._]*")} - {"README.md"}
    assert set(links) == present
