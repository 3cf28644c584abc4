"""The habit of `_core/_interrupts.py` for loops, which the sweeps see only on Python 3.13."""

import ast

from tests.conftest import ROOT


def test_a_while_loop_inside_try_or_with_has_no_condition():
    offenders = {
        f"{path.relative_to(ROOT)}:{loop.lineno}"
        for path in (ROOT / "dynacuda").rglob("*.py")
        for block in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(block, ast.Try | ast.With)
        for loop in ast.walk(block)
        if isinstance(loop, ast.While) and not isinstance(loop.test, ast.Constant)
    }
    assert not offenders
