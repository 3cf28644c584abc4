"""The habit of `_core/_interrupts.py` for `except` clauses, checked in all the code."""

import ast
import builtins
import signal
import sys
from functools import partial

import pytest

from dynacuda._signals import is_interrupt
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


def forgets_its_arguments(number, frame):
    del number, frame
    raise LookupError


def replaces_itself(*arguments):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise LookupError


class Forgetful:
    def __call__(self, *arguments):
        del arguments
        raise LookupError


@pytest.mark.parametrize(
    "handler",
    [
        forgets_its_arguments,
        replaces_itself,
        partial(forgets_its_arguments),
        Forgetful(),
        Forgetful().__call__,
    ],
)
def test_a_handlers_exception_is_known_whatever_the_handler_does(handler):
    previous = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(LookupError) as raised:
            signal.raise_signal(signal.SIGINT)
        assert is_interrupt(raised.value)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_function_that_looks_at_its_caller_is_no_handler():
    def look():
        caller = sys._getframe(1)
        raise LookupError(caller.f_lineno)

    with pytest.raises(LookupError) as raised:
        look()
    assert not is_interrupt(raised.value)


@pytest.mark.stand_in
def test_a_caught_interrupt_in_a_first_checked_call_leaves_the_exit_status_alone(python):
    result = python("""
        import sys
        from dynacuda.sys import OUT, driver

        def interrupt(frame, event, argument):
            if frame.f_code.co_name == "<module>" and "_raw" in frame.f_globals:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            driver.checked.cuDriverGetVersion(OUT)
        except KeyboardInterrupt:
            print("caught")
    """)
    assert (result.stdout, result.returncode) == ("caught\n", 0)
