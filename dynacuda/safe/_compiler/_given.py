"""Signatures that a user gives to code that was compiled elsewhere. No compiler is needed to read them."""

import re
from collections.abc import Iterable

from ..._signals import unless_interrupt
from ._binary import Binary, Entry
from ._demangle import Node
from ._request import listed
from ._signature import MAX_DEPTH, CType, Parameter, Signature
from ._symbols import agrees
from ._types import describe, leaf_named

_TOKEN = re.compile(r"\w+(?:\s*+::\s*+\w+)*+(?:<[\w\s]*+>)?|\S")
_PREFIX = re.compile(r'\s*+(?:(?:extern\s*+"C"|__global__\b|static\b|void\b)\s*+)*+')
_IGNORED = {"volatile", "__restrict__", "__restrict", "restrict", "__grid_constant__"}
_TAGS = {"struct", "class", "union"}
_INTEGER_WORDS = {"signed", "unsigned", "char", "short", "int", "long"}
_ALIASES = {
    "int8_t": "signed char",
    "int16_t": "short",
    "int32_t": "int",
    "uint8_t": "unsigned char",
    "uint16_t": "unsigned short",
    "uint32_t": "unsigned int",
    **dict.fromkeys(["int64_t", "ptrdiff_t", "intptr_t"], "long long"),
    **dict.fromkeys(["uint64_t", "size_t", "uintptr_t"], "unsigned long long"),
    **dict.fromkeys(["cudaTextureObject_t", "cudaSurfaceObject_t"], "unsigned long long"),
    **dict.fromkeys(["cuComplex", "cuFloatComplex", "cufftComplex"], "float2"),
    **dict.fromkeys(["cuDoubleComplex", "cufftDoubleComplex"], "double2"),
    "half": "__half",
    "half2": "__half2",
    "nv_bfloat16": "__nv_bfloat16",
    "CUtensorMap": "CUtensorMap_st",
}


def with_signatures(binary: Binary, signatures: Iterable[str | Signature]) -> Binary:
    """Each signature must agree with all that the code itself tells of its kernel."""
    kernels = dict(binary.kernels)
    names = {entry.symbol: name for name, entry in kernels.items()}
    for given in listed(signatures, "signatures"):
        if not isinstance(given, str | Signature):
            raise TypeError(f"signatures takes str and Signature, not {type(given).__name__}")
        signature = _parse(given) if isinstance(given, str) else given
        entry = _kernel_for(binary, signature)
        signature = fitted(signature, entry.signature)
        kernels[names.get(entry.symbol, signature.name)] = Entry(entry.symbol, signature)
    members = tuple(
        member._replace(
            kernels={
                name: Entry(entry.symbol, kernels[name].signature) for name, entry in member.kernels.items()
            },
        )
        for member in binary.members
    )
    return binary._replace(kernels=kernels, members=members)


def _kernel_for(binary: Binary, signature: Signature) -> Entry:
    types = ", ".join(each.type.spelling for each in signature.parameters)
    try:
        return binary.find(signature.name)
    except unless_interrupt(KeyError) as error:
        try:
            return binary.find(f"{signature.name}({types})")
        except unless_interrupt(KeyError):
            raise error from None


def fitted(signature: Signature, known: Signature | None) -> Signature:
    """`signature`, with the sizes that only the code knows."""
    if known is None:
        if unsized := next((each for each in signature.parameters if not each.type.size), None):
            raise ValueError(f"{signature}: the code does not tell the size of {unsized}")
        return signature
    if len(signature.parameters) != len(known.parameters):
        raise ValueError(f"{signature} has {len(signature.parameters)} parameters, but the code has {known}")
    parameters = []
    for position, (given, found) in enumerate(zip(signature.parameters, known.parameters, strict=True)):
        ctype = given.type
        if not ctype.size:
            ctype = CType(ctype.spelling, "struct", found.type.size, found.type.alignment)
        if not agrees(ctype, found.type):
            raise ValueError(
                f"parameter {position + 1} of {signature} disagrees with the code, which has {known}"
            )
        parameters.append(Parameter(given.name, ctype))
    return Signature(signature.name, tuple(parameters))


def _parse(text: str) -> Signature:
    head, opening, rest = text.strip().removesuffix(";").rstrip().rpartition("(")
    name = _PREFIX.sub("", head, count=1).strip()
    if not (name and opening and rest.endswith(")")):
        raise ValueError(f"a signature looks like 'scale(float *x, int n)', and {text[:200]!r} does not")
    parts = [] if rest[:-1].strip() in ("", "void") else rest[:-1].split(",")
    return Signature(name, tuple(map(_parameter, parts)))


def _parameter(text: str) -> Parameter:
    tokens = [token for token in _TOKEN.findall(text) if token not in _IGNORED]
    words = [token for token in tokens if token not in ("const", "*", *_TAGS)]
    name = words.pop() if len(words) > 1 and words[-1] not in _INTEGER_WORDS else None
    stars = tokens.count("*")
    base = _base(words)
    leaf = leaf_named(base)
    is_known = leaf.size or (base == "void" and stars) or (base.isidentifier() and _TAGS.intersection(tokens))
    if (
        not is_known
        or stars > MAX_DEPTH
        or not (name is None or (name.isidentifier() and tokens[-1] == name))
    ):
        raise ValueError(
            f"cannot read the parameter {text.strip()[:200]!r}. It takes C's and CUDA's own types, pointers, "
            "and 'struct Name' for any other type"
        )
    node = Node("name", base)
    if "const" in tokens[: tokens.index("*") if stars else 0]:
        node = Node("qualified", "const", (node,))
    for _ in range(stars):
        node = Node("pointer", "*", (node,))
    return Parameter(name, describe(node, leaf, words))


def _base(words: list[str]) -> str:
    """The compiler's own name for a type, however C lets it be spelled."""
    if not words or not _INTEGER_WORDS.issuperset(words):
        name = " ".join(words)
        return _ALIASES.get(name.removeprefix("std::"), name)
    size = " ".join(word for word in words if word in ("char", "short", "long")) or "int"
    if "unsigned" in words:
        return f"unsigned {size}"
    return "signed char" if size == "char" and "signed" in words else size
