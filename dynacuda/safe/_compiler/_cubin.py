"""Reads the kernels and variables of a cubin, which is an ELF file, and checks that it is whole."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..._signals import unless_interrupt
from ._binary import RequiredBlock
from ._symbols import Parameters, Symbols, untyped

ELF_MAGIC = b"\x7fELF"
_HEADER = struct.Struct("<4xB3xB7xHH12xQQI2xHHHHH")
_SECTION = struct.Struct("<II16xQQII16x")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SYMBOL = struct.Struct("<IBBH16x")
_EM_CUDA = 190
_ET_REL = 1
_SHT_SYMTAB = 2
# SHT_NOBITS, and relocatable code's global, local and shared memory: these have a size but no bytes.
_WITHOUT_BYTES = (8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015)
_STB_GLOBAL = 1
_STT_FUNC = 2
_STO_CUDA_ENTRY = 0x10
_VARIABLE_TYPES = (1, 13)
_MAX_REREADS = 16
_EIFMT_SVAL = 4
_REQNTID = 0x10
_BLOCKS_ARE_CLUSTERS = 0x5B
_KPARAM_INFO = 0x17
_KPARAM_INFO_V2 = 0x45


class _Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    link: int
    info: int


def is_cubin(image: bytes) -> bool:
    """False for the host's own object files too, which are also ELF."""
    return image.startswith(ELF_MAGIC) and image[18:20] == _EM_CUDA.to_bytes(2, "little")


def read_cubin(image: bytes) -> Symbols:
    """Raises `ValueError` if any table or section lies outside `image`."""
    try:
        return _read(image)
    except unless_interrupt(struct.error, LookupError, ValueError, OverflowError):
        raise ValueError("the cubin is cut short or damaged") from None


def _read(image: bytes) -> Symbols:
    budget = _MAX_REREADS * len(image)

    def spend(size: int) -> None:
        """Tables that all point to the same long bytes would take quadratic time."""
        nonlocal budget
        if (budget := budget - size) < 0:
            raise ValueError

    def span(offset: int, size: int) -> memoryview:
        if offset + size > len(image):
            raise ValueError
        return memoryview(image)[offset : offset + size]

    def string(table: _Section, index: int) -> str:
        start = table.offset + index
        end = image.index(0, start, table.offset + table.size)
        spend(end - start)
        return image[start:end].decode()

    header = _HEADER.unpack_from(image)
    word, abi, file_type, _, segments_at, sections_at, flags, segment_size, segment_count, *rest = header
    section_size, section_count, names_index = rest
    if word != 2 or section_size != _SECTION.size or (segment_count and segment_size != _SEGMENT.size):
        raise ValueError
    # A count or index that overflows the header's 16 bits is kept in the first section.
    first = _Section(*_SECTION.unpack_from(image, sections_at))
    table = span(sections_at, (section_count or first.size) * _SECTION.size)
    sections = list(map(_Section._make, _SECTION.iter_unpack(table)))
    names = sections[first.link if names_index == 0xFFFF else names_index]
    for offset, size in _SEGMENT.iter_unpack(span(segments_at, segment_count * _SEGMENT.size)):
        span(offset, size)
    contents = {
        string(names, section.name): span(section.offset, section.size)
        for section in sections[1:]
        if section.type not in _WITHOUT_BYTES
    }
    memories = {
        index
        for index, section in enumerate(sections)
        if string(names, section.name).startswith((".nv.global", ".nv.constant3"))
    }

    kernels: dict[str, Parameters | None] = {}
    variables, exports, blocks = [], [], {}
    for symbols in (section for section in sections if section.type == _SHT_SYMTAB):
        spend(symbols.size)
        for name, info, other, home in _SYMBOL.iter_unpack(span(symbols.offset, symbols.size)):
            symbol = string(sections[symbols.link], name)
            if home and info >> 4 == _STB_GLOBAL:
                exports.append(symbol)
            if home and info & 15 == _STT_FUNC and other & _STO_CUDA_ENTRY:
                attributes = contents.get(f".nv.info.{symbol}")
                spend(len(attributes or b""))
                values = [] if attributes is None else list(_attributes(attributes))
                kernels[symbol] = None if attributes is None else _parameters(values)
                if (block := dict(values).get(_REQNTID)) is not None:
                    blocks[symbol] = RequiredBlock(
                        struct.unpack("<3I", block), _BLOCKS_ARE_CLUSTERS in dict(values)
                    )
            elif home in memories and info & 15 in _VARIABLE_TYPES:
                variables.append(symbol)
    if (arch := (flags >> 8 if abi >= 8 else flags) & 0xFF) < 10:
        raise ValueError
    return Symbols(f"sm_{arch}", kernels, variables, tuple(exports), file_type != _ET_REL, blocks=blocks)


def _attributes(section: memoryview) -> Iterator[tuple[int, memoryview]]:
    """A kernel's attributes, each with the bytes that follow it."""
    at = 0
    while at < len(section):
        form, attribute, length = struct.unpack_from("<BBH", section, at)
        at += 4
        length = length if form == _EIFMT_SVAL else 0
        yield attribute, section[at : at + length]
        at += length


def _parameters(attributes: list[tuple[int, memoryview]]) -> Parameters:
    layout = {}
    for attribute, value in attributes:
        if value and attribute in (_KPARAM_INFO, _KPARAM_INFO_V2):
            position, offset, bits = struct.unpack_from("<4xHHI", value)
            layout[position] = offset, bits >> 18 if attribute == _KPARAM_INFO else bits & 0xFFFF
    parameters = []
    for position in range(len(layout)):
        offset, size = layout[position]
        # A cubin records no alignment, so this is the largest usual one that the size and offset allow.
        either = offset | size | 16
        parameters.append(untyped(size, either & -either))
    return tuple(parameters)
