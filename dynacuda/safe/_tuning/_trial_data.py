"""The arrays that trial launches overwrite: keeping their contents, and comparing the results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._signals import unless_interrupt
from .._compiler._signature import Signature
from .._interop._foreign_arrays import as_span
from .._launch._waivers import Waived
from .._objects._array import Array, array_of
from .._objects._device import Device
from .._objects._kernel import Kernel, LaunchOptions
from .._objects._program import program_holding
from .._objects._stream import Stream, stream_for


def leaves_of(value: object) -> Iterator[object]:
    """Every array and number in an argument, those in a struct's fields too."""
    if isinstance(value, Waived):
        yield from leaves_of(value.array)
    elif isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves_of(item)
    else:
        yield value


def arrays_in(value: object) -> Iterator[Array]:
    return (array_of(span) for leaf in leaves_of(value) if (span := as_span(leaf)) is not None)


class Snapshot:
    """Copies of what a launch may write: its arrays, and its program's variables."""

    def __init__(self, kernel: Kernel, values: Sequence[object], options: LaunchOptions) -> None:
        written = [*options.get("writes", ()), *_variables(kernel, values, options)]
        for parameter, value in zip(kernel.signature.parameters, values, strict=False):
            if not (parameter.type.target and parameter.type.target.is_const):
                written.append(value)
        self._copies = [(array, array.copy()) for array in arrays_in(written) if not array.is_readonly]

    def restore(self, stream: Stream | None = None) -> None:
        for array, copy in self._copies:
            array.copy_from(copy, stream=stream)


def has_variables(kernel: Kernel) -> bool:
    return bool(kernel._entry.module.binary.globals)


def device_of(values: Sequence[object], options: LaunchOptions) -> Device:
    return stream_for(*arrays_in(values), stream=options.get("stream")).device


def _variables(kernel: Kernel, values: Sequence[object], options: LaunchOptions) -> Iterator[Array]:
    module = kernel._entry.module
    for name in module.binary.globals:
        try:
            yield program_holding(module).get_global(name, "uint8", device=device_of(values, options))
        except unless_interrupt(KeyError):  # The assembler may drop one that is unused.
            continue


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
