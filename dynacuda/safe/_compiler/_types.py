"""Turns what the compiler says of a parameter into the `CType` that a launch checks."""

import re
import struct
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ._demangle import Node, spell
from ._signature import CType

_INTEGER = re.compile(r"(?:(?:un)?signed )?(?:char|short|int|long|long long)|w?char\d*_t")
# Most kernels never need these four, so they are compiled on use.
_VECTOR = r"(u?)(char|short|int|long|longlong|float|double)([1-4])(?:_\d+a)?"
_SMALL_FLOAT = r"__nv_fp[468](?:x([24]))?_(e\dm\d)"
_COMPLEX = r"(?:cuda::std|std|thrust)::(?:\w+::)*complex<(?:float|double)>"
_TENSOR_MAP = r"(?:\w+::)*CUtensorMap(?:_st)?"
_ATOMIC = r"(?:(?:const|volatile) )*(?:cuda::(?:std::)?)?atomic<([\w ]+)[,>]"
_BUILTIN_SIZES = {
    **dict.fromkeys(["bool", "char", "char8_t"], 1),
    **dict.fromkeys(["short", "char16_t", "_Float16", "__half", "__nv_bfloat16"], 2),
    **dict.fromkeys(["int", "float", "char32_t", "__half2", "__nv_bfloat162"], 4),
    **dict.fromkeys(["long long", "longlong", "double"], 8),
    "long": struct.calcsize("l"),
    "dim3": 12,
    "CUtensorMap_st": 128,
}
_SMALL_FLOATS = {
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0fnu",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
    "e2m1": "float4_e2m1fn",
}
_NAMED = {
    "bool": ("bool", 1),
    "_Float16": ("float16", 1),
    "__half": ("float16", 1),
    "__half2": ("float16", 2),
    "__nv_bfloat16": ("bfloat16", 1),
    "__nv_bfloat162": ("bfloat16", 2),
    "dim3": ("uint32", 3),
}
# These are mere typedefs of float2 and double2, so only the source's words tell them apart.
_COMPLEX_ALIASES = {
    "float2": ("cuComplex", "cuFloatComplex", "cufftComplex"),
    "double2": ("cuDoubleComplex", "cufftDoubleComplex"),
}


class Leaf(NamedTuple):
    """Facts about the type that is left under all pointers, arrays and qualifiers."""

    underlying: str
    """Its name or, for an enumeration, its integer type's."""
    size: int
    alignment: int
    is_char_signed: bool


def describe(node: Node, leaf: Leaf, words: Collection[str]) -> CType:
    """The type `node`, which the source declares with `words`."""
    described = _describe(node, leaf)
    for alias in _COMPLEX_ALIASES.get(leaf.underlying, ()):
        if alias in words:
            return _as_complex(described, leaf.underlying, alias)
    return described


def leaf_named(name: str, size: int | None = None, *, is_char_signed: bool = True) -> Leaf:
    """A type that no compiler has measured. Without `size`, one that CUDA does not define is incomplete."""
    known = _BUILTIN_SIZES.get(name.removeprefix("unsigned ").removeprefix("signed "), 0)
    if found := re.fullmatch(_VECTOR, name):
        known = _BUILTIN_SIZES[found[2]] * int(found[3])
    elif found := re.fullmatch(_SMALL_FLOAT, name):
        known = int(found[1] or 1) if "fp4x" not in name else 0
    elif re.fullmatch(_COMPLEX, name):
        known = 8 if "<float>" in name else 16
    size = known if size is None else size
    either = size | (64 if size == known == 128 else 16)
    return Leaf(name, size, either & -either if known or _INTEGER.fullmatch(name) else 1, is_char_signed)


def atomic_dtype(ctype: CType) -> str | None:
    """The dtype of the number that a `cuda::atomic` is, if it has that number's size."""
    if ctype.kind == "struct" and (found := re.match(_ATOMIC, ctype.spelling)):
        leaf = leaf_named(found[1].strip())
        dtype, lanes = _element(leaf)
        if leaf.size == ctype.size and lanes == 1:
            return dtype
    return None


def _describe(node: Node, leaf: Leaf) -> CType:
    spelling = spell(node).replace("CUtensorMap_st", "CUtensorMap")
    if node.form == "array":
        # A pointer to rows takes the same memory as a pointer to their elements.
        return _describe(node.parts[0], leaf)
    if node.form == "qualified":
        return replace(_describe(node.parts[0], leaf), spelling=spelling, is_const="const" in node.text)
    if node.form == "pointer":
        return CType(spelling, "pointer", 8, 8, target=_describe(node.parts[0], leaf))
    if node.text == "void":
        return CType(spelling, "void", 0, 1)
    if node.form == "function" or not leaf.size:
        return CType(spelling, "unknown", 0, 1)
    if leaf.size == 128 and re.fullmatch(_TENSOR_MAP, node.text):
        return CType(spelling, "tensor_map", leaf.size, leaf.alignment)
    dtype, lanes = _element(leaf)
    if dtype is None:
        return CType(spelling, "struct", leaf.size, leaf.alignment)
    return CType(spelling, "vector" if lanes > 1 else "scalar", leaf.size, leaf.alignment, dtype, lanes)


def _element(leaf: Leaf) -> tuple[str | None, int]:
    name, bits = leaf.underlying, 8 * leaf.size
    if name in _NAMED:
        return _NAMED[name]
    if name in ("float", "double"):
        return f"float{bits}", 1
    if _INTEGER.fullmatch(name):
        is_signed = not name.startswith(("unsigned", "char"))
        if name in ("char", "wchar_t"):
            is_signed = leaf.is_char_signed and bits != 16
        return f"int{bits}" if is_signed else f"uint{bits}", 1
    if re.fullmatch(_COMPLEX, name):
        return f"complex{bits}", 1
    if found := re.fullmatch(_VECTOR, name):
        lanes = int(found[3])
        family = "float" if found[2] in ("float", "double") else found[1] + "int"
        return f"{family}{bits // lanes}", lanes
    # ml_dtypes gives each number a byte, so CUDA's packed fp4 vectors have no dtype.
    if (found := re.fullmatch(_SMALL_FLOAT, name)) and int(found[1] or 1) == leaf.size:
        return _SMALL_FLOATS.get(found[2]), leaf.size
    return None, 1


def _as_complex(ctype: CType, vector: str, alias: str) -> CType:
    ctype = replace(ctype, spelling=ctype.spelling.replace(vector, alias))
    if ctype.target is not None:
        return replace(ctype, target=_as_complex(ctype.target, vector, alias))
    return replace(ctype, kind="scalar", dtype=f"complex{8 * ctype.size}", lanes=1)
