"""Queueing operations. NCCL sees those of a group only at its end, so a failed block leaves no trace."""

from __future__ import annotations

import threading
from _thread import LockType
from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse
from operator import attrgetter

import numpy as np

from ..._errors import Error
from ...sys import nccl
from .._allocation._allocator import allocate
from .._allocation._span import Span
from .._copy._on_device import as_scratch, copy, dense_copy
from .._core._interrupts import Outcome, Steps, UserScope
from .._core._process import process
from .._core._queue import Queue
from .._core._release import Release
from .._core._resource import Foreign, Resource
from .._core._stream_owner import StreamOwner
from .._core._work import JointWork, Work
from .._interop._export import host_view
from .._objects._stream import stream_of
from . import _calls as calls
from ._watchdog import Watchdog


class Link(Resource):
    """An `ncclComm_t`. As something that is written, it keeps its operations in order across streams."""

    __slots__ = ("watchdog",)

    def __init__(self, watchdog: Watchdog) -> None:
        super().__init__(Release(watchdog.context, watchdog.release, watchdog.handle))
        self.watchdog = watchdog


class _Guard(Foreign):
    """Read by captured operations, so that a graph refuses to launch once their communicator has failed."""

    __slots__ = ("watchdog",)

    def __init__(self, watchdog: Watchdog) -> None:
        self.usage, self.watchdog = watchdog.context.nowhere, watchdog

    def detour(self, queue: Queue) -> None:
        self.watchdog.require_sound()


@dataclass(slots=True)
class Operation:
    link: Link
    owner: StreamOwner
    function: str
    source: Span | None
    target: Span | None
    arguments: tuple[int, ...]
    """Those between the buffers and the communicator."""
    in_place: int = 0
    """The distance from `source` to `target` at which NCCL lets them overlap."""


class _Open(threading.local):
    operations: list[Operation] | None = None


_open = _Open()
_leaked: list[object] = []


def group() -> UserScope[None]:
    """`with nccl.group():` runs this thread's operations in the block together, at its end.

    Until then no result has its value. None may write what another uses. An exception drops them all.
    """
    return UserScope(_group)


def _group(outcome: Outcome) -> Steps[None]:
    outer = _open.operations
    operations: list[Operation] = []
    try:
        _open.operations = operations
        yield
    finally:
        _open.operations = outer
    if not outcome.has_raised:
        submit(operations)


def submit(operations: list[Operation]) -> None:
    if _open.operations is not None:
        _open.operations += operations
        return
    if len(operations) > 1:
        _require_independent(operations)
    _require_matched(operations)
    # NCCL ties all streams of one communicator's operations together anyway, so the first does the work.
    leads: dict[Link, StreamOwner] = {}
    for operation in operations:
        leads.setdefault(operation.link, operation.owner)
    ties = {(leads[op.link], op.owner): None for op in operations if leads[op.link] is not op.owner}
    for lead, other in ties:
        stream_of(lead).wait(stream_of(other))
    deliveries = [_make_dense(operation, leads[operation.link]) for operation in operations]
    if operations:
        _enqueue(operations, leads)
    for deliver in filter(None, deliveries):
        deliver()
    for lead, other in ties:
        stream_of(other).wait(stream_of(lead))


def _make_dense(operation: Operation, owner: StreamOwner) -> Callable[[], None] | None:
    """Swap in buffers that NCCL can use. The result copies the outcome to where it was asked for."""
    source, target = operation.source, operation.target
    if source and (
        not source.layout.is_contiguous
        or (target and target.ptr - source.ptr != operation.in_place and target.overlaps(source))
    ):
        operation.source = as_scratch(dense_copy(source, owner))
    if target is None or (target.layout.is_contiguous and not target.layout.hides_fields):
        return None
    operation.target = dense = as_scratch(allocate(owner, target.layout.dense()))
    return lambda: copy(target, dense, owner)


