"""Writes the type stubs: one for each library, which holds the names of all its releases."""

import keyword
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dynacuda.sys._calls._library import is_reserved

from .table import BANNER, Rows, in_order

# Users keep the stubs of `dynacuda bindgen`, so a stub imports nothing private.
_HEAD = """\
# mypy: disable-error-code="overload-cannot-match, overload-overlap, assignment, misc"
# pyright: reportOverlappingOverload=false, reportIncompatibleMethodOverride=false, reportAssignmentType=false
from typing import Any, Literal, Protocol, SupportsFloat, SupportsIndex, overload

from {package} import Library

class _Owner(Protocol):
    @property
    def handle(self) -> int: ...

class _Out(Protocol):
    @property
    def _is_one(self) -> Literal[True]: ...

class _Outs(Protocol):
    @property
    def _is_one(self) -> Literal[False]: ...

_Int = SupportsIndex
_Float = SupportsFloat
_Handle = SupportsIndex | _Owner | None
"""
_RAW_PARAMETERS = {"int": "_Int", "float": "_Float", "handle": "_Int | None"}
_CHECKED_PARAMETERS = {"int": "_Int", "float": "_Float", "handle": "_Handle"}
_RAW_RESULTS = {"int": "int", "float": "float", "handle": "int", "void": "None"}
_CHECKED_RESULTS = _RAW_RESULTS | {"address": "int", "text": "str | None", "status": "None"}
# Longer functions compute on device memory, where OUT makes no sense. Overloads would only slow checkers.
_LONGEST_WITH_OUT = 9
_ENTRY_HEAD = f"""{BANNER}
import ctypes
from typing import Literal, overload

from .._settings._config import Fallback, StrPath, VersionLike
from .._calls._library import Library"""
_LOAD_OPTIONS = (
    "version: VersionLike | None = None, path: StrPath | None = None, root: StrPath | None = None, "
    "handle: int | ctypes.CDLL | None = None, fallback: Fallback | None = None"
)


class _Shape(NamedTuple):
    """A function's types, reduced to the kinds that `kind_of` gives."""

    parameters: tuple[str, ...]
    #: For each parameter, the kind of what the function may write through it, or "".
    written: tuple[str, ...]
    result: str
    is_checked: bool


def render(library: str, releases: dict[str, Rows], statuses: Iterable[str], banner: str = BANNER) -> str:
    """`statuses` are the C types that a checked call checks, and does not return."""
    # name -> its shapes -> its parameters' names. The newest release comes first.
    functions: dict[str, dict[_Shape, list[str]]] = {}
    constants: dict[str, str] = {}
    for release in reversed(in_order(releases)):
        rows = releases[release]
        for (kind, name), columns in rows.items():
            if keyword.iskeyword(name) or not name.isidentifier():
                continue
            if kind == "constant":
                value = columns[0]
                constants.setdefault(
                    name, "str" if '"' in value else "int" if value.lstrip("-").isdigit() else "float"
                )
            elif kind == "function" and not name.startswith("_"):
                result, declared, *_ = rows[kind, columns[0]] if len(columns) == 1 else columns
                pairs = [pair.split(": ") for pair in declared.split("; ") if pair]
                kinds = tuple(kind_of(text, rows) for _, text in pairs)
                written = tuple(_written(text, rows) for _, text in pairs)
                shape = _Shape(kinds, written, kind_of(result, rows), result in statuses)
                functions.setdefault(name, {}).setdefault(shape, [n for n, _ in pairs])

    title = class_name(library)
    lines = [
        banner,
        _HEAD.format(package=".." if banner == BANNER else "dynacuda.sys"),
        f"class {title}Checked:",
    ]
    for name, shapes in sorted(functions.items()):
        lines += _methods(name, [(names, *way) for shape, names in shapes.items() for way in _checked(shape)])
    lines += ["    ..."] * (not functions)
    lines += ["", f"class {title}(Library):", "    __getattr__: None  # So that any other name is an error."]
    lines += [f"    checked: {title}Checked"]
    lines += [f"    {name}: {kind}" for name, kind in sorted(constants.items()) if not is_reserved(name)]
    for name, shapes in sorted(functions.items()):
        if not is_reserved(name):
            lines += _methods(name, [(names, *_raw(shape)) for shape, names in shapes.items()])
    return "\n".join(lines) + "\n"


def class_name(library: str) -> str:
    title = library.capitalize()
    return (
        f"{title}_" if title in ("Library", "Any", "Literal", "Protocol", "None", "True", "False") else title
    )


