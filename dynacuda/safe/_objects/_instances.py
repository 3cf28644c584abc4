"""Instances of a program's templates, compiled when first asked for.

An instance is normally a module of its own, since a loaded module cannot grow. That would give it its own
copy of each variable and function, so one that uses a variable or a function's address joins the program's
module instead, which it can only before that is loaded.

Joining and saving compile the program's kernels again, so the headers must still give the same code.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from ..._errors import CompileError, StateError
from ..._signals import WithLock, unless_interrupt
from .._compiler import Binary, Entry
from .._launch._module import Module

if TYPE_CHECKING:
    from .._compiler._variable_use import Use
    from ._program import Program


class NoSuchInstanceError(CompileError, KeyError):
    """Looking a kernel up raises `KeyError`, and a compile that fails `CompileError`. This is both."""

    __str__ = BaseException.__str__


class Instances:
    """`build` compiles the source of `module` again, with the instances that it is given."""

    def __init__(self, module: Module, build: Callable[..., Binary]) -> None:
        self._module = module
        self._build = build
        self._lock = WithLock()
        self._joined: list[str] = []
        self._apart: dict[str, tuple[str, Module, dict[str, Use]]] = {}
        """By stable symbol, the name, the module and the uses of each that has its own."""
        self._spellings: dict[str, str] = {}
        """The symbol for each name that was asked for, which a saved program must know too."""
        self._together: tuple[list[str], Binary] | None = None
        """The last result of compiling all instances at once, and their names."""
        self.missing: set[str] = set()
        """The names that the compiler has not found in an inline namespace either."""
        self.stand_in: Program | None = None
        """The program without the instances apart, which its kernels pickle if `whole` fails."""

    @property
    def names_apart(self) -> list[str]:
        return [name for name, _, _ in list(self._apart.values())]

    def find(self, name: str) -> tuple[Module, Entry]:
        """Only the compiler knows whether two spellings mean one instance, so each new one is compiled."""
        from .._compiler._stable_symbols import by_stable_symbol, stable_symbol

        try:
            binary = self._build(name)
        except CompileError as error:
            known = ", ".join(map(repr, self._module.binary.kernels)) or "none"
            message = f"there is no kernel {name!r} (compiled so far: {known}), and {error}"
            raise NoSuchInstanceError(message, error.log) from None
        symbol = stable_symbol(binary.find(name).symbol)
        with self._lock:
            if symbol not in self._apart and symbol not in by_stable_symbol(self._module.binary):
                self._add(name, symbol, binary)
            self._spellings[name.strip()] = symbol
            module = self._apart[symbol][1] if symbol in self._apart else self._module
            return module, by_stable_symbol(module.binary)[symbol]

    def whole(self) -> Binary:
        """The program with every instance so far, as one binary."""
        if not self._spellings:
            return self._module.binary
        from .._compiler._stable_symbols import with_names

        with self._lock:
            own = self._module.binary
            names = {name: entry.symbol for name, entry in own.kernels.items()} | self._spellings
            return with_names(self._compile_together() if self._apart else own, names)

    def require_one_copy(self, variable: str) -> None:
        for instance, _, uses in list(self._apart.values()):
            if any(variable in use.names for use in uses.values()):
                raise StateError(
                    f"{instance} was compiled on demand, and has its own copy of this variable. "
                    f"Compile the program with instantiate=[{instance!r}]"
                )

    def _add(self, name: str, symbol: str, binary: Binary) -> None:
        from .._compiler._variable_use import uses_of

        uses = uses_of(binary, name.strip()) if binary.is_loadable else {}
        if (uses or not binary.is_loadable) and self._join(name, binary):
            return
        if uses:
            is_viewed = any(loaded.is_exclusive for loaded in list(self._module._loaded.values()))
            for others in [uses_of(self._module.binary), *(each for _, _, each in self._apart.values())]:
                for key in filter(others.__contains__, uses):
                    _require_separable(name, uses[key], others[key], is_viewed)
        self._apart[symbol] = name, Module(binary), uses

    def _join(self, name: str, alone: Binary) -> bool:
        from .._compiler._stable_symbols import by_stable_symbol, stable_symbol

        module, names, purpose = self._module, [*self._joined, name], f"to take in {name}"
        if module._loaded:
            return False
        joined = self._compile_again(names, purpose) if self._joined else alone
        self._require_same_headers(joined.headers, purpose)
        # Kernels that were handed out go on asking for their symbols.
        entries = by_stable_symbol(joined)
        if by_stable_symbol(module.binary).keys() - entries.keys():
            return False
        symbols = [*module.renamed, *(entry.symbol for entry in module.binary.kernels.values())]
        renamed = {symbol: entries[stable_symbol(symbol)].symbol for symbol in symbols}
        with module._lock:
            if module._loaded:
                return False
            module.binary, module.renamed, self._joined = joined, renamed, names
        return True

    def _compile_together(self) -> Binary:
        names, purpose = [*self._joined, *self.names_apart], "to be saved or pickled with its instances"
        if self._together is None or self._together[0] != names:
            apart = [module.binary for _, module, _ in self._apart.values()]
            for binary in apart:
                self._require_same_headers(binary.headers, purpose)
            self._together = names, apart[0] if len(names) == 1 else self._compile_again(names, purpose)
        return self._together[1]

    def _compile_again(self, names: list[str], purpose: str) -> Binary:
        from .._compiler._stamps import digests_of, take

        try:
            binary = self._build(*names)
        except CompileError:
            on_disk = digests_of([take(path)[0] for path in self._module.binary.headers])
            self._require_same_headers(on_disk, purpose)
            raise
        self._require_same_headers(binary.headers, purpose)
        return binary

    def _is_reproducible(self) -> bool:
        """Whether today's headers still give the code that there is, as after an edit to a comment."""
        parts = [
            (self._joined, self._module),
            *[([name], module) for name, module, _ in self._apart.values()],
        ]
        try:
            again = [_code_of(self._build(*names)) for names, _ in parts]
        except unless_interrupt(CompileError):
            return False
        return again == [_code_of(module.binary) for _, module in parts]

    def _require_same_headers(self, headers: Mapping[str, str], purpose: str) -> None:
        if (changed := self._module.binary.headers.items() ^ headers.items()) and not self._is_reproducible():
            raise StateError(
                f"the header {min(changed)[0]} has changed since this program was compiled, so its kernels "
                f"cannot be compiled again, as they must be for the program {purpose}. Compile it anew, or "
                "list the instances in instantiate="
            )


def _code_of(binary: Binary) -> object:
    return [(each.ptx, each.cubin, each.ltoir, each.kernels) for each in binary.members or [binary]]


def _require_separable(name: str, use: Use, other: Use, is_viewed: bool) -> None:
    """For the instance `name`, which is to have its own copy of what other code uses too."""
    changing = [each for each in (use, other) if not each.is_fixed]
    message = (
        f"{name} uses {use.what}, and the program can no longer take it in. Ask for it "
        f"before the program's first use, or compile with instantiate=[{name!r}]"
    )
    if (is_viewed and use.is_listed) or not all(each.is_doubtful for each in changing):
        raise StateError(message)
    if changing:
        warnings.warn(f"{message}, unless kernels pass nothing on that way", RuntimeWarning, stacklevel=1)
