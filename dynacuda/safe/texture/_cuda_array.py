"""Memory in the GPU's own layout for textures and surfaces."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike, NDArray

from ...sys import OUT, driver
from .._allocation._direct import acquire
from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import Layout, ShapeLike, as_shape
from .._allocation._span import Memory, Span
from .._copy._host_data import as_host_array
from .._core._handle import Handle
from .._core._release import Release
from .._core._stream_owner import StreamOwner
from .._core._work import Work
from .._interop._foreign_arrays import as_span
from .._interop._stream_choice import StreamLike, choose_owner, require_reachable
from .._objects._array import Array, array_of, asarray
from .._objects._device import Device
from .._objects._stream import stream_of
from ._format import texels_of


class CudaArray(Handle):
    """Uninitialised texels along 1 to 3 axes, which kernels reach through a `Texture` or a `Surface`.

    `shape` is that of the same data in NumPy. With 2 or 4 `channels`, its last axis holds them.
    `stream` says the device, and is where copies run by default.
    """

    __slots__ = ("_layout", "_texels")
    _resource: Memory | None

    def __init__(
        self, shape: ShapeLike, dtype: DTypeLike, *, channels: int = 1, stream: StreamLike | None = None
    ) -> None:
        self._layout = layout = Layout(as_shape(shape), as_dtype(dtype))
        self._texels = texels = texels_of(layout, channels)
        owner = choose_owner(stream)
        context, calls = owner.queue.context, driver.checked
        if excess := texels.excess(context, "TEXTURE"):
            raise ValueError(excess)
        wanted = driver.new("CUDA_ARRAY3D_DESCRIPTOR", list(texels.extent))
        wanted.Format, wanted.NumChannels = texels.format, texels.channels
        if not texels.excess(context, "SURFACE"):
            wanted.Flags = driver.CUDA_ARRAY3D_SURFACE_LDST
        memory = Memory(owner, Release(context, calls.cuArrayDestroy, blocks=True))
        self._resource = acquire(memory, layout.nbytes, calls.cuArray3DCreate, OUT, wanted)

    @classmethod
    def from_array(cls, source: object, *, channels: int = 1, stream: StreamLike | None = None) -> CudaArray:
        """A new CUDA array with a copy of a host or GPU array."""
        span = as_span(source)
        data = as_host_array(source, None) if span is None else array_of(span)
        chosen = stream_of(choose_owner(stream, () if span is None else (span.memory,)))
        array = cls(data.shape, data.dtype, channels=channels, stream=chosen)
        array.copy_from(data, stream=chosen)
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        """Depth, height, width and channels, as far as it has them."""
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        """The type of one channel."""
        return self._layout.dtype

    @property
    def channels(self) -> int:
        """The numbers in one texel."""
        return self._texels.channels

    @property
    def device(self) -> Device:
        """The device that holds it."""
        return Device(self._live().owner.queue.context.ordinal)

    def copy_from(self, source: object, *, stream: StreamLike | None = None) -> None:
        """Overwrite the texels with a host or GPU array of the same shape and dtype."""
        memory, span = self._live(), as_span(source)
        data = as_host_array(source, self.dtype) if span is None else array_of(span)
        owner = self._prepare(data, span, stream)
        if span is None or not _is_direct(span, owner):
            span = stream_of(owner).to_device(data)._span()
        self._copy(owner, memory, span, inwards=True)

    def to_array(self, *, out: object = None, stream: StreamLike | None = None) -> Array:
        """A copy of the texels in ordinary device memory, or in the GPU array `out`."""
        memory = self._live()
        if out is None:
            out = stream_of(choose_owner(stream, (memory,))).empty(self.shape, self.dtype)
        target = asarray(out)
        span = target._writable_span()
        owner = self._prepare(target, span, stream)
        if _is_direct(span, owner):
            self._copy(owner, memory, span, inwards=False)
        else:
            target.copy_from(self.to_array(stream=stream_of(owner)), stream=stream_of(owner))
        return target

    def to_numpy(self, *, out: NDArray[Any] | None = None, stream: StreamLike | None = None) -> NDArray[Any]:
        """The texels on the host, after the work that writes them."""
        return self.to_array(stream=stream).to_numpy(out=out)

    def __repr__(self) -> str:
        return super().__repr__() if self.closed else f"<CudaArray {self.dtype}{list(self.shape)}>"

    def _written(self) -> CudaArray:
        """What `autotune` puts back."""
        return self

    def _prepare(self, other: Array | NDArray[Any], span: Span | None, stream: object) -> StreamOwner:
        """Check a copy to or from `other`, and choose its stream."""
        if other.shape != self.shape:
            raise ValueError(f"the CUDA array has the shape {self.shape}, but the other array {other.shape}")
        if other.dtype != self.dtype:
            raise TypeError(f"the CUDA array holds {self.dtype}, not {other.dtype}; a copy never converts")
        memory = self._live()
        owner = choose_owner(stream, (memory,) if span is None else (memory, span.memory))
        require_reachable(memory, owner, "the CUDA array")
        return owner

    def _copy(self, owner: StreamOwner, memory: Memory, span: Span, *, inwards: bool) -> None:
        width, height, depth = (*self._texels.extent, 1, 1)[:3]
        row = width * self._texels.size
        opaque, linear = ("dst", "src") if inwards else ("src", "dst")
        fields = {
            f"{opaque}MemoryType": driver.CU_MEMORYTYPE_ARRAY,
            f"{opaque}Array": memory.handle,
            f"{linear}MemoryType": driver.CU_MEMORYTYPE_DEVICE,
            f"{linear}Device": span.ptr,
            f"{linear}Pitch": row,
            f"{linear}Height": height,
        }
        copy = driver.new("CUDA_MEMCPY3D", fields)
        copy.WidthInBytes, copy.Height, copy.Depth = row, height, depth
        read, written = (span.memory, memory) if inwards else (memory, span.memory)
        with Work(owner.queue, (read,), (written,)) as stream:
            driver.checked.cuMemcpy3DAsync(copy, stream)


def _is_direct(span: Span, owner: StreamOwner) -> bool:
    """Whether one copy will do. Anything else goes by way of a temporary `Array`, which takes any layout."""
    memory = span.memory
    return span.layout.is_contiguous and memory.kind == "device" and memory.is_reachable_from(owner.queue)
