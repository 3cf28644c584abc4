"""Compiled device code, with the kernels and variables in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ._signature import Signature


@dataclass(frozen=True)
class Entry:
    """One kernel. `signature` is `None` where the image does not tell its parameters."""

    symbol: str
    signature: Signature | None


@dataclass(frozen=True)
class Binary:
    """The result of compiling, linking or reading. Each form of the code is `None` if it is absent."""

    producer: str
    """What made it, for messages, such as `NVRTC 13.0`."""
    arch: str | None = None
    cubin: bytes | None = field(default=None, repr=False)
    ptx: str | None = field(default=None, repr=False)
    ltoir: bytes | None = field(default=None, repr=False)
    fatbin: bytes | None = field(default=None, repr=False)
    log: str = ""
    is_loadable: bool = True
    """False for code that must be linked first."""
    kernels: Mapping[str, Entry] = field(default_factory=dict)
    """By the name that a user writes. Overloads carry their parameter types, as in `k(float *)`."""
    globals: Mapping[str, str] = field(default_factory=dict)
    """The symbol of each `__device__` and `__constant__` variable, by the name that a user writes."""
    exports: tuple[str, ...] = field(default=(), repr=False)
    """The symbols that no other input of a link may define too."""
    is_opaque: bool = False
    """True if the image may hold more than `kernels` and `globals` list, as a compressed fatbin does."""

    def find(self, name: str) -> Entry:
        """The kernel with this name, however it is spaced, or with this symbol."""
        if name in self.kernels:
            return self.kernels[name]
        if not isinstance(name, str):
            raise TypeError(f"a kernel's name is a str, not {type(name).__name__}")
        wanted = _squeeze(name)
        for known, entry in self.kernels.items():
            if wanted in (_squeeze(known), entry.symbol):
                return entry
        if self.is_opaque:
            return Entry(name, None)
        raise KeyError(self._explain_missing(name))

    def _explain_missing(self, name: str) -> str:
        wanted = _squeeze(name)
        if overloads := [known for known in self.kernels if _squeeze(known).startswith(wanted + "(")]:
            return f"the kernel {name!r} is overloaded; ask for one of: {', '.join(map(repr, overloads))}"
        listing = ", ".join(map(repr, self.kernels))
        message = f"there is no kernel {name!r}; "
        message += f"the kernels are: {listing}" if listing else "the program has no kernels"
        if "<" in name or not listing:
            example = name if "<" in name else f"{name}<float>"
            message += f". A template is compiled only on request, as with instantiate=[{example!r}]"
        return message


def _squeeze(name: str) -> str:
    return "".join(name.split()).removeprefix("&").removeprefix("::")
