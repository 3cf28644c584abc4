"""Reads the C++ symbols that NVRTC makes (the Itanium ABI), as far as names and concrete types need."""

import re
from typing import Literal, NamedTuple

from ..._signals import unless_interrupt
from ._stable_symbols import without_static_prefix

Form = Literal["builtin", "name", "qualified", "pointer", "array", "function", "value", "pack"]

_BUILTINS = {
    "v": "void",
    "b": "bool",
    "c": "char",
    "a": "signed char",
    "h": "unsigned char",
    "s": "short",
    "t": "unsigned short",
    "i": "int",
    "j": "unsigned int",
    "l": "long",
    "m": "unsigned long",
    "x": "long long",
    "y": "unsigned long long",
    "n": "__int128",
    "o": "unsigned __int128",
    "f": "float",
    "d": "double",
    "e": "long double",
    "g": "__float128",
    "w": "wchar_t",
    "z": "...",
    "Du": "char8_t",
    "Ds": "char16_t",
    "Di": "char32_t",
    "Dn": "decltype(nullptr)",
    "DF16_": "_Float16",
}
_BUILTIN = re.compile("|".join(_BUILTINS))
_QUALIFIERS = {"K": "const", "V": "volatile", "r": "__restrict__"}
_POINTERS = {"P": "*", "R": "&", "O": "&&"}
_QUALIFIER_CODES = re.compile("[rVK]+")
_LENGTH = re.compile(r"L?(\d{1,9})")
_SUBSTITUTION = re.compile("S([0-9A-Z]{0,6})_")
_TEMPLATE_PARAMETER = re.compile(r"T(\d{0,6})_")
_ARRAY = re.compile(r"A(\d*)_")
_UNNAMED = re.compile(r"Ut\d*_")
_LITERAL = re.compile("(n?[0-9a-f]*)E")
# Back-references let a short symbol stand for an exponentially long name.
_MAX_SPELLING = 1 << 18


class Node(NamedTuple):
    """A type or a template argument.

    `text` is a name, a value, qualifiers, `*` or an array's length. `parts` are the inner type, a function's
    result and parameters, or a name's template arguments.
    """

    form: Form
    text: str
    parts: tuple["Node", ...] = ()


class Symbol(NamedTuple):
    """`parameters` is `None` for a variable or a template's instance."""

    name: Node
    parameters: tuple[Node, ...] | None


def demangle(symbol: str) -> Symbol | None:
    """What a C++ symbol names; `None` for a C symbol, or one that needs more of the grammar."""
    symbol = without_static_prefix(symbol)
    if not symbol.startswith("_Z"):
        return None
    try:
        return _Reader(symbol[2:]).symbol()
    except unless_interrupt(ValueError, LookupError, RecursionError):
        return None


def parameter_types(symbol: str) -> tuple[Node, ...] | None:
    """The parameters of a function, also of a template's instance, as far as the symbol spells them out."""
    symbol = without_static_prefix(symbol)
    if not symbol.startswith("_Z"):
        return None
    try:
        return _Reader(symbol[2:]).function()
    except unless_interrupt(ValueError, LookupError, RecursionError):
        return None


def spell(node: Node, declarator: str = "") -> str:
    """The type as C++ writes it, around `declarator`."""
    form, text, parts = node
    if form == "pointer":
        return spell(parts[0], text + declarator)
    if form == "qualified":
        if parts[0].form == "pointer":
            return spell(parts[0], f"{text} {declarator}".rstrip())
        return f"{text} {spell(parts[0], declarator)}"
    if form in ("array", "function"):
        if declarator and declarator[0] not in "[(":
            declarator = f"({declarator})"
        suffix = f"[{text}]" if form == "array" else f"({spell_list(parts[1:])})"
        return spell(parts[0], declarator + suffix)
    return f"{text} {declarator}".rstrip()


