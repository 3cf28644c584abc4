"""Textures and surfaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from ...sys import OUT, driver
from .._allocation._span import Memory, Span
from .._compiler._signature import CType
from .._core._context_state import ContextState
from .._core._queue import Queue
from .._core._release import Release
from .._core._resource import Resource
from .._launch._conversion import Argument, KernelArgument
from .._objects._array import asarray
from ._cuda_array import CudaArray
from ._format import Texels, texels_of

Addressing = Literal["clamp", "border", "wrap", "mirror"]


class _View(Resource):
    """A texture object or a surface object, in the context of its memory's stream."""

    __slots__ = ("memory",)

    def __init__(
        self,
        memory: Memory,
        destroy: Callable[[int], object],
        create: Callable[..., object],
        *arguments: object,
    ) -> None:
        self.memory = memory
        context = memory.owner.queue.context
        super().__init__(Release(context, destroy, keep=memory))
        with context.current():
            self.create(create, OUT, *arguments)

    def detour(self, queue: Queue) -> None:
        if _namespace(queue.context) is not _namespace(self.memory.owner.queue.context):
            raise ValueError("a texture or a surface works only in the context of its array's stream")


def _namespace(context: ContextState) -> ContextState:
    return context if context.green is None else context.primary


class _TexelAccess(KernelArgument):
    __slots__ = ()
    _resource: _View | None
    _is_written: ClassVar[bool]

    def _used_resources(self) -> list[Resource]:
        view = self._live()
        return [view, view.memory]

    def _as_argument(self, expected: CType) -> Argument:
        name = type(self).__name__
        if expected.size != 8 or not (expected.kind == "unknown" or expected.dtype == "uint64"):
            raise TypeError(f"a {name} is passed as a cuda{name}Object_t")
        view = self._live()
        data = view.handle.to_bytes(8, "little")
        if self._is_written:
            return data, (view,), (view.memory,)
        return data, (view, view.memory), ()


class Surface(_TexelAccess):
    """A `cudaSurfaceObject_t` argument, through which kernels read and write a `CudaArray`."""

    __slots__ = ("_layout", "_texels")
    _is_written = True

    def __init__(self, array: CudaArray) -> None:
        if not isinstance(array, CudaArray):
            raise TypeError(f"a surface needs a CudaArray, not {type(array).__name__}")
        memory, calls = array._live(), driver.checked
        if excess := array._texels.excess(memory.owner.queue.context, "SURFACE"):
            raise ValueError(excess)
        source = _describe_array(memory)
        self._resource = _View(memory, calls.cuSurfObjectDestroy, calls.cuSurfObjectCreate, source)
        self._layout, self._texels = array._layout, array._texels

    def _written(self) -> CudaArray:
        """What `autotune` puts back."""
        array = CudaArray._wrap(self._live().memory)
        array._layout, array._texels = self._layout, self._texels
        return array


class Texture(_TexelAccess):
    """A `cudaTextureObject_t` argument that samples a `CudaArray`, or a 1D or 2D GPU array where it lies.

    `address` says what lies outside, for all axes or for each in NumPy's order. `normalized_coordinates`
    run from 0 to 1, and `normalized_reads` give integers as floats from 0 (or -1) to 1. `channels` is for
    ordinary arrays, as in `CudaArray`.
    """

    __slots__ = ()
    _is_written = False

    def __init__(
        self,
        array: object,
        *,
        channels: int | None = None,
        address: Addressing | Sequence[Addressing] = "clamp",
        border: float | Sequence[float] = 0,
        filter: Literal["point", "linear"] = "point",
        normalized_coordinates: bool = False,
        normalized_reads: bool = False,
    ) -> None:
        if isinstance(array, CudaArray):
            memory, texels = array._live(), array._texels
            if channels not in (None, texels.channels):
                raise ValueError(f"this CudaArray has {texels.channels} channels, not {channels}")
            source = _describe_array(memory)
        else:
            span = asarray(array)._span()
            memory, texels = span.memory, texels_of(span.layout, 1 if channels is None else channels)
            source = _describe_span(span, texels)
        modes = _modes(address, len(texels.extent), normalized_coordinates)
        if filter not in ("point", "linear"):
            raise ValueError(f"filter is 'point' or 'linear', not {filter!r}")
        is_plain = filter == "point" and modes == ["clamp"] and not normalized_coordinates
        if source.resType == driver.CU_RESOURCE_TYPE_LINEAR and not is_plain:
            raise ValueError(
                "tex1Dfetch reads a 1D Array by index alone; to filter or address it, copy it to a CudaArray"
            )
        dtype = texels.dtype
        if normalized_reads and (dtype.kind == "f" or dtype.itemsize > 2):
            raise TypeError(f"normalized_reads needs integers of 8 or 16 bits, not {dtype}")
        gives_integers = dtype.kind != "f" and not normalized_reads
        if filter == "linear" and gives_integers:
            raise TypeError(
                f"linear filtering needs floats or normalized_reads, but this texture gives {dtype}"
            )

        constants, calls = driver.declarations.constants, driver.checked
        sampling = driver.new("CUDA_TEXTURE_DESC")
        sampling.addressMode = [
            constants["CU_TR_ADDRESS_MODE_" + mode.upper()] for mode in [*modes[::-1], "clamp", "clamp"][:3]
        ]
        sampling.filterMode = constants["CU_TR_FILTER_MODE_" + filter.upper()]
        if gives_integers:
            sampling.flags |= driver.CU_TRSF_READ_AS_INTEGER
        if normalized_coordinates:
            sampling.flags |= driver.CU_TRSF_NORMALIZED_COORDINATES
        colour = _border_bits(border, texels, gives_integers)
        driver.cast("unsigned int *", sampling.borderColor)[0 : len(colour)] = colour
        self._resource = _View(
            memory, calls.cuTexObjectDestroy, calls.cuTexObjectCreate, source, sampling, None
        )


