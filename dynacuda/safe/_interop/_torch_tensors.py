"""PyTorch's tensors. None is held for its work: its allocator is told of the stream instead."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import ref

from ..._signals import unless_interrupt
from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import Layout
from .._allocation._span import Memory, Span
from .._core._context_state import ContextState, primary_context, started_primary
from .._core._frameworks import TRACED, imported
from .._core._held_arrays import Hold
from .._core._interrupts import is_interrupt
from .._core._queue import Queue
from .._core._stream_owner import StreamOwner
from .._core._work import claim
from . import _exported
from ._foreign_memory import ForeignMemory, checked_layout, require_usable_context
from ._foreign_streams import torch_stream

_MAX_KNOWN = 4096

Likeness = tuple[Callable[[Any], bool], Layout, int]
"""The first three fields of a `KnownTensor`, which do not depend on its address."""
_likenesses: dict[object, Likeness] = {}
_kept_streams: dict[object, set[object]] = {}
"""By a weak reference to a storage, the streams of dynacuda's that its allocator was told of."""


class KnownTensor:
    """What `inspect` found at an address. It holds for any tensor that `matches`, of the same storage.

    Asking a tensor for each of these things, and `record_stream`, would add a third to a launch.
    """

    __slots__ = ("matches", "layout", "reach", "storage", "nbytes", "origin")
    matches: Callable[[Any], bool]
    """Compares the class, device, dtype, shape, strides, and flags such as a pending negation.

    It is false under `torch.jit.trace`. On a nested tensor it would abort the process.
    """
    layout: Layout
    reach: int
    """The bytes from the tensor's address to its end."""
    storage: Callable[[], object]
    """A weak reference. The allocator has been told that the queue uses this storage."""
    nbytes: int
    """Of that storage. It is -1 if there is an `origin`, since that must be ordered at each use."""
    origin: Callable[[], Memory | None]


class TensorMemory(ForeignMemory):
    """It keeps the storage, which has no autograd graph, and which `tensor.data = other` leaves alone."""

    __slots__ = ("storage", "base", "nbytes", "told")
    storage: Any
    base: int
    nbytes: int
    told: StreamOwner
    """The stream that the allocator was last told of."""
    # The same for every tensor. Setting them, by `ForeignMemory.__init__`, would double the cost.
    handle, hold, follows_library, kind = 0, None, True, "device"
    partner = staticmethod(torch_stream)

    def __init__(self, storage: Any, primary: ContextState, told: StreamOwner, origin: Memory | None) -> None:
        """For a tensor that has just passed `inspect` on `told`'s stream."""
        self.usage, self.owner = primary.nowhere, primary._default_owner or primary.default_owner()
        self.storage, self.base, self.nbytes = storage, storage.data_ptr(), storage.nbytes()
        self.told, self.origin = told, origin

    def prepare(self) -> Hold | None:
        storage = self.storage
        if storage.nbytes() < self.nbytes or (self.nbytes and storage.data_ptr() != self.base):
            raise ValueError(
                "the storage of a tensor has been released or moved since it was viewed or bound"
            )
        if (owner := torch_stream(self.owner.queue.context)) is not self.told:
            torch = imported("torch")
            tensor = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            _tell_allocator(tensor, storage, owner.queue)
            self.told = owner
        if not owner.queue.torch_stream and _must_hold(owner.queue):
            return id(storage), storage, self.nbytes
        return None


def span_of(tensor: Any) -> Span | None:
    """`None` for a tensor on the host."""
    torch, is_cuda = imported("torch"), tensor.is_cuda
    if not is_cuda or type(tensor) is not torch.Tensor or torch._C._len_torch_dispatch_stack():
        require_untraced(tensor)
        if not is_cuda:
            return None
    if (ordinal := tensor.get_device()) < 0:
        raise _no_plain_memory(tensor)
    context = started_primary(ordinal) or primary_context(ordinal)
    owner = torch_stream(context)
    ptr, layout, storage, origin = inspect(tensor, owner.queue)
    return tuple.__new__(Span, (TensorMemory(storage, context, owner, origin), ptr, layout))


def admit(tensor: Any, queue: Queue, is_write: bool) -> Layout | None:
    """For the generated launch: the layout, if the tensor can now be used on its current stream `queue`."""
    if _must_hold(queue):
        return None
    _, layout, _, origin = inspect(tensor, queue)
    return layout if origin is None or _claim(origin, queue, is_write) else None


