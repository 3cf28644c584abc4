"""Learns the fields of structs from the debug information in PTX that was compiled with `-G`.

It names no namespaces and records no `alignas`, so a parameter keeps the type that the compiler reported for
it, and gains only the fields. Nor does it record the sign of an enumeration, which takes one more compile.
"""

from __future__ import annotations

import functools
import inspect
import io
import itertools
import math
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
_SIGNED, _UNSIGNED, _UNSIGNED_CHAR = 5, 7, 8
_PLUS_CONSTANT = 0x23
_USE = "__global__ void __dcuse{0}(unsigned long long *__dcn) {{ *__dcn = sizeof({1}); }}\n"
# An enumeration that declares no integer type counts as the one that it is promoted to.
_SIGN_TEMPLATES = """

template <int, bool> __global__ void @sign() {}
template <class @E> __device__ auto @promoted(int) -> decltype(+@E());
template <class @E> __device__ __underlying_type(@E) @promoted(...);
template <class @E, class @P = decltype(@promoted<@E>(0)), class @U = __underlying_type(@E)>
struct @signed { static const bool @value = sizeof(@P) == sizeof(@E) ? @P(-1) < @P(1) : @U(-1) < @U(1); };
""".replace("@", "__dc")
# An explicit instantiation may name what is private.
_SIGN = "template __global__ void __dcsign<{0}, __dcsigned<decltype(::{1})>::__dcvalue>();\n"
_SIGN_IN_PTX = r"\.entry\s+_Z8__dcsignILi(\d+)ELb([01])E"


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
    guessed: dict[str, bool] = {}
    found = read_parameters(ptx, guessed)
    signs = guessed | (without_failures(guessed, functools.partial(_signs, compile_ptx)) or {})
    if signs != guessed:
        found = read_parameters(ptx, signs)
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


def _signs(compile_ptx: Callable[[str, bool], str], enumerators: list[str]) -> dict[str, bool]:
    ptx = compile_ptx(_SIGN_TEMPLATES + _for_each(_SIGN, enumerators), False) if enumerators else ""
    return {enumerators[int(index)]: sign == "1" for index, sign in re.findall(_SIGN_IN_PTX, ptx)}


