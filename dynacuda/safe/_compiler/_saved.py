"""The file format of saved programs, which docs/shipping.md describes. Pickles and the cache use it too.

Whatever a release has written, every later one must read. A reader ignores keys that it does not know, so a
new key needs a new version only if an older release would go wrong without it.
"""

import hashlib
import json
import struct
from typing import Any, TypeVar, get_args

from ..._signals import unless_interrupt
from ._binary import Binary, Entry, combine
from ._signature import MAX_DEPTH, MAX_PARAMETER_BYTES, MAX_PARTS, CType, Field, Kind, Parameter, Signature

MAGIC = b"\x89DCPROG\n"
SUFFIX = ".dcprog"
VERSION = 1
_HEADER = struct.Struct("<8sIIQ")
"""The magic, the version, the length of the index, and the length of the file."""
_DIGEST_SIZE = 32
_FORMS = ("cubin", "ptx", "ltoir", "fatbin")
_KINDS = get_args(Kind)
_T = TypeVar("_T")


def dump(binary: Binary) -> bytes:
    """The same binary always gives the same bytes."""
    writer = _Writer()
    targets = [writer.target(member) for member in binary.members or [binary]]
    index = json.dumps({"targets": targets, "types": list(map(json.loads, writer.types))}).encode()
    size = _HEADER.size + len(index) + len(writer.code) + _DIGEST_SIZE
    body = b"".join([_HEADER.pack(MAGIC, VERSION, len(index), size), index, writer.code])
    return body + hashlib.sha256(body).digest()