def _claim(origin: Memory, queue: Queue, is_write: bool) -> bool:
    return origin.usage.home is queue or claim(queue, *(((), (origin,)) if is_write else ((origin,), ())))


def renew(
    known: KnownTensor, tensor: Any, ptr: int, storage: Any, queue: Queue, is_write: bool
) -> Layout | None:
    """For the generated launch: the rest of `inspect` for a new tensor that is like the last one there."""
    nbytes = storage.nbytes()
    if storage.resizable() and 0 <= ptr - storage.data_ptr() <= nbytes - known.reach:
        tensor.record_stream(queue.torch_stream)
        known.storage, known.nbytes = ref(storage), nbytes
        return known.layout
    if known.nbytes < 0 and known.storage() is storage and (origin := known.origin()):
        return known.layout if _claim(origin, queue, is_write) else None
    return admit(tensor, queue, is_write)


def inspect(tensor: Any, queue: Queue) -> tuple[int, Layout, Any, Memory | None]:
    """Check a tensor for use on its current stream `queue`. Gives the address, layout, storage and origin.

    The generated launch has the test for a known tensor inline.
    """
    try:
        ptr, storage = tensor.data_ptr(), tensor.untyped_storage()
    except unless_interrupt(RuntimeError):
        raise _no_plain_memory(tensor) from None
    known: KnownTensor | None = queue.tensors.get(ptr)  # type: ignore[assignment]
    nbytes = storage.nbytes()
    is_told = known is not None and known.storage() is storage and known.nbytes == nbytes
    fresh = KnownTensor()
    if known is not None and not tensor.is_nested and known.matches(tensor):
        if is_told:
            return ptr, known.layout, storage, None
        fresh.matches, fresh.layout, fresh.reach = known.matches, known.layout, known.reach
    else:
        fresh.matches, fresh.layout, fresh.reach = _likeness(tensor, ptr, storage, queue.context)
    if known is None:
        require_usable_context(tensor, ptr, queue.context)
    if fresh.reach and not 0 <= ptr - storage.data_ptr() <= nbytes - fresh.reach:
        raise _released()
    if not is_told:
        _tell_allocator(tensor, storage, queue)
    origin = None if storage.resizable() else _exported.memory_at(ptr)  # Only PyTorch's own can grow.
    fresh.storage, fresh.nbytes = ref(storage), nbytes
    if origin is not None:
        fresh.nbytes, fresh.origin = -1, ref(origin)
    if known is None and len(queue.tensors) >= _MAX_KNOWN:
        queue.tensors.clear()
    if queue.torch_stream:
        queue.tensors[ptr] = fresh
    return ptr, fresh.layout, storage, origin


def on_host(tensor: Any) -> Any:
    """A CPU tensor with the same values, all of which are in its memory."""
    require_memory(tensor)
    if tensor._is_zerotensor():
        return imported("torch").zeros(tensor.shape, dtype=tensor.dtype)
    return tensor.detach().resolve_conj().resolve_neg()


def require_memory(tensor: Any) -> None:
    """Raise unless PyTorch itself can read each element, wherever the tensor is."""
    require_untraced(tensor)
    _require_dense(tensor)
    if tensor._is_zerotensor():
        return
    try:
        storage, ptr = tensor.untyped_storage(), tensor.data_ptr()
        room = storage.data_ptr() + storage.nbytes() - ptr
    except unless_interrupt(RuntimeError):
        raise _no_plain_memory(tensor) from None
    last = sum([(length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)])
    if tensor.numel() and (not storage.data_ptr() or (last + 1) * tensor.element_size() > room):
        raise _released()


def require_untraced(tensor: Any) -> None:
    torch = imported("torch")
    state = torch._C
    if state._is_tracing():
        raise TypeError(f"torch.jit.trace {TRACED}")
    if type(tensor) is not torch.Tensor and type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"):
        raise TypeError(f"this {type(tensor).__name__} has no memory, and its tracer {TRACED}")
    if state._len_torch_dispatch_stack() and _is_making_a_graph(torch):
        raise TypeError(f"make_fx {TRACED}")
    if tensor.is_meta:
        raise TypeError("this tensor is on the meta device, and so has no memory")


