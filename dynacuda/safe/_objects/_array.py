"""Typed, shaped views of GPU memory."""

from __future__ import annotations

import numbers
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._signals import unless_interrupt
from .. import _objects
from .._allocation._allocator import allocate
from .._allocation._array_base import ArrayBase
from .._allocation._dtypes import DType, as_dtype, has_padding
from .._allocation._host_memory import allocate_managed, allocate_pinned
from .._allocation._layout import Layout, ShapeLike, as_shape
from .._allocation._span import Memory, MemoryKind, Span
from .._copy import _host_data, _with_host
from .._copy._fast_path import try_copy, try_fill
from .._copy._fill import fill
from .._copy._host_fast_path import try_copy_and_wait, try_upload
from .._copy._on_device import copy, dense_copy
from .._core._context_state import primary_context
from .._core._frameworks import imported
from .._core._release import Release
from .._core._stream_owner import StreamOwner
from .._interop import _dlpack, _export
from .._interop._foreign_arrays import as_span, ordinal_of, require_aligned, required_span
from .._interop._stream_choice import as_owner, choose_owner, require_reachable

if TYPE_CHECKING:
    from .._interop._stream_choice import StreamLike
    from ._device import Device
    from ._stream import Stream


class Array(ArrayBase):
    """A typed, shaped view of GPU memory. Streams make them; they do no arithmetic.

    Indexing with integers, slices, `None` and `...` gives a view, and assigning to one copies or fills.

    An array of one element can be tested for truth and compared with a number by `==` or `!=`, which wait
    for its value. Between two Arrays, `==` tells whether they are the same object.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        def __init__(self) -> None: ...
    else:
        # The allocation fast path sets the fields itself: an `__init__` would cost 0.1 us.
        __init__ = object.__init__

    @classmethod
    def unsafe_from_pointer(
        cls,
        ptr: int,
        shape: ShapeLike,
        dtype: DTypeLike,
        *,
        strides: tuple[int, ...] | None = None,
        stream: StreamLike | None = None,
        keep: object = None,
        release: Callable[[int], object] | None = None,
    ) -> Array:
        """View memory that someone else allocated, and that is ready for work on `stream`.

        To borrow it, pass what owns it as `keep`. To own it, pass `release`, which is called with `ptr`
        after the last use. `strides` are in bytes.
        """
        element = as_dtype(dtype)
        layout = Layout(as_shape(shape), element, strides, hides_fields=has_padding(element))
        ptr = operator.index(ptr)
        require_aligned(ptr, layout)
        if stream is None and layout.size:
            owner = primary_context(ordinal_of(ptr)).default_owner()
        else:
            owner = choose_owner(stream)
        context = owner.queue.context.primary
        if layout.size and (ordinal := ordinal_of(ptr)) != context.ordinal:
            raise ValueError(f"the memory is on device {ordinal}, but the stream is not")
        memory = Memory(owner, Release(context, release, ptr, keep=keep, blocks=True, once=True))
        memory.usage.home = owner.queue
        return array_of(Span(memory, ptr, layout))

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in bytes."""
        return self._layout.strides

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._layout.size

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take."""
        return self._layout.nbytes

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements lie in row-major order with no gaps, as a kernel's pointer needs."""
        return self._layout.is_contiguous

    @property
    def is_readonly(self) -> bool:
        """Whether writing is refused."""
        return self._layout.is_readonly

    @property
    def kind(self) -> MemoryKind:
        """`"device"`, `"pinned"` or `"managed"`."""
        return self._span().memory.kind

    @property
    def ptr(self) -> int:
        """The first element's address. What is done with it lies outside the safety promise."""
        return self._span().ptr

    @property
    def handle(self) -> int:
        """The same as `ptr`."""
        return self.ptr

    @property
    def stream(self) -> Stream:
        """Where work on this array runs when no stream is given."""
        return _objects.stream_of(self._span().memory.own_stream())

    @property
    def device(self) -> Device:
        """The device that holds it."""
        return _objects.Device(_ordinal(self._live()))

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        layout = self._layout
        return self._view(layout.views.get("T") or layout.transpose(()))

    def transpose(self, *axes: int) -> Array:
        """A view with the axes in the given order, by default reversed."""
        return self._view(self._layout.transpose(axes and _unpack(axes)))

    def reshape(self, *shape: ShapeLike) -> Array:
        """A view with another shape, in which one length may be -1. It never copies."""
        return self._view(self._layout.reshape(_unpack(shape)))

    def view(self, dtype: DTypeLike) -> Array:
        """A view of the same bytes as another dtype."""
        layout = self._layout.view(as_dtype(dtype))
        require_aligned(self._ptr, layout)
        return self._view(layout)

    def broadcast_to(self, shape: ShapeLike) -> Array:
        """A read-only view that repeats the elements, by NumPy's rules."""
        return self._view(self._layout.broadcast(as_shape(shape)))

    def overlaps(self, other: object) -> bool:
        """Whether the address ranges of this and another GPU array meet, so that they may share elements."""
        return self._span().overlaps(asarray(other)._span())

    def copy(self, *, stream: StreamLike | None = None) -> Array:
        """A contiguous copy in new memory, on the stream's device."""
        span = self._span()
        owner = choose_owner(stream, (span.memory,))
        result = array_of(target := allocate(owner, span.layout.dense()))
        if not try_copy(result, self, None):
            copy(target, span, owner)
        return result

    def astype(self, dtype: DTypeLike, *, stream: StreamLike | None = None) -> Array:
        """A contiguous copy with the values converted on the GPU, as NumPy converts them."""
        span = self._span()
        owner = choose_owner(stream, (span.memory,))
        require_reachable(span.memory, owner)
        return array_of(_objects.converted(span, as_dtype(dtype), owner))

    def copy_from(self, source: object, *, stream: StreamLike | None = None, wait: bool = True) -> None:
        """Overwrite the elements with those of a host or GPU array of the same shape and dtype.

        It returns once host memory may be reused. `wait=False`, for pinned memory, returns at once.
        """
        if (
            try_copy(self, source, stream)
            if type(source) is Array
            else wait and try_upload(self, source, stream)
        ):
            return
        target = self._writable_span()
        span = as_span(source)
        if span is not None:
            _copy_spans(target, span, stream, wait and "pinned" in (target.memory.kind, span.memory.kind))
            return
        host = _host_data.as_host_array(source, target.layout.dtype)
        if (span := _with_host.viewed_span(host)) is not None:
            _copy_spans(target, span, stream, wait)
            return
        _require_alike(target.layout, host, wait)
        _with_host.write_host(target, host, _local_owner(stream, target))

    def to_numpy(
        self, *, out: NDArray[Any] | None = None, stream: StreamLike | None = None, wait: bool = True
    ) -> NDArray[Any]:
        """The elements on the host, after the work that writes them. `wait=False` needs a pinned `out`."""
        if out is None:
            self._live()
            out = np.empty(self._layout.shape, self._layout.dtype)
        if wait and try_copy_and_wait(self, out, stream, False):
            return out
        source = self._span()
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
        elif not out.flags.writeable:
            raise ValueError("out is read-only")
        elif (target := _with_host.viewed_span(out)) is not None:
            if not (wait and target.layout.hides_fields):
                _copy_spans(target, source, stream, wait)
                return out
            _export.settle(target, "reading an array on the host")
        _require_alike(out, source.layout, wait)
        _with_host.read_host(np.asarray(out), source, _local_owner(stream, source))
        return out

    def item(self, *, stream: StreamLike | None = None) -> Any:
        """The only element as a Python value, after the work that writes it."""
        if self.size != 1:
            raise ValueError(f"item() needs an array of one element, and this one has {self.size}")
        return self.to_numpy(stream=stream).item()

    def as_numpy(self) -> NDArray[Any]:
        """A NumPy view of pinned or managed memory, after the work that uses it.

        The view's later reads and writes are not ordered against later GPU work: call this again first.
        """
        span = self._span()
        if span.memory.kind == "device":
            raise TypeError("NumPy cannot view device memory; to_numpy() copies it")
        _export.settle(span, "viewing an array on the host")
        return _with_host.numpy_view(span)

    def fill(self, value: object, *, stream: StreamLike | None = None) -> None:
        """Set every element to `value`, which the dtype must be able to hold."""
        if not try_fill(self, value, stream):
            target = self._writable_span()
            fill(target, value, _local_owner(stream, target))

    def unsafe_detach(self) -> int:
        """Close the array and return `ptr`. The memory is never freed here; views must no longer be used.

        Work on it is ordered on the array's stream first. Memory from a stream is freed by `cuMemFreeAsync`.
        """
        span = self._span()
        if span.ptr != span.memory.handle:
            raise ValueError("only an array that starts its own allocation can be given up")
        span.memory.give_up()
        self.close()
        return span.ptr

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("an array with no dimensions cannot be iterated over; item() gives its value")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> NoReturn:
        raise TypeError("an Array cannot be searched on the host; use `value in array.to_numpy()`")

    def __bool__(self) -> bool:
        if self.size == 1:
            return bool(self.to_numpy())
        if len(self):
            warnings.warn(
                f"an Array of {self.size} elements is true whatever they hold; "
                "test `array is not None`, `array.size` or `array.to_numpy().any()`",
                RuntimeWarning,
                stacklevel=2,
            )
        return len(self) > 0

    def __eq__(self, other: object) -> Any:
        return self._compare(other, "__eq__")

    def __ne__(self, other: object) -> Any:
        return self._compare(other, "__ne__")

    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> Array:
        offset, layout = self._layout.index(key)
        return self._view(layout, offset)

    def __setitem__(self, key: Any, value: object) -> None:
        if isinstance(value, int | float | complex | np.generic):
            self[key].fill(value)
        else:
            self[key].copy_from(value)

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError("an Array is never copied to the host implicitly; call to_numpy()")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return _export.to_interface(self._span())

    def __jax_array__(self) -> Any:
        # Else `jax.numpy.asarray` takes the array interface, and fails on any stream that is not XLA's.
        return imported("jax").numpy.from_dlpack(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _export.dlpack_device(self._resource or self._live())

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        span, is_versioned = self._span(), max_version is not None and max_version[0] >= 1
        if dl_device is not None:
            device = int(dl_device[0]), int(dl_device[1])
        else:
            device = _export.dlpack_device(span.memory)
            # NumPy names no stream. PyTorch and JAX do, and would refuse memory that is labelled managed.
            if stream is None and is_versioned and span.memory.kind == "managed":
                device = _dlpack.CUDA_MANAGED, device[1]
        if not copy and (dl_device is None or _export.is_visible_from(span, device)):
            return _export.to_dlpack(span, device, stream, is_versioned, False)
        if copy is not None and not copy:
            raise BufferError(f"this {self.kind} memory can reach DLPack device {device} only as a copy")
        if device[0] == _dlpack.CPU:
            host = self.to_numpy()
            return _dlpack.give(
                host, host.ctypes.data, Layout(host.shape, host.dtype), device, is_versioned, True
            )
        return _export.to_dlpack(_copy_to(span, *device), device, stream, is_versioned, True)

    def __repr__(self) -> str:
        memory = self._resource
        where = "closed" if memory is None else f"{memory.kind} memory of device {_ordinal(memory)}"
        return f"<Array {self.dtype}{list(self.shape)}, {where}>"

    def _compare(self, other: object, method: str) -> Any:
        """`==` or `!=`. Left to Python, an array would differ from any data, whatever it holds."""
        if isinstance(other, Array):
            return getattr(operator, method)(id(self), id(other))
        if isinstance(other, numbers.Number | np.generic):
            if self.size == 1:
                return bool(getattr(operator, method)(self.to_numpy().flat[0], other))
        elif hasattr(type(other), "__dlpack__") and not isinstance(other, np.ndarray):
            # CuPy, for one, compares its arrays with an Array on the GPU.
            if (answer := getattr(other, method)(self)) is not NotImplemented:
                return answer
        elif not (isinstance(other, list | tuple | range) or _host_data.has_element_type(other)):
            return NotImplemented
        raise TypeError(
            f"cannot compare an Array of shape {self.shape} with this {type(other).__name__}; "
            "compare array.to_numpy() instead"
        )

    def _view(self, layout: Layout, offset: int = 0) -> Array:
        view = Array()
        view._resource = self._resource or self._live()
        view._ptr = self._ptr + offset
        view._layout = layout
        return view


def array_of(span: Span) -> Array:
    array = Array()
    array._resource, array._ptr, array._layout = span
    return array


def asarray(source: object) -> Array:
    """View a PyTorch, CuPy or JAX array, or any with DLPack or `__cuda_array_interface__`. Never copies."""
    if isinstance(source, Array):
        source._live()
        return source
    return array_of(required_span(source))


def _ordinal(memory: Memory) -> int:
    return memory.owner.queue.context.ordinal


def _copy_to(span: Span, kind: int, ordinal: int) -> Span:
    """A copy in new memory of a DLPack device other than the CPU."""
    from ._device import Device

    if kind not in (_dlpack.CUDA, _dlpack.CUDA_HOST, _dlpack.CUDA_MANAGED):
        raise BufferError(f"an Array cannot be exported to DLPack device type {kind}")
    owner = span.memory.own_stream()
    context = owner.queue.context.primary
    if kind != _dlpack.CUDA_HOST and ordinal != context.ordinal:
        try:
            context = Device(ordinal)._context
        except unless_interrupt(ValueError) as error:
            raise BufferError(f"an Array cannot be exported there: {error}") from None
        owner = context.default_owner()
    if kind == _dlpack.CUDA:
        return dense_copy(span, owner)
    allocate_host = allocate_pinned if kind == _dlpack.CUDA_HOST else allocate_managed
    target = allocate_host(context, Layout(span.layout.shape, span.layout.dtype))
    copy(target, span, owner)
    return target


def _unpack(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)) else arguments


def _local_owner(stream: object, span: Span) -> StreamOwner:
    if stream is None:
        return span.memory.own_stream()
    owner = as_owner(stream)
    require_reachable(span.memory, owner)
    return owner


def _require_alike(target: Layout | NDArray[Any], source: Layout | NDArray[Any], wait: bool = True) -> None:
    if target.shape != source.shape:
        raise ValueError(f"cannot copy an array of shape {source.shape} into one of shape {target.shape}")
    if target.dtype != source.dtype:
        raise TypeError(f"cannot copy {source.dtype} into {target.dtype}; a copy never converts")
    if not wait:
        raise ValueError("wait=False needs pinned memory, such as dynacuda.safe.memory.pinned() gives")


def _copy_spans(target: Span, source: Span, stream: object, wait: bool) -> None:
    _require_alike(target.layout, source.layout)
    # Host memory has no stream worth preferring.
    memories = sorted((target.memory, source.memory), key=lambda memory: memory.kind == "pinned")
    copy(target, source, choose_owner(stream, memories), wait=wait)
