"""cuDNN's backend descriptors, which are made by setting typed attributes."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from ...sys import OUT, cudnn
from .._wrapping._session import Descriptors
from ._calls import constant

Attribute = tuple[str, Sequence[float]]
"""A `CUDNN_TYPE_` without that prefix, and the values."""

# The other types are enumerations.
_CODES = {"INT64": "q", "BOOLEAN": "?", "FLOAT": "f", "DOUBLE": "d"}
_CODES |= dict.fromkeys(("HANDLE", "BACKEND_DESCRIPTOR", "VOID_PTR"), "P")


def integers(*values: int) -> Attribute:
    return "INT64", values


def parts(*descriptors: int) -> Attribute:
    return "BACKEND_DESCRIPTOR", descriptors


def blank(owner: Descriptors, kind: str) -> int:
    calls, code = cudnn.checked, constant(f"BACKEND_{kind}_DESCRIPTOR")
    # A plan may own a kernel's code, whose unloading waits for the GPU.
    blocks = kind == "EXECUTION_PLAN"
    return owner.make(
        calls.cudnnBackendCreateDescriptor, calls.cudnnBackendDestroyDescriptor, code, OUT, blocks=blocks
    )


def finalize(descriptor: int, prefix: str, **attributes: Attribute) -> int:
    """Set each `CUDNN_ATTR_{prefix}_{name}`, and make the descriptor ready."""
    for name, (kind, values) in attributes.items():
        data = struct.pack(_CODES.get(kind, "i") * len(values), *values)
        cudnn.checked.cudnnBackendSetAttribute(
            descriptor, constant(f"ATTR_{prefix}_{name}"), constant("TYPE_" + kind), len(values), data
        )
    cudnn.checked.cudnnBackendFinalize(descriptor)
    return descriptor


def describe(owner: Descriptors, kind: str, **attributes: Attribute) -> int:
    return finalize(blank(owner, kind), kind, **attributes)


def read(descriptor: int, name: str, kind: str, slots: Sequence[int]) -> tuple[int, ...]:
    """An attribute's values. `slots` holds zeros or, for descriptors, blank ones to be filled."""
    layout = struct.Struct(_CODES.get(kind, "i") * len(slots))
    data = bytearray(layout.pack(*slots))
    count = cudnn.checked.cudnnBackendGetAttribute(
        descriptor, constant("ATTR_" + name), constant("TYPE_" + kind), len(slots), OUT, data
    )
    return layout.unpack(data)[:count]


def read_parts(owner: Descriptors, descriptor: int, name: str, kind: str) -> tuple[int, ...]:
    """The descriptors of `kind` that an attribute holds."""
    count = cudnn.checked.cudnnBackendGetAttribute(
        descriptor, constant("ATTR_" + name), constant("TYPE_BACKEND_DESCRIPTOR"), 0, OUT, None
    )
    if not count:
        return ()
    return read(descriptor, name, "BACKEND_DESCRIPTOR", [blank(owner, kind) for _ in range(count)])
