"""Reads the kernels and variables of PTX."""

import re

from ._binary import RequiredBlock
from ._symbols import Parameters, Symbols, untyped

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?', re.DOTALL)
_HEADER = re.compile(
    r"\s*+\.version\s++\d++\.\d++\s++\.target\s++(?:\w++\s*+,\s*+)*?(?:sm|compute)_(\d{2,4}[af]?)\b", re.ASCII
)
# No pattern gives back what it has matched, or passes a point where it could start again: time stays linear.
_ENTRY = re.compile(r"\.entry\s++([\w$%]++)\s*+(?:\(([^()]*+)\))?([^;{]*+)([;{]?)")
_PARAMETER = re.compile(
    r"\s*+\.param\s++(?:\.align\s++(\d{1,9})\s++)?\.([busf])(8|16|32|64|128)\b(?:\s*+\.\w++(?:\s++\d++)?)*+"
    r"\s++[\w$%]++\s*+(?:\[\s*+(\d{1,99})\s*+\])?\s*+"
)
_REQUIRED_BLOCK = re.compile(r"\.reqntid\s++(\d{1,9})(?:\s*+,\s*+(\d{1,9}))?(?:\s*+,\s*+(\d{1,9}))?")
_VISIBLE_FUNCTION = re.compile(
    r"\.visible\s++\.(?:entry|func)\s++(?:\([^()]*+\)\s*+)?([\w$%]++)[^;{]*+([;{]?)"
)
# A state space is a declaration only at the start of a statement: `ld.global` is not one.
_VARIABLE = re.compile(
    r"(?:\.(extern|visible)\s++)?(?<!\S)\.(?:global|const)\s++"
    r"(?:\.attribute\s*+\([^()]*+\)\s*+|\.align\s++\d++\s++|\.v\d\s++)*+\.[busf]\w++\s++([\w$%]++)"
)


def read_ptx(ptx: str) -> Symbols:
    """Raises `ValueError` unless the text looks like whole PTX."""
    code = _COMMENT_OR_STRING.sub(" ", ptx)
    header = _HEADER.match(code)
    if not header:
        raise ValueError(
            "it is no saved program, cubin or fatbin, and it does not start with PTX's .version and .target"
        )
    entries = _ENTRY.findall(code)
    if "\0" in ptx or code.count("{") != code.count("}") or not all(end for *_, end in entries):
        raise ValueError("the PTX is cut short or damaged")
    kernels = {symbol: _parameters(listed) for symbol, listed, _, end in entries if end == "{"}
    blocks = {
        symbol: RequiredBlock(
            (int(found[1]), int(found[2] or 1), int(found[3] or 1)), ".blocksareclusters" in directives
        )
        for symbol, _, directives, _ in entries
        if (found := _REQUIRED_BLOCK.search(directives))
    }
    variables = {symbol: linkage for linkage, symbol in _VARIABLE.findall(code) if linkage != "extern"}
    exports = [symbol for symbol, end in _VISIBLE_FUNCTION.findall(code) if end == "{"]
    exports += [symbol for symbol, linkage in variables.items() if linkage]
    return Symbols(f"compute_{header[1]}", kernels, list(variables), tuple(exports), blocks=blocks)


def _parameters(listed: str) -> Parameters | None:
    parameters = []
    for text in listed.split(",") if listed.strip() else ():
        if not (found := _PARAMETER.fullmatch(text)):
            return None
        alignment, family, bits, count = found.groups()
        width = int(bits) // 8
        # Compilers write `int`, `unsigned` and pointers alike as `.u`, and the newest write all as `.b`.
        is_typed = not count and (family == "f" or (family != "b" and width in (4, 8)))
        dtype = f"{'float' if family == 'f' else 'uint'}{bits}" if is_typed else None
        parameters.append(untyped(width * int(count or 1), int(alignment or width) or 1, dtype))
    return tuple(parameters)
