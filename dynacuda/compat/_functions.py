"""Writes the Python function for a C function.

The source is generated so that it has the real parameters and no loop over them. It calls through ctypes with
no `argtypes`, which takes half the time of cffi for a launch. Each argument has been checked by then.
"""

from __future__ import annotations

import ctypes
import linecache
from collections.abc import Callable
from typing import Any

from ..sys._calls._bare import ReturningInt
from ..sys._declared._declarations import Function
from . import _kinds as kinds
from ._parameters import Parameters, Part
from ._types import Types

_SOURCE = """\
def {name}({parameters}):
    {before}
    _result = _call({arguments})
    {ending}
"""
_WITH_STATUS = """\
if _result:
        return _statuses[_result], {nothing}
    {after}return _success, {results}"""
_CPU_DEVICE = -1


def make_function(
    function: Function,
    locate: Callable[[], int],
    types: Types,
    status: kinds.Enumerated,
    sibling: Callable[[str], Any],
    older: Function | None = None,
) -> Any:
    """`locate` gives the C function's address, or raises. `older` gives the Python parameters."""
    writer = Parameters(function, types, sibling)
    parts = (
        _parts_as_in(older, function, writer, types) if older else [*map(writer.part, function.parameters)]
    )
    restype, ending = _ending(function, [part.result for part in parts if part.result], writer, types, status)

    def first_call(*arguments: Any) -> Any:
        call: Any = (ReturningInt if restype is ctypes.c_int else ctypes.CFUNCTYPE(restype))(locate())
        call.argtypes = None
        scope["_call"] = call
        return call(*arguments)

    name = (older or function).name
    source = _SOURCE.format(
        name=name,
        parameters=", ".join(part.parameter for part in parts if part.parameter),
        before="\n    ".join(part.before for part in parts if part.before),
        arguments=", ".join(part.argument for part in parts),
        ending=ending,
    )
    scope = {**writer.scope, "_call": first_call, "_statuses": status.members, "_success": status.members[0]}
    file = f"<{types.module}.{name}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), scope)
    made = scope.pop(name)
    made.__module__ = types.module
    made.__doc__ = f"{function.result} {name}({', '.join(f'{p.type} {p.name}' for p in function.parameters)})"
    return made


def _ending(
    function: Function, results: list[str], writer: Parameters, types: Types, status: kinds.Kind
) -> tuple[Any, str]:
    """The ctypes type of what C returns, and the source that makes the tuple."""
    returned = types.kind(function.result)
    if isinstance(returned, kinds.Record):
        return returned.by_value, f"return _success, {writer.name_for(_struct_from(returned))}(_result)"
    if returned is not status:
        return ctypes.c_char_p if isinstance(
            returned, kinds.Text
        ) else returned.ctype, "return _success, _result"
    # The linker writes to its log buffers, and to the options' own list, until it is destroyed.
    after = "_c_stateOut._owner = _c_options, _c_optionValues; " if "cuLinkCreate" in function.name else ""
    nothing = "None, " * len(results)
    return ctypes.c_int, _WITH_STATUS.format(nothing=nothing, after=after, results=", ".join(results))


def _struct_from(kind: kinds.Record) -> Callable[[Any], Any]:
    def copy(words: Any) -> Any:
        struct = kind.cls()
        ctypes.memmove(struct.getPtr(), ctypes.addressof(words), kind.size)
        return struct

    return copy


def _parts_as_in(older: Function, function: Function, writer: Parameters, types: Types) -> list[Part]:
    """CUDA 13's runtime added parameters, which get zero, and takes a location where it took a device."""
    names = [parameter.name for parameter in older.parameters]
    parts = []
    for at, parameter in enumerate(function.parameters):
        if parameter.name in names:
            parts.append(writer.part(parameter))
        elif parameter.name == "location":
            kind = types.kind(parameter.type)
            before = f"_c_location = {writer.name_for(_location_of(kind))}({names[at]})"
            parts.append(Part(f"{writer.name_for(kind.argument)}(_c_location)", before, names[at]))
        else:
            parts.append(Part("None" if "*" in parameter.type else "0"))
    return parts


def _location_of(kind: kinds.Kind) -> Callable[[Any], Any]:
    def location_of(device: Any) -> Any:
        location = kind.cls()
        is_host = int(device) == _CPU_DEVICE
        location.type, location.id = (2, 0) if is_host else (1, device)  # cudaMemLocationTypeHost, or Device
        return location

    return location_of


def can_adapt(older: Function, function: Function) -> bool:
    """Whether `function` has every parameter of its `older` self."""
    lost = {each.name for each in older.parameters} - {each.name for each in function.parameters}
    return lost <= {"device", "dstDevice"}
