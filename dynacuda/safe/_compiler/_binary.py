"""Compiled device code, with the kernels and variables in it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ._request import arch_number
from ._signature import CType, Signature

_REQNTID = b"\x04\x10\x0c\x00"
"""How a cubin starts the attribute that PTX spells `.reqntid`."""


class RequiredBlock(NamedTuple):
    """The one block that a kernel can have. Under `__block_size__`, a launch's grid also counts clusters."""

    threads: tuple[int, int, int]
    grid_counts_clusters: bool


class Entry(NamedTuple):
    """One kernel. `signature` is `None` where the image does not tell its parameters."""

    symbol: str
    signature: Signature | None


class Binary(NamedTuple):
    """The result of compiling, linking or reading. Each form of the code is `None` if it is absent."""

    producer: str
    """What made it, for messages, such as `NVRTC 13.0`."""
    arch: str | None = None
    cubin: bytes | None = None
    ptx: str | None = None
    ltoir: bytes | None = None
    fatbin: bytes | None = None
    log: str = ""
    is_loadable: bool = True
    """False for code that must be linked first."""
    kernels: Mapping[str, Entry] = {}
    """By the name that a user writes. Overloads carry their parameter types, as in `k(float *)`."""
    globals: Mapping[str, str] = {}
    """The symbol of each `__device__` and `__constant__` variable, by the name that a user writes."""
    exports: tuple[str, ...] = ()
    """The symbols that no other input of a link may define too."""
    is_opaque: bool = False
    """True if the image may hold more than `kernels` and `globals` list, as a compressed fatbin does."""
    is_debug: bool = False
    """Whether it is to be loaded with its accesses checked. The code here is the same either way."""
    members: tuple["Binary", ...] = ()
    """The code for each architecture, if there are several. `combine` makes such a binary."""
    headers: Mapping[str, str] = {}
    """The digest of each file that the compile read, by its path. It is not saved."""
    withheld_ptx: str | None = None
    """The PTX that `combine` left out, which shows what the cubin does. It is neither loaded nor saved."""

    def __repr__(self) -> str:
        return f"<Binary from {self.producer} for {self.archs}: {list(self.kernels)}>"

    @property
    def archs(self) -> list[str]:
        return [member.arch for member in self.members or [self] if member.arch]

    def member_for(self, major: int, minor: int) -> "Binary | None":
        """The best code for a GPU of this compute capability: a cubin, or else PTX without its cubin."""
        if self.fatbin is not None:
            return self
        newest_first = sorted(self.members or [self], key=_age, reverse=True)
        for member in newest_first:
            if member.cubin is not None and _runs_on(member.arch, major, minor, is_ptx=False):
                return member
        for member in newest_first:
            if member.ptx is not None and _runs_on(member.arch, major, minor, is_ptx=True):
                return member._replace(cubin=None)
        return None

    def required_blocks(self) -> Mapping[str, RequiredBlock]:
        """By symbol, for the kernels that can be launched with only one block."""
        # Few have one, and a look for its mark spares the rest the readers' import.
        if ".reqntid" not in (self.ptx or "") and _REQNTID not in (self.cubin or b"") and not self.fatbin:
            return {}
        from ._read import symbols_of

        return symbols_of(self).blocks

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

    def longer_names(self, name: str) -> list[str]:
        """The kernels that `name` would mean if the namespaces that it leaves out were inline."""
        *scopes, last = _squeeze(name).partition("(")[0].split("::")

        def fits(known: str) -> bool:
            *known_scopes, known_last = _squeeze(known).partition("(")[0].split("::")
            remaining = iter(known_scopes)
            is_longer = known_last == last and len(known_scopes) > len(scopes)
            return is_longer and all(scope in remaining for scope in scopes)

        return list(filter(fits, self.kernels))

    def _explain_missing(self, name: str) -> str:
        wanted = _squeeze(name)
        if overloads := [known for known in self.kernels if _squeeze(known).startswith(wanted + "(")]:
            return f"the kernel {name!r} is overloaded; ask for one of: {', '.join(map(repr, overloads))}"
        listing = ", ".join(map(repr, self.kernels))
        message = f"there is no kernel {name!r}; "
        message += f"the kernels are: {listing}" if listing else "the program has no kernels"
        if longer := self.longer_names(name):
            return f"{message}. Did you mean {' or '.join(map(repr, longer))}?"
        if "<" in name:
            return f"{message}. A template is compiled only on request, as with instantiate=[{name!r}]"
        return f"{message}. If it is a template, give its arguments, as in {name + '<float>'!r}"


def combine(binaries: Sequence[Binary], *, keep_ptx: bool = True) -> Binary:
    """One binary from the same source compiled for several architectures.

    Without `keep_ptx`, only the `compute_` architectures hold PTX.
    """
    members = [
        each if keep_ptx or each.cubin is None else each._replace(ptx=None, withheld_ptx=each.ptx)
        for each in binaries
    ]
    if len(members) == 1:
        return members[0]
    if not members:
        raise ValueError("a program needs at least one architecture")
    kernels: dict[str, Entry] = {}
    for member in members:
        for name, entry in member.kernels.items():
            if _layout(kernels.setdefault(name, entry)) != _layout(entry):
                raise ValueError(
                    f"the parameters of {name} are not the same for {member.arch} as for the architectures "
                    "before it; make them independent of __CUDA_ARCH__, or compile separate programs"
                )
    with_ptx = [member for member in members if member.ptx is not None]
    return Binary(
        members[0].producer,
        ptx=max(with_ptx, key=_age).ptx if with_ptx else None,
        log="\n".join(dict.fromkeys(member.log for member in members if member.log)),
        is_loadable=all(member.is_loadable for member in members),
        kernels=kernels,
        globals={name: symbol for member in members for name, symbol in member.globals.items()},
        members=tuple(members),
        headers={path: digest for member in members for path, digest in member.headers.items()},
    )


def _layout(entry: Entry) -> object:
    return entry.signature and [_parts(each.type) for each in entry.signature.parameters]


def _parts(ctype: CType) -> object:
    fields = [
        (each.name, each.offset, each.shape, each.bits, _parts(each.type)) for each in ctype.fields or ()
    ]
    return ctype.kind, ctype.size, ctype.dtype, ctype.is_const, ctype.target and _parts(ctype.target), fields


def _age(binary: Binary) -> tuple[int, bool, bool]:
    """Of two targets with one number, the more specific counts as newer."""
    arch = binary.arch
    return (arch_number(arch), arch.endswith("a"), arch.endswith("f")) if arch else (0, False, False)


def _runs_on(arch: str | None, major: int, minor: int, *, is_ptx: bool) -> bool:
    """An `a` target runs on one model, a cubin or an `f` target on later minors, and PTX on later GPUs."""
    if arch is None:
        return True
    made, found = arch_number(arch), 10 * major + minor
    if arch.endswith("a"):
        return found == made
    return found >= made and (major == made // 10 or (is_ptx and not arch.endswith("f")))


def _squeeze(name: str) -> str:
    return "".join(name.split()).removeprefix("&").removeprefix("::")
