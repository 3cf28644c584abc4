"""Tells a kernel or a variable again in another compile of its source, where its symbol may differ."""

import re
from collections.abc import Mapping

from ._binary import Binary, Entry

# Most compiles never need these two, so they are compiled on use.
_OWN_SCOPE = r"(\d+)(?=((?:_GLOBAL__N_|_INTERNAL)_[0-9a-f]{8}_(\d+)_))"
_STATIC_PREFIX = r"__nv_static_(\d+)_"


def stable_symbol(symbol: str) -> str:
    """A key that is the same in every compile of a source.

    The symbol of what is private to a file, as in an unnamed namespace, holds a hash or a process's id.
    """
    if "_GLOBAL__N_" not in symbol and "_INTERNAL_" not in symbol and "__nv_static_" not in symbol:
        return symbol
    symbol = without_static_prefix(symbol)
    while found := re.search(_OWN_SCOPE, symbol):
        # The scope's length may follow a name that ends in a digit. It must cover the file's name.
        digits, least = found[1], len(found[2]) + int(found[3])
        length = next((digits[-n:] for n in range(1, len(digits)) if int(digits[-n:]) >= least), digits)
        symbol = f"{symbol[: found.end() - len(length)]}?{symbol[found.end() + int(length) :]}"
    return symbol


def without_static_prefix(symbol: str) -> str:
    """In relocatable code, nvcc puts the file's identity before the symbol of what is private to it."""
    found = symbol.startswith("__nv_static_") and re.match(_STATIC_PREFIX, symbol)
    return symbol[found.end() + int(found[1]) + 1 :] if found else symbol


def by_stable_symbol(binary: Binary) -> dict[str, Entry]:
    return {stable_symbol(entry.symbol): entry for entry in reversed(list(binary.kernels.values()))}


def with_names(binary: Binary, names: Mapping[str, str]) -> Binary:
    """`binary`, whose kernels also go by `names`. Their symbols may be from another compile of its source."""
    entries, kernels = by_stable_symbol(binary), dict(binary.kernels)
    for name, symbol in names.items():
        if entry := entries.get(stable_symbol(symbol)):
            kernels.setdefault(name, entry)
    return binary._replace(kernels=kernels, members=tuple(with_names(each, names) for each in binary.members))
