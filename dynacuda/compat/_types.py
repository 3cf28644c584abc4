"""Gives each declared C type its kind, and its class if it has one."""

from __future__ import annotations

import ctypes
import enum
import functools
import re
from typing import Any

from .._signals import unless_interrupt
from ..sys._declared._declarations import Declarations
from ..sys._declared._types import ffi
from . import _kinds as kinds
from ._classes import Handle, Struct
from ._kinds import Kind
from ._ordinal import Ordinal

# Runtime handles that are the driver's under another name.
_FAMILIES = {
    "cudaStream_t": "CUstream",
    "cudaEvent_t": "CUevent",
    "cudaGraph_t": "CUgraph",
    "cudaGraphNode_t": "CUgraphNode",
    "cudaGraphExec_t": "CUgraphExec",
    "cudaUserObject_t": "CUuserObject",
    "cudaFunction_t": "CUfunction",
    "cudaMemPool_t": "CUmemoryPool",
    "cudaEglStreamConnection": "CUeglStreamConnection",
}
# For a field that points to a list, the field that counts it.
_COUNTS = {
    "phGraph_out": "size",
    "attrs": "numAttrs",
    "paramArray": "count",
    "accessDescs": "accessDescCount",
    "extSemArray": "numExtSems",
    "paramsArray": "numExtSems",
    "execAffinityParams": "numExecAffinityParams",
    "gpuPairs": "gpuPairsCount",
    "dsts": "count",
    "srcs": "count",
}
_PLAIN = {"float": ctypes.c_float, "double": ctypes.c_double, "_Bool": ctypes.c_bool, "bool": ctypes.c_bool}
_ADDRESS = kinds.Integer(8, False)
_handles: dict[str, type[Handle]] = {}


def handle_class(name: str, base: kinds.Integer = _ADDRESS, *, is_pointer: bool = True) -> type[Handle]:
    """One class for each name, whichever module asks."""
    if name not in _handles:
        bases: tuple[type, ...] = (Ordinal if name == "CUdevice" else Handle, base.ctype)
        if name in _FAMILIES:
            bases = (handle_class(_FAMILIES[name]),)
        library = "runtime" if name.startswith("cuda") else "nvrtc" if name.startswith("nvrtc") else "driver"
        facts = {"_family": _FAMILIES.get(name, name), "_limits": base.limits, "_is_pointer": is_pointer}
        _handles.setdefault(name, type(name, bases, {**facts, "__module__": f"{__package__}.{library}"}))
    return _handles[name]


def bare(text: str) -> str:
    return " ".join(re.sub(r"\b(const|volatile|struct|union|enum)\b", " ", text).split())


