"""The kernels and variables that an image lists, and the names by which users ask for them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ._binary import Entry
from ._demangle import demangle, spell_list
from ._signature import CType, Parameter, Signature

Parameters = tuple[Parameter, ...]


class Symbols(NamedTuple):
    """What an image says of itself. A kernel's parameters are `None` if it does not tell them."""

    arch: str | None
    kernels: dict[str, Parameters | None]
    variables: list[str]
    exports: tuple[str, ...]
    is_loadable: bool = True
    is_opaque: bool = False


def untyped(size: int, alignment: int, dtype: str | None = None) -> Parameter:
    """A parameter of which only the layout is known, and perhaps that it is a float."""
    spelling = {"float32": "float", "float64": "double"}.get(dtype or "", f"<{size} byte{'s' * (size != 1)}>")
    return Parameter(None, CType(spelling, "unknown", size, alignment, dtype))


def source_name(symbol: str) -> str:
    """The name that the source gives a symbol, or else the symbol."""
    found = demangle(symbol)
    return found.name.text if found else symbol


def name_kernels(kernels: Mapping[str, Parameters | None], chosen: Mapping[str, str]) -> dict[str, Entry]:
    """Each kernel under its names in `chosen`, which maps names to symbols, or else under the source's."""
    named = {name: symbol for name, symbol in chosen.items() if symbol in kernels}
    taken = set(named.values())
    plain = {symbol: source_name(symbol) for symbol in kernels if symbol not in taken}
    uses = Counter([*plain.values(), *named])
    for symbol, name in plain.items():
        if uses[name] > 1 and (found := demangle(symbol)):
            name = symbol if found.parameters is None else f"{name}({spell_list(found.parameters)})"
        named[symbol if name in named else name] = symbol
    entries = {}
    for name, symbol in named.items():
        known = kernels[symbol]
        entries[name] = Entry(symbol, None if known is None else Signature(plain.get(symbol, name), known))
    return entries


def name_variables(variables: Iterable[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Each variable's symbol by name, less those of the compiler, of CCCL and inside functions."""
    symbols = dict.fromkeys(
        symbol for symbol in variables if not symbol.startswith(("$", "_ZZ", "__nv", "."))
    )
    named = {source_name(symbol): symbol for symbol in symbols}
    named = {name: symbol for name, symbol in named.items() if not name.startswith(("cuda::", "thrust::"))}
    return named | {name.removeprefix("&"): symbol for name, symbol in chosen.items() if symbol in symbols}
