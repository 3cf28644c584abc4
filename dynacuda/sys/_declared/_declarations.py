"""What each release of each library declares. Nothing here loads a CUDA library."""

from __future__ import annotations

import sys

from ..._errors import ConfigError, SymbolNotFoundError, UnsupportedError
from ..._public_names import public
from ..._signals import unless_interrupt
from .._libraries import KNOWN_LIBRARIES
from .._version import Version
from ._table import Table, built_in
from ._types import Types, ffi, pairs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping
    from typing import Any
else:
    # Every process has this module already, while `collections.abc` would import `collections`.
    from _collections_abc import Mapping

LIBRARIES = tuple(KNOWN_LIBRARIES)  # The built-in ones: nothing has been defined yet.

IS_WINDOWS = sys.platform == "win32"

_tables: dict[str, Table] = {}
_declarations: dict[tuple[str, Version], Declarations] = {}


@public(".sys")
class Parameter:
    """A function's parameter: its `name`, and its `type` as the header spells it."""

    __slots__ = ("name", "type")

    def __init__(self, name: str, type: str) -> None:
        self.name = name
        self.type = type

    @property
    def _is_const(self) -> bool:
        """Whether this points to something that the function only reads."""
        pointee = self.type.rpartition("*")[0]
        return "const" in pointee.rpartition("*")[2].split()

    def __repr__(self) -> str:
        return f"<Parameter {self.name}: {self.type}>"


@public(".sys")
class Function:
    """A C function: `name`, the `symbol` that the name stands for, its `result` type and its `parameters`.

    `unsupported` is None, or says why the function cannot be called.
    """

    __slots__ = ("name", "symbol", "result", "parameters", "unsupported", "_types", "_text", "_is_flattened")

    def __init__(self, name: str, symbol: str, columns: list[str], types: Types) -> None:
        result, parameters, *notes = columns
        declared = pairs(parameters)
        self.name = name
        self.symbol = symbol
        self.result = result
        self.parameters = tuple(Parameter(*pair) for pair in declared if pair[1] != "...")
        self._is_flattened = notes == ["flatten"]
        self.unsupported = notes[0] if notes and not self._is_flattened else None
        self._types = types
        self._text = f"{result} (*)({', '.join(text for _, text in declared)})"

    @property
    def _ctype(self) -> Any:
        if self.unsupported:
            raise UnsupportedError(f"{self.name} cannot be called: {self.unsupported}.")
        return self._types.ctype(self._text)

    def _bind(self, address: int) -> Any:
        """This function at an address, ready to call."""
        if self._is_flattened:
            from ._by_value import bind

            return bind(self._ctype, address)
        return ffi.cast(self._ctype, address)

    def __repr__(self) -> str:
        parameters = ", ".join(f"{parameter.type} {parameter.name}" for parameter in self.parameters)
        return f"<Function {self.result} {self.name}({parameters})>"


class _Names(Mapping[str, "Any"]):
    """A mapping whose values are made on first use."""

    def __init__(self, make: Callable[[str], Any], names: Callable[[], list[str]]) -> None:
        self._make = make
        self._names = names
        self._made: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._made:
            value = self._make(name)
            if value is None:
                raise KeyError(name)
            self._made[name] = value
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())


