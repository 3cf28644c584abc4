"""Spells clang's types as C text, and adds a row for each named type that the text mentions."""

import collections
from collections.abc import Iterator

from clang.cindex import Cursor, CursorKind, Type, TypeKind

from .errors import GeneratorError
from .stand_ins import FOLDER, OF_STDINT, PORTABLE
from .table import Rows

TAGS = {CursorKind.STRUCT_DECL: "struct", CursorKind.UNION_DECL: "union", CursorKind.ENUM_DECL: "enum"}

ALIASES = (CursorKind.TYPEDEF_DECL, CursorKind.TYPE_ALIAS_DECL)

_ARRAYS = (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY)
_FLOATS = (TypeKind.FLOAT, TypeKind.DOUBLE)
_ENUM_TYPES = (("int", -(2**31), 2**31), ("unsigned int", 0, 2**32), ("int64_t", -(2**63), 2**63))


class TypeRows:
    def __init__(self, *, has_windows_rows: bool) -> None:
        self._has_windows_rows = has_windows_rows
        self.rows: Rows = {}
        self._unnamed: dict[int, str] = {}

    def add_function(self, cursor: Cursor, unsupported: str = "") -> None:
        arguments = list(cursor.get_arguments())
        parameters = [
            f"{a.spelling or f'arg{i}'}: {self._parameter(a.type)}" for i, a in enumerate(arguments)
        ]
        parameters += [": ..."] * cursor.type.get_canonical().is_function_variadic()
        note = unsupported or _by_value_note(cursor.result_type, [argument.type for argument in arguments])
        columns = (self.spell(cursor.result_type), "; ".join(parameters))
        self.rows["function", cursor.spelling] = (*columns, note) if note else columns

    def add_type(self, cursor: Cursor, name_if_unnamed: str = "") -> str:
        """Adds a typedef, struct, union or enum, and returns its name."""
        cursor = cursor.get_definition() or cursor
        name = str(cursor.spelling)
        if not name.isidentifier():
            name = self._unnamed.setdefault(cursor.hash, name_if_unnamed)
        elif cursor.semantic_parent.kind in TAGS:
            name = f"{self.add_type(cursor.semantic_parent)}.{name}"
        if cursor.kind == CursorKind.ENUM_DECL and not name:
            self._enum(cursor, name)
        if not name or _is_portable(name, cursor) or ("type", name) in self.rows:
            return name
        if cursor.kind in ALIASES:
            target = cursor.underlying_typedef_type
            if target.get_canonical().get_declaration().spelling == name:  # typedef struct X X
                return self.add_type(target.get_canonical().get_declaration())
            self.rows["type", name] = ()
            self.rows["type", name] = self._typedef(target, name)
        elif cursor.kind == CursorKind.ENUM_DECL:
            self.rows["type", name] = self._enum(cursor, name)
        elif cursor.is_definition() and _is_c_record(cursor):
            self.rows["type", name] = ()  # a struct may point to itself
            self.rows["type", name] = self._record(cursor, name)
        else:
            self.rows["type", name] = ("opaque", "void")
        return name

    def spell(self, ctype: Type, declarator: str = "", name_if_unnamed: str = "") -> str:
        const = "const " * ctype.is_const_qualified()
        if ctype.kind in (TypeKind.POINTER, TypeKind.LVALUEREFERENCE):
            pointee = ctype.get_pointee()
            inner = f"*{const}{declarator}".strip()
            is_bracketed = pointee.kind in _ARRAYS or pointee.kind == TypeKind.FUNCTIONPROTO
            return self.spell(pointee, f"({inner})" if is_bracketed else inner, name_if_unnamed)
        if ctype.kind in _ARRAYS:
            length = ctype.element_count if ctype.kind == TypeKind.CONSTANTARRAY else ""
            return self.spell(ctype.element_type, f"{declarator}[{length}]", name_if_unnamed)
        if ctype.kind == TypeKind.FUNCTIONPROTO:
            parameters = [
                *map(self._parameter, ctype.argument_types()),
                *["..."] * ctype.is_function_variadic(),
            ]
            return self.spell(ctype.get_result(), f"{declarator}({', '.join(parameters) or 'void'})")
        declaration = ctype.get_declaration()
        if declaration.kind.is_declaration():
            words = ctype.spelling.removeprefix("const ").split()
            keyword = f"{words[0]} " if words[0] in TAGS.values() and len(words) == 2 else ""
            name = keyword + self.add_type(declaration, name_if_unnamed)
        else:
            name = ctype.spelling.removeprefix("const ").removeprefix("volatile ")
        return f"{const}{name}{' ' * (declarator[:1] not in ('', '['))}{declarator}"

    def _parameter(self, ctype: Type) -> str:
        # In a parameter list an array is a pointer, and so is a function.
        if ctype.get_canonical().kind == TypeKind.FUNCTIONPROTO:
            while ctype.kind != TypeKind.FUNCTIONPROTO and ctype.get_declaration().kind.is_declaration():
                ctype = ctype.get_declaration().underlying_typedef_type
            return self.spell(ctype, "(*)")
        return self.spell(ctype.element_type, "*") if ctype.kind in _ARRAYS else self.spell(ctype)

    def _typedef(self, target: Type, name: str) -> tuple[str, ...]:
        if target.kind == TypeKind.POINTER:
            pointee = target.get_pointee().get_canonical()
            is_hidden = pointee.kind == TypeKind.RECORD and pointee.get_size() < 0
            # cuBLASLt shows the size of its descriptors, but they are handles like any other.
            if is_hidden or pointee.kind == TypeKind.VOID or pointee.spelling.endswith("Opaque_t"):
                return "handle", "uintptr_t"
        if target.kind == TypeKind.FUNCTIONPROTO:  # cffi has only pointers to functions
            return "opaque", "void"
        return "typedef", self.spell(target, name_if_unnamed=f"{name}.target")

    def _enum(self, cursor: Cursor, name: str) -> tuple[str, ...]:
        seen = collections.Counter[int]()
        for member in cursor.get_children():
            if member.kind == CursorKind.ENUM_CONSTANT_DECL:
                value = member.enum_value
                rank = [str(seen[value])] * bool(seen[value])
                self.rows["constant", member.spelling] = (str(value), name, *rank) if name else (str(value),)
                seen[value] += 1
        if cursor.type.get_size() < 4:
            return "enum", self.spell(cursor.enum_type)
        choices = _ENUM_TYPES[2:] if cursor.type.get_size() == 8 else _ENUM_TYPES[:2]
        fitting = (text for text, low, high in choices if all(low <= value < high for value in seen))
        return "enum", next(fitting, "uint64_t")

    def _record(self, cursor: Cursor, name: str) -> tuple[str, ...]:
        is_plain = _has_plain_layout(cursor.type)
        fields = []
        for index, field in enumerate(cursor.type.get_fields()):
            label = field.spelling if field.spelling.isidentifier() else ""
            text = self.spell(field.type, name_if_unnamed=f"{name}.{label or index}")
            if field.is_bitfield():
                label += f"/{field.get_bitfield_width()}"
            elif not is_plain:
                label += f"@{field.get_field_offsetof() // 8}"
            is_long = text.removeprefix("unsigned ").partition("[")[0] == "long"
            if is_long and not is_plain and not self._has_windows_rows:
                raise GeneratorError(f"{name} has fixed offsets and a `long`, whose size differs on Windows.")
            fields.append(f"{label}: {text}")
        layout = () if is_plain else (str(cursor.type.get_size()), str(cursor.type.get_align()))
        return TAGS[cursor.kind], "; ".join(fields), *layout


