"""The habit of `_core/_interrupts.py` for `except` clauses, checked in all the code."""

import ast
import builtins

import pytest

from tests.conftest import ROOT

PACKAGE = ROOT / "dynacuda"
# The command line is the program that an exception must reach. No handler runs on the bootstrap's thread.
EXEMPT = ("_cli/", "safe/nccl/_bootstrap.py")
# The first is for cleanups, which pass the exception on by themselves. Only `close` raises the second.
ORDINARY = set(vars(builtins)) - {"BaseException", "GeneratorExit"}


def always_raises_again(clause):
    exits = [
        node
        for node in ast.walk(clause)
        if isinstance(node, ast.Raise | ast.Return | ast.Continue | ast.Break)
    ]
    return exits == clause.body[-1:] and ast.unparse(exits[0]) == "raise"


def careless_clauses(source):
    """The lines that catch a built-in class, which a handler may raise too, and never ask who raised it."""
    for clause in ast.walk(ast.parse(source)):
        if isinstance(clause, ast.ExceptHandler) and not always_raises_again(clause):
            caught = {node.id for node in ast.walk(clause.type) if isinstance(node, ast.Name)}
            names = {node.id for node in ast.walk(clause) if isinstance(node, ast.Name)}
            if caught & ORDINARY and not names & {"is_interrupt", "unless_interrupt"}:
                yield clause.lineno


def test_no_clause_takes_a_handlers_exception_for_its_own():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    assert files
    checked = {name: path.read_bytes() for name, path in files.items() if not name.startswith(EXEMPT)}
    assert [f"{name}:{line}" for name, source in checked.items() for line in careless_clauses(source)] == []


@pytest.mark.parametrize(
    ("clause", "is_careless"),
    [
        ("OSError:\n    pass", True),
        ("(CudaError, ValueError):\n    raise TypeError from None", True),
        ("KeyError:\n    if a:\n        return\n    raise", True),
        ("Exception:\n    undo()\n    raise", False),
        ("CudaError:\n    pass", False),
        ("unless_interrupt(OSError):\n    pass", False),
        ("OSError as error:\n    if is_interrupt(error):\n        raise", False),
    ],
)
def test_a_careless_clause_is_found(clause, is_careless):
    assert list(careless_clauses(f"try:\n    do()\nexcept {clause}")) == [3] * is_careless
