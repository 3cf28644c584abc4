"""dynacuda.compat beside the real cuda.bindings, where that is installed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("cuda.bindings")

HERE = Path(__file__).parent
MANUAL = (HERE.parents[1] / "docs" / "compat.md").read_text(encoding="utf-8")
PROGRAMS = (
    "devices memory launches streams_and_events captures graphs virtual_memory ipc linking errors runtime"
)


def run(*arguments):
    result = subprocess.run([sys.executable, *arguments], cwd=HERE.parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def survey():
    return run("-m", "tests.compat.survey")


@pytest.mark.stand_in
def test_functions_have_the_same_parameters(survey):
    assert survey["counts"]["functions"] > 700
    assert len(survey["functions"]) <= 0.02 * survey["counts"]["functions"]
    assert {name: why for name, why in survey["functions"].items() if f"`{name}`" not in MANUAL} == {}


@pytest.mark.stand_in
def test_functions_return_the_same_types(survey):
    assert survey["counts"]["results"] > 0.9 * survey["counts"]["functions"]
    assert survey["results"] == {}


@pytest.mark.stand_in
def test_the_manual_lists_every_class_and_constant_that_differs(survey):
    assert survey["counts"]["classes"] > 500 and survey["counts"]["constants"] > 100
    differences = survey["classes"] | survey["constants"]
    unlisted = [name for name in differences if f"`{re.sub(r'(_[vV]1)?(_st)?$', '', name)}`" not in MANUAL]
    assert {name: differences[name] for name in unlisted} == {}


@pytest.fixture(scope="module")
def under_both():
    command = ["tests/compat/programs.py", *PROGRAMS.split()]
    real, ours = run(*command), run("-m", "dynacuda.compat", *command)
    assert (real["module"], ours["module"]) == ("cuda.bindings.driver", "dynacuda.compat.driver")
    return real, ours


@pytest.mark.gpu
def test_programs_observe_the_same(under_both):
    real, ours = under_both
    for name in PROGRAMS.split():
        assert real[name] and ours[name] == real[name], name
