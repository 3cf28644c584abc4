"""Host data in any container, seen as a NumPy array without a silent change of its values.

Data with an element type of its own, such as an `array.array`, is copied as that type. Plain numbers, alone
or in lists, take the type of their target if it can hold them. Only floating-point types may round them.
"""

from __future__ import annotations

import cmath
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._signals import unless_interrupt
from .._allocation._dtypes import DType, has_overlapping_fields, is_native
from .._core._frameworks import imported
from .._interop import _dlpack, _torch_tensors
from .._interop._export import host_view

_PLAIN = (int, float, complex, str, bytes, np.number, np.bool_)


def as_host_array(source: Any, dtype: DType | None) -> NDArray[Any]:
    """`source`, for a copy into an array of `dtype`. The caller refuses a result of another dtype."""
    host = _typed_array(source)
    if host is None:
        parts = _typed_parts(source)
        if dtype is None:
            return np.asarray(source)
        for part in parts:
            # An array inside a record, such as `(position, 7)`, gives the numbers of one field.
            if part.dtype != dtype and (dtype.names is None or part.dtype.names is not None):
                _convert_with_warning(part, dtype)
        host = np.asarray(source, dtype)
        _require_held(np.asarray(source, _with_object_fields(dtype)), host)
        return host
    is_strict = hasattr(source, "dtype") or isinstance(source, bytes | bytearray | memoryview)
    if dtype is None or is_strict or host.dtype == dtype:
        return host
    return _convert_with_warning(host, dtype)


def converted(source: Any, dtype: DType | None) -> NDArray[Any]:
    """`source`, converted by NumPy's rules to a `dtype` that was asked for, or else in native byte order."""
    host = _typed_array(source)
    if host is None:
        _typed_parts(source)  # Refuses masked arrays.
        host = np.asarray(source, dtype)
    if dtype is None:
        if is_native(host.dtype):
            return host
        if has_overlapping_fields(host.dtype):
            raise TypeError(
                f"the dtype {host.dtype} is byte-swapped, and its fields overlap; convert it first"
            )
        dtype = host.dtype.newbyteorder("=")
    return host.astype(dtype, copy=False)


def as_element(value: Any, dtype: DType) -> NDArray[Any]:
    """`value` as an array of `dtype` with no dimensions."""
    if value is None or isinstance(value, str):
        raise TypeError(f"cannot fill an array of {dtype} with {value!r}")
    is_number = type(value) in (int, float, bool) or (type(value) is complex and dtype.kind == "c")
    for part in () if is_number else _typed_parts([value]):
        _require_same_field_order(part.dtype, dtype)
    element = np.zeros((), dtype)
    try:
        element[()] = value
    except unless_interrupt(OverflowError):
        raise ValueError(f"{value!r} is out of range for {dtype}") from None
    # The general check would cost more than the rest of a fill.
    if is_number and (cmath.isfinite(element.item()) if dtype.kind in "fc" else element.item() == value):
        return element
    given = np.empty((), _with_object_fields(dtype))
    given[...] = value
    _require_held(given, element)
    return element


def _typed_array(source: Any) -> NDArray[Any] | None:
    """`source` with its own element type, or `None` if it has none."""
    if type(source) is np.ndarray:
        return source
    if type(source) in (list, tuple, int, float):
        return None
    if not isinstance(source, np.ndarray):
        # NumPy's scalars offer DLPack from 2.6 on, but it has no type for a record, a date or a string.
        if hasattr(source, "__dlpack__") and not isinstance(source, np.generic):
            if isinstance(source, getattr(imported("torch"), "Tensor", ())):
                source = _torch_tensors.on_host(source)
            capsule, _, ptr, layout = _dlpack.take(source, None)
            return host_view(capsule, ptr, layout)
        if isinstance(source, bytes):  # Which NumPy would take for one string.
            source = memoryview(source)
        elif not has_element_type(source):
            return None
        source = np.asanyarray(source)
    # Importing numpy.ma is slow, and no masked array exists before it is imported.
    if isinstance(source, getattr(imported("numpy.ma"), "MaskedArray", ())):
        raise TypeError("a copy would lose this array's mask; call filled() first")
    return np.asarray(source)