def _is_portable(name: str, cursor: Cursor) -> bool:
    if name not in OF_STDINT:
        return name in PORTABLE
    first = cursor.canonical.location
    return bool(first.is_in_system_header or first.file.name.startswith(FOLDER))


def _is_c_record(cursor: Cursor) -> bool:
    """A class, or a struct with a base or a virtual function, holds more than its fields."""
    return cursor.kind in TAGS and not any(
        child.kind == CursorKind.CXX_BASE_SPECIFIER or child.is_virtual_method()
        for child in cursor.get_children()
    )


def _has_plain_layout(record: Type) -> bool:
    """Whether no attribute or pragma moved a field or changed the alignment, so that cffi can lay it out."""
    end, alignment = 0, 1
    is_union = record.get_declaration().kind == CursorKind.UNION_DECL
    for field in record.get_fields():
        ctype = field.type.get_canonical()
        step = (ctype.element_type if ctype.kind == TypeKind.INCOMPLETEARRAY else ctype).get_align()
        alignment = max(alignment, step)
        offset = field.get_field_offsetof()
        if field.is_bitfield():
            end = -(-(offset + field.get_bitfield_width()) // 8)
            continue
        if not is_union and offset // 8 != -(-end // step) * step:
            return False
        end = offset // 8 + ctype.get_size()
    return bool(alignment == record.get_align())


def _parts(ctype: Type) -> Iterator[Type]:
    """A type and all that it holds by value."""
    ctype = ctype.get_canonical()
    yield ctype
    if ctype.kind in _ARRAYS:
        yield from _parts(ctype.element_type)
    elif ctype.kind == TypeKind.RECORD:
        for field in ctype.get_fields():
            yield from _parts(field.type)


def _cffi_refuses(ctype: Type) -> bool:
    return ctype.get_canonical().kind == TypeKind.RECORD and any(
        part.get_declaration().kind == CursorKind.UNION_DECL
        or not _has_plain_layout(part)
        or any(field.is_bitfield() or not field.spelling.isidentifier() for field in part.get_fields())
        for part in _parts(ctype)
        if part.kind == TypeKind.RECORD
    )


def _by_value_note(result: Type, parameters: list[Type]) -> str:
    """Says "flatten" where sys/_declared/_by_value.py can pass what cffi refuses, or else why not."""
    for ctype in (result, *parameters):
        record = ctype.get_canonical()
        if record.kind == TypeKind.RECORD and not _is_c_record(record.get_declaration()):
            return f"{ctype.spelling} is a C++ class"
    if _cffi_refuses(result):
        return f"cffi cannot return {result.spelling} by value"
    if not any(map(_cffi_refuses, parameters)):
        return ""
    for ctype in parameters:
        record = ctype.get_canonical()
        if record.kind == TypeKind.RECORD:
            is_union = record.get_declaration().kind == CursorKind.UNION_DECL
            is_uniform = len({field.type.get_canonical().kind for field in record.get_fields()}) == 1
            if is_union or (any(part.kind in _FLOATS for part in _parts(record)) and not is_uniform):
                return f"cffi cannot pass {ctype.spelling} by value"
    return "flatten"
