"""Comparing a NumPy dtype or a ctypes class with the C struct or vector that it is given for.

Both sides are flattened into runs of numbers, so names and nesting may differ, as long as each number has the
same type and place. A name that both sides have must also be at the same offset.
"""

from __future__ import annotations

import ctypes
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._allocation._dtypes import DType, alignment_of, as_dtype
from .._compiler._signature import CType

_OPAQUE = "bytes"
"""Agrees with anything: a `V` dtype, a bit-field, or a struct of unknown fields."""
_INTEGER_WORDS = {"const", "volatile", "signed", "unsigned", "char", "short", "int", "long"}


class _Run(NamedTuple):
    """Numbers of one type, side by side. `kinds` are the dtypes that may stand for them, theirs first."""

    path: str
    offset: int
    kinds: tuple[str, ...]
    width: int
    length: int
    is_needed: bool = True

    @property
    def bytes(self) -> slice:
        return slice(self.offset, self.offset + self.width * self.length)

    @property
    def is_bytes(self) -> bool:
        return self.width == 1 and self.length > 1

    @property
    def starts(self) -> slice:
        return slice(self.offset, self.offset + self.width * self.length, self.width)


def check_dtype(expected: CType, dtype: DType) -> None:
    if dtype.type is not np.void and dtype.fields is None:
        raise TypeError(f"expected a structured dtype of {expected.size} bytes, got {dtype}")
    is_known = expected.kind != "tensor_map" and (expected.kind != "struct" or expected.fields is not None)
    advice = (
        "np.dtype(..., align=True) pads as C does" + ", and the C type's .numpy_dtype is exact" * is_known
    )
    if dtype.hasobject:
        raise TypeError(f"the dtype {dtype} holds Python objects")
    _check_size(expected, dtype.itemsize, str(dtype), advice, _dtype_runs(dtype, "", 0) if is_known else ())
    if dtype.fields is None:
        return
    if is_known:
        return _compare(expected, _dtype_runs(dtype, "", 0), "The C type's .numpy_dtype is a dtype that fits")
    alignment = alignment_of(as_dtype(dtype))
    # C may ask for more than NumPy can say: through alignas, or for a field that is a vector.
    is_explained = expected.alignment > 8 or any(
        field[0].shape and field[0].itemsize % expected.alignment == 0 for field in dtype.fields.values()
    )
    if alignment > expected.alignment > 1 or (alignment < expected.alignment and not is_explained):
        raise TypeError(
            f"the C type is aligned to {expected.alignment} bytes, but the fields of {dtype} to {alignment}; "
            f"if the two do match, view the data as 'V{expected.size}'"
        )


def check_ctypes(expected: CType, kind: type[ctypes.Structure | ctypes.Union]) -> None:
    size, alignment = ctypes.sizeof(kind), ctypes.alignment(kind)
    if expected.kind != "struct" or expected.fields is not None:
        advice = "A dict or a tuple is laid out for you"
        _check_size(expected, size, kind.__name__, advice.lower(), _ctypes_runs(kind, "", 0))
        _compare(expected, _ctypes_runs(kind, "", 0), advice)
    elif size != expected.size or alignment != min(expected.alignment, max(alignment, 8)):
        raise TypeError(
            f"the C type has size {expected.size} and alignment {expected.alignment}, "
            f"but {kind.__name__} has {size} and {alignment}"
        )


def _check_size(expected: CType, size: int, name: str, advice: str, runs: Iterable[_Run]) -> None:
    if size != expected.size:
        given = list(runs)
        fault = _first_fault(expected, given, max(size, expected.size)) if given else None
        where = f" ({fault})" if fault else ""
        raise TypeError(f"the C type has {expected.size} bytes, but {name} has {size}{where}; {advice}")


def _compare(expected: CType, runs: Iterable[_Run], advice: str) -> None:
    given = list(runs)
    if fault := _first_fault(expected, given, expected.size):
        if needed := _first_fault(expected, given, expected.size, checks_padding=False):
            raise TypeError(f"{needed}. {advice}")
        warnings.warn(f"{fault}, which is harmless only if that is padding", RuntimeWarning, stacklevel=1)


def _first_fault(expected: CType, given: list[_Run], size: int, *, checks_padding: bool = True) -> str | None:
    wanted = list(_c_runs(expected, "", 0, True))
    offsets = {run.path: run.offset for run in wanted}
    starts: dict[str, Any] = defaultdict(lambda: np.zeros(size, bool))
    users, covered, is_typed = np.zeros(size, np.int32), np.zeros(size, bool), np.zeros(size, bool)
    for run in wanted:
        users[run.bytes] += run.is_needed
        is_filler = run.is_bytes or run.path.rpartition(".")[2].startswith("_")
        is_typed[run.bytes] |= run.is_needed or (checks_padding and not is_filler)
        for kind in run.kinds:
            starts[kind][run.starts] = True
    for run in given:
        (kind,) = run.kinds
        covered[run.bytes] = True
        if kind.startswith("big-endian"):
            return f"the field {run.path!r} is big-endian, and a GPU's byte order is little-endian"
        if (offset := offsets.get(run.path, run.offset)) != run.offset:
            return f"the field {run.path!r} is at offset {run.offset}, but in {expected.spelling} at {offset}"
        if kind == _OPAQUE:
            continue
        # A field that may be left out is checked if it is given, unless either side has it as mere bytes.
        is_free = users[run.bytes] == 0 if run.is_bytes else ~is_typed[run.bytes]
        is_free |= starts[_OPAQUE][run.bytes]
        fits = starts[kind][run.starts] | is_free.reshape(-1, run.width).all(axis=1)
        if not fits.all():
            at = run.offset + run.width * int(fits.argmin())
            other = next(
                each for each in wanted if each.bytes.start < at + run.width and at < each.bytes.stop
            )
            return (
                f"the field {run.path!r} is {kind} at offset {at}, but there {expected.spelling} has "
                f"{other.path!r}, {other.kinds[0]} at offset {other.offset}"
            )
    for run in wanted:
        # Of a union, one member is enough.
        is_shared = (users[run.bytes] > 1).any()
        if run.is_needed and run.length and not (np.any if is_shared else np.all)(covered[run.bytes]):
            return (
                f"the field {run.path!r} of {expected.spelling}, at offset {run.offset}, is missing or short"
            )
    return None


