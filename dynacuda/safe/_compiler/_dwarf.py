"""Learns the fields of structs from the debug information in PTX that was compiled with `-G`.

It names no namespaces and records no `alignas`, so a parameter keeps the type that the compiler reported for
it, and gains only the fields.
"""

from __future__ import annotations

import inspect
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ..._signals import unless_interrupt
from ._binary import Binary, Entry
from ._demangle import Node
from ._probe import marked, without_failures
from ._signature import MAX_DEPTH, MAX_PARTS, CType, Field, Parameter
from ._symbols import source_name
from ._types import Leaf, atomic_dtype, describe, leaf_named

Die = Any
"""pyelftools' debugging information entry."""

_SECTION = r"\.section\s+\.(debug_(?:info|abbrev|str))\s*\{([^}]*)"
_RECORDS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_QUALIFIERS = {"DW_TAG_const_type": "const", "DW_TAG_volatile_type": "volatile"}
_POINTERS = {"DW_TAG_pointer_type": "*", "DW_TAG_reference_type": "&", "DW_TAG_rvalue_reference_type": "&&"}
_ALIASES = ("DW_TAG_typedef", "DW_TAG_restrict_type")
_UNSIGNED_CHAR = 8
_PLUS_CONSTANT = 0x23
_USE = "__global__ void __dcuse{0}(unsigned long long *__dcn) {{ *__dcn = sizeof({1}); }}\n"


def with_fields(binary: Binary, compile_ptx: Callable[[str, bool], str]) -> Binary:
    """`binary` with the fields of its kernels' structs. Only if it has any is `compile_ptx` called.

    That compiles the source, followed by the text that it is given, with debug information or without.
    """
    wanted = {
        name: (entry.symbol, entry.signature)
        for name, entry in binary.kernels.items()
        if entry.signature and any(_lacks_fields(each.type) for each in entry.signature.parameters)
    }
    if not wanted:
        return binary
    # A struct that the code only points to is described once something needs its size.
    types = [each.type for _, signature in wanted.values() for each in signature.parameters]
    targets = dict.fromkeys(each.target.spelling for each in types if each.target and _lacks_fields(each))
    if not (ptx := without_failures(targets, lambda names: compile_ptx(_for_each(_USE, names), True))):
        return binary
    found = read_parameters(ptx)
    # The symbol of a static kernel may hold a hash of the compiler's options.
    names = {symbol: source_name(symbol) for symbol in found}
    uses = Counter(names.values())
    by_name = {name: found[symbol] for symbol, name in names.items() if uses[name] == 1}
    kernels = dict(binary.kernels)
    for name, (symbol, signature) in wanted.items():
        described = found.get(symbol) or by_name.get(source_name(symbol), ())
        if len(described) == len(signature.parameters):
            parameters = tuple(
                Parameter(known.name or full.name, _graft(known.type, full.type))
                for known, full in zip(signature.parameters, described, strict=True)
            )
            kernels[name] = Entry(symbol, replace(signature, parameters=parameters))
    return binary._replace(kernels=kernels)


def _for_each(code: str, names: list[str]) -> str:
    return "".join(marked(index, code.format(index, name)) for index, name in enumerate(names))


def read_parameters(ptx: str) -> dict[str, tuple[Parameter, ...]]:
    """The parameters of each kernel that the debug information describes, by symbol."""
    from elftools.common.exceptions import DWARFError, ELFError
    from elftools.construct import ConstructError

    missing = set(re.findall(r"\.entry\s+([\w$%]+)", ptx))
    found = {}
    try:
        reader = _Reader()
        for die in _functions(ptx):
            symbol = _text(die, "MIPS_linkage_name") or _text(die, "linkage_name") or _text(die, "name")
            if symbol in missing:
                found[symbol] = reader.parameters(die)
                missing.remove(symbol)
                if not missing:
                    break
    except unless_interrupt(DWARFError, ELFError, ConstructError, *_MALFORMED):
        pass  # The remaining structs stay known by their sizes.
    return found


_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    ArithmeticError,
    AttributeError,
    AssertionError,
    RuntimeError,
)


def _lacks_fields(ctype: CType) -> bool:
    inner = ctype.target or ctype
    return inner.kind == "struct" and inner.fields is None and atomic_dtype(inner) is None


def _graft(known: CType, full: CType) -> CType:
    if known.target is not None and full.target is not None:
        return replace(known, target=_graft(known.target, full.target))
    # The sizes differ if the source lays the struct out another way for debugging.
    if known.kind == full.kind == "struct" and known.size == full.size:
        return replace(known, fields=full.fields)
    return known


