"""Finds what macros mean by letting clang expand each one as a value and as a type."""

import ctypes
import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clang.cindex import Cursor, CursorKind, TypeKind, conf

from .c_types import TypeRows
from .stand_ins import FOLDER
from .table import Rows

FILE = f"{FOLDER}/probes.h"

_INTEGER, _FLOAT = 1, 2  # CXEvalResultKind


def probes(headers: Iterable[Path]) -> str:
    """Code that tries each object-like macro in three ways. Senseless attempts fail to compile."""
    text = "\n".join(path.read_text(encoding="latin-1") for path in headers)
    names = set(re.findall(r"^[ \t]*#[ \t]*define[ \t]+([A-Za-z]\w*)[ \t]+(?=\S)", text, re.MULTILINE))
    return "".join(
        f"#ifdef {name}\nconst __auto_type value_{name} = ({name});\n"
        f"const __auto_type address_{name} = (unsigned long long)({name});\n"
        f"typedef __typeof__({name} *) check_{name}; typedef {name} type_{name};\n#endif\n"
        for name in sorted(names)
    )


def add(cursors: list[Cursor], types: TypeRows) -> None:
    valid = {cursor.spelling: cursor for cursor in cursors}
    for probe, cursor in valid.items():
        attempt, _, name = probe.partition("_")
        if attempt == "type" and cursor.underlying_typedef_type.get_declaration().kind.is_declaration():
            types.rows["type", name] = ("typedef", types.spell(cursor.underlying_typedef_type))
        elif attempt == "value":
            ctype = cursor.type.get_canonical()
            if ctype.kind == TypeKind.POINTER and ctype.get_pointee().kind == TypeKind.FUNCTIONPROTO:
                named = [c.spelling for c in cursor.walk_preorder() if c.kind == CursorKind.DECL_REF_EXPR]
                if named and named[0] != name and ("function", named[0]) in types.rows:
                    types.rows["function", name] = (named[0],)
            elif ctype.kind == TypeKind.POINTER and ctype.get_pointee().kind != TypeKind.CHAR_S:
                add_constant(name, valid.get(f"address_{name}", cursor), types.rows)
            else:
                add_constant(name, cursor, types.rows)


def add_constant(name: str, variable: Cursor, rows: Rows) -> None:
    """Adds a variable's value, if it is a number or a string that is known at compile time."""
    clang = _evaluator()
    literals = [c for c in variable.walk_preorder() if c.kind == CursorKind.STRING_LITERAL]
    if literals and variable.type.get_canonical().kind == TypeKind.POINTER:
        # Clang escapes tabs and all that is not ASCII. A table holds only what needs no unescaping.
        if re.fullmatch(r'"[^\\]*"', literals[0].spelling):
            rows["constant", name] = (literals[0].spelling,)
    elif result := clang.clang_Cursor_Evaluate(variable):
        kind = clang.clang_EvalResult_getKind(result)
        if kind == _INTEGER:
            is_unsigned = clang.clang_EvalResult_isUnsignedInt(result)
            read = (
                clang.clang_EvalResult_getAsUnsigned if is_unsigned else clang.clang_EvalResult_getAsLongLong
            )
            rows.setdefault(("constant", name), (str(read(result)),))
        elif kind == _FLOAT:
            rows["constant", name] = (repr(clang.clang_EvalResult_getAsDouble(result)),)
        clang.clang_EvalResult_dispose(result)


@functools.cache
def _evaluator() -> Any:
    """libclang, with the functions that its Python binding leaves out."""
    for name, argument, result in (
        ("Cursor_Evaluate", Cursor, ctypes.c_void_p),
        ("EvalResult_getKind", ctypes.c_void_p, ctypes.c_int),
        ("EvalResult_isUnsignedInt", ctypes.c_void_p, ctypes.c_uint),
        ("EvalResult_getAsUnsigned", ctypes.c_void_p, ctypes.c_ulonglong),
        ("EvalResult_getAsLongLong", ctypes.c_void_p, ctypes.c_longlong),
        ("EvalResult_getAsDouble", ctypes.c_void_p, ctypes.c_double),
        ("EvalResult_dispose", ctypes.c_void_p, None),
    ):
        function = getattr(conf.lib, f"clang_{name}")
        function.argtypes, function.restype = [argument], result
    return conf.lib