class Types:
    """The types of `api`. What only `later` declares, an enum's members too, comes from there.

    An enum of `twin`, which serves the same library under another name, is shared if it has every member.
    """

    def __init__(self, api: Declarations, later: Declarations, module: str, twin: Any = None) -> None:
        self._twin = twin
        self._releases = (api,) if later is api else (api, later)
        self.module = module
        self._kinds: dict[str, Kind] = {
            "cuuint64_t": kinds.Handled(handle_class("cuuint64_t", is_pointer=False))
        }

    def kind(self, text: str) -> Kind:
        if text == "const void *":
            return kinds.Source()
        text = bare(text)
        if text not in self._kinds:
            self._kinds[text] = self._make(text)
        return self._kinds[text]

    def class_named(self, name: str) -> Any:
        """The class of a declared type, or None."""
        if re.fullmatch(r"CUstreamMemOp\w+Params_st", name):  # These are declared inside their union.
            name = f"CUstreamBatchMemOpParams_union.{name}"
        columns = self._columns(name)
        return None if columns is None or columns[0] == "opaque" else self.kind(name).cls

    def names(self) -> list[str]:
        return [name for api in self._releases for name in api.types]

    def _home(self, name: str) -> Declarations:
        return next((api for api in self._releases if api._type(name)), self._releases[0])

    def _columns(self, name: str) -> list[str] | None:
        return self._home(name)._type(name)

    def _make(self, text: str) -> Kind:
        if "(" in text:
            return kinds.Address()
        if array := re.fullmatch(r"(.*?)\[(\d+)\](.*)", text):
            item, length = array[1] + array[3], int(array[2])
            return kinds.Bytes(length) if item.endswith("char") else kinds.Array(self.kind(item), length)
        if text.endswith("*"):
            return self._pointer(text[:-1].strip())
        if text in _PLAIN:
            return kinds.Plain(_PLAIN[text])
        columns = self._columns(text)
        if columns is None:
            return kinds.Integer(ffi.sizeof(text), int(ffi.cast(text, -1)) < 0)
        if columns[0] in ("struct", "union"):
            return kinds.Record(self._struct(text, columns[0]))
        if columns[0] == "handle" or "(" in columns[1]:
            return kinds.Handled(handle_class(text))
        base = self.kind(columns[1])
        if isinstance(base, kinds.Handled) and not base.cls._is_pointer:
            base = kinds.Integer(base.size, base.cls._limits[0] < 0)
        if not isinstance(base, kinds.Integer):
            return base
        if columns[0] == "enum":
            return kinds.Enumerated(self._enum(text), base)
        return kinds.Handled(handle_class(re.sub(r"_v\d+$", "", text), base, is_pointer=False))

    def _pointer(self, item: str) -> Kind:
        if item == "char":
            return kinds.Text()
        if item == "cudaGraphicsResource":  # The interop headers spell this handle out.
            return self.kind("cudaGraphicsResource_t")
        if item == "void" or (self._columns(item) or [""])[0] == "opaque":
            return kinds.Address()
        return kinds.Items(lambda: self.kind(item))

    @functools.cached_property
    def _typedefs(self) -> dict[str, str]:
        """For each type that has other names, the shortest."""
        rows = [row for api in self._releases for row in api._table.all("type", api.version).items()]
        rows.sort(key=lambda row: -len(row[0]))
        return {bare(columns[1]): name for name, columns in rows if columns[0] == "typedef"}

    def _usual_name(self, tag: str) -> str:
        name = self._typedefs.get(tag, tag)
        return self._typedefs.get(name, name) if re.search(r"_v\d+$", name) else name

    def _enum(self, tag: str) -> Any:
        members: dict[str, int] = {}
        for api in self._releases:
            for name, value in api._enumerators(tag).items():
                members.setdefault(name, value)
        name = self._usual_name(tag) if tag.endswith(("_enum", "_t")) or tag == "cudaError" else tag
        shared = getattr(self._twin, name, None)
        if isinstance(shared, enum.EnumType) and members.items() <= shared.__members__.items():
            return shared
        return enum.IntEnum(name, members, module=self.module)

    def _struct(self, tag: str, keyword: str) -> type[Struct]:
        ctype = self._home(tag)._ctype(tag)
        texts, places = self._home(tag).fields(tag), dict(ctype.fields)
        members: dict[str, Any] = {}
        pointers = {}
        ones = [0, 4, 8] if tag == "dim3" else []
        for name, text in texts.items():
            kind, offset = self.kind(text), places[name].offset
            if name in ("kernelParams", "extra"):
                kind = kinds.KernelArguments()
            elif name == "name" and isinstance(kind, kinds.Bytes):
                kind = kinds.Bytes(kind.size, is_name=True)
            elif isinstance(kind, kinds.Items) and (count := _COUNTS.get(name, "")) in texts:
                kind = kinds.Items(kind.find_item, (places[count].offset - offset, self.kind(texts[count])))
            elif bare(text) == "dim3" and keyword == "struct":
                ones += [offset, offset + 4, offset + 8]
            if isinstance(kind, kinds.Address):
                pointers[name] = offset
            members[name] = _field(kind, offset, f"{self._usual_name(tag)}.{name}")
        facts = {"_tag": tag, "_size": ffi.sizeof(ctype), "_fields": tuple(texts), "_ones": tuple(ones)}
        facts |= {"_pointers": pointers, "__slots__": (), "__module__": self.module}
        return type(self._usual_name(tag), (Struct,), members | facts)


def _field(kind: Kind, offset: int, label: str) -> property:
    def get(self: Struct) -> Any:
        return kind.load(self._address + offset, self._owner)

    def set(self: Struct, value: Any) -> None:
        try:
            kind.store(self._address + offset, value, self._owner)
        except unless_interrupt(TypeError, ValueError, OverflowError) as error:
            raise type(error)(f"{label}: {error}") from None

    return property(get, set)