def has_element_type(source: Any) -> bool:
    """Whether it offers one of NumPy's protocols, or a buffer."""
    if (
        hasattr(source, "__array__")
        or hasattr(source, "__array_interface__")
        or hasattr(source, "__array_struct__")
    ):
        return True
    try:
        memoryview(source).release()
    except unless_interrupt(TypeError):
        return False
    return True


def _typed_parts(source: Any) -> list[NDArray[Any]]:
    """The arrays and NumPy records inside nested lists."""
    parts: list[NDArray[Any]] = []
    level = [source]
    for _ in range(64):  # NumPy refuses deeper lists, and so one that holds itself.
        if not [kind for kind in set(map(type, level)) if not issubclass(kind, _PLAIN)]:
            break
        inner: list[Any] = []
        for item in {id(item): item for item in level}.values():
            if isinstance(item, list | tuple):
                inner += item
            elif isinstance(item, _PLAIN) or (isinstance(item, np.generic) and item.dtype.names is None):
                continue
            elif (part := _typed_array(item)) is not None:
                parts.append(part)
        level = inner
    return parts


def _has_same_values(host: NDArray[Any], converted: NDArray[Any]) -> bool:
    for old, new in _columns(host, converted):
        is_same = (new == old) & (_cast(new, old.dtype) == old)
        if not np.all(is_same | ((new != new) & (old != old))):
            return False
    return True


def _convert_with_warning(host: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Programs rely on conversions that change no value, so those are not refused."""
    _require_same_field_order(host.dtype, dtype)
    refusal = f"cannot copy {host.dtype} into {dtype}; a copy never converts"
    if (host.dtype.names is None) != (dtype.names is None):
        raise TypeError(refusal)
    with np.errstate(all="ignore"):
        result = _cast(host, dtype)
        if not _has_same_values(host, result):
            raise TypeError(refusal)
    warnings.warn(
        f"{host.dtype} data was converted to {dtype}, which is refused when a value would change; "
        "convert it first, with numpy.asarray(data, dtype)",
        RuntimeWarning,
        stacklevel=4,
    )
    return result


def _cast(host: NDArray[Any], dtype: DType) -> NDArray[Any]:
    return (host.real if host.dtype.kind == "c" and dtype.kind != "c" else host).astype(dtype)


def _require_same_field_order(source: DType, target: DType) -> None:
    """NumPy pairs fields by position, whatever their names."""
    if source.names is None or target.names is None:
        return
    for old, new in zip(source.names, target.names, strict=False):
        if old != new and old in target.names:
            raise TypeError(f"cannot copy {source} into {target}: the field {old!r} would become {new!r}")
        _require_same_field_order(source[old].base, target[new].base)


def _columns(old: NDArray[Any], new: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """The innermost fields of two arrays, paired by position."""
    if old.dtype.names is None or new.dtype.names is None:
        return [(old, new)]
    names = zip(old.dtype.names, new.dtype.names, strict=True)
    return [pair for first, second in names for pair in _columns(old[first], new[second])]


def _with_object_fields(dtype: DType) -> DType:
    """A dtype of the same structure, which holds any value unchanged."""
    if dtype.names is None:
        return np.dtype(object)
    return np.dtype(
        [(name, _with_object_fields(dtype[name].base), dtype[name].shape) for name in dtype.names]
    )


def _require_held(given: NDArray[Any], result: NDArray[Any]) -> None:
    """Raise unless `result` holds the Python objects in `given`, but for floating-point rounding."""
    for values, held in _columns(given, result):
        dtype = held.dtype
        if dtype.kind in "mM" or issubclass(dtype.type, np.void):
            continue
        if dtype.kind in "SU":
            is_held = values.astype(dtype.kind) == held
        elif strays := [kind for kind in set(map(type, values.flat)) if issubclass(kind, str | bytes | None)]:
            raise TypeError(f"an array of {dtype} cannot hold a {strays[0].__name__}")
        elif dtype.kind in "biu" or dtype.type.__name__.startswith(("int", "uint")):  # ml_dtypes has int4.
            is_held = values == held.astype(object)
        else:
            exact = values.astype(complex)
            is_held = np.isfinite(held) == np.isfinite(exact)
            if dtype.kind != "c":
                is_held &= exact.imag == 0
        if not is_held.all():
            value = values.flat[np.argmin(is_held)]
            raise ValueError(f"{value!r} is out of range for {dtype}, which cannot hold that value")
