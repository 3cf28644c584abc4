"""The kernels and variables that an image lists, and the names by which users ask for them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ._binary import Entry, RequiredBlock
from ._demangle import Node, demangle, parameter_types, spell_list
from ._signature import MAX_DEPTH, MAX_PARAMETER_BYTES, CType, Parameter, Signature
from ._types import describe, leaf_named

Parameters = tuple[Parameter, ...]

_UNLISTED = ("$", ".", "_ZZ", "_ZT", "__nv", "__dcaddress", "__cudart_", "__unnamed_", "__const_$")


class Symbols(NamedTuple):
    """What an image says of itself. A kernel's parameters are `None` if it does not tell them."""

    arch: str | None
    kernels: dict[str, Parameters | None]
    variables: list[str]
    exports: tuple[str, ...]
    is_loadable: bool = True
    is_opaque: bool = False
    blocks: Mapping[str, RequiredBlock] = {}
    """The block that a kernel must be launched with, for those that have one."""


def untyped(size: int, alignment: int, dtype: str | None = None) -> Parameter:
    """A parameter of which only the layout is known, and perhaps whether it is a float."""
    if size > MAX_PARAMETER_BYTES:
        raise ValueError(f"it is damaged: no kernel has a parameter of {size} bytes")
    spelling = {"float32": "float", "float64": "double"}.get(dtype or "", f"<{size} byte{'s' * (size != 1)}>")
    return Parameter(None, CType(spelling, "unknown", size, alignment, dtype))


def with_symbol_types(symbol: str, layout: Parameters | None) -> Parameters | None:
    """`layout`, with the types that a C++ symbol spells out, if they fit it."""
    nodes = parameter_types(symbol) if layout else None
    if layout is None or nodes is None or len(nodes) != len(layout):
        return layout
    types = [_spelled_type(node, known.type) for node, known in zip(nodes, layout, strict=True)]
    return tuple(
        Parameter(None, ctype) if agrees(ctype, known.type) else known
        for ctype, known in zip(types, layout, strict=True)
    )


def _spelled_type(node: Node, known: CType) -> CType:
    inner = node
    for _ in range(MAX_DEPTH):
        if inner.form not in ("pointer", "qualified", "array"):
            break
        inner = inner.parts[0]
    else:
        return known
    ctype = describe(node, leaf_named(inner.text), ())
    if ctype.kind in ("scalar", "vector", "pointer"):
        return replace(ctype, is_inferred=True)
    return replace(known, spelling=ctype.spelling)  # A name alone does not tell a struct from an enumeration.


def agrees(ctype: CType, known: CType) -> bool:
    """Whether a parameter of which the code tells `known` can be of this type."""
    if ctype.size != known.size:
        return False
    if ctype.kind == "unknown":
        return True
    if known.kind == "unknown":
        is_float = ctype.kind == "scalar" and ctype.dtype in ("float32", "float64")
        return known.dtype is None or is_float == known.dtype.startswith("float")
    return _same_meaning(ctype, known)


def _same_meaning(one: CType, other: CType) -> bool:
    if one.target is not None and other.target is not None:
        # A pointer that is taken for `const` is not ordered as written.
        is_const_kept = other.target.is_const or not one.target.is_const
        return is_const_kept and _same_meaning(one.target, other.target)
    if {one.kind, other.kind} & {"void", "unknown", "struct"}:
        return True
    return _numbers(one) == _numbers(other)


def _numbers(ctype: CType) -> tuple[str | None, int]:
    if (ctype.dtype or "").startswith("complex"):  # cuComplex is float2.
        return f"float{4 * ctype.size}", 2
    return ctype.dtype, ctype.lanes


def source_name(symbol: str) -> str:
    """The name that the source gives a symbol, or else the symbol."""
    found = demangle(symbol)
    return found.name.text if found else symbol


def name_kernels(kernels: Mapping[str, Parameters | None], chosen: Mapping[str, str]) -> dict[str, Entry]:
    """Each kernel under its names in `chosen`, which maps names to symbols, or else under the source's."""
    named = {name: symbol for name, symbol in chosen.items() if symbol in kernels}
    taken = set(named.values())
    plain = {symbol: source_name(symbol) for symbol in kernels if symbol not in taken}
    uses = Counter([*plain.values(), *named])
    for symbol, name in plain.items():
        if uses[name] > 1 and (found := demangle(symbol)):
            name = symbol if found.parameters is None else f"{name}({spell_list(found.parameters)})"
        named[symbol if name in named else name] = symbol
    entries = {}
    for name, symbol in named.items():
        known = kernels[symbol]
        entries[name] = Entry(symbol, None if known is None else Signature(plain.get(symbol, name), known))
    return entries


def name_variables(variables: Iterable[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Each variable's symbol by name, less those of the compiler, of CCCL and inside functions."""
    symbols = dict.fromkeys(
        symbol
        for symbol in variables
        if not (symbol.startswith(_UNLISTED) or symbol.rstrip("0123456789")[-1:] == "$")
    )
    named = {source_name(symbol): symbol for symbol in symbols}
    named = {name: symbol for name, symbol in named.items() if not name.startswith(("cuda::", "thrust::"))}
    return named | {name.removeprefix("&"): symbol for name, symbol in chosen.items() if symbol in symbols}