def render_entry(libraries: Iterable[str]) -> str:
    """The stub that dynacuda.sys takes its libraries and the overloads of `load` from."""
    titles = {name: class_name(name) for name in libraries}
    lines = [_ENTRY_HEAD]
    lines += [f"from .{name} import {title}" for name, title in titles.items()]
    lines += ["", *(f"{name}: {title}" for name, title in titles.items()), ""]
    for name, title in [
        *((f'Literal["{name}"]', title) for name, title in titles.items()),
        ("str", "Library"),
    ]:
        lines += ["@overload", f"def load(name: {name}, *, {_LOAD_OPTIONS}) -> {title}: ..."]
    return "\n".join(lines) + "\n"


def _raw(shape: _Shape) -> tuple[list[str], str]:
    annotations = [_RAW_PARAMETERS.get(kind, "object") for kind in shape.parameters]
    return annotations, _RAW_RESULTS.get(shape.result, "Any")


def _checked(shape: _Shape) -> Iterator[tuple[list[str], str]]:
    """The parameters' annotations and the result, for the usual ways to place OUT and then for any other."""
    plain = [_CHECKED_PARAMETERS.get(kind, "object") for kind in shape.parameters]
    result = _CHECKED_RESULTS.get("status" if shape.is_checked else shape.result, "Any")
    slots = {index: kind for index, kind in enumerate(shape.written) if kind}

    def with_slots(chosen: dict[int, tuple[str, str]]) -> tuple[list[str], str]:
        values = [result] * (result != "None") + [value for _, value in chosen.values()]
        annotations = [chosen[index][0] if index in chosen else text for index, text in enumerate(plain)]
        return annotations, values[0] if len(values) == 1 else f"tuple[{', '.join(values)}]"

    if slots and len(plain) <= _LONGEST_WITH_OUT:
        sized = {"char": ("_Outs", "str"), "void": ("_Outs", "bytes")}
        usual = {i: sized.get(kind, ("_Out", _CHECKED_RESULTS.get(kind, "Any"))) for i, kind in slots.items()}
        yield with_slots(usual)
        (index, kind), *others = slots.items()
        if kind in ("int", "float") and not others and len(plain) <= 2:
            yield with_slots({index: ("_Outs", f"list[{kind}]")})
    yield plain, "Any" if slots else result


def _methods(name: str, ways: list[tuple[list[str], list[str], str]]) -> Iterator[str]:
    distinct: dict[tuple[str, ...], tuple[list[str], str]] = {}
    for names, annotations, result in ways:
        distinct.setdefault(tuple(annotations), (names, result))
    for types, (names, result) in distinct.items():
        if len(distinct) > 1:
            yield "    @overload"
        parts = [
            f"{each}{'_' * (keyword.iskeyword(each) or each == 'self')}: {annotation}"
            for each, annotation in zip(names, types, strict=True)
            if each
        ]
        parameters = ", ".join(["self", *parts, *["/"] * bool(parts), *["*_rest: object"] * ("" in names)])
        yield f"    def {name}({parameters}) -> {result}: ..."


def kind_of(text: str, rows: Rows) -> str:
    """Reduces a C type to int, float, handle, void, char, address, text or other."""
    if "(" in text or "[" in text or text == "...":
        return "address" if text.count("(*)") == 1 and text.endswith(")") else "other"
    pointee, star, _ = text.rpartition("*")
    if star:
        return {"void": "address", "char": "text"}.get(kind_of(pointee, rows), "other")
    words = [word for word in text.split() if word != "const"]
    if words in (["char"], ["wchar_t"], ["long", "double"]):
        return "char" if words == ["char"] else "other"
    if words[-1] in ("CUdeviceptr", "CUdevice"):  # Integers for which an Array or a Device may stand.
        return "handle"
    columns = rows.get(("type", words[-1]))
    if columns is None:
        return {"void": "void", "float": "float", "double": "float"}.get(words[-1], "int")
    if columns[0] in ("typedef", "enum", "opaque"):
        return kind_of(columns[1], rows)
    return "handle" if columns[0] == "handle" else "other"


def _written(text: str, rows: Rows) -> str:
    """The kind of what a pointer that is not const points to. For any other type, ""."""
    columns = rows.get(("type", text.split()[-1]), ("",))
    if columns[0] == "typedef":
        return _written(columns[1], rows)
    pointee, star, _ = text.rpartition("*")
    if "(" in text:
        return "" if "(*)(" in text else "other"
    return kind_of(pointee, rows) if star and "const" not in pointee.rpartition("*")[2].split() else ""