def _c_runs(ctype: CType, path: str, offset: int, is_needed: bool, count: int = 1) -> Iterator[_Run]:
    if ctype.kind == "pointer":
        yield _Run(path, offset, ("uint64", "int64"), 8, count, is_needed)
    elif ctype.kind == "vector" and count == 1:
        width = ctype.size // ctype.lanes
        yield _Run(path, offset, (), 1, 0, False)
        for lane in range(ctype.lanes):
            name = _join(path, "xyzw"[lane])
            yield _Run(name, offset + lane * width, _kinds(ctype, width), width, 1, is_needed)
    elif ctype.kind in ("scalar", "vector"):
        lanes = 2 if (ctype.dtype or "").startswith("complex") else ctype.lanes
        yield _Run(
            path, offset, _kinds(ctype, ctype.size // lanes), ctype.size // lanes, lanes * count, is_needed
        )
    elif ctype.fields is None:
        yield _Run(path, offset, (_OPAQUE,), 1, ctype.size * count, is_needed)
    else:
        for index in range(count):
            prefix = path if count == 1 else f"{path}[{index}]"
            for field in ctype.fields:
                name, at = _join(prefix, field.name), offset + index * ctype.size + field.offset
                needed = is_needed and not field.is_optional
                if field.bits is None:
                    yield from _c_runs(field.type, name, at, needed, math.prod(field.shape))
                else:  # Its name is left out, since ctypes gives a bit-field the offset of its storage.
                    yield _Run(f"{name}:{field.bits[1]}", at, (_OPAQUE,), 1, field.size, needed)


def _kinds(ctype: CType, width: int) -> tuple[str, ...]:
    name = (ctype.dtype or "").replace(f"complex{16 * width}", f"float{8 * width}")
    integers = f"uint{8 * width}", f"int{8 * width}"
    if name not in integers:
        # Neither ctypes nor NumPy alone has every small float, and C code often spells a flag as a byte.
        return (name, *integers) if width <= 2 else (name,)
    words = set(ctype.spelling.split())
    # The sign of a plain `char` or an enumeration is the compiler's choice.
    is_either = ctype.kind == "scalar" and (
        words - {"const", "volatile"} == {"char"} or words - _INTEGER_WORDS
    )
    return (name, *(integers if is_either else ()), *(("text",) if width == 1 else ()))


def _dtype_runs(dtype: DType, path: str, offset: int, count: int = 1) -> Iterator[_Run]:
    if dtype.subdtype is not None:
        yield from _dtype_runs(dtype.base, path, offset, count * math.prod(dtype.shape))
    elif dtype.names is not None and dtype.fields is not None:
        for index in range(count):
            prefix = path if count == 1 else f"{path}[{index}]"
            for name in dtype.names:
                field, at = dtype.fields[name][:2]
                yield from _dtype_runs(field, _join(prefix, name), offset + index * dtype.itemsize + at)
    elif dtype.type is np.void or dtype.kind == "S":
        yield _Run(path, offset, ("text" if dtype.kind == "S" else _OPAQUE,), 1, dtype.itemsize * count)
    else:
        lanes = 2 if dtype.kind == "c" else 1
        width = dtype.itemsize // lanes
        name = {"c": f"float{8 * width}", "m": "int64", "M": "int64"}.get(dtype.kind, dtype.name)
        yield _Run(path, offset, (name if dtype.isnative else f"big-endian {name}",), width, lanes * count)


def _ctypes_runs(kind: Any, path: str, offset: int, count: int = 1) -> Iterator[_Run]:
    if issubclass(kind, ctypes.Array):
        yield from _ctypes_runs(kind._type_, path, offset, count * kind._length_)
    elif issubclass(kind, ctypes.Structure | ctypes.Union):
        members = [(base, each) for base in reversed(kind.__mro__) for each in vars(base).get("_fields_", ())]
        for index in range(count):
            prefix = path if count == 1 else f"{path}[{index}]"
            for base, (name, member, *bits) in members:
                at = offset + index * ctypes.sizeof(kind) + getattr(base, name).offset
                if bits:
                    yield _Run(_join(prefix, name), at, (_OPAQUE,), 1, ctypes.sizeof(member))
                else:
                    yield from _ctypes_runs(member, _join(prefix, name), at)
    elif getattr(kind, "_type_", None) in list("?cbBhHiIlLqQfdg"):
        yield from _dtype_runs(np.dtype(kind), path, offset, count)
    else:  # A pointer of some kind, or a wide character.
        yield from _dtype_runs(np.dtype(f"u{ctypes.sizeof(kind)}"), path, offset, count)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
