"""Instances of a program's templates, compiled when first asked for.

An instance is normally a module of its own, since a loaded module cannot grow. That would give it its own
copy of each variable, so one that uses a variable joins the program's module instead, which it can only
before that is loaded.
"""

from __future__ import annotations

from collections.abc import Callable

from ..._errors import CompileError, StateError
from ..._signals import WithLock
from .._compiler import Binary, Entry
from .._launch._module import Module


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
        self._apart: dict[str, tuple[str, Module]] = {}
        """By symbol, the name and the module of each that has its own."""
        self._respelt: list[str] = []
        """Other spellings that were asked for, which a saved program must know too."""
        self._copied: dict[str, str] = {}
        """By name and by symbol, the tables of which those have a copy, and one's name."""

    @property
    def names_apart(self) -> list[str]:
        return [name for name, _ in list(self._apart.values())]

    def find(self, name: str) -> tuple[Module, Entry]:
        """Only the compiler knows whether two spellings mean one instance, so each new one is compiled."""
        try:
            binary = self._build(name)
        except CompileError as error:
            known = ", ".join(map(repr, self._module.binary.kernels)) or "none"
            message = f"there is no kernel {name!r} (compiled so far: {known}), and {error}"
            raise NoSuchInstanceError(message, error.log) from None
        symbol = binary.find(name).symbol
        with self._lock:
            if not self._holds(symbol):
                self._add(name, symbol, binary)
            elif name not in self._respelt:
                self._respelt.append(name)
            module = self._apart[symbol][1] if symbol in self._apart else self._module
            return module, module.binary.find(name if name in self._joined else symbol)

    def whole(self) -> Binary:
        """The program with every instance so far, as one binary."""
        with self._lock:
            lacking = [*self.names_apart, *self._respelt]
            return self._build(*self._joined, *lacking) if lacking else self._module.binary

    def require_one_copy(self, variable: str) -> None:
        if instance := self._copied.get(variable):
            raise StateError(
                f"{instance} was compiled on demand, and has its own copy of this variable. "
                f"Compile the program with instantiate=[{instance!r}]"
            )

    def _holds(self, symbol: str) -> bool:
        return symbol in self._apart or any(e.symbol == symbol for e in self._module.binary.kernels.values())

    def _add(self, name: str, symbol: str, binary: Binary) -> None:
        from .._compiler._variable_use import variables_used

        used = variables_used(binary, symbol)
        if (used or not binary.is_loadable) and self._join(name, binary):
            return
        is_viewed = any(loaded.is_exclusive for loaded in list(self._module._loaded.values()))
        if shared := [variable for variable, is_table in used.items() if is_viewed or not is_table]:
            raise StateError(
                f"{name} uses the variable {shared[0]}, and the program can no longer take it in. Ask "
                f"for it before the program's first use, or compile with instantiate=[{name!r}]"
            )
        self._copied |= {key: name for variable in used for key in (variable, binary.globals[variable])}
        self._apart[symbol] = name, Module(binary)

    def _join(self, name: str, alone: Binary) -> bool:
        module = self._module
        if module._loaded:
            return False
        joined = self._build(*self._joined, name) if self._joined else alone
        symbols = {entry.symbol for entry in joined.kernels.values()}
        with module._lock:
            # Kernels that were handed out go on asking for their symbols.
            if module._loaded or {entry.symbol for entry in module.binary.kernels.values()} - symbols:
                return False
            module.binary = joined
        self._joined.append(name)
        return True
