"""The habits of `_core/_interrupts.py` for loops, checked in all the code, even where no sweep reaches."""

import ast
import dis
import sys
import textwrap
import types

import pytest

from tests.conftest import ROOT


def offenders(find):
    paths = list((ROOT / "dynacuda").rglob("*.py"))
    assert paths
    return sorted(f"{path.relative_to(ROOT)}:{line}" for path in paths for line in find(path.read_bytes()))


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def cleans_up(node):
    """An `except` that names other classes lets an interrupt pass anyway. Leaving one resets `exc_info`."""
    if isinstance(node, ast.Try):
        return node.finalbody or any(ast.unparse(each.type) == "BaseException" for each in node.handlers)
    return isinstance(node, ast.With | ast.ExceptHandler)


def stray_jumps(source):
    """The lines at which a loop goes round outside the exception table of a block that must clean up."""
    blocks = list(filter(cleans_up, ast.walk(ast.parse(source))))
    for code in code_objects(compile(source, "<source>", "exec")):
        table = dis.Bytecode(code).exception_entries
        covered = {offset for entry in table for offset in range(entry.start, entry.end)}
        for jump in dis.get_instructions(code) if table and code.co_name != "<genexpr>" else ():
            if jump.opname == "JUMP_BACKWARD" and jump.argval in covered and jump.offset not in covered:
                line = jump.positions.lineno
                if any(code.co_firstlineno <= block.lineno < line <= block.end_lineno for block in blocks):
                    yield line


def conditional_whiles(source):
    return {
        loop.lineno
        for block in ast.walk(ast.parse(source))
        if isinstance(block, ast.Try | ast.With)
        for loop in ast.walk(block)
        if isinstance(loop, ast.While) and not isinstance(loop.test, ast.Constant)
    }


def planted(block, loop):
    body = block.format(textwrap.indent(loop, "    "))
    return "def function(items):\n" + textwrap.indent(body, "    ")


each_block = pytest.mark.parametrize(
    "block",
    [
        "with lock:\n{}",
        "try:\n{}\nfinally:\n    undo()",
        "try:\n{}\nexcept BaseException:\n    undo()\n    raise",
        "try:\n    do()\nexcept BaseException:\n{}",
        "with lock:\n    yield\n{}",
    ],
)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="this Python runs handlers after the jump")
def test_no_loop_goes_round_outside_its_block():
    assert offenders(stray_jumps) == []


@pytest.mark.skipif(sys.version_info[:2] not in ((3, 13), (3, 14)), reason="a fault of 3.13 and 3.14")
@each_block
@pytest.mark.parametrize(
    "loop", ["for item in items:\n    if item:\n        use(item)", "use([item for item in items if item])"]
)
def test_a_loop_that_goes_round_outside_its_block_is_found(block, loop):
    assert list(stray_jumps(planted(block, loop)))
    assert not list(stray_jumps(planted("if items:\n{}", loop)))
    assert not list(stray_jumps(planted(block, "for item in filter(None, items):\n    use(item)")))


def test_a_while_loop_inside_try_or_with_has_no_condition():
    """Python 3.13.0 misplaces this jump too, which the bytecode of 3.14 does not show."""
    assert offenders(conditional_whiles) == []


@each_block
def test_a_while_loop_with_a_condition_is_found(block):
    assert conditional_whiles(planted(block, "while items:\n    items.pop()"))
    assert not conditional_whiles(planted(block, "while True:\n    items.pop()"))
