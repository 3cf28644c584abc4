"""The arrays that trial launches overwrite: keeping their contents, and comparing the results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._compiler._signature import Signature
from .._interop._foreign_arrays import as_span
from .._launch._waivers import Waived
from .._objects._array import Array, array_of


def arrays_in(value: object) -> Iterator[Array]:
    """Every GPU array in an argument, those in a struct's fields too."""
    if isinstance(value, Waived):
        yield from arrays_in(value.array)
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(item)
    elif (span := as_span(value)) is not None:
        yield array_of(span)


class Snapshot:
    """Copies of arrays as they were when first seen."""

    def __init__(self) -> None:
        self._copies: dict[object, tuple[Array, Array]] = {}

    def add(self, signature: Signature, values: Sequence[object], declared: Iterable[object]) -> None:
        written = list(declared)
        for parameter, value in zip(signature.parameters, values, strict=False):
            if not (parameter.type.target and parameter.type.target.is_const):
                written.append(value)
        for array in arrays_in(written):
            key = array.ptr, array.shape, array.strides, array.dtype
            if key not in self._copies and not array.is_readonly:
                self.restore()  # It may overlap one that a trial has written.
                self._copies[key] = array, array.copy()

    def restore(self) -> None:
        for array, copy in self._copies.values():
            array.copy_from(copy)


def mismatch(
    signature: Signature, values: Sequence[object], reference: Mapping[str | int, object], tolerance: float
) -> str | None:
    """How a result differs by more than `tolerance` times the largest expected magnitude, if one does."""
    names = [parameter.name for parameter in signature.parameters]
    for which, wanted in reference.items():
        position = names.index(which) if which in names else which
        found = list(arrays_in(values[position])) if position in range(len(names)) else []  # type: ignore[index]
        if len(found) != 1:
            raise ValueError(f"the reference {which!r} names no array among the parameters of {signature}")
        actual, expected = found[0].to_numpy(), _on_host(wanted)
        if actual.shape != expected.shape:
            raise ValueError(f"the reference {which!r} has the shape {expected.shape}, not {actual.shape}")
        if actual.dtype.kind in "biuS" or actual.dtype.names:
            is_wrong = actual != expected
        else:
            actual, expected = (
                array.astype(np.complex128 if "c" in actual.dtype.kind else float)
                for array in (actual, expected)
            )
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            is_wrong = ~np.isclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
        if is_wrong.any():
            at = tuple(np.argwhere(is_wrong)[0].tolist())
            return f"wrong result: {which}{list(at)} is {actual[at]}, not {expected[at]}"
    return None


def _on_host(value: object) -> NDArray[Any]:
    span = as_span(value)
    return np.asarray(value) if span is None else array_of(span).to_numpy()