def read_parameters(ptx: str, signs: dict[str, bool] | None = None) -> dict[str, tuple[Parameter, ...]]:
    """The parameters of each kernel that the debug information describes, by symbol.

    `signs` tells whether a field's enumeration is signed, by its first enumerator. It gains a guess for each
    that it lacks.
    """
    from elftools.common.exceptions import DWARFError, ELFError
    from elftools.construct import ConstructError

    missing = set(re.findall(r"\.entry\s+([\w$%]+)", ptx))
    found = {}
    try:
        reader = _Reader({} if signs is None else signs)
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
    def __init__(self, signs: dict[str, bool]) -> None:
        self._signs = signs
        self._records: dict[tuple[int, bool], tuple[tuple[Field, ...] | None, int]] = {}
        self._costs: dict[int, tuple[int, int]] = {}
        """The depth of each tuple of fields, and the number of its parts, by its `id`."""

    def parameters(self, function: Die) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(_text(die, "name") or None, self._parameter(_type_of(die)))
            for die in function.iter_children()
            if die.tag == "DW_TAG_formal_parameter"
        )

    def _parameter(self, die: Die) -> CType:
        """Whether it is one of CUDA's types is the compiler's to say, so here every struct is a plain one."""
        node, inner = _node(die, [])
        return self._filled(describe(node, _plain_leaf(inner), ()), inner, pointers=1)

    def _ctype(self, die: Die, pointers: int) -> CType:
        """Fields are read behind so many `pointers`. No launch sees further, and lists would never end."""
        aliases: list[str] = []
        node, inner = _node(die, aliases)
        return self._filled(describe(node, self._leaf(inner), aliases), inner, pointers, is_field=True)

    def _filled(self, ctype: CType, die: Die, pointers: int, *, is_field: bool = False) -> CType:
        if ctype.target is not None:
            return replace(ctype, target=self._filled(ctype.target, die, pointers - 1, is_field=is_field))
        if die is None or die.tag not in _RECORDS or pointers < 0:
            return ctype
        if (
            is_field
            and (dtype := atomic_dtype(ctype))
            and [dtype] == [each for _, each in self._numbers(die)]
        ):
            return replace(ctype, kind="scalar", dtype=dtype, alignment=ctype.size)
        if ctype.kind != "struct" and not (ctype.kind == "scalar" and "complex<" in ctype.spelling):
            return ctype
        fields, alignment = self._record(die, pointers > 0)
        if ctype.kind == "struct":
            return replace(ctype, fields=fields, alignment=alignment)
        # A complex number of the user's own may be given by its fields too.
        is_own = fields is not None and len(fields) == 2 and not fields[0].name.startswith(("__", "_M_"))
        return replace(ctype, fields=fields) if is_own else ctype

    def _leaf(self, die: Die) -> Leaf:
        if die is None:
            return _plain_leaf(die)
        name, size, encoding = _name(die), _number(die, "byte_size"), _number(die, "encoding")
        if die.tag == "DW_TAG_enumeration_type":
            name = "int" if self._is_signed(die) else "unsigned int"
        elif die.tag in _RECORDS and not name.startswith("__"):
            return self._struct_leaf(die)
        if size == 16 and name.endswith(("int", "__int128")):  # No dtype is that wide.
            return Leaf("", size, size, True)
        return leaf_named(name, size, is_char_signed=encoding != _UNSIGNED_CHAR)

    def _struct_leaf(self, die: Die) -> Leaf:
        """A struct with the name of one of CUDA's is taken for it only if it holds the same numbers."""
        name, size = _name(die), _number(die, "byte_size")
        is_complex = name in ("complex<float>", "complex<double>")
        leaf = leaf_named("std::" * is_complex + name, size)
        named = describe(Node("name", name), leaf, ())
        if named.dtype is None:
            return leaf
        numbers = self._numbers(die)
        if is_complex:
            is_same = size == leaf_named(leaf.underlying).size and (
                [dtype for _, dtype in numbers] in ([f"float{4 * size}"] * 2, [None])  # Or C's _Complex.
                and not re.search(r"(?i)im|^_*i_*$", numbers[0][0])
            )
        else:
            lanes, names = [*"xyzw"[: named.lanes]], [name for name, _ in numbers]
            is_same = [dtype for _, dtype in numbers] == [named.dtype] * named.lanes and (
                names == lanes or sorted(names) != sorted(lanes)
            )
        return leaf if is_same else _plain_leaf(die)

    def _numbers(self, record: Die) -> list[tuple[str, str | None]]:
        """The name and dtype of the first few things in a struct, at whatever depth."""
        return list(itertools.islice(_flattened(self._record(record, False)[0] or ()), 5))

    def _is_signed(self, enumeration: Die) -> bool:
        enumerators, size = list(enumeration.iter_children()), _number(enumeration, "byte_size")
        values = [_number(each, "const_value") for each in enumerators] or [0]
        guess = min(values) < 0 or (size >= 4 and max(values).bit_length() < 8 * size)
        return self._signs.setdefault(_name(enumerators[0]), guess) if enumerators else guess

    def _record(self, die: Die, follows_pointers: bool) -> tuple[tuple[Field, ...] | None, int]:
        """A struct's fields, and the alignment that they call for."""
        key = die.offset, follows_pointers
        if key not in self._records:
            self._records[key] = None, 1  # Also while it is read, in case it points to itself.
            size, fields = _number(die, "byte_size"), self._fields(die, follows_pointers)
            costs = [self._cost(each.type) for each in fields or ()]
            depth, parts = 1 + max((each[0] for each in costs), default=0), sum(each[1] for each in costs)
            is_inside = all(0 <= each.offset <= size - each.size for each in fields or ())
            if fields is not None and is_inside and depth <= MAX_DEPTH and parts <= MAX_PARTS:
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
        return Node("name", _name(die) or "{unnamed}"), die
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


def _name(die: Die) -> str:
    """As the source has it. Enumerations and their enumerators are recorded by their symbols."""
    if die.tag == "DW_TAG_base_type" and _number(die, "byte_size") == 16 and "128" in _text(die, "name"):
        return {_SIGNED: "__int128", _UNSIGNED: "unsigned __int128"}.get(
            _number(die, "encoding"), "__float128"
        )
    return source_name(_text(die, "name"))


def _plain_leaf(die: Die) -> Leaf:
    """One to which its name gives no meaning."""
    return Leaf("", 0 if die is None else _number(die, "byte_size"), 1, True)


def _flattened(fields: tuple[Field, ...]) -> Iterator[tuple[str, str | None]]:
    for field in fields:
        for _ in range(math.prod(field.shape) * (not field.is_empty)):
            inner = field.type.fields
            yield from _flattened(inner) if inner else [(field.name, field.type.dtype)]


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