def _functions(ptx: str) -> Iterator[Die]:
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    sections: dict[str, Any] = dict.fromkeys(list(inspect.signature(DWARFInfo).parameters)[1:])
    for name, data in _assemble(ptx).items():
        sections[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    if sections["debug_info_sec"] is not None:
        for unit in DWARFInfo(DwarfConfig(True, "x64", 8), **sections).iter_CUs():
            yield from (die for die in unit.iter_DIEs() if die.tag == "DW_TAG_subprogram")


def _assemble(ptx: str) -> dict[str, bytearray]:
    """The sections' bytes. A label outside them, such as a function's address, counts as 0."""
    sections: dict[str, bytearray] = {}
    labels: dict[str, int] = {}
    references = []
    for name, body in re.findall(_SECTION, ptx):
        data = sections.setdefault(name, bytearray())
        for line in body.splitlines():
            word, *rest = line.partition("//")[0].split(None, 1) or [""]
            if word.endswith(":"):
                labels[word[:-1]] = len(data)
            elif word == ".b8":
                data += bytes(int(item, 0) & 255 for item in rest[0].split(","))
            elif word in (".b16", ".b32", ".b64"):
                width = int(word[2:]) // 8
                for item in map(str.strip, rest[0].split(",")):
                    is_number = item.lstrip("-")[:1].isdigit()
                    if not is_number:
                        references.append((data, len(data), width, item))
                    data += (int(item, 0) % 256**width if is_number else 0).to_bytes(width, "little")
    for data, at, width, item in references:
        label, _, addend = item.partition("+")
        data[at : at + width] = (labels.get(label, 0) + int(addend or 0)).to_bytes(width, "little")
    return sections


class _Reader:
    def __init__(self) -> None:
        self._records: dict[tuple[int, bool], tuple[tuple[Field, ...] | None, int]] = {}
        self._costs: dict[int, tuple[int, int]] = {}
        """The depth of each tuple of fields, and the number of its parts, by its `id`."""

    def parameters(self, function: Die) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(_text(die, "name") or None, self._ctype(_type_of(die), pointers=1))
            for die in function.iter_children()
            if die.tag == "DW_TAG_formal_parameter"
        )

    def _ctype(self, die: Die, pointers: int) -> CType:
        """Fields are read behind so many `pointers`. No launch sees further, and lists would never end."""
        aliases: list[str] = []
        node, inner = _node(die, aliases)
        ctype = describe(node, _leaf(inner), aliases)
        return self._filled(ctype, inner, pointers)

    def _filled(self, ctype: CType, die: Die, pointers: int) -> CType:
        if ctype.target is not None:
            return replace(ctype, target=self._filled(ctype.target, die, pointers - 1))
        if ctype.kind != "struct" or die.tag not in _RECORDS or pointers < 0:
            return ctype
        if dtype := atomic_dtype(ctype):
            return replace(ctype, kind="scalar", dtype=dtype, alignment=ctype.size)
        fields, alignment = self._record(die, pointers > 0)
        return replace(ctype, fields=fields, alignment=alignment)

    def _record(self, die: Die, follows_pointers: bool) -> tuple[tuple[Field, ...] | None, int]:
        """A struct's fields, and the alignment that they call for."""
        key = die.offset, follows_pointers
        if key not in self._records:
            size, fields = _number(die, "byte_size"), self._fields(die, follows_pointers)
            costs = [self._cost(each.type) for each in fields or ()]
            depth, parts = 1 + max((each[0] for each in costs), default=0), sum(each[1] for each in costs)
            is_inside = all(0 <= each.offset <= size - each.size for each in fields or ())
            if fields is None or not is_inside or depth > MAX_DEPTH or parts > MAX_PARTS:
                self._records[key] = None, 1
            else:
                plain = [each for each in fields if each.bits is None]
                is_packed = any(each.offset % each.type.alignment for each in plain)
                either = size | max((each.type.alignment for each in fields), default=1)
                self._records[key] = fields, 1 if is_packed else either & -either
                self._costs[id(fields)] = depth, parts
        return self._records[key]

    def _cost(self, ctype: CType) -> tuple[int, int]:
        depth, parts = self._cost(ctype.target) if ctype.target else self._costs.get(id(ctype.fields), (0, 0))
        return depth + bool(ctype.target), parts + 1

    def _fields(self, record: Die, follows_pointers: bool) -> tuple[Field, ...] | None:
        """`None` if a place is not fixed, as with a virtual base."""
        found: list[tuple[str, Field]] = []
        for die in record.iter_children():
            is_static = _number(die, "declaration") or _number(die, "external")
            if die.tag not in ("DW_TAG_member", "DW_TAG_inheritance") or is_static:
                continue
            # nvcc lowers C++ to C first, which turns bases and padding into members with reserved names.
            name = _text(die, "name")
            if (offset := _offset(die)) is None or _number(die, "virtuality") or name.startswith("__v_"):
                return None
            element, shape = _split_array(_type_of(die))
            ctype = self._ctype(element, follows_pointers)
            is_base = die.tag == "DW_TAG_inheritance" or name.startswith("__b_")
            owner = source_name("_Z" + name.removeprefix("__b_")) if is_base and name else ctype.spelling
            if name and not is_base:
                if not name.startswith("__nv_no_debug_dummy"):
                    found.append(("", _bit_field(die, Field(name, ctype, offset, shape))))
            elif ctype.fields is not None:  # The members of a base or an anonymous union count as its own.
                found += [(owner, replace(each, offset=offset + each.offset)) for each in ctype.fields]
            elif is_base:
                found.append(("", Field(owner, ctype, offset)))
            if len(found) > MAX_PARTS:
                return None
        uses = Counter(each.name for _, each in found)
        fields = tuple(
            replace(each, name=f"{base}::{each.name}") if base and uses[each.name] > 1 else each
            for base, each in found
        )
        return fields if len({each.name for each in fields}) == len(fields) else None


