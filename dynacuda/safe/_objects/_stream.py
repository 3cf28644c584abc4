"""Streams: where memory is allocated and work is queued."""

from __future__ import annotations

import operator
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from math import gcd
from sys import getrefcount
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import ref

import numpy as np
from numpy.typing import DTypeLike

from ...sys import OUT, driver
from .. import _objects
from .._allocation._allocator import PooledMemory, allocate, size_class
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout, ShapeLike, as_shape
from .._copy import _host_data
from .._copy._fast_path import try_zero
from .._copy._fill import zero
from .._copy._on_device import dense_copy
from .._core._callback import add_callback
from .._core._context_state import context_of
from .._core._foreign_events import require_free_to_wait, wait_for_foreign_event
from .._core._free_lists import UNSHARED, Block
from .._core._handle import Handle
from .._core._interrupts import UserScope, is_interrupt
from .._core._process import process
from .._core._queue import PER_THREAD
from .._core._recorded_event import RecordedEvent, is_ready
from .._core._release import dropped, waiting
from .._core._stream_fast_paths import try_follow, try_record, try_synchronize
from .._core._stream_owner import StreamOwner
from .._core._waits import after_waiting
from .._core._work import Work, is_captured_elsewhere, try_enqueue
from .._interop import _foreign_streams
from .._interop._foreign_arrays import as_span
from .._interop._stream_choice import StreamLike, as_owner, choose_owner, foreign_event, stream_device
from .._launch._reads_writes import declared_resources
from ._array import Array, array_of, asarray
from ._event import Event

if TYPE_CHECKING:
    from ._context import Context
    from ._device import Device

T = TypeVar("T")
_new = object.__new__
_ABSENT = object()
_MAX_REMEMBERED_SHAPES = 4096


