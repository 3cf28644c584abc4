"""Reads one release of one library with libclang, into rows of the table that `table.py` describes."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Diagnostic, Index, LinkageKind, TranslationUnit

from . import macros, stand_ins
from .c_types import ALIASES, TAGS, TypeRows
from .errors import GeneratorError
from .headers import Source
from .table import Rows

INLINE = "the header defines it inline, so the library has no such symbol"

LINUX, WINDOWS = "x86_64-linux-gnu", "x86_64-pc-windows-msvc"

_NUMBER_WORDS = {"signed", "unsigned", "char", "short", "int", "long", *stand_ins.PORTABLE}
_MAIN = f"{stand_ins.FOLDER}/main.cpp"


def parse(source: Source) -> Rows:
    rows = parse_for_linux(source)
    return rows | windows_layouts(source, rows) if source.library.differs_on_windows else rows


def parse_for_linux(source: Source) -> Rows:
    rows = _parse(source, per_thread=False)
    if source.library.has_per_thread_entry_points:
        for (kind, name), columns in _parse(source, per_thread=True).items():
            if kind == "function" and name.endswith(("_ptds", "_ptsz")):
                rows[kind, name] = columns
    return rows


def windows_layouts(source: Source, rows: Rows) -> Rows:
    """The types that Microsoft's compiler lays out in a way that `rows` does not describe."""
    return {
        ("windows-type", name): columns
        for (kind, name), columns in _parse(source, target=WINDOWS).items()
        if kind == "type"
        and columns != rows.get((kind, name), columns)
        and _needs_no_other_row(columns, rows[kind, name])
    }


def _needs_no_other_row(columns: tuple[str, ...], on_linux: tuple[str, ...]) -> bool:
    """A type that only Microsoft's compiler sees has no row to refer to."""
    if columns[0] == on_linux[0] == "typedef":
        return set(columns[1].split()) <= _NUMBER_WORDS
    return columns[0] in ("struct", "union") and _without_offsets(columns[1]) == _without_offsets(on_linux[1])


def _without_offsets(fields: str) -> str:
    return re.sub(r"@\d+", "", fields)


def inclusions(source: Source) -> list[tuple[Path, Path]]:
    """Each file that the headers bring in, after the file that includes it."""
    unit = _compile(source, "", per_thread=False, target=LINUX)
    return [(Path(each.source.name), Path(each.include.name)) for each in unit.get_includes()]


def _parse(source: Source, *, per_thread: bool = False, target: str = LINUX) -> Rows:
    own, with_borrowed = source.files(borrowed=False), source.files(borrowed=True)
    path_of = functools.cache(Path)  # Clang spells a path with whatever slashes it was given.
    unit = _compile(source, macros.probes(with_borrowed), per_thread=per_thread, target=target)
    types = TypeRows(has_windows_rows=source.library.differs_on_windows)
    # Clang recovers from errors, so a probe that failed may still seem to have a value.
    failed = {d.location.line for d in unit.diagnostics if d.severity >= Diagnostic.Error}
    probes, inline = [], []
    for cursor in _top_level(unit.cursor):
        file = cursor.location.file and path_of(cursor.location.file.name)
        if file == path_of(macros.FILE):
            if cursor.location.line not in failed:
                probes.append(cursor)
        elif cursor.kind == CursorKind.FUNCTION_DECL:
            if file not in own:
                continue
            if cursor.linkage == LinkageKind.EXTERNAL and not cursor.mangled_name.startswith(("_Z", "?")):
                types.add_function(cursor)
            else:
                inline.append(cursor)
        elif file in with_borrowed:
            if cursor.kind in TAGS or cursor.kind in ALIASES:
                types.add_type(cursor)
            elif cursor.kind == CursorKind.VAR_DECL:
                macros.add_constant(cursor.spelling, cursor, types.rows)
    for cursor in inline:
        _add_inline(cursor, types)
    macros.add(probes, types)
    return types.rows


def _add_inline(cursor: Cursor, types: TypeRows) -> None:
    name = cursor.spelling
    if ("function", name) in types.rows:  # a C++ overload of a C function
        return
    # nvJitLink's functions only forward to a symbol that holds the release's number.
    for _, symbol in list(types.rows):
        if re.fullmatch(rf"__{name}_\d+_\d+", symbol):
            types.rows["function", name] = (symbol,)
            return
    types.add_function(cursor, unsupported=INLINE)


def _compile(source: Source, probes: str, *, per_thread: bool, target: str) -> TranslationUnit:
    replaced = stand_ins.CUDA if source.system_folders else stand_ins.SYSTEM
    files = {f"{stand_ins.FOLDER}/{name}": text for name, text in (replaced | stand_ins.GRAPHICS).items()}
    files[macros.FILE] = probes
    files[_MAIN] = (
        f'#include <prelude.h>\n#include <vdpau/vdpau.h>\n{source.includes()}#include "{macros.FILE}"\n'
    )
    flags = [
        *([] if source.system_folders else [f"--target={target}"]),
        "-nostdinc",
        "-ferror-limit=0",
        "-fno-spell-checking",
        f"-I{stand_ins.FOLDER}",
    ]
    flags += ["-Wno-everything", "-Werror=shift-count-overflow"]  # NVTX has had a macro `(1 << 32)`
    # Quoted includes look beside the including file first, so the real files are replaced where they lie.
    files |= {str(path): text for name, text in replaced.items() if (path := source.find(name))}
    unit = Index.create().parse(
        _MAIN,
        flags + source.flags(per_thread=per_thread),
        [(name, text + "\n") for name, text in files.items()],
        TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
    )
    for diagnostic in unit.diagnostics:
        if diagnostic.severity >= Diagnostic.Error and str(diagnostic.location.file) != macros.FILE:
            title = f"{source.library.name} {source.release}".strip()
            raise GeneratorError(f"{title} does not parse: {diagnostic}")
    return unit


def _top_level(parent: Cursor) -> Iterator[Cursor]:
    for cursor in parent.get_children():
        if cursor.kind in (CursorKind.LINKAGE_SPEC, CursorKind.UNEXPOSED_DECL):
            yield from _top_level(cursor)
        else:
            yield cursor