def spell_list(nodes: tuple[Node, ...]) -> str:
    """Parameters or template arguments, with commas between."""
    text = ", ".join(filter(None, map(spell, nodes)))
    if len(text) > _MAX_SPELLING:
        raise ValueError("the name is too long")
    return text


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.seen: list[Node] = []
        self.template_arguments: tuple[Node, ...] = ()

    def take(self, prefix: str) -> bool:
        found = self.text.startswith(prefix, self.at)
        self.at += found * len(prefix)
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def expect(self, pattern: re.Pattern[str]) -> str:
        if not (found := self.match(pattern)):
            raise ValueError("unknown mangling")
        return found[1]

    def remember(self, node: Node) -> Node:
        self.seen.append(node)
        return node

    def symbol(self) -> Symbol:
        name = self.name()
        if name.text.endswith(">") or self.at == len(self.text):
            return Symbol(name, None)
        parameters = self.parameters()
        spell_list(parameters)  # Refuses here what would be too long to spell later.
        return Symbol(name, parameters)

    def function(self) -> tuple[Node, ...]:
        name = self.name()
        if name.text.endswith(">"):
            self.template_arguments = name.parts
            self.type()  # Only a template's symbol has its result.
        parameters = self.parameters()
        if self.at != len(self.text):
            raise ValueError("unknown mangling")
        spell_list(parameters)
        return parameters

    def parameters(self) -> tuple[Node, ...]:
        types = []
        while self.at < len(self.text) and self.text[self.at] != "E":
            types.append(self.type())
        return tuple(each for each in types if each.text != "void")

    def name(self) -> Node:
        """Remembers each prefix of the name, but not the whole, which counts only if it is a type."""
        is_nested = self.take("N")
        node = Node("name", "std" if self.take("St") else "")
        while True:
            if found := self.match(_SUBSTITUTION):
                node = self.seen[int(found[1], 36) + 1 if found[1] else 0]
            else:
                node = self.instance(node) if self.take("I") else self.member(node)
                if self.take("E") if is_nested else not self.has_arguments(node):
                    return node
                self.remember(node)
            if not is_nested and not self.has_arguments(node):
                return node

    def has_arguments(self, node: Node) -> bool:
        return node.form == "name" and not node.text.endswith(">") and self.text.startswith("I", self.at)

    def member(self, scope: Node) -> Node:
        name = "{unnamed}" if self.match(_UNNAMED) else self.identifier()
        while self.take("B"):
            self.identifier()
        # Source code names neither anonymous namespaces, nor the ones made for static names, nor libcu++'s
        # inline one.
        if name.startswith(("_GLOBAL__N", "_INTERNAL_")) or (
            scope.text in ("cuda", "cuda::std") and name.removeprefix("__").isdigit()
        ):
            return scope
        return Node("name", f"{scope.text}::{name}" if scope.text else name)

    def identifier(self) -> str:
        length = int(self.expect(_LENGTH))
        self.at += length
        if not length or self.at > len(self.text):
            raise ValueError("the name is cut short")
        return self.text[self.at - length : self.at]

    def instance(self, template: Node) -> Node:
        arguments = self.arguments()
        return Node("name", f"{template.text}<{spell_list(arguments)}>", arguments)

    def arguments(self) -> tuple[Node, ...]:
        found = []
        while not self.take("E"):
            found.append(self.argument())
        return tuple(found)

    def argument(self) -> Node:
        if self.take("J") or self.take("I"):
            parts = self.arguments()
            return Node("pack", spell_list(parts), parts)
        if self.take("Xad"):
            return Node("value", "&" + spell_list(self.arguments()))
        if self.take("X"):
            return Node("value", spell_list(self.arguments()))
        if self.take("L_Z"):
            name = self.symbol().name
            self.expect(_LITERAL)
            return Node("value", name.text)
        if not self.take("L"):
            return self.type()
        kind = self.type()
        value = self.expect(_LITERAL).replace("n", "-")
        if kind.text == "bool":
            return Node("value", "false" if value == "0" else "true")
        return Node("value", (value or "nullptr") if kind.form == "builtin" else f"({spell(kind)}){value}")

    def type(self) -> Node:
        if found := self.match(_BUILTIN):
            return Node("builtin", _BUILTINS[found[0]])
        if found := self.match(_QUALIFIER_CODES):
            words = " ".join(word for code, word in _QUALIFIERS.items() if code in found[0])
            return self.remember(Node("qualified", words, (self.type(),)))
        if sign := _POINTERS.get(self.text[self.at]):
            self.at += 1
            return self.remember(Node("pointer", sign, (self.type(),)))
        if found := self.match(_ARRAY):
            return self.remember(Node("array", found[1], (self.type(),)))
        if self.take("F") or self.take("DoF"):
            self.take("Y")
            parts = (self.type(), *self.parameters())
            self.expect(_LITERAL)
            spell_list(parts)
            return self.remember(Node("function", "", parts))
        if found := self.match(_TEMPLATE_PARAMETER):
            node = self.template_arguments[int(found[1]) + 1 if found[1] else 0]
            if node.form in ("pack", "value"):
                raise ValueError("unknown mangling")
            return self.remember(node)
        if self.take("M"):
            owner = spell(self.type())
            return self.remember(Node("name", spell(self.type(), f"{owner}::*")))
        repeat = _SUBSTITUTION.match(self.text, self.at)
        node = self.name()
        return node if repeat and repeat.end() == self.at else self.remember(node)