class Stream(Handle):
    """An ordered queue of GPU work, made by `Device.create_stream`. It is safe to share among threads."""

    __slots__ = ("_is_borrowed",)
    _resource: StreamOwner | None
    _is_borrowed: bool

    def __init__(self) -> None:
        raise TypeError("a Stream is made by device.create_stream()")

    @staticmethod
    def from_foreign(stream: StreamLike) -> Stream:
        """Use another library's stream, which is kept alive."""
        return _new_stream(as_owner(stream))

    @staticmethod
    def unsafe_from_handle(handle: int, context: Device | Context, *, owned: bool = False) -> Stream:
        """Use a `CUstream` of that device or context, and with `owned`, destroy it in the end.

        A borrowed stream must stay valid until `close()`, after which its arrays carry on without it.
        """
        handle, state = operator.index(handle), context_of(context)
        if handle <= PER_THREAD:
            if owned:
                raise ValueError("a default stream cannot be owned")
            return _new_stream(_foreign_streams.remember(state, handle))
        if stream_device(handle) != state.ordinal:
            raise ValueError(f"this stream is not on device {state.ordinal}")
        with state.lock:
            owner = _foreign_streams.adopt(state, handle)
            if owned and not owner.queue.is_foreign:
                raise ValueError("this stream already has an owner")
            stream = _new_stream(owner)
            if owned:
                owner.take_over()
            elif owner.queue.is_foreign:
                stream._is_borrowed, owner.queue.lender = True, None  # The caller vouches for the handle.
                owner.borrowers += 1
        return stream

    def unsafe_detach(self) -> int:
        """Close this object and return the `CUstream` for the caller to destroy. Its arrays carry on."""
        owner = self._live()
        if owner.queue.is_foreign or owner.queue.mirror:
            raise ValueError("only a stream that dynacuda owns can be given up")
        handle = owner.move_out()
        self.close()
        return handle

    @property
    def handle(self) -> int:
        """The `CUstream`. Work queued on it directly lies outside the safety promise."""
        owner = self._live()
        queue, member = owner.queue, owner.queue.member
        queue.expose()
        return (member and member.handle) or (PER_THREAD if queue.mirror else owner.handle)

    @property
    def device(self) -> Device:
        """The device that runs the work."""
        return _objects.Device(self._live().queue.context.ordinal)

    @property
    def priority(self) -> int:
        """Lower numbers run first."""
        owner = self._live()
        with owner.queue.locked() as handle:
            return int(driver.checked.cuStreamGetPriority(handle, OUT))

    @property
    def is_capturing(self) -> bool:
        """Whether work goes into a graph rather than running."""
        return self._live().queue.member is not None

    @property
    def is_done(self) -> bool:
        """Whether all queued work has finished."""
        owner = self._live()
        with Work(owner.queue, (), (), on_host="asking whether work is done") as stream:
            owner.queue.require_no_foreign_capture("asking whether work is done")
            is_done = is_ready(driver.cuStreamQuery(stream), "cuStreamQuery")
        process.require_results()
        return is_done

    def empty(self, shape: ShapeLike, dtype: DTypeLike) -> Array:
        """A new array, with whatever its memory held before."""
        # The fast path is `reuse` and `array_of` written out: the calls would triple its cost.
        try:
            owner: Any = self._resource
            if type(shape) is int or gcd(*shape) >= 0:  # type: ignore[misc]  # 2.0 equals 2, but is no length.
                try:
                    layout, popping = owner.shortcuts[dtype][shape]
                except KeyError as error:
                    if is_interrupt(error):
                        raise
                    layout, popping = _learn_shape(owner, owner.shortcuts[dtype], shape)
                memory = PooledMemory()
                array = Array()
                try:
                    for block in popping:
                        memory.__del__ = block.give_back
                        if getrefcount(block.token) != UNSHARED:
                            block.leave_free_list()
                            break
                        memory.token = block.token
                        memory.usage = block
                        memory.owner = owner
                        array._resource = memory
                        array._ptr = memory.handle = block.address
                        array._layout = layout
                        return array
                except IndexError as error:
                    if is_interrupt(error):
                        raise
                return array_of(allocate(owner, layout))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            if is_interrupt(error):
                raise
        return self._empty(shape, dtype)

    def _empty(self, shape: ShapeLike, dtype: DTypeLike) -> Array:
        owner = self._live()
        span = allocate(owner, Layout(as_shape(shape), as_dtype(dtype)))
        queue, layout = owner.queue, span.layout
        # Dtypes that compare equal can differ in their flags and metadata.
        is_plain = isinstance(dtype, str | type | np.dtype) and layout.dtype.metadata is None
        if is_plain and queue.member is None and not queue.is_foreign:
            owner.shortcuts.setdefault(dtype, {None: layout.dtype})
        return array_of(span)

    def zeros(self, shape: ShapeLike, dtype: DTypeLike) -> Array:
        """A new array of zero bytes."""
        array = self.empty(shape, dtype)
        if not try_zero(array):
            zero(array._span(), self._live())
        return array

    def to_device(self, source: object, dtype: DTypeLike | None = None) -> Array:
        """A new array with a copy of a host or GPU array. `dtype` converts host data first."""
        wanted = None if dtype is None else as_dtype(dtype)
        span = as_span(source)
        if span is not None:
            if wanted is not None and wanted != span.layout.dtype:
                raise TypeError(f"cannot copy {span.layout.dtype} into {wanted}; a GPU copy never converts")
            return array_of(dense_copy(span, self._live(), wait=span.memory.kind == "pinned"))
        host = _host_data.converted(source, wanted)
        array = self.empty(host.shape, host.dtype)
        array.copy_from(host, stream=self)
        return array

    def record(self, *, timing: bool = False) -> Event:
        """An event that follows the work queued so far."""
        owner = self._resource or self._live()
        queue = owner.queue
        if recorded := try_record(queue, timing):
            event = _new(Event)
            event._resource, event._has_timing, event._capture = recorded, timing, None
            return event
        with Work(queue, (), (), on_host="recording a timing event" if timing else None) as stream:
            capture = queue.member.capture if queue.member else None
            if capture is not None:
                capture.require_outside_blocks("recording an event")
            event = Event._wrap(recorded := RecordedEvent(queue.context, stream, timing=timing))
            recorded.is_captured = capture is None and is_captured_elsewhere(queue)
            if capture is None and not recorded.is_captured:
                (queue.timing_events if timing else queue.events).append(recorded)
            event._has_timing, event._capture = timing, capture
        return event

    def wait(self, other: Event | StreamLike) -> None:
        """Make later work wait for an event, or for what another stream has queued. The host does not wait.

        Either may be PyTorch's or CuPy's. Waiting for a stream or an event of a capture joins this
        stream to that capture.
        """
        owner = self._resource or self._live()
        if type(other) is Stream and (leader := other._resource) and try_follow(owner.queue, leader.queue):
            return
        if not isinstance(other, Handle) and (handle := foreign_event(other)) is not None:
            if handle:  # PyTorch makes its event when that is first recorded.
                wait_for_foreign_event(owner, handle)
            return
        event = other if isinstance(other, Event) else stream_of(as_owner(other)).record()
        recorded = event._live()
        if event._capture is not None:
            event._capture.join(owner, recorded.handle)
            return
        if recorded.is_captured:
            owner.queue.expose()
            wait_for_foreign_event(owner, recorded.handle)
            return
        require_free_to_wait(owner.queue)
        if not try_enqueue(owner.queue, (), (), lambda on: driver.cuStreamWaitEvent(on, recorded.handle, 0)):
            with Work(owner.queue, (), (), outside=True) as stream:
                driver.checked.cuStreamWaitEvent(stream, recorded.handle, 0)

    def fork(self) -> Stream:
        """A new stream that starts after the work queued so far. `wait` joins it again."""
        branch = stream_of(self._live().queue.context.new_owner(self.priority))
        branch.wait(self)
        return branch

    def synchronize(self) -> None:
        """Wait until the queued work has finished. A kernel's fault is raised here."""
        owner = self._resource or self._live()  # Keeps the stream, should another thread close it meanwhile.
        if not try_synchronize(owner.queue):
            with Work(owner.queue, (), (), on_host="waiting for the stream", wait=True):
                pass
        elif dropped or waiting or process.failures:
            after_waiting()

    def __await__(self) -> Generator[object, None, None]:
        """`await stream` waits for the work queued so far, while asyncio's loop goes on."""
        return self.record().__await__()

    def add_callback(
        self, function: Callable[[], object], *, reads: Iterable[object] = (), writes: Iterable[object] = ()
    ) -> None:
        """Call `function()` on one of the driver's threads, in stream order. It must not use CUDA.

        `reads` and `writes` list the pinned arrays whose NumPy views it uses. An exception is printed.
        """
        if not callable(function):
            raise TypeError(f"a callback must be callable, unlike this {type(function).__name__}")
        owner = self._live()
        add_callback(owner.queue, function, *declared_resources(reads, writes, owner))

    def capture(self) -> AbstractContextManager[_objects.Graph]:
        """`with stream.capture() as graph:` records the block's work, instead of running it."""
        return UserScope(partial(_objects.capture, self._live()))

    def capture_if(self, condition: object) -> AbstractContextManager[None]:
        """In a capture, a block that runs only if the one integer or bool in `condition` is not zero."""
        return UserScope(partial(_objects.conditional, self._live(), asarray(condition)._span(), False))

    def capture_while(self, condition: object) -> AbstractContextManager[None]:
        """In a capture, a block that repeats while the one integer or bool in `condition` is not zero."""
        return UserScope(partial(_objects.conditional, self._live(), asarray(condition)._span(), True))

    def enqueue(
        self, *, reads: Iterable[object] = (), writes: Iterable[object] = ()
    ) -> AbstractContextManager[int]:
        """`with stream.enqueue(reads=..., writes=...) as handle:` is the place for C calls that queue work.

        List every array and `Handle` that the work uses; `None` is skipped. Inside, the context is
        current, the `CUstream` `handle` waits for conflicting uses, and other threads are kept out.
        The block must not start other dynacuda work.
        """
        owner = self._live()
        return Work(owner.queue, *declared_resources(reads, writes, owner), keep=owner)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """The stream's value for `key`, such as a library's handle. `make()` runs in its context."""
        owner = self._live()
        return _cached(owner, owner.user_cache, key, make)

    def _cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """`cached` for dynacuda's own modules, whose keys must not meet the user's."""
        owner = self._live()
        return _cached(owner, owner.library_cache, key, make)

    def close(self) -> None:
        owner = self._resource
        if owner is not None:
            if self._is_borrowed:
                if owner.borrowers == 1:
                    owner.move_out()
                with owner.queue.context.lock:
                    owner.borrowers -= self._is_borrowed
                    self._is_borrowed = False
            owner.user_cache.clear()
            owner.library_cache.clear()
            owner.queue.free_lists.flush()
        del owner
        super().close()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __repr__(self) -> str:
        if (owner := self._resource) is None:
            return super().__repr__()
        handle = PER_THREAD if owner.queue.mirror else owner.handle
        return f"<Stream {handle:#x} of Device({owner.queue.context.ordinal})>"


