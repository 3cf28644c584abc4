"""PTX as functions, instructions and registers, each with its place in the text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_NAME = r"[A-Za-z_$%][\w$]*"
_TEXT = r'(?:\\.|[^"\\\n])*'
_ESCAPE = re.compile(rb'\\(?:([0-3][0-7]{2})|([\\"]))')
_COMMENT_OR_STRING = re.compile(rf'"{_TEXT}"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_HEADER = re.compile(
    r"\.version\s+(\d+)\.(\d+)\s+\.target\s[^.]*?(?:sm|compute)_(\d+)[^.]*\.address_size\s+64"
)
_TOP = re.compile(
    rf'\.file\s+(?P<number>\d+)\s+"(?P<path>{_TEXT})"|"{_TEXT}"|\.section\b[^}}]*\}}'
    r"|\.(?P<space>global|const|shared|local)\s(?P<variables>[^;]*);"
    rf"|\.(?P<kind>entry|func)\b\s*(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?(?:\([^()]*\)\s*)?"
    rf"(?P<name>{_NAME})\s*(?:\((?P<list>[^()]*)\))?(?P<tuning>(?:\.pragma[^;]*;|[^;{{])*)(?P<end>[;{{])"
)
_STATEMENT = re.compile(
    rf"\s*(?:(?P<brace>[{{}}])|(?P<label>{_NAME})\s*:(?!:)"
    r"|\.loc\s+(?P<at>\d+\s+\d+\s+\d+)(?:\s*,\s*function_name[^,]*,\s*inlined_at\s+(?P<caller>\d+\s+\d+\s+\d+))?"
    rf"|(?P<whole>(?P<guard>@\s*!?\s*{_NAME}\s+)?(?P<opcode>(?:[\w.]|::)+)(?P<rest>[^;]*);))"
)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_DECLARATOR = re.compile(rf"(?<![.\w])({_NAME})\s*(?:<\s*(\d+)\s*>)?((?:\s*\[\s*\w*\s*\])*)")
_TYPE = re.compile(r"\.(?:[busf]|bf)(8|16|32|64|128)(x2)?\b")
_NUMBERED = re.compile(r"(.*?)(\d+)")

Place = tuple[int, int, int]
"""A file's number, a line and a column."""


class Symbol(NamedTuple):
    """A register, a parameter or a variable. Inner blocks reuse names, so `at` is where it was declared."""

    name: str
    at: int
    space: str
    nbytes: int
    alignment: int = 1


@dataclass(eq=False, slots=True)
class Instruction:
    start: int
    end: int
    guard: str
    """Such as `@!%p1 `, or empty."""
    parts: list[str]
    """The opcode, split at its dots."""
    operands: list[str]
    symbols: dict[str, Symbol]
    """Those that the operands name."""
    places: tuple[Place, ...]
    """Its line, and those of the calls through which it was inlined."""


@dataclass(eq=False)
class Routine:
    """A kernel, a device function or the prototype of an indirect call."""

    name: str
    is_kernel: bool
    parameters: list[Symbol]
    list_span: tuple[int, int]
    """The text between the parameters' parentheses, or where they would stand if there are none."""
    has_list: bool
    tuning: str = ""
    body: int | None = None
    """The position after the opening brace, if this is a definition."""
    instructions: list[Instruction] = field(default_factory=list)
    prototypes: list[Routine] = field(default_factory=list)
    target_lists: dict[str, list[str]] = field(default_factory=dict)
    has_own_globals: bool = False

    def constant_steps(self) -> Iterator[tuple[Symbol, Symbol, int]]:
        """`(a, b, n)` for each register `a` that is set only once, to `b + n`."""
        made = [(each.symbols.get(each.operands[0]), each) for each in self.instructions if each.operands[1:]]
        counts = Counter(result for result, _ in made)
        for result, each in made:
            if each.parts[0] in ("mov", "cvta", "add") and result and counts[result] == 1:
                step = integer(each.operands[2]) if each.parts[0] == "add" else 0
                if step is not None and (source := each.symbols.get(each.operands[1])):
                    yield result, source, step


