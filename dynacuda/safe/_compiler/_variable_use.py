"""Which of a program's `__device__` and `__constant__` variables a kernel uses."""

import re

from ._binary import Binary

_FUNCTION = re.compile(r"\.(?:entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^;{]*([;{]?)")
_VARIABLE = re.compile(r"^[^\n(=]*\.(global|const) [^\n=]*?([\w$]+)(?:\[\d*\])? *(=[^;]*)?;", re.MULTILINE)
_WORD = re.compile(r"[\w$]+")
# cuRAND does not declare its tables const.
_CURAND_TABLE = re.compile("precalc_xorwow|mrg32k3aM")


def variables_used(binary: Binary, kernel: str) -> dict[str, bool]:
    """By name, each variable that the kernel with this symbol can reach, and whether it is a fixed table."""
    ptx = binary.ptx
    if ptx is None:
        return dict.fromkeys(binary.globals, False)
    definitions = {}
    for found in _FUNCTION.finditer(ptx):
        if found[2] == "{":
            definitions[found[1]] = ptx[found.end() : ptx.find("\n}\n", found.end())]
    tables = set()
    for space, symbol, initializer in _VARIABLE.findall(ptx):
        definitions[symbol] = initializer
        if initializer and (space == "const" or _CURAND_TABLE.search(symbol)):
            tables.add(symbol)
    reached, pending = {kernel}, [kernel]
    while pending:
        named = (definitions.keys() & _WORD.findall(definitions.get(pending.pop(), ""))) - reached
        reached |= named
        pending += named
    return {name: symbol in tables for name, symbol in binary.globals.items() if symbol in reached}