def _learn_shape(owner: StreamOwner, shapes: dict[object, Any], shape: Any) -> tuple[Layout, Iterator[Block]]:
    """`shapes[None]` is the dtype."""
    dtype = shapes[None]
    layout = Layout((shape,) if type(shape) is int and shape >= 0 else as_shape(shape), dtype)
    if len(shapes) >= _MAX_REMEMBERED_SHAPES:
        shapes.clear()
        shapes[None] = dtype
    known = shapes[shape] = layout, owner.queue.free_lists[size_class(layout.nbytes)].popping
    return known


def _cached(owner: StreamOwner, cache: dict[Hashable, object], key: Hashable, make: Callable[[], T]) -> T:
    value = cache.get(key, _ABSENT)
    if value is _ABSENT:
        member = owner.queue.member
        spares = member.spares if member else {}
        with owner.queue.context.current():
            try:
                if member:  # What is kept must not share memory with a graph's temporaries.
                    member.spares = {}
                value = cache.setdefault(key, make())
            finally:
                if member:
                    member.spares = spares
    return cast("T", value)


def _new_stream(owner: StreamOwner) -> Stream:
    stream = Stream._wrap(owner)
    stream._is_borrowed = False
    if not isinstance(known := owner.stream(), Stream) or known.closed:
        owner.stream = ref(stream)
    return stream


def stream_of(owner: StreamOwner) -> Stream:
    """The open `Stream` of `owner`, made anew if there is none."""
    stream = owner.stream()
    return stream if isinstance(stream, Stream) and stream._resource is not None else _new_stream(owner)


def stream_for(*arrays: object, stream: StreamLike | None = None) -> Stream:
    """The stream on which a launch with these arrays and this `stream=` would run. `None` is skipped."""
    if type(stream) is Stream:
        stream._live()
        return stream
    memories: list[Any] = [asarray(array)._live() for array in arrays if array is not None]
    return stream_of(choose_owner(stream, memories))