def _is_making_a_graph(torch: Any) -> bool:
    modes = map(torch._C._get_dispatch_stack_at, range(torch._C._len_torch_dispatch_stack()))
    return "ProxyTorchDispatchMode" in [type(mode).__name__ for mode in modes]


def _likeness(tensor: Any, ptr: int, storage: Any, context: ContextState) -> Likeness:
    """A model's tensors take turns at each address, but come in few shapes."""
    key = None if tensor.is_nested else (tensor.shape, tensor.dtype, tensor.requires_grad, context.ordinal)
    found = _likenesses.get(key)
    if found is None or not found[0](tensor) or not ptr or ptr % found[1].dtype.itemsize:
        layout = _layout(tensor, ptr, storage, context)
        if len(_likenesses) >= _MAX_KNOWN:
            _likenesses.clear()
        found = _likenesses[key] = _guard(tensor), layout, layout.extent()[1]
    return found


def _layout(tensor: Any, ptr: int, storage: Any, context: ContextState) -> Layout:
    require_untraced(tensor)
    _require_dense(tensor)
    if tensor.get_device() != context.ordinal:
        raise ValueError(f"this tensor is on {tensor.device}, but the stream is on device {context.ordinal}")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("this tensor's values are pending; call resolve_conj().resolve_neg() first")
    if not ptr and tensor.numel():
        if tensor._is_zerotensor():
            raise ValueError("this tensor is a symbolic zero, with no memory; call clone() first")
        raise _no_plain_memory(tensor) if storage.nbytes() else _released()
    dtype = dtype_of(tensor.dtype)
    strides = tuple([step * dtype.itemsize for step in tensor.stride()])
    return checked_layout(tensor, ptr, tuple(tensor.shape), dtype, strides)


def _require_dense(tensor: Any) -> None:
    if tensor.is_nested:
        raise TypeError(
            "only dense tensors can be used, not nested ones; pass their values() or a padded copy"
        )
    if tensor.layout is not imported("torch").strided:
        raise TypeError("only dense tensors can be used; call to_dense() first")


def _no_plain_memory(tensor: Any) -> Exception:
    _require_dense(tensor)
    if type(tensor) is imported("torch").Tensor:
        return TypeError(f"this tensor has no memory of its own. A transform such as vmap or grad {TRACED}")
    return TypeError(
        f"this {type(tensor).__name__} has no memory of its own; pass the plain tensor inside it"
    )


def _released() -> ValueError:
    return ValueError("this tensor has elements but no memory for them: its storage was released or shrunk")


@functools.cache
def dtype_of(dtype: object) -> DType:
    return as_dtype(str(dtype).removeprefix("torch."))


def _guard(tensor: Any) -> Callable[[Any], bool]:
    """The comparison that torch.compile makes of its inputs, in one C call."""
    try:
        guards = imported("torch")._C._dynamo.guards.TensorGuards(
            tensor, dynamic_dims_sizes=[list(tensor.shape)], dynamic_dims_strides=[list(tensor.stride())]
        )
    except (AttributeError, TypeError) as error:  # It is not public, so a release may lack it.
        if is_interrupt(error):
            raise
        return _never
    return guards.check  # type: ignore[no-any-return]


def _never(tensor: object) -> bool:
    return False


def _tell_allocator(tensor: Any, storage: Any, queue: Queue) -> None:
    """This does nothing to a tensor that was made on that stream, whose memory is reused in stream order.

    PyTorch records an event on the stream when it frees the storage, so the stream must still exist then.
    """
    if (stream := _pooled_stream(queue)) is not None:
        tensor.record_stream(stream)
    elif not queue.is_foreign:
        _kept_streams.setdefault(ref(storage, _kept_streams.pop), set()).add(queue.owner())
        tensor.record_stream(imported("torch").cuda.current_stream(queue.context.ordinal))


def _pooled_stream(queue: Queue) -> object:
    """PyTorch's object for its current stream `queue`, unless that is an `ExternalStream`."""
    if queue.torch_stream is None:
        stream = imported("torch").cuda.current_stream(queue.context.ordinal)
        is_external = stream.stream_id and stream.stream_id == stream.cuda_stream
        queue.torch_stream = False if is_external else stream
    return queue.torch_stream or None


def _must_hold(queue: Queue) -> bool:
    """Whether PyTorch's current stream is a third library's, which may destroy it at any time."""
    return queue.is_foreign and _pooled_stream(queue) is None