def _node(die: Die, aliases: list[str]) -> tuple[Node, Die]:
    """The type, and what is left under its pointers, arrays and qualifiers. Notes the typedefs passed."""
    if die is None or (die.tag == "DW_TAG_unspecified_type" and _text(die, "name") == "void"):
        return Node("builtin", "void"), None
    if die.tag in _ALIASES:
        aliases.append(_text(die, "name"))
        return _node(_type_of(die), aliases)
    if die.tag == "DW_TAG_subroutine_type":
        listed = [each for each in die.iter_children() if each.tag == "DW_TAG_formal_parameter"]
        return Node("function", "", tuple(_node(_type_of(each), [])[0] for each in (die, *listed))), None
    if die.tag not in (*_POINTERS, *_QUALIFIERS, "DW_TAG_array_type"):
        return Node("name", _text(die, "name") or "{unnamed}"), die
    node, inner = _node(_type_of(die), aliases)
    if die.tag in _POINTERS:
        return Node("pointer", _POINTERS[die.tag], (node,)), inner
    if die.tag in _QUALIFIERS:
        if node.form == "qualified":
            return Node("qualified", " ".join(sorted({_QUALIFIERS[die.tag], node.text})), node.parts), inner
        return Node("qualified", _QUALIFIERS[die.tag], (node,)), inner
    for length in reversed(_lengths(die)):
        node = Node("array", str(length), (node,))
    return node, inner


def _leaf(die: Die) -> Leaf:
    if die is None:
        return Leaf("void", 0, 1, True)
    name, size = _text(die, "name"), _number(die, "byte_size")
    if die.tag == "DW_TAG_enumeration_type":
        # Its integer type is not recorded, so the enumerators have to tell the sign.
        values = [_number(each, "const_value") for each in die.iter_children()] or [0]
        is_signed = min(values) < 0 or (size >= 4 and max(values).bit_length() < 8 * size)
        name = "int" if is_signed else "unsigned int"
    elif name in ("complex<float>", "complex<double>") and size == leaf_named("std::" + name).size:
        name = "std::" + name
    return leaf_named(name, size, is_char_signed=_number(die, "encoding") != _UNSIGNED_CHAR)


def _split_array(die: Die) -> tuple[Die, tuple[int, ...]]:
    """An array's element and lengths, or the type itself and no lengths."""
    inner = die
    for _ in range(MAX_DEPTH):
        if inner is None or inner.tag not in (*_ALIASES, *_QUALIFIERS):
            break
        inner = _type_of(inner)
    if inner is None or inner.tag != "DW_TAG_array_type":
        return die, ()
    element, shape = _split_array(_type_of(inner))
    return element, (*_lengths(inner), *shape)


def _lengths(array: Die) -> list[int]:
    return [
        _number(each, "upper_bound") + 1 if "DW_AT_upper_bound" in each.attributes else _number(each, "count")
        for each in array.iter_children()
    ]


def _offset(member: Die) -> int | None:
    place = member.attributes.get("DW_AT_data_member_location")
    if place is None or isinstance(place.value, int):
        return _number(member, "data_member_location")
    operation, *digits = place.value
    return (
        sum((digit & 127) << 7 * n for n, digit in enumerate(digits)) if operation == _PLUS_CONSTANT else None
    )


def _bit_field(member: Die, field: Field) -> Field:
    if not (width := _number(member, "bit_size")):
        return field
    start = _number(member, "data_bit_offset")
    if "DW_AT_bit_offset" in member.attributes:  # DWARF 2 counts from the highest bit of the storage.
        from_top = (_number(member, "bit_offset") + 2**63) % 2**64 - 2**63
        start = 8 * (field.offset + _number(member, "byte_size")) - from_top - width
    return replace(field, offset=start // 8, bits=(start % 8, width))


def _type_of(die: Die) -> Die:
    return die.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in die.attributes else None


def _text(die: Die, name: str) -> str:
    attribute = die.attributes.get("DW_AT_" + name)
    return "" if attribute is None else str(attribute.value, "utf-8", "replace")


def _number(die: Die, name: str) -> int:
    attribute = die.attributes.get("DW_AT_" + name)
    return 0 if attribute is None else int(attribute.value)