class Declarations:
    """The `functions`, `constants` and types of one `library` in one `version`, by their C names.

    `is_derived` is true for a release whose headers are not published, and which is derived from a later one.
    """

    _ffi = ffi

    def __init__(self, library: str, version: Version) -> None:
        table = self._table = _table(library)
        self.library = library
        self.version = version
        self.is_derived = version in table.derived
        self.functions: Mapping[str, Function] = _Names(
            self._function, lambda: sorted(table.all("function", version))
        )
        self.constants: Mapping[str, Any] = _Names(self._constant, lambda: [*table.all("constant", version)])
        self._types = Types(self._type, f"{library} {version}")
        self._ctype = self._types.ctype
        self._field_types: dict[str, dict[str, str]] = {}

    @property
    def types(self) -> list[str]:
        """The names of the typedefs, structs, unions and enums."""
        return [name for name in self._table.all("type", self.version) if name.isidentifier()]

    def enumerators(self, type: str) -> dict[str, int]:
        """An enum's names and their values, by value. Names for one value keep the header's order."""
        if self._underlying(type)[1][0] != "enum":
            raise TypeError(f"{type} is not an enum.")
        return self._enumerators(type)

    def fields(self, type: str) -> dict[str, str]:
        """The names of a struct's or union's fields, in order, and their types as the header spells them.

        A type that has no name in C is called "Outer.field" here, and can be asked for in turn.
        """
        columns = self._underlying(type)[1]
        if columns[0] not in ("struct", "union"):
            raise TypeError(f"{type} is not a struct or a union.")
        found = {}
        for label, text in pairs(columns[1]):
            if name := label.partition("@")[0].partition("/")[0]:
                found[name] = text
            elif "/" not in label:  # The members of an anonymous union are the struct's own.
                found |= self.fields(text)
        return found

    def sizeof(self, type: str) -> int:
        """The size of a C type, in bytes."""
        return int(ffi.sizeof(self._ctype(type)))

    def alignof(self, type: str) -> int:
        """The alignment of a C type, in bytes."""
        return int(ffi.alignof(self._ctype(type)))

    def offsetof(self, type: str, field: str) -> int:
        """The offset of a struct's field, in bytes. A nested field is written "outer.inner"."""
        try:
            return int(ffi.offsetof(self._ctype(type), *field.split(".")))
        except unless_interrupt(KeyError):
            raise SymbolNotFoundError(
                f"{type} has no field {field!r} in {self.library} {self.version}."
            ) from None

    def _type(self, name: str) -> list[str] | None:
        own = self._table.find("windows-type", name, self.version) if IS_WINDOWS else None
        return own or self._table.find("type", name, self.version)

    def _underlying(self, type: str) -> tuple[str, list[str]]:
        """The name and the columns that a type's typedefs lead to."""
        self._ctype(type)  # It raises for an unknown one.
        name = " ".join(word for word in type.split() if word not in ("const", "struct", "union", "enum"))
        columns = self._type(name) or ["other"]
        return self._underlying(columns[1]) if columns[0] == "typedef" else (name, columns)

    def _plain_spelling(self, type: str) -> str:
        """A type without the typedefs that a library puts around CUDA's handles or around a pointer."""
        while type not in ("CUdeviceptr", "CUdevice"):
            columns = self._type(type.removeprefix("const "))
            if not columns or columns[0] != "typedef":
                break
            type = columns[1]
        return type

    def _spelled_fields(self, type: str) -> dict[str, str]:
        if type not in self._field_types:
            self._field_types[type] = {
                name: self._plain_spelling(text) for name, text in self.fields(type).items()
            }
        return self._field_types[type]

    def _function(self, name: str) -> Function | None:
        symbol, columns = name, self._table.find("function", name, self.version)
        if columns is not None and len(columns) == 1:
            symbol = columns[0]
            columns = self._table.find("function", symbol, self.version)
        return None if columns is None else Function(name, symbol, columns, self._types)

    def _constant(self, name: str) -> int | float | str | None:
        columns = self._table.find("constant", name, self.version)
        return None if columns is None else _value(columns[0])

    def _enumerators(self, type: str) -> dict[str, int]:
        """An enum's names and values, by value. Names for one value keep the header's order."""
        while (columns := self._table.find("type", type, self.version)) and columns[0] == "typedef":
            type = columns[1].removeprefix("enum ")
        constants = self._table.enumerators(type, self.version)
        found = [(int(row[0]), row[2:], name) for name, row in constants.items()]
        return {name: value for value, _, name in sorted(found)}

    def _releases_with(self, name: str) -> tuple[Version, ...]:
        """The releases that declare a function or constant."""
        table = self._table
        return tuple(
            v for v in table.versions if table.find("function", name, v) or table.find("constant", name, v)
        )

    def __repr__(self) -> str:
        return f"<Declarations of {self.library} {self.version}>"


def versions(library: str) -> tuple[Version, ...]:
    """Every known release of a library, oldest first."""
    return _table(library).versions


def declarations(library: str, version: str | Version | None = None) -> Declarations:
    """The declarations of the newest known release that is not above `version`. "12" is the newest 12.x."""
    known = versions(library)
    limit = known[-1] if version is None else _limit(version)
    if limit < known[0]:
        raise ConfigError(f"{library} {version} is older than the oldest known release, {known[0]}.")
    key = library, max(release for release in known if release <= limit)
    return _declarations.get(key) or _declarations.setdefault(key, Declarations(*key))


def lasting_constant(library: str, name: str, releases: Iterable[Version] | None = None) -> Any:
    """The value that a constant has in every release, or else None.

    Given `releases`, only those count, and of them only the ones that have the constant.
    """
    table = _table(library)
    if releases is None:
        rows = table.rows("constant", name)
        return _value(rows[0][1]) if rows and rows[0][0] == f"{table.versions[0]}-" else None
    values = {columns[0] for release in releases if (columns := table.find("constant", name, release))}
    return _value(values.pop()) if len(values) == 1 else None


def _value(text: str) -> int | float | str:
    return text[1:-1] if text[0] == '"' else int(text) if text.lstrip("-").isdigit() else float(text)


def _limit(version: str | Version) -> Version:
    if isinstance(version, tuple):
        return version
    if not isinstance(version, str):
        raise TypeError(f"version must be a string such as '12.4', not {version!r}.")
    try:
        parsed = Version.parse(version)
    except unless_interrupt(ValueError) as error:
        raise ConfigError(f"{error}.") from None
    return parsed if "." in version else Version(parsed.major, 1 << 30)


def _table(library: str) -> Table:
    if library not in _tables:
        if library not in LIBRARIES:
            raise ConfigError(
                f"{library!r} is not a known library. Choose from: {', '.join(KNOWN_LIBRARIES)}."
            )
        _tables[library] = built_in(library)
    return _tables[library]
