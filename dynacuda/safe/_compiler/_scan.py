"""Finds what look like kernel declarations in source text, without a preprocessor.

The findings are only guesses at what to ask the compiler, and the source of parameters' names. Types always
come from the compiler.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

_COMMENT_OR_STRING = re.compile(
    r"""\binclude[ \t]*<[^>\n]{1,4096}>|"""
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|R"(\w{0,16})\(.*?(?:\)\1"|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.\w{0,3})'""",
    re.DOTALL,
)
_DIRECTIVE = re.compile(r"#[^\n]*")
_DEFINITION = re.compile(r"#[ \t]*define[ \t]+(\w+)[ \t]([^\n]*)")
_TOKEN = re.compile(r"\w+|::|\S")
_NOT_A_KERNEL = re.compile(r"__\w+__$|(?:__declspec|alignas|decltype|noexcept|requires|void)$")
_MAX_DEPTH = 64
_QUALIFIERS = {"const", "volatile", "struct", "class", "union", "enum", "typename", "__restrict", "."}
_TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned"}


class Declaration(NamedTuple):
    """`name` is qualified, as in `ns::k`. Each parameter is its tokens."""

    name: str
    parameters: list[list[str]]


class Outline(NamedTuple):
    """The kernels that seem to be declared, by name, and the namespaces, in the order met."""

    kernels: dict[str, list[Declaration]]
    namespaces: dict[str, None]


def without_comments(text: str) -> str:
    """The text with continued lines joined, and a space for each comment."""
    joined = text.replace("\r\n", "\n").replace("\r", "\n").replace("\\\n", "")
    return _COMMENT_OR_STRING.sub(lambda found: " " if found[0][0] == "/" else found[0], joined)


def outline(texts: Iterable[str]) -> Outline:
    """Scans files that are already without comments."""
    texts = [_COMMENT_OR_STRING.sub('""', text) for text in texts]
    macros = {name for text in texts for name, body in _DEFINITION.findall(text) if "__global__" in body}
    marker = "|".join(["__global__", *sorted(macros)])
    events = re.compile(
        rf"[{{}}]|\bnamespace\b([\w\s:]*+)(\{{?)|\b(?:{marker})\b((?:[^{{;]|\{{\s*\}}(?=\s*[,)>.]))*)"
    )
    found = Outline({}, {"": None})
    for text in texts:
        scopes = [""]
        for event in events.finditer(_DIRECTIVE.sub("", text)):
            if event[0] == "}":
                del scopes[max(1, len(scopes) - 1) :]
            elif event[3] is not None:
                if declaration := _declaration(scopes[-1], _TOKEN.findall(event[3])):
                    found.kernels.setdefault(declaration.name, []).append(declaration)
            elif event[0].endswith("{"):
                names = [name for name in re.findall(r"\w+", event[1] or "") if name != "inline"]
                path = "".join(f"{name}::" for name in names) if len(scopes) < _MAX_DEPTH else ""
                scopes.append(scopes[-1] + path)
                found.namespaces[scopes[-1]] = None
    return found


def _declaration(scope: str, tokens: list[str]) -> Declaration | None:
    """The last parenthesis that follows a name holds the parameters; those before it are attributes."""
    found = None
    name = previous = ""
    parameters: list[list[str]] = []
    depth = angles = 0
    for token in tokens:
        depth -= token in ")]"
        if depth == 0:
            angles = max(0, angles + (token == "<") - (token == ">"))
            if token == "(":
                parameters = [[]]
            elif token == ")":
                if name and not _NOT_A_KERNEL.match(name):
                    found = Declaration(scope + name, [] if parameters in ([[]], [["void"]]) else parameters)
                name, angles = "", 0
            elif not angles and token.isidentifier():
                name = f"{name}::{token}" if previous == "::" and name != "void" else token
            previous = token
        elif depth == 1 and token == "," and not angles and parameters:
            parameters.append([])
        elif parameters:
            angles = max(0, angles + (depth == 1) * ((token == "<") - (token == ">")))
            parameters[-1].append(token)
        depth += token in "(["
    return found


def parameter_name(tokens: list[str]) -> str | None:
    """The name that a parameter declares, if it has one."""
    words: list[str] = []
    depth = 0
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        if depth or token in "<[" or (token == "(" and following not in ("*", "&")):
            depth += (token in "<[(") - (token in ">])")
        elif token in "=)":
            break
        elif token not in _QUALIFIERS and not (token.startswith("__") and token.endswith("__")):
            words.append(token)
    if len(words) < 2 or words[-2] == "::" or words[-1] in _TYPE_WORDS or not words[-1].isidentifier():
        return None
    return words[-1]
