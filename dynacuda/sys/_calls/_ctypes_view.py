"""A library's functions as ctypes objects, which Numba and plain ctypes code can call."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from .._declared._types import ffi
from ._checked import is_probe

if TYPE_CHECKING:
    from ._library import Library

_SIGNED = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
_UNSIGNED = {1: ctypes.c_uint8, 2: ctypes.c_uint16, 4: ctypes.c_uint32, 8: ctypes.c_uint64}
_NAMED = {
    "void": None,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "long double": ctypes.c_longdouble,
    "char": ctypes.c_char,
    "_Bool": ctypes.c_bool,
    "uintptr_t": ctypes.c_void_p,  # A handle.
}


class Prototypes:
    """The ctypes form of each of a library's functions, as an attribute."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._records: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if is_probe(name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        ctype = self._library._function(name)._ctype
        result = ctypes.c_char_p if ctype.result.cname == "char *" else self._translate(ctype.result)
        function = ctypes.CFUNCTYPE(result, *map(self._translate, ctype.args))(self._library.address(name))
        setattr(self, name, function)
        return function

    def __dir__(self) -> list[str]:
        return list(self._library._api().functions)

    def _translate(self, ctype: Any) -> Any:
        if ctype.cname in _NAMED:
            return _NAMED[ctype.cname]
        if ctype.kind in ("pointer", "function"):
            return ctypes.c_void_p
        if ctype.kind == "array":
            return self._translate(ctype.item) * ctype.length
        if ctype.kind in ("struct", "union"):
            if ctype not in self._records:
                base = ctypes.Structure if ctype.kind == "struct" else ctypes.Union
                self._records[ctype] = type(
                    ctype.cname.split()[-1], (base,), {"_fields_": self._fields(ctype)}
                )
            return self._records[ctype]
        return (_SIGNED if int(ffi.cast(ctype, -1)) < 0 else _UNSIGNED)[ffi.sizeof(ctype)]

    def _fields(self, record: Any) -> list[tuple[str, Any]]:
        # cffi lists the members of an anonymous union as the struct's own. Of those, keep the widest.
        fields, end = [], 0
        for name, field in sorted(
            record.fields, key=lambda pair: (pair[1].offset, -ffi.sizeof(pair[1].type))
        ):
            if field.offset >= end or record.kind == "union":
                fields.append((name, self._translate(field.type)))
                end = field.offset + ffi.sizeof(field.type)
        return fields
