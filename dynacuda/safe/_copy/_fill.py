"""Fills: by the driver's memset if the bytes allow, else by a kernel, else as a copy of one element."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ...sys import driver
from .._allocation._allocator import allocate
from .._allocation._layout import Layout
from .._allocation._span import Span
from .._core._context_state import ContextState
from .._core._stream_owner import StreamOwner
from .._core._work import enqueue
from ._contiguous import upload
from ._host_data import as_element
from ._on_device import copy
from ._ptx import Call, builtin_call, enqueue_call
from ._strided import MAX_PERIOD, Plan, plan_fill, rows, widest_word
from ._with_host import write_host

_IMMUTABLE = (int, float, complex, np.number, np.bool_)
_MAX_RECENT = 256
Repeat = Callable[[int, Any], object]
"""Fills again, given the stream and a value, under the queue's lock. It returns true if it did not."""
recent: dict[tuple[object, Layout, int, object], Repeat] = {}
"""By the queue's key, the layout, the address, and the value's `id` or, for any such number, its type.

Equality would not do for the value, since -0.0 equals 0.0.
"""
_CODES = {np.dtype(code): code for code in "bBhHiIqQefd"}
_KINDS: dict[type, str] = {int: "iuf", float: "f"}
"""The kinds of dtype for which `struct` converts such a number as NumPy does, or else raises."""


def zero(target: Span, owner: StreamOwner) -> None:
    """Set every byte of a contiguous span."""
    if nbytes := target.layout.nbytes:
        enqueue(owner.queue, (), (target.memory,), driver.checked.cuMemsetD8Async, target.ptr, 0, nbytes)


def fill(target: Span, value: Any, owner: StreamOwner) -> None:
    (memory, ptr, layout), queue = target, owner.queue
    element = as_element(value, layout.dtype)
    if not layout.size:
        return
    data = element.tobytes()
    call = None
    if not layout.hides_fields:
        call = _memset(ptr, layout, data) or _launch(queue.context, ptr, layout, data)
    if call is not None:
        enqueue_call(queue, (), (memory,), call)
        if isinstance(value, _IMMUTABLE):
            if len(recent) >= _MAX_RECENT:
                recent.clear()
            recent[queue.key, layout, ptr, id(value)] = _same(call, value)
            if layout.dtype in _CODES and layout.dtype.kind in _KINDS.get(type(value), ""):
                key = queue.key, layout, ptr, type(value)
                recent[key] = _alike(call, queue.context, ptr, layout, data) if key in recent else _not_yet
    elif layout.size == 1:
        write_host(target, element.reshape(layout.shape), owner)
    else:
        seed = allocate(owner, Layout((), layout.dtype), outside=True)
        upload(seed, element, queue)
        copy(target, seed._replace(layout=seed.layout.broadcast(layout.shape)), owner)


def _same(call: Call, value: object) -> Repeat:
    send, after = functools.partial(call[0]._raw, *call[1]), call[2]

    def repeat(stream: int, _: object, kept: object = (call, value)) -> object:
        return send(stream, *after)

    return repeat


def _not_yet(stream: int, value: object) -> bool:
    """Most arrays are filled once, and should not pay for `_alike`."""
    return True


def _alike(call: Call, context: ContextState, ptr: int, layout: Layout, element: bytes) -> Repeat:
    """The same call for each other number to which `fill` would give it."""
    pack, size, raw = struct.Struct("<" + _CODES[layout.dtype]).pack, len(element), call[0]._raw
    if call[3] is None:
        count: Any = call[1][2]
        width = layout.nbytes // count

        def memset(stream: int, value: Any) -> object:
            data = pack(value) * width
            unit = data[:width]
            return unit * size != data or raw(ptr, int.from_bytes(unit, "little"), count, stream)

        return memset
    twin, plan = _launch(context, ptr, layout, element), _plan(layout, ptr % 16)  # With words of its own.
    assert twin and plan
    (_, before, after, words), word = twin, plan[1]
    place, send = memoryview(driver._ffi.buffer(words))[8 : 8 + word], functools.partial(raw, *before)

    def launch(stream: int, value: Any) -> object:
        data = pack(value)
        if word < size or (layout.is_contiguous and data[:4] == data[4:]):
            return True
        place[:] = data * (word // size)
        return send(stream, *after)

    return launch


def _memset(ptr: int, layout: Layout, element: bytes) -> Call | None:
    if layout.is_contiguous:
        for width in (4, 2, 1):
            unit = (element * width)[:width]
            if (ptr | layout.nbytes) % width == 0 and unit * len(element) == element * width:
                memset = getattr(driver.checked, f"cuMemsetD{8 * width}Async")
                return memset, (ptr, int.from_bytes(unit, "little"), layout.nbytes // width), (), None
    return None


def _launch(context: ContextState, ptr: int, layout: Layout, element: bytes) -> Call | None:
    if (found := _plan(layout, ptr % 16)) is None:
        return None
    plan, word, period = found
    data, width = element * word, min(word, 8)
    values = [int.from_bytes(data[at : at + width], "little") for at in range(0, period * word, width)]
    return builtin_call(context, plan.kernel, plan.grid, plan.block, [ptr, *values, *plan.arguments])


@functools.lru_cache(_MAX_RECENT)
def _plan(layout: Layout, misalignment: int) -> tuple[Plan, int, int] | None:
    """Also the size of a word, and after how many words the values repeat."""
    row, axes = rows(layout.dtype.itemsize, layout.shape, layout.strides)
    word = widest_word(row, axes, misalignment)
    period = math.lcm(word, layout.dtype.itemsize) // word
    if period > MAX_PERIOD or layout.size == 1:  # A copy of one element also works on the test driver.
        return None
    return plan_fill(row, axes, word, period), word, period
