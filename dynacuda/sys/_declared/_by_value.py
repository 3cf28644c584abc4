"""Calls functions that take a struct by value which cffi refuses: one with a union or extra alignment."""

from __future__ import annotations

from typing import Any

from ._types import _backend, ffi


def bind(ctype: Any, address: int) -> Any:
    """Wraps a function so that each struct goes as a flat twin: the same bytes in the same registers."""
    twins = {index: _twin(argument) for index, argument in enumerate(ctype.args) if argument.kind == "struct"}
    flat = tuple(twins.get(index, argument) for index, argument in enumerate(ctype.args))
    function = ffi.cast(_backend.new_function_type(flat, ctype.result, False), address)
    pointers = {
        index: (_backend.new_pointer_type(ctype.args[index]), _backend.new_pointer_type(twin))
        for index, twin in twins.items()
    }

    def call(*arguments: Any) -> Any:
        if len(arguments) != len(flat):
            raise TypeError(f"{ctype.cname!r} expects {len(flat)} arguments, got {len(arguments)}")
        passed = list(arguments)
        copies = {index: ffi.new(real, arguments[index]) for index, (real, _) in pointers.items()}
        for index, copy in copies.items():
            passed[index] = ffi.cast(pointers[index][1], copy)[0]
        return function(*passed)

    return call


def _twin(struct: Any) -> Any:
    # A struct of one floating type travels in vector registers. The generator admits no mixed ones.
    scalars = {field.type.cname for _, field in struct.fields}
    word = scalars.pop() if scalars in ({"float"}, {"double"}) else f"uint{8 * min(ffi.alignof(struct), 8)}_t"
    twin = _backend.new_struct_type(struct.cname)
    words = ffi.typeof(f"{word}[{ffi.sizeof(struct) // ffi.sizeof(word)}]")
    _backend.complete_struct_or_union(twin, [("words", words, -1)])
    return twin
