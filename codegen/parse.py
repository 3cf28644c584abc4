"""Reads one release of one library with libclang, into rows of the table that `table.py` describes."""

import re
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Diagnostic, Index, LinkageKind, TranslationUnit

from codegen import macros, stand_ins
from codegen.c_types import TAGS, TypeRows
from codegen.sources import Source
from codegen.table import Rows
from codegen.wheels import GeneratorError

INLINE = "the header defines it inline, so the library has no such symbol"

_FOLDER = "/stand-ins"
_MAIN = f"{_FOLDER}/main.cpp"


def parse(source: Source) -> Rows:
    rows = _parse(source, per_thread=False)
    if source.library.has_per_thread_entry_points:
        for (kind, name), columns in _parse(source, per_thread=True).items():
            if kind == "function" and name.endswith(("_ptds", "_ptsz")):
                rows[kind, name] = columns
    return rows


def _parse(source: Source, *, per_thread: bool) -> Rows:
    own = set(map(str, source.files(borrowed=False)))
    with_borrowed = set(map(str, source.files(borrowed=True)))
    unit = _compile(source, macros.probes(map(Path, with_borrowed)), per_thread=per_thread)
    types = TypeRows()
    # Clang recovers from errors, so a probe that failed may still seem to have a value.
    failed = {d.location.line for d in unit.diagnostics if d.severity >= Diagnostic.Error}
    probes, inline = [], []
    for cursor in _top_level(unit.cursor):
        file = cursor.location.file and cursor.location.file.name
        if file == macros.FILE:
            if cursor.location.line not in failed:
                probes.append(cursor)
        elif cursor.kind == CursorKind.FUNCTION_DECL:
            if file not in own:
                continue
            if cursor.linkage == LinkageKind.EXTERNAL and not cursor.mangled_name.startswith("_Z"):
                types.add_function(cursor)
            else:
                inline.append(cursor)
        elif file in with_borrowed:
            if cursor.kind in TAGS or cursor.kind == CursorKind.TYPEDEF_DECL:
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


def _compile(source: Source, probes: str, *, per_thread: bool) -> TranslationUnit:
    files = {f"{_FOLDER}/{name}": text for name, text in (stand_ins.SYSTEM | stand_ins.GRAPHICS).items()}
    files[macros.FILE] = probes
    files[_MAIN] = (
        f'#include <prelude.h>\n#include <vdpau/vdpau.h>\n{source.includes()}#include "{macros.FILE}"\n'
    )
    flags = [
        "--target=x86_64-linux-gnu",
        "-nostdinc",
        "-ferror-limit=0",
        "-fno-spell-checking",
        f"-I{_FOLDER}",
    ]
    flags += ["-Wno-everything", "-Werror=shift-count-overflow"]  # NVTX has had a macro `(1 << 32)`
    # Quoted includes look beside the including file first, so the real files are replaced where they lie.
    files |= {str(path): text for name, text in stand_ins.SYSTEM.items() if (path := source.find(name))}
    unit = Index.create().parse(
        _MAIN,
        flags + source.flags(per_thread=per_thread),
        [(name, text + "\n") for name, text in files.items()],
        TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
    )
    for diagnostic in unit.diagnostics:
        if diagnostic.severity >= Diagnostic.Error and str(diagnostic.location.file) != macros.FILE:
            raise GeneratorError(f"{source.library.name} {source.release} does not parse: {diagnostic}")
    return unit


def _top_level(parent: Cursor) -> Iterator[Cursor]:
    for cursor in parent.get_children():
        if cursor.kind in (CursorKind.LINKAGE_SPEC, CursorKind.UNEXPOSED_DECL):
            yield from _top_level(cursor)
        else:
            yield cursor
