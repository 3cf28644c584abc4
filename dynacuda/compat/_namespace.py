"""The names of one module, made on first use from the declarations of the library in use."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from .._errors import LibraryNotFoundError, SymbolNotFoundError, UnsupportedError
from .._signals import WithLock
from ..sys._calls._library import Library
from ..sys._declared._declarations import Declarations, Function, declarations
from ..sys._loading import DEFAULTS
from . import _kinds as kinds
from ._extras import extras, with_lost_properties
from ._functions import can_adapt, make_function
from ._types import Types

_STATUS = {"driver": "CUresult", "runtime": "cudaError_t", "nvrtc": "nvrtcResult"}
_PER_THREAD = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"


# Programs written for cuda.bindings catch RuntimeError for both.
class NoLibraryError(LibraryNotFoundError, RuntimeError):
    pass


class NoFunctionError(UnsupportedError, RuntimeError):
    pass


class Namespace:
    """Fills a module's `variables`. With a `twin`, it is that module with the functions of CUDA 12."""

    def __init__(self, library: str, variables: dict[str, Any], *, twin: Any = None) -> None:
        self._name, self._variables, self._twin = library, variables, twin
        self._extras = extras(library, self.find)
        self._lock = WithLock()
        self._is_open = False

    def find(self, name: str) -> Any:
        if name == "__all__":
            return self.names()
        if name.startswith("__"):  # Python's tools try such names on any module. That must not load CUDA.
            raise AttributeError(f"module {self._variables['__name__']!r} has no attribute {name!r}")
        if name not in self._variables:
            with self._lock:
                self._open()
                if name not in self._variables:
                    self._variables[name] = self._make(name)
        return self._variables[name]

    def names(self) -> list[str]:
        with self._lock:
            self._open()
            found = set(filter(self._types.class_named, self._types.names()))
            for api in filter(None, [self._api, self._later, self._older]):
                found |= {*api.functions, *(api.constants if api is not self._older else ())}
            return sorted(name for name in found | {*self._extras} if not re.search(r"^_|_pt(sz|ds)$", name))

    def release(self) -> str:
        """The CUDA release whose API this is."""
        with self._lock:
            self._open()
        return str(self._api.version)

    def _open(self) -> None:
        if self._is_open:
            return
        library = DEFAULTS[self._name]
        try:
            is_pinned = library.version != library.declarations.version
            api = library.declarations
        except LibraryNotFoundError:
            is_pinned, api = True, library._api()
        self._older: Declarations | None = None
        if self._twin and api.version.major > 12:
            # A driver keeps every old function under its old symbol. The runtime has only the new ones.
            if self._name == "driver":
                api = declarations(self._name, "12")
            else:
                self._older = declarations(self._name, "12")
        self._api = api
        # As in the newest cuda.bindings of this major, later names exist, and only calling them fails.
        self._later = api if is_pinned else declarations(self._name, str(api.version.major))
        self._types = Types(api, self._later, self._variables["__name__"], self._twin)
        self._is_open = True

    def _make(self, name: str) -> Any:
        if name in self._extras:
            return self._extras[name]
        if self._older and name in self._older.functions:
            return self._adapted(self._older.functions[name])
        for api in (self._api, self._later):
            if name in api.functions:
                function = api.functions[name]
                return self._function(function, partial(self._address, function, api))
            if name in api.constants:
                return api.constants[name]
        if cls := self._types.class_named(name):
            return cls
        releases = self._api._releases_with(name)
        hint = f" CUDA {releases[0]} to {releases[-1]} have it." if releases else ""
        raise SymbolNotFoundError(
            f"{self._variables['__name__']} has no {name!r} in CUDA {self._api.version}.{hint}"
        )

    def _function(self, function: Function, locate: Callable[[], int], older: Function | None = None) -> Any:
        status = self._types.kind(_STATUS[self._name])
        assert isinstance(status, kinds.Enumerated)
        return make_function(function, locate, self._types, status, self.find, older)

    def _address(self, function: Function, api: Declarations) -> int:
        """Runs at a function's first call, so a library that was absent at first may have been set since."""
        library = self._loaded()
        if api is not self._api:
            self._refuse(function, f"it needs CUDA {api._releases_with(function.name)[0]}")
        if self._name != "driver" and library.version.major != api.version.major:
            self._refuse(function, f"the module took CUDA {api.version}'s types before the library was found")
        suffixes = ("_ptsz", "_ptds", "") if os.environ.get(_PER_THREAD, "0") not in ("", "0") else ("",)
        addresses = (library._address(function.symbol + suffix) for suffix in suffixes)
        return next(filter(None, addresses), 0) or self._refuse(function, "the library does not export it")

    def _adapted(self, older: Function) -> Any:
        function = self._api.functions.get(re.sub(r"_v\d+$", "", older.name))
        if function is None or not can_adapt(older, function):
            return lambda *_, **__: self._refuse(
                older, "CUDA 13 removed or changed it. Pin the runtime to 12"
            )
        made = self._function(function, partial(self._address, function, self._api), older)
        return with_lost_properties(made, self.find) if function.name == "cudaGetDeviceProperties" else made

    def _loaded(self) -> Library:
        library = DEFAULTS[self._name]
        try:
            library.path  # noqa: B018
        except LibraryNotFoundError as error:
            raise NoLibraryError(*error.args) from None
        return library

    def _refuse(self, function: Function, why: str) -> NoReturn:
        library = self._loaded()
        raise NoFunctionError(
            f"{function.name} cannot be served: {why} ({library.path} is {library.version})."
        )
