"""Tracing an address to the argument or the variable that it came from.

Each 64-bit register that may depend on a pointer gets a 32-bit companion, its tag. A pointer argument starts
with the tag of its slot, and a number with 0. Tags are then added and subtracted as their values are, so
`x + i` has the tag of `x`, and `x + (y - x)`, which compilers write, has that of `y`. Any other arithmetic
scrambles a tag that is not 0. An address whose tag is no slot's may lie in any array of the launch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ._syntax import Instruction, Routine, Symbol, address_in, elements, integer, type_bytes
from ._table import FIRST_VARIABLE, HEADER, MAX_SLOTS, SLOT, tag_of

TABLE = "__dc_table"
PASSED, _LOADED, _SCRAMBLED = -1, -2, -3
"""Origins besides slots and variables: a function's caller, memory, and other arithmetic on a pointer."""
_SCRAMBLE = 0x3779B100
_DOUBT = 1 << 24
"""Spoils a difference with a value from memory, which may be a pointer. Scaling it as an index clears it."""
_MAX_ORIGINS = 16
_MAX_PASSED_WORDS = 16


class _Flow(NamedTuple):
    """How one instruction makes one register."""

    instruction: Instruction
    result: Symbol
    added: tuple[Symbol | None, ...] = ()
    subtracted: Symbol | None = None
    scrambled: tuple[Symbol | None, ...] = ()
    origin: int | None = None
    passed: int = 0


def passed_words(routine: Routine) -> list[tuple[int, int]]:
    """The words of a device function's parameters whose tags it is given."""
    return [
        (position, offset)
        for position, parameter in enumerate(routine.parameters)
        for offset in range(0, min(parameter.nbytes - 7, 8 * _MAX_PASSED_WORDS), 8)
    ]


def slot_offset(origin: int) -> int:
    return HEADER.size + SLOT.size * (origin - 1)