def _enqueue(operations: list[Operation], leads: dict[Link, StreamOwner]) -> None:
    uses: dict[Queue, tuple[list[Resource], list[Resource]]] = {}
    for link, owner in leads.items():
        reads, writes = uses.setdefault(owner.queue, ([], []))
        writes.append(link)
        if process.captures:
            reads.append(_Guard(link.watchdog))
    for operation in operations:
        reads, writes = uses[leads[operation.link].queue]
        reads += [operation.source.memory] if operation.source else []
        writes += [operation.target.memory] if operation.target else []
    works = [Work(queue, *used) for queue, used in uses.items()]
    with JointWork(works) as handles:
        by_queue = dict(zip(uses, handles, strict=True))
        streams = {link.watchdog: by_queue[owner.queue] for link, owner in leads.items()}
        # Not under the watchdogs' locks: these calls block when a stuck stream is full.
        try:
            for watchdog, stream in streams.items():
                watchdog.was_captured |= works[0].queue.member is not None
                watchdog.note_start(stream)
            _call_or_abort(operations, streams)
        finally:
            for watchdog, stream in streams.items():
                watchdog.note_end(stream)


def _call_or_abort(operations: list[Operation], streams: dict[Watchdog, int]) -> None:
    watchdogs = sorted(streams, key=attrgetter("serial"))

    def require_sound() -> None:
        for watchdog in watchdogs:
            watchdog.require_sound()

    held: list[LockType] = []
    unlock = map(LockType.release, held)
    try:
        held += filter(LockType.acquire, [watchdog.lock for watchdog in watchdogs])
        require_sound()
        try:
            with calls.grouped():
                for operation in operations:
                    _call(operation, streams[operation.link.watchdog])
            timeout = min(watchdog.timeout for watchdog in watchdogs)
            handles = [watchdog.handle for watchdog in watchdogs]
            calls.settle(handles, timeout, "starting an operation", require_sound)
        except BaseException as error:
            handles = [watchdog.handle for watchdog in filterfalse(attrgetter("is_gone"), watchdogs)]
            for watchdog in watchdogs:
                watchdog.condemn(error if isinstance(error, Error) else f"{error!r} interrupted a call")
                watchdog.is_gone = watchdog.is_reported = True
            if not calls.abort(handles, watchdogs[0].context):
                _leaked.append(operations)  # NCCL's threads might still start a kernel on these arrays.
            raise
    finally:
        _ = [*unlock]


def _call(operation: Operation, stream: int) -> None:
    name = operation.function
    source, target = (span.ptr if span else 0 for span in (operation.source, operation.target))
    if name in ("ncclSend", "ncclRecv"):
        buffers = [source or target]
    elif name == "ncclBroadcast":  # In place, the root's array is only read.
        buffers = [source or target] * 2
    else:
        buffers = [source, target]
    pointers = [nccl.cast("void *", address) for address in buffers]
    calls.check(getattr(nccl, name)(*pointers, *operation.arguments, operation.link.handle, stream), name)


def _require_independent(operations: list[Operation]) -> None:
    extents = [
        (span.ptr + low, span.ptr + high, index, is_write, span)
        for index, operation in enumerate(operations)
        for span, is_write in ((operation.source, False), (operation.target, True))
        if span
        for low, high in [span.layout.extent()]
    ]
    # A sweep by address. Reads are kept apart, because any number of them may overlap.
    active: dict[bool, list[tuple[int, int, Span]]] = {False: [], True: []}
    for low, high, index, is_write, span in sorted(extents, key=lambda extent: extent[0]):
        for kind in (True, False) if is_write else (True,):
            active[kind] = [entry for entry in active[kind] if entry[0] > low]
            for _, other_index, other in active[kind]:
                if other_index != index and np.shares_memory(host_view(*span), host_view(*other)):
                    first, second = sorted((index + 1, other_index + 1))
                    raise ValueError(
                        f"operations {first} and {second} of this group run at the same time, but one writes "
                        "memory that the other uses; give it another array, or use two groups"
                    )
        active[is_write].append((high, index, span))


def _require_matched(operations: list[Operation]) -> None:
    sizes: dict[str, dict[Link, list[int]]] = {"ncclSend": {}, "ncclRecv": {}}
    for op in operations:
        if op.function in sizes and op.arguments[-1] == op.link.watchdog.rank:
            sizes[op.function].setdefault(op.link, []).append(op.arguments[0])
    if sizes["ncclSend"] != sizes["ncclRecv"]:
        raise ValueError("a rank's send to itself needs a receive of the same size, in the same nccl.group()")