def _modes(address: str | Sequence[str], rank: int, normalized_coordinates: bool) -> list[str]:
    modes = list(address) if isinstance(address, tuple | list) else [str(address)] * rank
    if len(modes) != rank:
        raise ValueError(f"address has {len(modes)} modes, but the texture has {rank} axes")
    for mode in modes:
        if mode not in get_args(Addressing):
            raise ValueError(f"address is one of {', '.join(map(repr, get_args(Addressing)))}, not {mode!r}")
        if mode in ("wrap", "mirror") and not normalized_coordinates:
            raise ValueError(f"address={mode!r} needs normalized_coordinates=True")
    return modes


def _border_bits(border: Any, texels: Texels, gives_integers: bool) -> list[int]:
    """The field is declared as floats, but the GPU takes its bits as whatever a read gives."""
    values = [border] * texels.channels if np.ndim(border) == 0 else list(border)
    if len(values) != texels.channels:
        raise ValueError(f"border has {len(values)} values, but a texel has {texels.channels} channels")
    if not gives_integers:
        return [int(np.float32(value).view(np.uint32)) for value in values]
    limits = np.iinfo(texels.dtype)
    if not all(value == int(value) and limits.min <= value <= limits.max for value in values):
        raise ValueError(f"border={border} does not fit in {texels.dtype}")
    return [int(value) % 2**32 for value in values]


def _describe_array(memory: Memory) -> Any:
    source = driver.new("CUDA_RESOURCE_DESC")
    source.resType, source.res.array.hArray = driver.CU_RESOURCE_TYPE_ARRAY, memory.handle
    return source


def _describe_span(span: Span, texels: Texels) -> Any:
    context, layout, rank = span.memory.owner.queue.context, span.layout, len(texels.extent)
    remedy = "CudaArray.from_array takes any layout"
    if rank == 3:
        raise ValueError(f"a texture over an Array has 1 or 2 axes besides its channels; {remedy}")
    if not (layout if rank == 1 else layout.index(0)[1]).is_contiguous:
        raise ValueError(
            f"a texture's rows must be contiguous, unlike with strides {layout.strides}; {remedy}"
        )
    if span.ptr % (alignment := context.attribute("TEXTURE_ALIGNMENT")):
        raise ValueError(
            f"a texture must start at a multiple of {alignment} bytes, unlike this view; {remedy}"
        )
    if excess := texels.excess(context, "TEXTURE", "LINEAR_"):
        raise ValueError(excess)
    source = driver.new("CUDA_RESOURCE_DESC")
    if rank == 1:
        source.resType = driver.CU_RESOURCE_TYPE_LINEAR
        source.res.linear = [span.ptr, texels.format, texels.channels, layout.nbytes]
        return source
    (width, height), step = texels.extent, context.attribute("TEXTURE_PITCH_ALIGNMENT")
    row, most = width * texels.size, context.attribute("MAXIMUM_TEXTURE2D_LINEAR_PITCH")
    pitch = layout.strides[0] if height > 1 else -(-row // step) * step
    if pitch % step or not row <= pitch <= most:
        raise ValueError(
            f"a texture's rows must be a multiple of {step} bytes apart, from {row} to {most}, not {pitch}; "
            f"allocate wider rows and slice them. {remedy}"
        )
    source.resType = driver.CU_RESOURCE_TYPE_PITCH2D
    source.res.pitch2D = [span.ptr, texels.format, texels.channels, width, height, pitch]
    return source