class Origins:
    """What each register of one function may have come from, and the code that keeps its tag."""

    def __init__(self, routine: Routine, variables: Mapping[Symbol | None, int], max_slots: int) -> None:
        self._routine, self._variables = routine, variables
        self._max_slots = min(max_slots, MAX_SLOTS)
        self.words = [] if routine.is_kernel else passed_words(routine)
        self._parameter_addresses = {each: (position, 0) for position, each in enumerate(routine.parameters)}
        # Compilers read a struct's fields through a register that holds the parameter's address.
        for result, source, step in routine.constant_steps():
            if word := self._parameter_addresses.get(source):
                self._parameter_addresses[result] = word[0], word[1] + step
        self._flows = [flow for each in routine.instructions for flow in self._flows_of(each)]
        self._origins: dict[Symbol | None, set[int]] = defaultdict(set)
        self._tags: dict[Symbol, str] = {}
        self._given = {each: self._parameter_addresses[each] for each in routine.parameters if _is_wide(each)}
        for register in self._given:
            self._origins[register].add(PASSED)
        self._spread()

    def of(self, symbol: Symbol | None) -> list[int]:
        """The slots and variables that the register may point into, and `PASSED`."""
        if symbol in self._variables:
            return [self._variables[symbol]]
        return sorted(origin for origin in self._origins.get(symbol, ()) if origin >= PASSED)

    def may_be_loaded(self, symbol: Symbol | None) -> bool:
        """Whether the register may hold a pointer from memory or from a call, where traces end."""
        return _LOADED in self._origins.get(symbol, ())

    def tag(self, symbol: Symbol | None) -> str:
        """The operand that holds a register's tag."""
        if symbol in self._variables:
            return str(tag_of(self._variables[symbol]))
        if symbol is None or self._origins.get(symbol, set()) <= {_LOADED}:
            return "0"
        return self._tags.setdefault(symbol, f"%dc_tag{len(self._tags)}")

    def compares_pointers(self) -> bool:
        return any(
            each.parts[0] == "setp"
            and each.parts[1] in ("eq", "ne")
            and all(self.of(each.symbols.get(operand)) for operand in each.operands[1:3])
            for each in self._routine.instructions
        )

    def write_updates(self, insert: Callable[[int, str], None]) -> str:
        """Insert the code that keeps the tags, and return what the function must begin with."""
        for flow in self._flows:
            if (tag := self.tag(flow.result)) != "0":
                steps = self._steps(flow, tag)
                insert(flow.instruction.start, "".join(f"{flow.instruction.guard}{step}; " for step in steps))
        start = "".join(
            f"ld.param.b32 {self.tag(register)}, [__dc_passed{self.words.index(word)}]; "
            for register, word in self._given.items()
        )
        return f".reg .b32 %dc_tag<{len(self._tags) + 1}>; {start}"

    def _steps(self, flow: _Flow, tag: str) -> Iterator[str]:
        if flow.origin == PASSED:
            yield f"ld.param.b32 {tag}, [__dc_passed{flow.passed}]"
        elif flow.origin is not None and 0 < flow.origin < FIRST_VARIABLE:
            yield f"ld.param.b32 {tag}, [{TABLE}+{slot_offset(flow.origin) + 24}]"
        elif flow.instruction.parts[0] == "selp" and flow.added:
            yield f"selp.b32 {tag}, {', '.join(map(self.tag, flow.added))}, {flow.instruction.operands[3]}"
        else:
            yield f"mov.b32 %dc_word, {_DOUBT if self.may_be_loaded(flow.subtracted) else 0}"
            terms = [*((each, 1) for each in flow.added), *((each, _SCRAMBLE) for each in flow.scrambled)]
            for symbol, factor in (*terms, (flow.subtracted, -1)):
                if (term := self.tag(symbol)) != "0":
                    yield f"mad.lo.s32 %dc_word, {term}, {factor}, %dc_word"
            yield f"mov.b32 {tag}, %dc_word"

    def _flows_of(self, each: Instruction) -> Iterator[_Flow]:
        head, operands = each.parts[0], each.operands
        if not operands or operands[0].startswith("[") or head in ("bra", "brx"):
            return
        results = [each.symbols.get(name) for name in elements(operands[0].replace("|", ","))]
        inputs = tuple(each.symbols.get(operand) for operand in operands[1:])
        constant = integer(operands[-1])
        for lane, result in enumerate(results):
            if result is None or not _is_wide(result):
                continue
            if head == "ld":
                yield self._loaded(each, result, lane)
            elif head in ("mov", "cvta") and operands[1].startswith("{"):
                yield _Flow(each, result, origin=_LOADED)
            elif head in ("mov", "cvta", "add", "selp"):
                yield _Flow(each, result, inputs[:2])
            elif head == "sub":
                yield _Flow(each, result, inputs[:1], inputs[1])
            elif head in ("neg", "not"):
                yield _Flow(each, result, (), inputs[0])
            elif head == "mad":
                yield _Flow(each, result, inputs[2:], scrambled=inputs[:2])
            elif constant is not None and _keeps_object(head, constant):
                yield _Flow(each, result, inputs[:1])
            elif head in ("atom", "ldu", "call"):
                yield _Flow(each, result, origin=_LOADED)
            else:
                yield _Flow(each, result, scrambled=inputs)

    def _loaded(self, each: Instruction, result: Symbol, lane: int) -> _Flow:
        address = address_in(each.operands[1])
        base = each.symbols.get(address[0]) if address else None
        is_word = any(type_bytes("." + part) == 8 for part in each.parts)
        is_parameter = any(part.startswith("param") for part in each.parts)
        if address and is_word and is_parameter and base in self._parameter_addresses:
            position, offset = self._parameter_addresses[base]
            word = position, offset + address[1] + 8 * lane
            if self._routine.is_kernel and word not in self.words and len(self.words) < self._max_slots:
                self.words.append(word)
            if word in self.words:
                index = self.words.index(word)
                return _Flow(
                    each, result, origin=index + 1 if self._routine.is_kernel else PASSED, passed=index
                )
        return _Flow(each, result, origin=_LOADED if is_word else None)

    def _spread(self) -> None:
        origins = self._origins
        users: dict[Symbol | None, list[_Flow]] = defaultdict(list)
        for flow in self._flows:
            for symbol in (*flow.added, flow.subtracted, *flow.scrambled):
                users[symbol].append(flow)
        for variable in users.keys() & self._variables.keys():
            origins[variable].add(self._variables[variable])
        pending = self._flows[::-1]
        while pending:
            flow = pending.pop()
            found = set() if flow.origin is None else {flow.origin}
            for symbol in flow.added:
                found |= origins[symbol]
            if origins[flow.subtracted] or any(origins[symbol] - {_LOADED} for symbol in flow.scrambled):
                found.add(_SCRAMBLED)
            known = origins[flow.result]
            if len(known) > _MAX_ORIGINS:  # The tags know the rest, and the time stays linear.
                found &= {_LOADED}
            if not found <= known:
                known |= found
                pending += users[flow.result]


def _is_wide(symbol: Symbol) -> bool:
    return symbol.space == "reg" and symbol.nbytes == 8


def _keeps_object(operation: str, constant: int) -> bool:
    """Whether this only aligns a pointer, or adds to an aligned one."""
    signed = (constant + 2**63) % 2**64 - 2**63
    return -4096 <= signed < 0 if operation == "and" else operation in ("or", "xor") and 0 <= signed < 4096
