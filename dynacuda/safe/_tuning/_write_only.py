"""Telling from its PTX that a kernel never reads through a pointer."""

from __future__ import annotations

import functools
import re
from collections import defaultdict

from ..._signals import unless_interrupt
from .._bounds._syntax import Instruction, Symbol, Unit

_NAME = re.compile(r"[\w$%]+")


@functools.lru_cache(4)
def is_only_written(ptx: str, kernel: str, position: int) -> bool:
    """Whether all that is computed from this parameter serves as the address of stores. False if in doubt."""
    try:
        routines = Unit(ptx).routines
    except unless_interrupt(ValueError):
        return False
    routine = next((each for each in routines if each.name == kernel and each.body is not None), None)
    if routine is None or position >= len(routine.parameters):
        return False
    users: dict[Symbol, list[Instruction]] = defaultdict(list)
    for each in routine.instructions:
        for symbol in _named(each, each.operands[1:] if _computes(each) or _stores(each) else each.operands):
            users[symbol].append(each)
    pending = [routine.parameters[position]]
    derived = set(pending)
    while pending:
        for each in users[pending.pop()]:
            if not _computes(each):  # It reads there, or passes the address on.
                return False
            results = _named(each, each.operands[:1]) - derived
            derived |= results
            pending += results
    return True


def _computes(each: Instruction) -> bool:
    """Whether it only makes its first operand from the others, and reaches no memory but the parameters."""
    is_load_of_parameter = each.parts[0] == "ld" and any(part.startswith("param") for part in each.parts)
    return is_load_of_parameter or (each.parts[0] != "call" and "[" not in "".join(each.operands))


def _stores(each: Instruction) -> bool:
    return each.parts[0] == "st" or each.parts[:2] == ["wmma", "store"]


def _named(each: Instruction, operands: list[str]) -> set[Symbol]:
    return {each.symbols[name] for name in _NAME.findall(" ".join(operands)) if name in each.symbols}
