"""What a kernel could share with the others of its program: variables, and the addresses of functions."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ._binary import Binary
from ._stable_symbols import stable_symbol

_NOT_CODE = re.compile(r'//.*|/\*(?s:.*?)\*/|"[^"\n]*"')
_FUNCTION = re.compile(r"\.(entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^;{]*([;{]?)")
_VARIABLE = re.compile(r"^[^\n(=]*\.(global|const) [^\n=]*?([\w$]+)(?:\[\d*\])? *(=[^;]*)?;", re.MULTILINE)
_BRACE = re.compile("[{}]")
_WORD = re.compile(r"[\w$%]+")
_MOVED = re.compile(r"\bmov\.\w+\s+[\w$%]+,\s*([\w$]+)")
_INSTRUCTION = re.compile(r"(?:[\s{}]|\.loc\b.*|[\w$]+:(?!:)|@!?[\w$%]+)*+(\w+)\S*\s+\{?([\w$%]+)")
_WRITE = re.compile(r"\b(?:st|atom|red)\.[^\[]*\[\s*([\w$%]+)")
_WRITTEN, _ELSEWHERE = "written!", "elsewhere!"
_LOOKS = ("ld", "ldu", "setp")
_COMPUTES = ("mov", "cvta", "cvt", "add", "sub", "mad", "and", "or", "selp")
# cuRAND does not declare its tables const.
_CURAND_TABLE = re.compile("precalc_xorwow|mrg32k3aM")


class Use(NamedTuple):
    """One thing that code depends on."""

    what: str
    """As a message names it."""
    is_fixed: bool
    """Whether this code leaves it as it started, so that a copy would do as well."""
    names: tuple[str, ...] = ()
    """What `get_global` may be given for it."""
    is_listed: bool = False
    """Whether it is among the program's `globals`."""
    is_doubtful: bool = False
    """Whether it is only that the PTX does not show it to be fixed."""


def uses_of(binary: Binary, kernel: str | None = None) -> dict[str, Use]:
    """What the kernel of this name can reach, or else all that there is. A key holds in every compile."""
    uses: dict[str, Use] = {}
    for member in binary.members or [binary]:
        if kernel is None or kernel in member.kernels:
            for key, use in _uses(member, kernel).items():
                if key not in uses or uses[key].is_fixed or not (use.is_fixed or use.is_doubtful):
                    uses[key] = use
    return uses


def _uses(binary: Binary, kernel: str | None) -> dict[str, Use]:
    ptx = _NOT_CODE.sub(" ", binary.ptx or binary.withheld_ptx or "")
    definitions, functions = {}, set()
    for found in _FUNCTION.finditer(ptx):
        if found[3] == "{":
            definitions[found[2]] = _block(ptx, found.end())
            functions |= {found[2]} if found[1] == "func" else set()
    spaces = {}
    for space, symbol, initializer in _VARIABLE.findall(ptx):
        if not symbol.startswith("__dcaddress"):
            definitions[symbol], spaces[symbol] = initializer, space
    words = functools.cache(lambda symbol: set(_WORD.findall(definitions[symbol])))
    flows = functools.cache(lambda symbol: _flows(definitions[symbol]))
    roots = definitions if kernel is None else [binary.kernels[kernel].symbol]
    reached = _closure(roots, lambda symbol: filter(definitions.__contains__, words(symbol)))

    uses = {}
    listed = {symbol: name for name, symbol in binary.globals.items()}
    for symbol in sorted(reached & spaces.keys()):
        is_constant = spaces[symbol] == "const"
        if name := listed.get(symbol):
            is_table = bool(definitions[symbol] and (is_constant or _CURAND_TABLE.search(symbol)))
            uses[stable_symbol(symbol)] = Use(f"the variable {name}", is_table, (name, symbol), True)
        elif symbol.startswith("_ZZ"):
            # PTX does not tell whether a function's static variable is const.
            users = [flows(each) for each in reached if symbol in words(each) and not is_constant]
            ends = {_WRITTEN, _ELSEWHERE} & set().union(
                *(_closure([symbol], each.__getitem__) for each in users)
            )
            what = f"the static variable {_local_name(symbol)}"
            uses[stable_symbol(symbol)] = Use(what, not ends, (symbol,), is_doubtful=ends == {_ELSEWHERE})
    takes_address = calls = False
    for symbol in reached:
        addresses = words(symbol) if symbol in spaces else _MOVED.findall(definitions[symbol])
        takes_address |= not functions.isdisjoint(addresses)
        calls |= not words(symbol).isdisjoint(("callprototype", "calltargets"))
    if takes_address or calls:  # Code that does both may keep its pointers to itself.
        uses["(*)"] = Use(
            "function pointers or virtual functions", False, is_doubtful=takes_address and calls
        )
    return uses


def _block(ptx: str, start: int) -> str:
    depth = 1
    for brace in _BRACE.finditer(ptx, start):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return ptx[start : brace.start()]
    return ptx[start:]


def _closure(roots: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    pending = list(reached := set(roots))
    while pending:
        found = set(following(pending.pop())) - reached
        reached |= found
        pending += found
    return reached


def _flows(code: str) -> dict[str, list[str]]:
    """Where each name's value goes, other than into loads: to registers, `_WRITTEN` or `_ELSEWHERE`."""
    flows = defaultdict(list)
    for statement in code.split(";"):
        found = _INSTRUCTION.match(statement)
        if not (found and found[1] in _LOOKS):
            target = found[2] if found and found[1] in _COMPUTES else _ELSEWHERE
            for word in _WORD.findall(statement):
                flows[word].append(target)
            for address in _WRITE.findall(statement):
                flows[address].append(_WRITTEN)
    return flows


def _local_name(symbol: str) -> str:
    """The `count` of `_ZZ4nextvE5count`."""
    for found in re.finditer(r"E(\d+)(?=(\w+))", symbol):
        length, rest = int(found[1]), found[2]
        if length <= len(rest) and re.fullmatch(r"[_\d]*", rest[length:]):
            return rest[:length]
    return symbol
