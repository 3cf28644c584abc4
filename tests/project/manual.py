"""Turns a page of the manual into a script. docs/contributing.md says what each title of a block means."""

import ast
import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r'^```(\w*)(?: title="([^"]*)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    title: str
    text: str

    @property
    def is_code(self):
        return self.language == "python" and self.title in ("", "GPU")


PAGES = {
    path.relative_to(ROOT).as_posix(): [Block(*each) for each in FENCE.findall(path.read_text("utf-8"))]
    for path in [
        ROOT / "README.md",
        *sorted(ROOT.glob("docs/*.md")),
        *sorted(ROOT.glob("examples/*/README.md")),
    ]
}


def script_of(blocks):
    """Does what a reader would: runs the code and commands, and saves and edits the files."""
    steps = []
    for block in blocks:
        if block.is_code:
            steps.append(block.text)
        elif block.title == "Shell":
            steps.append(f"{HERE}.run_command({block.text!r})")
        elif re.fullmatch(r"[\w/]+\.\w+", block.title):
            action = "edit" if block.language == "diff" else "save"
            steps.append(f"{HERE}.{action}({block.title!r}, {block.text!r})")
    return "\n".join(steps)


HERE = f"__import__('importlib').import_module({__name__!r})"


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")


def edit(name, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] in (sign, " ")) for sign in "-+")
    text = Path(name).read_text("utf-8")
    assert text.count(old) == 1, f"{name} does not have these lines once:\n{old}"
    save(name, text.replace(old, new))


def run_command(line):
    from dynacuda._cli import main

    program, *arguments = shlex.split(line)
    assert program == "dynacuda"
    assert not main(arguments)


class _WithoutResults(ast.NodeTransformer):
    def visit_Assert(self, node):
        return ast.Expr(node.test)

    def visit_keyword(self, node):
        return None if node.arg == "reference" else self.generic_visit(node)


def without_results(block):
    """No kernel runs on the test driver, so an assertion is only evaluated, and autotune compares nothing."""
    if block.title != "GPU":
        return block
    return block._replace(text=ast.unparse(_WithoutResults().visit(ast.parse(block.text))))
