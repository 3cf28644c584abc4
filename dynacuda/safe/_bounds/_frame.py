"""Which addresses in a function's stack frame are safe, and which depend on an index of the user's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ._syntax import Routine, Symbol, address_in

_TWO_OVER_PI = {"__cudart_i2opi_f", "__cudart_i2opi_d", str(0x3C439041)}
"""The tables with which `sin` and its kin reduce a large angle, and the first word, for an unrolled loop."""
_STEPS = ("mov", "cvta", "add")


class Frame:
    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._steps: dict[Symbol | None, list[Symbol]] = defaultdict(list)
        for each in routine.instructions:
            if each.parts[0] in _STEPS and (result := each.symbols.get(each.operands[0])):
                for operand in each.operands[1:]:
                    self._steps[each.symbols.get(operand)].append(result)
        self.fixed: set[Symbol] = set()
        """The registers that only ever hold a local variable's address plus a constant."""
        arrays: dict[int, list[Symbol]] = defaultdict(list)
        for result, source, step in routine.constant_steps():
            if source.space == "local" or source in self.fixed:
                self.fixed.add(result)
            if source.name in ("%SP", "%SPL") and result.name != "%SP":
                arrays[step].append(result)
        self.indexed = self._derived(self.fixed)
        """The registers that may point into a local array of the user's."""
        self.trusted = set(self.fixed)
        """Those that are fixed, or point into an array of the math library's."""
        if stores := self._reduction_stores():
            for registers in map(self._derived, arrays.values()):
                if registers & stores:
                    self.trusted |= registers
        if routine.name.startswith("__internal_"):  # In CUDA 12 these also write to their caller's frame.
            self.trusted.update(*self._steps.values())
        self.indexed -= self.trusted

    def _derived(self, registers: Iterable[Symbol]) -> set[Symbol]:
        """Those given, and all that are made of them by copying and adding."""
        found = set(pending := list(registers))
        while pending:
            new = set(self._steps[pending.pop()]) - found
            found |= new
            pending += new
        return found

    def _reduction_stores(self) -> set[Symbol | None]:
        """Where multiples of 2/pi go. The math library is inlined with the user's lines, so none tells."""
        instructions = self._routine.instructions
        table = self._derived(
            each.symbols[each.operands[0]]
            for each in instructions
            if each.parts[0] == "mov"
            and each.operands[1] in _TWO_OVER_PI
            and each.operands[0] in each.symbols
        )
        stores: set[Symbol | None] = set()
        is_reducing = False
        for each in instructions:
            if each.parts[0] in ("ld", "mad", "mul"):
                is_reducing |= not (
                    table.isdisjoint(each.symbols.values()) and _TWO_OVER_PI.isdisjoint(each.operands)
                )
            elif is_reducing and each.parts[0] == "st" and (address := address_in(each.operands[0])):
                stores.add(each.symbols.get(address[0]))
                is_reducing = False
        return stores
