"""Memory that another library owns, and the checks that every import of it passes."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ..._errors import CudaError
from ...sys import driver
from .._allocation._dtypes import DType, alignment_of, has_padding
from .._allocation._layout import Layout
from .._allocation._span import Memory, MemoryKind
from .._core._context_state import ContextState, current_ordinal, primary_context, start
from .._core._held_arrays import Hold
from .._core._queue import Queue
from .._core._release import Release
from .._core._resource import Foreign, Resource
from .._core._stream_owner import StreamOwner
from .._core._usage import NOBODY
from . import _foreign_streams

Partner = Callable[[ContextState], StreamOwner]


class ForeignMemory(Foreign, Memory):
    """Each use is tied both ways to the stream that `partner` then names. `hold` outlives that use."""

    __slots__ = ("partner", "hold", "origin", "follows_library", "kind")

    def __init__(
        self,
        context: ContextState,
        partner: Partner,
        hold: Hold | None,
        origin: Resource | None,
        follows_library: bool = False,
        kind: MemoryKind = "device",
    ) -> None:
        self.handle, self.usage = 0, context.nowhere
        self.owner = context.default_owner()
        self.partner = partner
        self.hold = hold
        self.origin = origin
        self.follows_library = follows_library
        self.kind = kind

    def own_stream(self) -> StreamOwner:
        return self.partner(self.owner.queue.context) if self.follows_library else self.owner

    def detour(self, queue: Queue) -> Queue:
        partner = self.partner(self.owner.queue.context).queue
        return partner.mirror or partner

    def prepare(self) -> Hold | None:
        return self.hold

    def is_reachable_from(self, queue: Queue) -> bool:
        return self.kind == "pinned" or self.owner.queue.context.ordinal == queue.context.ordinal

    def note_export(self, consumer: Queue | None) -> None:
        """Its own library frees it."""


class NoMemory(Foreign, Memory):
    """Stands behind an empty array that does not say its device. It opens no context until it must."""

    __slots__ = ()

    def __init__(self) -> None:
        self.handle, self.usage = 0, _NOWHERE

    @property
    def owner(self) -> StreamOwner:  # type: ignore[override]
        return primary_context(current_ordinal()).default_owner()

    def detour(self, queue: Queue) -> Queue:
        return queue

    def is_reachable_from(self, queue: Queue) -> bool:
        return True

    def note_export(self, consumer: Queue | None) -> None:
        """There is nothing to free."""


_NOWHERE = Release.__new__(Release)
_NOWHERE.home, _NOWHERE.readers = None, NOBODY


@functools.lru_cache(4096)
def layout_of(
    shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...] | None, is_readonly: bool
) -> tuple[Layout, int]:
    """The layout, and the bits that must be zero in its address. Making one costs more than a launch."""
    layout = Layout(shape, dtype, strides, is_readonly, has_padding(dtype))
    require_aligned(0, layout)
    if not layout.is_contiguous and any(
        n > 1 and not step for n, step in zip(layout.shape, layout.strides, strict=True)
    ):
        layout = layout.broadcast(layout.shape)  # Read-only, since writes to a repeated element would race.
    return layout, alignment_of(dtype) - 1


def checked_layout(
    source: object,
    ptr: int,
    shape: tuple[int, ...],
    dtype: DType,
    strides: tuple[int, ...] | None,
    is_readonly: bool = False,
) -> Layout:
    # Structures that compare equal can differ in their flags and metadata.
    make = layout_of if dtype.isbuiltin else layout_of.__wrapped__
    layout, mask = make(shape, dtype, strides, is_readonly)
    if layout.size and not ptr:
        raise ValueError(f"this {type(source).__name__} has elements but no memory")
    if ptr & mask:
        require_aligned(ptr, layout)
    return layout


def require_aligned(ptr: int, layout: Layout) -> None:
    alignment = alignment_of(layout.dtype)
    steps = (stride for length, stride in zip(layout.shape, layout.strides, strict=True) if length > 1)
    if layout.size and any(offset % alignment for offset in (ptr, *steps)):
        raise ValueError(f"{layout.dtype} needs addresses that are multiples of {alignment}; these are not")


def ordinal_of(ptr: int) -> int:
    """The device that holds an address."""
    start()
    ordinal = driver.new("int")
    try:
        driver.checked.cuPointerGetAttribute(ordinal, driver.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ptr)
    except CudaError as error:
        if error.code != driver.CUDA_ERROR_INVALID_VALUE:
            raise
        raise ValueError(f"the address {ptr:#x} is not memory that CUDA knows") from None
    return int(ordinal[0])


def require_usable_context(source: object, ptr: int, context: ContextState) -> None:
    """Refuse device memory of a context whose streams dynacuda cannot wait for."""
    attribute, found, number = (
        driver.cuPointerGetAttribute,
        driver.new("CUcontext"),
        driver.new("unsigned int"),
    )
    if attribute(found, driver.CU_POINTER_ATTRIBUTE_CONTEXT, ptr) or found[0] in (0, context.handle):
        return
    attribute(number, driver.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ptr)
    if number[0] == driver.CU_MEMORYTYPE_DEVICE:
        _foreign_streams.require_known_context(found[0], f"this {type(source).__name__}")