def load(data: bytes) -> Binary:
    """Raises `ValueError` unless `data` is whole, and of a version that this release knows."""
    if len(data) < _HEADER.size:
        raise ValueError(f"the saved program is cut short: it has only {len(data)} bytes")
    magic, version, index_size, size = _HEADER.unpack_from(data)
    if magic != MAGIC:
        raise ValueError("the saved program is damaged: was it copied as text?")
    if version > VERSION:
        raise ValueError(
            f"the saved program has format version {version}, and this dynacuda reads up to {VERSION}: "
            "it needs a newer dynacuda, or it is damaged"
        )
    if len(data) != size:
        fault = "cut short or damaged" if len(data) < size else "damaged"
        raise ValueError(f"the saved program is {fault}: it has {len(data)} bytes, and should have {size}")
    body = memoryview(data)[:-_DIGEST_SIZE]
    if hashlib.sha256(body).digest() != data[-_DIGEST_SIZE:]:
        raise ValueError("the saved program is damaged: its checksum does not match")
    code_at = _HEADER.size + index_size
    try:
        index = json.loads(data[_HEADER.size : code_at])
        reader = _Reader(index["types"], body[code_at:])
        return combine([reader.target(target) for target in index["targets"]])
    except unless_interrupt(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("the saved program is damaged: its index is not valid") from None


class _Writer:
    def __init__(self) -> None:
        self.code = bytearray()
        self.types: dict[str, int] = {}
        """The place of each type in the table, by its JSON."""
        self._places: dict[int, int] = {}

    def target(self, binary: Binary) -> dict[str, Any]:
        forms = {}
        for form in _FORMS:
            if (code := getattr(binary, form)) is not None:
                data = code.encode() if form == "ptx" else code
                forms[form] = len(self.code), len(data)
                self.code += data
        return {
            "arch": binary.arch,
            "producer": binary.producer,
            "log": binary.log,
            "code": forms,
            "kernels": {name: self._kernel(entry) for name, entry in binary.kernels.items()},
            "variables": dict(binary.globals),
            "exports": binary.exports,
            "loadable": binary.is_loadable,
            "opaque": binary.is_opaque,
        }

    def _kernel(self, entry: Entry) -> dict[str, Any]:
        if entry.signature is None:
            return {"symbol": entry.symbol}
        parameters = [(each.name, self._type(each.type)) for each in entry.signature.parameters]
        return {"symbol": entry.symbol, "name": entry.signature.name, "parameters": parameters}

    def _type(self, ctype: CType) -> int:
        if id(ctype) not in self._places:
            described: dict[str, object] = {
                "spelling": ctype.spelling,
                "kind": ctype.kind,
                "size": ctype.size,
                "alignment": ctype.alignment,
                "dtype": ctype.dtype,
                "lanes": ctype.lanes,
                "const": ctype.is_const,
                "inferred": ctype.is_inferred,
            }
            if ctype.target is not None:
                described["target"] = self._type(ctype.target)
            if ctype.fields is not None:
                described["fields"] = [
                    (each.name, self._type(each.type), each.offset, each.shape, each.bits)
                    for each in ctype.fields
                ]
            self._places[id(ctype)] = self.types.setdefault(json.dumps(described), len(self.types))
        return self._places[id(ctype)]


class _Reader:
    """A checksum shows only that nothing changed after writing, so the index is checked too."""

    def __init__(self, types: list[Any], code: memoryview) -> None:
        self._code = code
        self._taken = 0
        self._types: list[CType] = []
        self._costs: list[tuple[int, int]] = []
        """The depth of each type and the number of its parts, which a short table could make huge."""
        for described in types:
            self._add_type(described)

    def target(self, described: dict[str, Any]) -> Binary:
        code = {form: self._take(*span) for form, span in described["code"].items() if form in _FORMS}
        _require(bool(code) and (not described["loadable"] or code.keys() != {"ltoir"}))
        return Binary(
            _typed(described["producer"], str),
            _optional_text(described["arch"]),
            cubin=code.get("cubin"),
            ptx=code["ptx"].decode() if "ptx" in code else None,
            ltoir=code.get("ltoir"),
            fatbin=code.get("fatbin"),
            log=_typed(described["log"], str),
            is_loadable=_typed(described["loadable"], bool),
            kernels={name: self._kernel(kernel) for name, kernel in described["kernels"].items()},
            globals={name: _typed(symbol, str) for name, symbol in described["variables"].items()},
            exports=tuple(_typed(symbol, str) for symbol in described["exports"]),
            is_opaque=_typed(described["opaque"], bool),
        )

    def _take(self, offset: int, size: int) -> bytes:
        _require(self._taken <= offset < offset + size <= len(self._code))
        self._taken = offset + size
        return bytes(self._code[offset : self._taken])

    def _kernel(self, described: dict[str, Any]) -> Entry:
        symbol = _typed(described["symbol"], str)
        if "parameters" not in described:
            return Entry(symbol, None)
        parameters = tuple(
            Parameter(_optional_text(name), self._types[_count(place)])
            for name, place in described["parameters"]
        )
        _require(all(each.type.size <= MAX_PARAMETER_BYTES for each in parameters))
        return Entry(symbol, Signature(_typed(described["name"], str), parameters))

    def _add_type(self, described: dict[str, Any]) -> None:
        size, alignment, kind = _count(described["size"]), _count(described["alignment"]), described["kind"]
        _require(kind in _KINDS and alignment > 0 and ("target" in described) == (kind == "pointer"))
        _require(kind not in ("scalar", "vector") or described["dtype"] is not None)
        _require(kind != "pointer" or size == 8)
        inner = [place for _, place, *_ in described.get("fields", ())]
        inner += [described["target"]] if "target" in described else []
        costs = [self._costs[_count(place)] for place in inner]
        depth, parts = 1 + max((cost[0] for cost in costs), default=0), 1 + sum(cost[1] for cost in costs)
        _require(depth <= 2 * MAX_DEPTH and parts <= 2 * MAX_PARTS)
        fields = tuple(self._field(*each) for each in described["fields"]) if "fields" in described else None
        _require(all(each.offset + each.size <= size for each in fields or ()))
        self._costs.append((depth, parts))
        self._types.append(
            CType(
                _typed(described["spelling"], str),
                kind,
                size,
                alignment,
                _optional_text(described["dtype"]),
                _count(described["lanes"]),
                _typed(described["const"], bool),
                self._types[described["target"]] if "target" in described else None,
                fields,
                _typed(described["inferred"], bool),
            )
        )

    def _field(self, name: str, place: int, offset: int, shape: list[int], bits: list[int] | None) -> Field:
        _require(len(shape) <= MAX_DEPTH)
        span = None if bits is None else (_count(bits[0]), _count(bits[1]))
        return Field(_typed(name, str), self._types[place], _count(offset), tuple(map(_count, shape)), span)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _typed(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError
    return value


def _optional_text(value: object) -> str | None:
    return None if value is None else _typed(value, str)


def _count(value: object) -> int:
    number = _typed(value, int)
    _require(0 <= number < 1 << 63)
    return number
