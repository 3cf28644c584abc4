"""Which instructions reach global memory and how far, and which reach memory that cannot be checked."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from ._syntax import Instruction, Routine, Symbol, address_in, elements, integer, type_bytes

PLAIN = {"ld": "read", "ldu": "read", "st": "write", "atom": "atomic update", "red": "atomic update"}
_SPACES = ("global", "shared", "local", "const", "param")
NAMED_SPACES = {"shared": "shared memory", "local": "local arrays", "const": "constant memory"}
_UNCHECKED = {
    **dict.fromkeys(("tex", "tld4", "suld", "sust", "sured"), "textures and surfaces"),
    **dict.fromkeys(("ldmatrix", "stmatrix", "wgmma"), "shared memory"),
    "tensormap": "TMA",
    "multimem": "multicast memory",
}
_UNKNOWN_FORM = "an access of an unknown form"
_MATRIX_BITS = {"tf32": 32, "s4": 4, "u4": 4, "b1": 1}


class Access(NamedTuple):
    """`extent` is PTX that puts the number of bytes in `%dc_size`, where `nbytes` is not that number.

    A tile's `nbytes` are those of an element. Its extent is a multiple of `alignment` only if its stride is.
    """

    verb: str
    base: Symbol | None
    offset: int
    nbytes: int
    alignment: int
    is_generic: bool
    results: list[str]
    extent: str = ""
    is_tile: bool = False


def access_of(instruction: Instruction, fixed: set[Symbol]) -> Access | str | None:
    """The access to check, or else the name of what stays unchecked, if anything does.

    `fixed` are the registers that cannot leave the stack frame.
    """
    parts, operands = instruction.parts, instruction.operands
    head = parts[0]
    if head == "cp" and "bulk" in parts:
        return "TMA" if operands and "wait_group" not in parts else None
    is_copy = head == "cp" and "global" in parts
    is_matrix = head == "wmma" and parts[1] in ("load", "store")
    if not (head in PLAIN or is_copy or is_matrix):
        return _UNCHECKED.get(head)
    space = next((part.partition(":")[0] for part in parts if part.partition(":")[0] in _SPACES), "")
    if space == "param":
        return None
    verb = PLAIN.get(head) or ("write" if "store" in parts else "read")
    has_results = head in ("ld", "ldu", "atom") or (is_matrix and verb == "read")
    address = address_in(operands[has_results or is_copy])
    base = address and instruction.symbols.get(address[0])
    if base and base.space != "reg":
        space = base.space
        if address and space != "global" and 0 <= address[1] < base.nbytes:
            return None
    if not is_copy and space not in ("global", ""):
        return None if base in fixed else NAMED_SPACES.get(space)
    if ("async" in parts[1:2] and not is_copy) or "bulk" in parts:
        return None if not space else _UNKNOWN_FORM  # With a generic address, these reach shared memory.
    if address is None or (address[0] and (not base or (base.space == "reg" and base.nbytes != 8))):
        return _UNKNOWN_FORM
    if base in fixed:
        return None
    alignment = 0
    if is_copy:
        nbytes, extent = integer(operands[2]) or 0, _copied(instruction)
    elif is_matrix:
        nbytes, alignment, extent = _matrix(instruction)
    else:
        nbytes, extent = type_bytes("." + ".".join(parts)), ""
    if not nbytes:
        return _UNKNOWN_FORM
    results = elements(operands[0]) if has_results else []
    is_generic = not (space or is_copy)
    return Access(verb, base, address[1], nbytes, alignment or nbytes, is_generic, results, extent, is_matrix)


def rounded_words(routine: Routine) -> dict[Symbol, Instruction]:
    """The registers that hold an atomic's address, rounded down to a word, each with the `and` that does so.

    A GPU has no atomics on bytes, so `cuda::atomic_ref<char>` updates the word around one.
    """
    with_results = [each for each in routine.instructions if each.operands[1:]]
    counts = Counter(each.symbols.get(each.operands[0]) for each in with_results)
    atomics = (each for each in with_results if each.parts[0] in ("atom", "red"))
    bases = {access.base for each in atomics if isinstance(access := access_of(each, set()), Access)}
    return {
        result: each
        for each in with_results
        if each.parts == ["and", "b64"] and not each.guard and integer(each.operands[2]) == -4
        if (result := each.symbols.get(each.operands[0])) and result in bases and counts[result] == 1
    }


def _copied(instruction: Instruction) -> str:
    """`cp.async` may be told to read fewer bytes than it writes, or none."""
    size, *more = instruction.operands[2 : -1 if "L2::cache_hint" in instruction.parts else None]
    if not more:
        return ""
    symbol = instruction.symbols.get(more[0].lstrip("! "))
    if symbol and not symbol.nbytes:
        choices = f"{size}, 0" if more[0].startswith("!") else f"0, {size}"
        return f"selp.b64 %dc_size, {choices}, {symbol.name};"
    return f"mov.b32 %dc_word, {more[0]}; cvt.u64.u32 %dc_size, %dc_word;"


def _matrix(instruction: Instruction) -> tuple[int, int, str]:
    """A `wmma` tile's bytes per element, its alignment, and the code for the bytes that it spans."""
    parts, operands = instruction.parts, instruction.operands
    if not (shape := re.search(r"m(\d+)n(\d+)k(\d+)", ".".join(parts))):
        return 0, 0, ""
    m, n, k = map(int, shape.groups())
    lines, length = {"a": (m, k), "b": (k, n)}.get(parts[2], (m, n))
    if "col" in parts:
        lines, length = length, lines
    bits = next((_MATRIX_BITS[part] for part in parts if part in _MATRIX_BITS), 0)
    bits = bits or 8 * type_bytes("." + ".".join(parts))
    stride = operands[2] if len(operands) > 2 else length
    nbytes = -(-bits // 8)
    # A part of a byte makes the size odd.
    extent = (
        f"mov.b32 %dc_word, {stride}; mul.wide.u32 %dc_size, %dc_word, {(lines - 1) * bits}; "
        f"add.u64 %dc_size, %dc_size, {length * bits}; and.b64 %dc_end, %dc_size, 7; "
        "min.u64 %dc_end, %dc_end, 1; shr.u64 %dc_size, %dc_size, 3; or.b64 %dc_size, %dc_size, %dc_end;"
    )
    return nbytes, _tile_alignment(parts, nbytes), extent


def _tile_alignment(parts: list[str], nbytes: int) -> int:
    """The width of the loads or stores that a tile becomes, from sm_75 to sm_120.

    PTX asks for the whole fragment's size, up to 32 bytes, but kernels that keep to this much work.
    """
    matrix, by_rows = parts[2], "row" in parts
    if matrix in ("a", "b"):
        is_gathered = nbytes == 1 and by_rows == (matrix == "b")
        return 1 if is_gathered else max(nbytes, 4)
    # This shape is held transposed, except for integers on sm_75.
    is_paired = (not by_rows or "s32" in parts) if "m8n32k16" in parts else by_rows
    return max(nbytes * (1 + is_paired), 4)
