"""Debug mode: giving a launch the table of its arrays, and raising its miss."""

from __future__ import annotations

import functools
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._errors import CudaError
from ..._signals import unless_interrupt
from ...sys import driver
from .._allocation._allocator import allocate
from .._allocation._array_base import ArrayBase
from .._allocation._layout import Layout
from .._allocation._span import Span
from .._bounds._table import HEADER, RANGE, SLOT, Checked, tag_of
from .._core._handle import Handle
from .._core._resource import Resource
from .._core._work import Work
from .._interop._foreign_arrays import required_span
from ._arguments import arrays_in
from ._debug_message import Bounds, explain
from ._debug_reports import Report, new_report
from ._entrypoint import CONFIG_BYTES, Frame

if TYPE_CHECKING:
    from ._launch import Launch

_captured_elsewhere: list[Sequence[Resource]] = []
"""What another library's graphs may use. Nothing tells when those are gone."""


class Guard:
    """The checks of one launch, whose frame it replaces with one that also holds the table."""

    def __init__(
        self, launch: Launch, code: Checked, values: Sequence[object], options: Mapping[str, Any]
    ) -> None:
        entry = launch.entry
        table = code.kernels[entry.symbol]
        self.declared = {
            name: [item if isinstance(item, ArrayBase) else None for item in options.get(name, ())]
            for name in ("reads", "writes")
        }
        declared = [
            _bounds(f"{name}[{position}]", item._span(), name == "writes")
            for name, items in self.declared.items()
            for position, item in enumerate(items)
            if item is not None
        ]
        passed = dict(_passed(launch, values))
        slots = {origin: passed[word] for origin, word in enumerate(table.words, 1) if word in passed}
        arrays = [each for each in (*passed.values(), *declared) if each.itemsize]
        self._explain = functools.partial(explain, entry.signature.name, code, slots, arrays)
        self._kept: list[Resource] = [launch.function.loaded]

        ranges, spilt = _ranges(arrays), 0
        if len(arrays) > table.capacity:
            ranges, spilt = b"", self._upload(launch, ranges)
        data = [HEADER.pack(0, spilt, len(arrays), len(table.words))]
        for origin in range(1, len(table.words) + 1):
            aliases = list(passed.values()) if table.compares_pointers else []
            data.append(_slot(origin, slots.get(origin), declared, aliases))
        packed = launch.frame.buffer
        self._table_at = len(packed)
        launch.frame = Frame([*entry.offsets, entry.offsets[-1] + table.nbytes])
        launch.frame.buffer[:] = b"".join([packed, *data, ranges]).ljust(
            CONFIG_BYTES + entry.offsets[-1] + table.nbytes, b"\0"
        )

    def run(self, launch: Launch) -> None:
        """Launch and wait. Under a capture there is nothing to wait for, and later waits report."""
        queue = launch.queue
        report, resource = new_report(queue, self._explain)
        try:
            report.is_awaited = True
            with Work(queue, [*launch.reads, resource], launch.writes) as stream:
                is_captured = queue.member is not None
                if not is_captured and (is_captured := queue.is_captured_elsewhere()):
                    _captured_elsewhere.append([resource, *self._kept])
                self._point_at(report, launch)
                launch.enqueue(stream)
            if not is_captured:
                try:
                    with Work(queue, (), (), outside=True, wait=True):
                        pass
                except unless_interrupt(CudaError) as fault:
                    if miss := report.take_after_fault():
                        raise fault from miss
                    raise
                if error := report.take():
                    raise error
        finally:
            report.is_awaited = False

    def prepare_node(self, launch: Launch) -> None:
        """Make the launch fit to replace a graph's node."""
        report, resource = new_report(launch.queue, self._explain)
        launch.reads.append(resource)
        self._point_at(report, launch)

    def _point_at(self, report: Report, launch: Launch) -> None:
        struct.pack_into("<Q", launch.frame.buffer, self._table_at, report.address)

    def _upload(self, launch: Launch, ranges: bytes) -> int:
        span = allocate(launch.owner, Layout((len(ranges),), np.dtype("u1")), outside=True)
        with Work(launch.queue, (), (span.memory,), outside=True, wait=True) as stream:
            driver.checked.cuMemcpyHtoDAsync(span.ptr, ranges, len(ranges), stream)
        launch.reads.append(span.memory)
        self._kept.append(span.memory)
        return span.ptr


def guard_for(launch: Launch, values: Sequence[object], options: Mapping[str, Any]) -> Guard | None:
    """`None` if the kernel cannot be checked at all. Says once what stays unchecked."""
    checks, entry = launch.function.loaded.checks, launch.entry
    assert checks is not None
    if entry.symbol not in checks.warned:
        checks.warned.add(entry.symbol)
        name = entry.signature.name
        if checks.code is None:
            warnings.warn(f"debug mode cannot check {name}: {checks.obstacle}", RuntimeWarning, stacklevel=5)
        elif unchecked := checks.code.kernels[entry.symbol].unchecked:
            message = f"debug mode cannot check {name}'s use of {', '.join(unchecked)}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)
    return checks.code and Guard(launch, checks.code, values, options)


def with_own_arrays(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options, with lists in `reads` and `writes` whose arrays tell their bounds and cannot be closed."""
    lists = {
        name: [_own(item) for item in options[name]]
        for name in ("reads", "writes")
        if name in options and not hasattr(options[name], "shape")
    }
    return {**options, **lists}


def _own(item: object) -> object:
    if item is None or (isinstance(item, Handle) and not isinstance(item, ArrayBase)):
        return item
    span = required_span(item)
    array = ArrayBase._wrap(span.memory)
    array._ptr, array._layout = span.ptr, span.layout
    return array


def _passed(launch: Launch, values: Sequence[object]) -> Iterator[tuple[tuple[int, int], Bounds]]:
    """Each pointer among the arguments, by its parameter's position and its offset there."""
    for position, (parameter, value) in enumerate(
        zip(launch.entry.signature.parameters, values, strict=True)
    ):
        for held in arrays_in(parameter.type, value):
            name = (parameter.name or f"argument{position + 1}") + held.path
            yield (position, held.offset), _bounds(name, held.span, held.is_written)


def _bounds(name: str, span: Span | None, is_writable: bool) -> Bounds:
    if span is None:
        return Bounds(name, 0, 0, 0, 0, False)
    ptr, layout = span.ptr, span.layout
    low, high = layout.extent()
    return Bounds(
        name, ptr, ptr + low, ptr + high, layout.dtype.itemsize or 1, is_writable, layout.is_contiguous
    )


def _slot(origin: int, own: Bounds | None, declared: list[Bounds], aliases: list[Bounds]) -> bytes:
    """A pointer may also reach all of a declared array that it points into, or of an alias."""
    if own is None:
        return bytes(SLOT.size)
    reach = [own, *(each for each in declared if each.low <= own.ptr < each.high)]
    reach += [each for each in aliases if each.ptr == own.ptr]
    writable = max((each.high for each in reach if each.is_writable), default=0)
    return SLOT.pack(
        min(each.low for each in reach), max(each.high for each in reach), writable, tag_of(origin)
    )


def _ranges(arrays: list[Bounds]) -> bytes:
    packed, readable, writable = [], 0, 0
    for array in sorted(arrays, key=lambda each: each.low):
        readable, writable = max(readable, array.high), max(writable, array.high * array.is_writable)
        packed.append(RANGE.pack(array.low, readable, writable))
    return b"".join(packed)
