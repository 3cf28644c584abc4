"""The arrays that trial launches overwrite, and keeping their contents."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._signals import unless_interrupt
from .._core._handle import Handle
from .._interop._foreign_arrays import foreign_span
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
    """All that a launch takes for an array."""
    for leaf in leaves_of(value):
        if span := leaf._span() if isinstance(leaf, Array) else foreign_span(leaf):
            yield array_of(span)


class Snapshot:
    """Copies of what a launch may write: its arrays, and its program's variables."""

    def __init__(self, kernel: Kernel, values: Sequence[object], options: LaunchOptions) -> None:
        written = [*options.get("writes", ()), *_variables(kernel, values, options)]
        for parameter, value in zip(kernel.signature.parameters, values, strict=False):
            if not (parameter.type.target and parameter.type.target.is_const):
                written.append(value)
        # A surface, a CUDA array and a tensor map, which are on higher floors, each tell their own.
        leaves: list[Any] = list(leaves_of(written))
        leaves = [leaf._written() if _tells_what_is_written(leaf) else leaf for leaf in leaves]
        self._copies: list[tuple[Any, Array]] = [
            *[(array, array.copy()) for array in arrays_in(leaves) if not array.is_readonly],
            *[(texels, texels.to_array()) for texels in leaves if _tells_what_is_written(texels)],
        ]

    def restore(self, stream: Stream | None = None) -> None:
        for array, copy in self._copies:
            array.copy_from(copy, stream=stream)


def _tells_what_is_written(value: object) -> bool:
    return isinstance(value, Handle) and hasattr(value, "_written")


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
