"""A loaded library, whose attributes are its C functions and constants."""

from __future__ import annotations

from ..._errors import CudaError, LibraryNotFoundError, SymbolNotFoundError
from ..._signals import unless_interrupt
from .._declared._declarations import Declarations, Function, declarations, lasting_constant
from .._declared._host_memory import allocator, pointer_to
from .._declared._types import ffi
from .._libraries import LibraryFacts, nearest
from .._version import Version
from ._checked import Checked, is_probe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from .._discovery._library_file import LibraryFile
    from .._settings._config import LibraryRequest

_SET_BY_LOADING = frozenset(("path", "version", "declarations", "_file"))


def is_reserved(name: str) -> bool:
    """Whether a C name is hidden by one of a library's own attributes. `checked` still has it."""
    return name in _SET_BY_LOADING or name == "checked" or hasattr(Library, name)


class Library:
    """One copy of a CUDA library. Its C functions and constants are attributes, under their C names.

    Get one from `load`, or use a default such as `dynacuda.sys.driver`, which is loaded on first use.
    """

    path: str
    """The file that was loaded."""
    version: Version
    """The release that it belongs to."""
    declarations: Declarations
    """The declarations in use. Their release is earlier than `version` for a pinned or unknown one."""
    checked: Any
    """The same functions, converting their arguments, raising `CudaError` and returning `OUT` slots."""
    NULL: Any = ffi.NULL
    """The null pointer, for raw calls."""
    _file: LibraryFile
    _ffi = ffi

    def __init__(self, facts: LibraryFacts, bind: Callable[[Library], None] | None = None) -> None:
        # CPython's quick attribute lookup misses in the key-sharing dict that `vars()` would make.
        self.__dict__ = {}
        self._facts = facts
        self._bind_on_use = bind
        self._allocators: dict[str, tuple[Callable[..., Any], Any]] = {}
        self._has: dict[str, bool] = {}
        self._status_names: dict[int, str] = {}
        self.checked = Checked(self)

    def _bind(self, file: LibraryFile, request: LibraryRequest) -> None:
        assert file.release is not None
        api = declarations(self._facts.name, file.api_release(request))
        self._file, self.version, self.declarations = file, file.release, api
        self.path = file.path  # Last: it marks the library as loaded.

    def __getattr__(self, name: str) -> Any:
        # Runs once for each name. What it stores is found directly from then on, and is cffi's own object.
        if name in _SET_BY_LOADING and self._bind_on_use:
            try:
                self._bind_on_use(self)
            except LibraryNotFoundError as error:
                from ._absent import as_missing_attribute

                raise as_missing_attribute(error) from None
            return vars(self)[name]
        if is_probe(name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if (
            "declarations" not in vars(self)
            and (value := lasting_constant(self._facts.name, name)) is not None
        ):
            setattr(self, name, value)
            return value
        try:
            api = self.declarations
        except LibraryNotFoundError:
            from ._absent import allowed_releases

            # Not stored, since the library may yet be found, and lack it.
            value = lasting_constant(self._facts.name, name, allowed_releases(self._facts))
            if value is None:
                raise
            return value
        if name in api.functions:
            value = api.functions[name]._bind(self.address(name))
        elif name in api.constants:
            value = api.constants[name]
        else:
            raise self._undeclared(name)
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        api = self._api()
        return [*super().__dir__(), *api.functions, *api.constants]

    def __repr__(self) -> str:
        if "path" not in vars(self):
            return f"<{self._facts.name} library, not loaded yet>"
        return f"<{self._facts.name} {self.version} library at {self.path}>"

    def has(self, name: str) -> bool:
        """Whether a function is declared in this release and exported by this file."""
        if name not in self._has:
            functions = self.declarations.functions
            self._has[name] = name in functions and self._address(functions[name].symbol) != 0
        return self._has[name]

    def address(self, name: str) -> int:
        """The address of a function, for calling it from C, Cython or Numba."""
        function = self._function(name)
        found = self._address(function.symbol)
        if not found:
            raise SymbolNotFoundError(
                f"{self.path} does not export {function.symbol}, although the headers of "
                f"{self._facts.name} {self.declarations.version} declare it. A later patch release may."
            )
        return found

    @property
    def include_dirs(self) -> list[str]:
        """The folders of the headers that go with this copy, CUDA's among them, for a compiler's `-I`."""
        from .._discovery._own_headers import include_dirs

        return include_dirs(self._file)

    def check(self, status: Any, function: str = "A call") -> None:
        """Raise what a checked call would, if `status`, from a raw call of `function`, is a failure."""
        if not self._facts.status and function not in self._api().functions:
            raise TypeError(f"The functions of {self._facts.name} return no status.")
        if not (isinstance(status, ffi.CData) or hasattr(status, "__index__")):
            raise TypeError(
                f"check() takes the status that a raw call returned, not {type(status).__name__}."
            )
        if status.err if isinstance(status, ffi.CData) else status.__index__():
            raise self._error(status if isinstance(status, ffi.CData) else status.__index__(), function)

    @property
    def ctypes(self) -> Any:
        """The same functions as ctypes objects with `argtypes` and `restype`. Pointers are `c_void_p`."""
        from ._ctypes_view import Prototypes

        return vars(self).setdefault("_prototypes", Prototypes(self))

    def new(self, type: str, init: object = None) -> Any:
        """Allocate zeroed, aligned host memory: "T" gives a pointer to one T, and "T[n]" an array.

        `init` fills it. A struct takes a dict of fields or its `bytes`; a pointer or a handle takes an
        address, None or a dynacuda object. The memory is freed with the result, so keep that for as long as
        C may use it.
        """
        allocate, ctype = self._allocators.get(type) or self._allocator(type)
        try:
            return allocate(ctype, init)
        except unless_interrupt(TypeError, KeyError):
            filled = ctype if ctype.kind == "array" else ctype.item
        return allocate(ctype, self._adapted(filled, init, type.partition("[")[0].strip()))

    def assign(self, record: Any, fields: Mapping[str, object]) -> None:
        """Set fields of a struct, or of the one that `record` points to. The values are as in `new`."""
        ctype = ffi.typeof(record)
        struct = ctype.item if ctype.kind == "pointer" else ctype
        if struct.kind not in ("struct", "union"):
            raise TypeError(f"assign() takes a struct or a pointer to one, not {ctype.cname}.")
        if ctype.kind == "pointer" and not record:
            raise ValueError("assign() got a null pointer.")
        for name, value in self._adapted(struct, dict(fields), "").items():
            setattr(record, name, value)

    def to_bytes(self, data: Any) -> bytes:
        """A copy of a struct, an array or the one element behind a pointer. `new` takes it back."""
        kind = ffi.typeof(data).kind
        if kind == "pointer" and not data:
            raise ValueError("to_bytes() got a null pointer.")
        return bytes(ffi.buffer(ffi.addressof(data) if kind in ("struct", "union") else data))

    def cast(self, type: str, value: object) -> Any:
        """A C cast, such as `cast("void *", address)`. `int(cast("uintptr_t", pointer))` is the reverse."""
        return ffi.cast(self._api()._ctype(type), value)

    def string(self, pointer: object) -> str:
        """The text in a `char` array, at a `char *` or at an address, up to its terminating zero."""
        if isinstance(pointer, int):
            pointer = ffi.cast("char *", pointer)
        if not pointer:
            raise ValueError("string() got a null pointer.")
        return str(ffi.string(pointer).decode(errors="replace"))

    def callback(self, type: str, function: Callable[..., object], *, error: object = None) -> Any:
        """Make a Python function callable from C as the function pointer `type`, such as "CUhostFn".

        Keep the result for as long as C may call it. If `function` raises, the exception goes to
        `sys.unraisablehook` and C gets `error`, or zero.
        """
        return ffi.callback(self._api()._ctype(type), function, error)

    def _api(self) -> Declarations:
        """The declarations in use, or the newest that the pins allow if there is no such library."""
        try:
            return self.declarations
        except LibraryNotFoundError:
            from ._absent import allowed_releases

            return declarations(self._facts.name, allowed_releases(self._facts)[-1])

    def _adapted(self, ctype: Any, value: object, type: str) -> Any:
        from ._values import adapted

        api = self._api()
        return adapted(ctype, value, api._plain_spelling(type), api._spelled_fields)

    def _allocator(self, type: str) -> tuple[Callable[..., Any], Any]:
        ctype = self._api()._ctype(type)
        if not type.rstrip().endswith("]"):
            ctype = pointer_to(ctype)
        made = allocator(ctype.item), ctype
        if "declarations" in vars(self):  # Otherwise the library may yet be found, with other layouts.
            self._allocators[type] = made
        return made

    def _raw(self, name: str) -> Any:
        return self._function(name)._bind(self.address(name)) if is_reserved(name) else getattr(self, name)

    def _address(self, symbol: str) -> int:
        found = self._file.address(symbol)
        if found or not self._facts.definition:
            return found
        from .._discovery._siblings import address_in_siblings

        return address_in_siblings(self._file, symbol)

    def _function(self, name: str) -> Function:
        if name not in self.declarations.functions:
            raise self._undeclared(name)
        return self.declarations.functions[name]

    def _undeclared(self, name: str) -> SymbolNotFoundError:
        api, library = self.declarations, self._facts.name
        releases = api._releases_with(name)
        if name in api.constants:
            return SymbolNotFoundError(f"{name} is a constant of {library}, not a function.")
        if not releases:
            names = {other.lower(): other for other in (*api.functions, *api.constants)}
            close = [key for key in names if abs(len(key) - len(name)) < 4] or list(names)
            return SymbolNotFoundError(
                f"No release of {library} has {name!r:.120}. Did you mean {names[nearest(name, close)]!r}?"
            )
        loaded = f"{self.path} is {self.version}"
        if api.version != self.version:
            loaded += f", used as {api.version}"
        when = (
            f"it was added in {releases[0]}"
            if releases[0] > api.version
            else f"it was last in {releases[-1]}"
        )
        return SymbolNotFoundError(f"{library} {api.version} has no {name}: {when} ({loaded}).")

    def _error(self, status: Any, function: str) -> CudaError:
        """The exception for a status that `function` returned."""
        from ._status import error

        return error(self, status, function)

    def _include_dirs(self) -> list[str]:
        """The CUDA header folders that belong with this library."""
        from .._discovery._headers import include_dirs

        return include_dirs(self.path, self.version)
