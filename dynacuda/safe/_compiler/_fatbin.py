"""Reads a fatbin, which holds cubins and PTX for several architectures, and checks that it is whole."""

import struct

from ._cubin import read_cubin
from ._ptx import read_ptx
from ._symbols import Parameters, Symbols

FATBIN_MAGIC = b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<6xHQ")
_MEMBER = struct.Struct("<H2xIQI20xQ8xQ")
_PTX, _CUBIN, _LTOIR = 1, 2, 8
_COMPRESSED = 0xF000


def fatbin_members(image: bytes) -> list[tuple[int, bytes | None]]:
    """Each member's kind and its bytes, or `None` for them if they are compressed."""
    damaged = ValueError("the fatbin is cut short or damaged")
    if len(image) < _HEADER.size:
        raise damaged
    at, size = _HEADER.unpack_from(image)
    end = at + size
    if at < _HEADER.size or not size or end > len(image):
        raise damaged
    members = []
    while at < end:
        if at + _MEMBER.size > end:
            raise damaged
        kind, header_size, size, packed_size, flags, _ = _MEMBER.unpack_from(image, at)
        start, at = at + header_size, at + header_size + size
        if header_size < _MEMBER.size or packed_size > size or at > end:
            raise damaged
        members.append((kind, None if flags & _COMPRESSED else image[start:at]))
    return members


def ptx_members(image: bytes) -> list[bytes]:
    """The PTX that is not compressed."""
    return [code for kind, code in fatbin_members(image) if kind == _PTX and code is not None]


def has_ltoir(image: bytes) -> bool:
    """Whether linking this fatbin calls for link-time optimization."""
    return any(kind == _LTOIR for kind, _ in fatbin_members(image))


def read_fatbin(image: bytes) -> Symbols:
    """The driver picks one member, so a kernel's parameters count only if the readable ones agree."""
    members = [(kind, code) for kind, code in fatbin_members(image) if kind in (_PTX, _CUBIN)]
    # PTX goes first because it tells more about parameters.
    readable = [
        read_cubin(code) if kind == _CUBIN else read_ptx(code.rstrip(b"\0").decode(errors="replace"))
        for kind, code in sorted(members, key=lambda member: member[0])
        if code is not None
    ]
    is_opaque = len(readable) < len(members)
    kernels: dict[str, Parameters | None] = {}
    for member in readable:
        for symbol, parameters in member.kernels.items():
            if _sizes(kernels.setdefault(symbol, parameters)) != _sizes(parameters):
                kernels[symbol] = None
    variables = [symbol for member in readable for symbol in member.variables]
    is_loadable = is_opaque or any(member.is_loadable for member in readable)
    exports = readable[0].exports if readable else ()
    blocks = {symbol: block for member in readable for symbol, block in member.blocks.items()}
    return Symbols(None, kernels, variables, exports, is_loadable, is_opaque, blocks)


def _sizes(parameters: Parameters | None) -> list[int] | None:
    return None if parameters is None else [parameter.type.size for parameter in parameters]
