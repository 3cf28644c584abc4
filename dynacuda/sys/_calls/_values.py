"""Python values for C types that cffi would refuse: addresses, None, bytes and dynacuda's own objects."""

from __future__ import annotations

from ..._signals import unless_interrupt
from .._declared._host_memory import allocator, pointer_to
from .._declared._types import ffi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

own_object: Callable[[object, str], int | None] | None = None
"""Set by the safe layer: what one of its objects is as the C type of that spelling, or None if it is not one.

It raises TypeError for an object that cannot stand there, such as an Event for a CUstream.
"""


def is_address(value: object) -> bool:
    return hasattr(value, "__index__") and not hasattr(value, "__len__") and not isinstance(value, bool)


def adapted(ctype: Any, value: Any, spelling: str, fields_of: Callable[[str], dict[str, str]]) -> Any:
    """An initializer that cffi takes for `ctype`. What this does not know is left for cffi to judge."""
    kind = ctype.kind
    if own_object and (own := own_object(value, spelling)) is not None:
        value = own
    if kind in ("pointer", "function"):
        if is_address(value) and not 0 <= value.__index__() < 2**64:
            raise OverflowError(f"{value} is not an address")
        if value is None or is_address(value):
            return ffi.cast(ctype, 0 if value is None else value.__index__())
    elif kind in ("struct", "union"):
        return _record(ctype, value, fields_of)
    elif kind == "array" and isinstance(value, (list, tuple)):
        element = spelling.rpartition("[")[0] or spelling
        return [adapted(ctype.item, each, element, fields_of) for each in value]
    elif kind == "array" and is_buffer(value) and ctype.item.kind in ("struct", "union"):
        data, size = memoryview(value).tobytes(), ffi.sizeof(ctype.item)
        return [_from_bytes(ctype.item, data[start : start + size]) for start in range(0, len(data), size)]
    elif value is None and (ctype.cname == "uintptr_t" or spelling == "CUdeviceptr"):
        return 0
    return value


def is_buffer(value: object) -> bool:
    return isinstance(value, (bytes, bytearray, memoryview))


def is_same_record(first: Any, second: Any) -> bool:
    """Whether two libraries' types are one struct, such as cudaDeviceProp. cffi tells types by identity."""
    return first.kind in ("struct", "union") and _layout(first) == _layout(second)


def _layout(ctype: Any) -> object:
    if ctype.kind not in ("struct", "union"):
        return ctype.cname
    fields = [(name, field.offset, _layout(field.type)) for name, field in ctype.fields]
    return ctype.cname, ffi.sizeof(ctype), fields


def _record(ctype: Any, value: Any, fields_of: Callable[[str], dict[str, str]]) -> Any:
    if is_buffer(value):
        return _from_bytes(ctype, memoryview(value).tobytes())
    if isinstance(value, ffi.CData):
        given = ffi.typeof(value)
        is_twin = given is not ctype and is_same_record(given, ctype)
        return _from_bytes(ctype, ffi.buffer(ffi.addressof(value))[:]) if is_twin else value
    if not isinstance(value, (dict, list, tuple)):
        return value
    fields, spellings = dict(ctype.fields), fields_of(ctype.cname)
    if not isinstance(value, dict):
        # cffi lists the members of an anonymous union among the struct's own, but fills only the first.
        firsts = {(field.offset, field.bitshift): name for name, field in reversed(ctype.fields)}
        names = [name for name in fields if name in firsts.values()]
        if len(value) > len(names):
            raise ValueError(f"{ctype.cname} takes at most {len(names)} values, not {len(value)}")
        value = dict(zip(names, value, strict=False))
    record = allocator(ctype)(pointer_to(ctype)) if not _is_flexible(ctype) else None
    result = {}
    for name, each in value.items():
        if name not in fields:
            raise KeyError(f"{ctype.cname} has no field {name!r:.80}. It has: {', '.join(fields)}")
        try:
            result[name] = adapted(fields[name].type, each, spellings.get(name, ""), fields_of)
            if record is not None:  # cffi does not say which field it refused.
                setattr(record, name, result[name])
        except unless_interrupt(TypeError, OverflowError) as error:
            raise type(error)(f"{ctype.cname}.{name}: {error}") from None
    return result


def _is_flexible(record: Any) -> bool:
    return any(field.type.kind == "array" and field.type.length is None for _, field in record.fields)


def _from_bytes(ctype: Any, data: bytes) -> Any:
    if len(data) != ffi.sizeof(ctype):
        raise ValueError(f"{ctype.cname} takes {ffi.sizeof(ctype)} bytes, not {len(data)}")
    record = ffi.new(pointer_to(ctype))  # What is read from it keeps it alive.
    ffi.memmove(record, data, len(data))
    return record[0]