class Unit:
    """One file of PTX. Raises `ValueError` for what it cannot follow."""

    def __init__(self, ptx: str) -> None:
        self.text = text = _COMMENT_OR_STRING.sub(_without_comment, ptx)
        if not (header := _HEADER.search(text)):
            raise ValueError("it does not have 64-bit addresses")
        self.version, self.target = (int(header[1]), int(header[2])), int(header[3])
        self.header_end = at = header.end()
        self.files: dict[int, str] = {}
        self.variables: dict[str, Symbol] = {}
        self.target_lists: dict[str, list[str]] = {}
        self.routines: list[Routine] = []
        while found := _TOP.search(text, at):
            at = found.end()
            if found["path"] is not None:
                self.files[int(found["number"])] = _unescaped(found["path"])
            elif found["space"]:
                for symbol in _declared(found["space"], found["variables"], found.start()):
                    self.variables[symbol.name] = symbol
                    if "=" in found["variables"]:
                        self.target_lists[symbol.name] = re.findall(_NAME, found["variables"].split("=")[1])
            elif found["kind"]:
                routine = _routine(found["name"], found["kind"] == "entry", found)
                routine.tuning = found["tuning"]
                self.routines.append(routine)
                if found["end"] == "{":
                    routine.body = at
                    at = self._read_body(routine, at)

    def _read_body(self, routine: Routine, at: int) -> int:
        scopes: list[dict[str, Symbol]] = [{each.name: each for each in routine.parameters}]
        chains: dict[Place, tuple[Place, ...]] = {}
        places: tuple[Place, ...] = ()
        label = ""
        while scopes:
            if not (found := _STATEMENT.match(self.text, at)):
                raise ValueError(f"it has {self.text[at : at + 200].strip()[:40]!r} in {routine.name}")
            at, opcode, rest = found.end(), found["opcode"], found["rest"]
            if found["brace"] == "{":
                scopes.append({})
            elif found["brace"]:
                scopes.pop()
            elif found["label"]:
                label = found["label"]
            elif found["at"]:
                place, caller = _place(found["at"]), found["caller"] and _place(found["caller"])
                chains[place] = (place, *(chains.get(caller, (caller,))[:32] if caller else ()))
                if place[1]:  # Line 0 is code that belongs to no one line.
                    places = chains[place]
            elif opcode == ".callprototype":
                pattern = re.compile(r"\s*(?:\([^()]*\)\s*)?(?P<name>_)\s*(?:\((?P<list>[^()]*)\))?")
                if not (prototype := pattern.match(self.text, found.start("rest"))):
                    raise ValueError(f"the prototype {label} has an unknown form")
                routine.prototypes.append(_routine(label, False, prototype))
            elif opcode == ".calltargets":
                routine.target_lists[label] = re.findall(_NAME, rest)
            elif opcode.startswith("."):
                space = opcode.split(".")[1]
                if space in ("reg", "param", "local", "shared", "const", "global"):
                    routine.has_own_globals |= space == "global"
                    scopes[-1].update((each.name, each) for each in _declared(space, opcode + rest, at))
            else:
                named = {name: self._find(name, scopes) for name in re.findall(_NAME, rest)}
                routine.instructions.append(
                    Instruction(
                        found.start("whole"),
                        at,
                        found["guard"] or "",
                        opcode.split("."),
                        [operand.strip() for operand in _OPERAND.findall(rest.strip())],
                        {name: symbol for name, symbol in named.items() if symbol},
                        places,
                    )
                )
        return at

    def _find(self, name: str, scopes: list[dict[str, Symbol]]) -> Symbol | None:
        numbered = _NUMBERED.fullmatch(name)
        for scope in reversed(scopes):
            if name in scope:
                return scope[name]
            if numbered and (family := scope.get(numbered[1] + "<>")):
                return family._replace(name=name)
        return self.variables.get(name)


def elements(operand: str) -> list[str]:
    """The parts of `{a, b}` or `(a, b)`, or the operand alone."""
    return [each.strip() for each in operand.strip("{}()").split(",") if each.strip()]


def integer(text: str) -> int | None:
    """The value of a literal or of a sum of them, such as `+-4`."""
    terms = re.findall(r"([+-]*)(0[xX][0-9a-fA-F]+|0[0-7]*|[1-9]\d*)U?|(.)", "".join(text.split()))
    if not terms or any(other for _, _, other in terms):
        return None
    return sum(
        (-1) ** signs.count("-") * int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        for signs, digits, _ in terms
    )


def address_in(operand: str) -> tuple[str, int] | None:
    """The base and the offset of `[base+offset]`. An absolute address has an empty base."""
    if not (found := re.fullmatch(rf"\[\s*({_NAME})?([^\]]*)\](?:\.unified)?", operand)):
        return None
    offset = integer(found[2]) if found[2].strip() else 0
    return None if offset is None else (found[1] or "", offset)


def type_bytes(text: str) -> int:
    """The size that an opcode's or a declaration's type and vector length give, or 0."""
    found, vector = _TYPE.search(text), re.search(r"\.v(\d+)\b", text)
    return int(found[1]) // 8 * (2 if found[2] else 1) * (int(vector[1]) if vector else 1) if found else 0


def _without_comment(found: re.Match[str]) -> str:
    return found[0] if found[0].startswith('"') else " " + "\n" * found[0].count("\n")


def _unescaped(text: str) -> str:
    """Compilers write each byte that is not ASCII in octal."""
    data = text.encode(errors="replace")
    return _ESCAPE.sub(lambda found: found[2] or bytes([int(found[1], 8)]), data).decode(errors="replace")


def _place(text: str) -> Place:
    file, line, column = map(int, text.split())
    return file, line, column


def _routine(name: str, is_kernel: bool, found: re.Match[str]) -> Routine:
    has_list = found["list"] is not None
    span = found.span("list") if has_list else (found.end("name"),) * 2
    parameters = [
        symbol
        for text in (found["list"] or "").split(",")
        for symbol in _declared("reg" if ".reg" in text else "param", text, span[0])
    ]
    return Routine(name, is_kernel, parameters, span, has_list)


def _declared(space: str, text: str, at: int) -> list[Symbol]:
    """What a declaration names. `%r<9>` is called `%r<>`, and an array of unknown length has 0 bytes."""
    text = re.sub(r"=\s*(?:\{.*\}|[^,]*)|\((?:[^()]|\([^()]*\))*\)", " ", text, flags=re.DOTALL)
    element, aligned = type_bytes(text), re.search(r"\.align\s+(\d+)", text)
    alignment = int(aligned[1]) if aligned and ".ptr" not in text else element or 1
    if space == "reg" and re.search(r"\.v\d", text):
        element = 0  # Only its parts are values.
    symbols = []
    for name, count, lengths in _DECLARATOR.findall(text):
        nbytes = element
        for length in re.findall(r"\[([^\]]*)\]", lengths):
            nbytes *= integer(length) or 0
        symbols.append(Symbol(name + "<>" if count else name, at, space, nbytes, alignment))
    return symbols
