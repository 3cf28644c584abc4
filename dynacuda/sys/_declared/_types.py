"""Turns C type names into cffi types, in one release's layout.

Types are built one at a time with the constructors that `cffi.FFI` itself uses. A `cdef` needs a C parser
or a table of all types at start-up, and cannot express over-aligned or packed structs.
"""

from __future__ import annotations

import _cffi_backend

from ..._errors import SymbolNotFoundError
from ..._signals import WithLock, unless_interrupt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_backend: Any = _cffi_backend
ffi: Any = _backend.FFI()

_IGNORED_WORDS = frozenset(("const", "volatile", "struct", "union", "enum"))


class Types:
    """The types of one library in one release. `find` gives the table's columns for a type's name."""

    def __init__(self, find: Callable[[str], list[str] | None], owner: str) -> None:
        self._find = find
        self._owner = owner
        self._lock = WithLock()
        self._finished: dict[str, Any] = {}
        self._named: dict[str, Any] = {}
        # Structs may point to each other, so each gets its fields only once its size is needed.
        self._without_fields: dict[Any, list[str]] = {}

    def ctype(self, text: str) -> Any:
        if text not in self._finished:
            with self._lock:
                ctype = self._read(text)
                while True:
                    if not self._without_fields:
                        break
                    self._sized(next(iter(self._without_fields)))
                self._finished[text] = ctype
        return self._finished[text]

    def _read(self, text: str) -> Any:
        start = min((text.index(mark) for mark in "*([" if mark in text), default=len(text))
        name = " ".join(word for word in text[:start].split() if word not in _IGNORED_WORDS)
        if name not in self._named:
            self._named[name] = self._define(name)
        try:
            return self._derive(self._named[name], text[start:])
        except unless_interrupt(ValueError, OverflowError) as error:
            raise ValueError(f"{text!r} is not a C type: {error}") from None

    def _define(self, name: str) -> Any:
        columns = self._find(name)
        if columns is None:
            try:
                return ffi.typeof(name)
            except ffi.error:
                raise SymbolNotFoundError(f"{self._owner} declares no type {name!r}.") from None
        if columns[0] in ("struct", "union"):
            ctype = (_backend.new_struct_type if columns[0] == "struct" else _backend.new_union_type)(name)
            self._without_fields[ctype] = columns[1:]
            return ctype
        return self._read(columns[1])

    def _derive(self, ctype: Any, declarator: str) -> Any:
        """Applies an abstract declarator such as `*const *`, `[4]` or `(*)(int)`."""
        rest = declarator.strip()
        if not rest:
            return ctype
        if rest[0] == "*":
            return self._derive(_backend.new_pointer_type(ctype), rest[1:].lstrip().removeprefix("const"))
        if rest[-1] == "]":
            rest, bracket, length = rest[:-1].rpartition("[")
            if bracket:
                pointer = _backend.new_pointer_type(self._sized(ctype))
                return self._derive(_backend.new_array_type(pointer, int(length) if length else None), rest)
        elif rest[0] == "(" and rest[-1] == ")":
            inner, parameters = _split(rest[1:], ")")[0], rest[1:-1]
            if inner == parameters:
                return self._derive(ctype, inner)
            if inner.startswith("*"):  # cffi's function types are pointers already
                texts = _split(parameters[len(inner) + 1 :].lstrip().removeprefix("("), ",")
                return self._derive(self._function(ctype, texts), inner[1:].removeprefix("const"))
        raise ValueError(f"cannot read {declarator!r}")

    def _function(self, result: Any, texts: list[str]) -> Any:
        parameters = [self._sized(self._read(text)) for text in texts if text not in ("", "void", "...")]
        return _backend.new_function_type(tuple(parameters), self._sized(result), "..." in texts)

    def _sized(self, ctype: Any) -> Any:
        columns = self._without_fields.pop(ctype, None)
        if columns is not None:
            fields = []
            for label, text in pairs(columns[0]):
                label, _, offset = label.partition("@")
                name, _, bits = label.partition("/")
                fields.append((name, self._sized(self._read(text)), int(bits or -1), int(offset or -1)))
            size, alignment = map(int, columns[1:] or (-1, -1))
            _backend.complete_struct_or_union(ctype, fields, None, size, alignment)
        return ctype


def pairs(column: str) -> list[tuple[str, str]]:
    """Reads `name: type; name: type`."""
    return [(name, text) for name, _, text in (pair.partition(": ") for pair in column.split("; ")) if text]


def _split(text: str, separator: str) -> list[str]:
    """Splits at the separators that stand outside parentheses."""
    parts, depth, start = [], 0, 0
    for index, character in enumerate(text):
        if character == separator and depth == 0:
            parts.append(text[start:index].strip())
            start = index + 1
        depth += (character == "(") - (character == ")")
    return [*parts, text[start:].strip()]
