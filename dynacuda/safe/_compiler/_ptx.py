"""Reads the kernels and variables of PTX."""

import re

from ._symbols import Parameters, Symbols, untyped

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?', re.DOTALL)
_HEADER = re.compile(r"\s*\.version\s+\d+\.\d+\s+\.target\s+(?:\w+\s*,\s*)*?(?:sm|compute)_(\d+[a-z]?)")
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^()]*)\))?[^;{]*([;{]?)")
_PARAMETER = re.compile(
    r"\s*\.param\s+(?:\.align\s+(\d+)\s+)?\.([busf])(8|16|32|64|128)\b(?:\s*\.\w+(?:\s+\d+)?)*"
    r"\s+[\w$%]+\s*(?:\[(\d+)\])?\s*"
)
_VISIBLE_FUNCTION = re.compile(r"\.visible\s+\.(?:entry|func)\s+(?:\([^()]*\)\s*)?([\w$%]+)[^;{]*([;{]?)")
# A state space is a declaration only at the start of a statement: `ld.global` is not one.
_VARIABLE = re.compile(
    r"(?:\.(extern|visible)\s+)?(?<!\S)\.(?:global|const)\s+(?:\.attribute\s*\([^()]*\)\s*|\.align\s+\d+\s+|\.v\d\s+)*"
    r"\.[busf]\w+\s+([\w$%]+)"
)


def read_ptx(ptx: str) -> Symbols:
    """Raises `ValueError` unless the text looks like whole PTX."""
    code = _COMMENT_OR_STRING.sub(" ", ptx)
    header = _HEADER.match(code)
    if not header:
        raise ValueError("it is no cubin or fatbin, and it does not start with PTX's .version and .target")
    entries = _ENTRY.findall(code)
    if "\0" in ptx or code.count("{") != code.count("}") or not all(end for _, _, end in entries):
        raise ValueError("the PTX is cut short or damaged")
    kernels = {symbol: _parameters(listed) for symbol, listed, end in entries if end == "{"}
    variables = {symbol: linkage for linkage, symbol in _VARIABLE.findall(code) if linkage != "extern"}
    exports = [symbol for symbol, end in _VISIBLE_FUNCTION.findall(code) if end == "{"]
    exports += [symbol for symbol, linkage in variables.items() if linkage]
    return Symbols(f"compute_{header[1]}", kernels, list(variables), tuple(exports))


def _parameters(listed: str) -> Parameters | None:
    parameters = []
    for text in listed.split(",") if listed.strip() else ():
        if not (found := _PARAMETER.fullmatch(text)):
            return None
        alignment, family, bits, count = found.groups()
        width = int(bits) // 8
        # Only floats can be trusted: compilers write `int`, `unsigned` and pointers alike as `.u` or `.b`.
        dtype = f"float{bits}" if family == "f" and not count else None
        parameters.append(untyped(width * int(count or 1), int(alignment or width), dtype))
    return tuple(parameters)
