"""Writes the type stubs: one for each library, which holds the names of all its releases."""

import keyword
from collections.abc import Iterable, Iterator

from codegen.table import BANNER, Rows, in_order

_HEAD = f"""{BANNER}
# mypy: disable-error-code="overload-cannot-match, overload-overlap"
from typing import Any, SupportsFloat, SupportsIndex, overload

from .._calls._checked import Checked
from .._calls._library import Library

_Int = SupportsIndex
_Float = SupportsFloat
_Handle = SupportsIndex | None
"""
_PARAMETERS = {"int": "_Int", "float": "_Float", "handle": "_Handle"}
_RESULTS = {"int": "int", "float": "float", "handle": "int", "void": "None"}
_ENTRY_HEAD = f"""{BANNER}
import ctypes
from typing import Literal, overload

from .._settings._config import Fallback, StrPath, VersionLike
from .._calls._library import Library"""
_LOAD_OPTIONS = (
    "version: VersionLike | None = None, path: StrPath | None = None, root: StrPath | None = None, "
    "handle: int | ctypes.CDLL | None = None, fallback: Fallback | None = None"
)


def render(library: str, releases: dict[str, Rows]) -> str:
    # name -> the parameters' kinds -> their names and the result's kind. The newest release comes first.
    functions: dict[str, dict[tuple[str, ...], tuple[list[str], str]]] = {}
    constants: dict[str, str] = {}
    for release in reversed(in_order(releases)):
        rows = releases[release]
        for (kind, name), columns in rows.items():
            if kind == "constant":
                value = columns[0]
                constants.setdefault(
                    name, "str" if '"' in value else "int" if value.lstrip("-").isdigit() else "float"
                )
            elif kind == "function" and not name.startswith("_"):
                result, declared, *_ = rows[kind, columns[0]] if len(columns) == 1 else columns
                pairs = [pair.split(": ") for pair in declared.split("; ") if pair]
                kinds = tuple(_kind(text, rows) for _, text in pairs)
                functions.setdefault(name, {}).setdefault(kinds, ([n for n, _ in pairs], _kind(result, rows)))

    def methods(*, is_checked: bool) -> Iterator[str]:
        for name, variants in sorted(functions.items()):
            for kinds, (names, result) in variants.items():
                if len(variants) > 1:
                    yield "    @overload"
                returned = "Any" if is_checked else _RESULTS.get(result, "Any")
                yield f"    def {name}({_parameters(names, kinds)}) -> {returned}: ..."

    title = library.capitalize()
    lines = [_HEAD, f"class {title}Checked(Checked):", *methods(is_checked=True), ""]
    lines += [f"class {title}(Library):", f"    checked: {title}Checked"]
    lines += [f"    {name}: {annotation}" for name, annotation in sorted(constants.items())]
    return "\n".join([*lines, *methods(is_checked=False)]) + "\n"


def render_entry(libraries: Iterable[str]) -> str:
    """The stub that dynacuda.sys takes its libraries and the overloads of `load` from."""
    titles = {name: name.capitalize() for name in libraries}
    lines = [_ENTRY_HEAD]
    lines += [f"from .{name} import {title}" for name, title in titles.items()]
    lines += ["", *(f"{name}: {title}" for name, title in titles.items()), ""]
    for name, title in [
        *((f'Literal["{name}"]', title) for name, title in titles.items()),
        ("str", "Library"),
    ]:
        lines += ["@overload", f"def load(name: {name}, *, {_LOAD_OPTIONS}) -> {title}: ..."]
    return "\n".join(lines) + "\n"


def _parameters(names: list[str], kinds: tuple[str, ...]) -> str:
    parts = [
        f"{name}{'_' * (keyword.iskeyword(name) or name == 'self')}: {_PARAMETERS.get(kind, 'object')}"
        for name, kind in zip(names, kinds, strict=True)
        if name
    ]
    return ", ".join(["self", *parts, *["/"] * bool(parts), *["*args: object"] * ("" in names)])


def _kind(text: str, rows: Rows) -> str:
    """Reduces a C type to int, float, handle, void or other."""
    if "*" in text or "[" in text or text in ("...", "char", "wchar_t"):
        return "other"
    columns = rows.get(("type", name := text.split()[-1]))
    if columns is None:
        return {"void": "void", "float": "float", "double": "float"}.get(name, "int")
    if columns[0] in ("typedef", "enum"):
        return _kind(columns[1], rows)
    return "handle" if columns[0] == "handle" else "other"
