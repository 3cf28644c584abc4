"""Choosing and running the cuDNN engine for a convolution."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ..._errors import CudaError, OutOfMemoryError
from ...sys import cudnn
from .._allocation._dtypes import DType
from .._objects._array import Array
from .._objects._stream import Stream
from .._wrapping._dense import ALIGNMENT, Shape
from .._wrapping._session import Descriptors
from . import _backend as backend
from . import _calls as calls
from ._backend import describe, integers, parts
from ._calls import constant
from ._images import Window, memory_order

Direction = Literal["FORWARD", "BWD_DATA", "BWD_FILTER"]

# Each direction's descriptor, and its attributes for x, w and y.
_OPERATIONS = {
    "FORWARD": ("FORWARD", "X", "W", "Y"),
    "BWD_DATA": ("BACKWARD_DATA", "DX", "W", "DY"),
    "BWD_FILTER": ("BACKWARD_FILTER", "X", "DW", "DY"),
}
_MAX_MEASURED, _MAX_CACHED = 16, 2048
_SPARE_WORKSPACE = 256 << 20
_PACKS = 64
"""Results take turns at a few addresses, and layers of one shape share an engine."""
_IDENTIFIERS = struct.pack("4q", 1, 2, 3, 4)


class Problem(NamedTuple):
    """A convolution in 2D or 3D. Its operands are x, w, y and perhaps a bias, with the channels second."""

    direction: Direction
    shapes: tuple[Shape, ...]
    dtype: DType
    interleaved: bool
    window: Window
    activation: str | None
    """A `CUDNN_POINTWISE_` mode."""
    tf32: bool
    deterministic: bool


class RefusedError(Exception):
    """Some engines refuse only when they are run. From then on, `chosen` gives the next one."""


class Engine(Descriptors):
    """An execution plan. A graph keeps it, because it may own the kernel's code."""

    __slots__ = ("_plan", "_packs", "_places", "_context", "workspace_size", "rank", "is_refused")

    def __init__(self, stream: Stream, handle: int, graph: Descriptors, config: int, rank: int) -> None:
        super().__init__(stream.device, keep=graph)
        self._plan = describe(
            self, "EXECUTION_PLAN", HANDLE=("HANDLE", [handle]), ENGINE_CONFIG=parts(config)
        )
        (self.workspace_size,) = backend.read(self._plan, "EXECUTION_PLAN_WORKSPACE_SIZE", "INT64", [0])
        self.rank, self.is_refused = rank, False
        self._context, self._packs = stream._live().queue.context, cudnn.new(f"uintptr_t[{_PACKS}]")
        self._places: dict[tuple[int, ...], int] = {}
        """Which of the variant packs lists these addresses."""
        self.own(self._plan, functools.partial(_clear, self._packs, range(_PACKS)))

    def execute(self, handle: int, *addresses: int) -> None:
        """The workspace's address comes first."""
        try:
            if (place := self._places.get(addresses)) is None:
                place = self._add_pack(addresses)
            cudnn.checked.cudnnBackendExecute(handle, self._plan, self._packs[place])
        except CudaError as error:
            if not calls.is_unsupported(error):
                raise
            self.is_refused = True
            raise RefusedError from None

    def _add_pack(self, addresses: tuple[int, ...]) -> int:
        """A variant pack cannot be changed, so it is replaced. `backend.describe` would take far longer."""
        if len(self._places) == _PACKS:
            self._places.clear()
        place, library, count = len(self._places), cudnn.checked, len(addresses) - 1
        put, pointer = library.cudnnBackendSetAttribute, cudnn.CUDNN_TYPE_VOID_PTR
        data = struct.pack("P" * len(addresses), *addresses)
        with self._context.current():
            _clear(self._packs, (place,))
            library.cudnnBackendCreateDescriptor(
                cudnn.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, self._packs + place
            )
            pack = self._packs[place]
            put(pack, cudnn.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, cudnn.CUDNN_TYPE_INT64, count, _IDENTIFIERS)
            put(pack, cudnn.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointer, count, data[8:])
            put(pack, cudnn.CUDNN_ATTR_VARIANT_PACK_WORKSPACE, pointer, 1, data)
            library.cudnnBackendFinalize(pack)
        self._places[addresses] = place
        return place

    def run(
        self, stream: Stream, operands: Sequence[Array], target: Array, scratch: Array, times: int = 1
    ) -> None:
        session = calls.session(stream)
        with stream.enqueue(reads=operands, writes=[target, scratch, session, self]) as raw_stream:
            for _ in range(times):
                self.execute(session.on(raw_stream), *[array._ptr for array in (scratch, *operands)])


def _clear(packs: Any, places: Sequence[int], _plan: int = 0) -> None:
    """Destroy the variant packs that these places may hold."""
    for place in places:
        pack, packs[place] = packs[place], 0
        if pack:
            cudnn.cudnnBackendDestroyDescriptor(pack)


def cache_of(stream: Stream) -> dict[object, Any]:
    """The stream's engines and their workspace. Ever new shapes must not fill the host's memory."""
    cache: dict[object, Any] = stream._cached(cache_of, dict)
    if len(cache) > _MAX_CACHED:
        cache.clear()
    return cache


def chosen(stream: Stream, problem: Problem) -> Engine | None:
    """The first engine of the heuristics that has not refused, if there is one."""
    cache = cache_of(stream)
    engine: Engine | None = cache.get(problem)
    if problem not in cache or (engine and engine.is_refused):
        engine = cache[problem] = next(_engines(stream, problem, engine.rank + 1 if engine else 0), None)
    return engine


def measured(stream: Stream, problem: Problem) -> Engine | None:
    """What `measure` found. `KeyError` if it must be called first."""
    engine: Engine | None = cache_of(stream)[measure, problem]
    if engine and engine.is_refused:
        raise KeyError(problem)
    return engine


def measure(stream: Stream, problem: Problem, operands: Sequence[Array], target: Array) -> None:
    """Find the fastest engine by running the convolution, which writes the operand `target`."""
    working = (found for found in _engines(stream, problem) if _works(stream, found, operands, target))
    tried = list(itertools.islice(working, _MAX_MEASURED))
    engine = _fastest(stream, tried, operands, target) if len(tried) > 1 else next(iter(tried), None)
    cache_of(stream)[measure, problem] = engine


def _works(stream: Stream, engine: Engine, operands: Sequence[Array], target: Array) -> bool:
    try:
        engine.run(stream, operands, target, stream.empty(engine.workspace_size, "uint8"))
    except RefusedError:
        return False
    return True


def _fastest(stream: Stream, engines: list[Engine], operands: Sequence[Array], target: Array) -> Engine:
    scratch = stream.empty(max(engine.workspace_size for engine in engines), "uint8")
    best = dict.fromkeys(engines, math.inf)
    # The close ones take turns, since the GPU's clock changes as it warms up.
    for times in (1, 8, 8, 8):
        for engine in engines:
            start = stream.record(timing=True)
            engine.run(stream, operands, target, scratch, times)
            best[engine] = min(best[engine], stream.record(timing=True).elapsed_ms(start) / times)
        engines = [engine for engine in engines if best[engine] < 2 * min(best.values())]
    return min(best, key=best.__getitem__)


def _engines(stream: Stream, problem: Problem, first: int = 0) -> Iterator[Engine]:
    """The engines that are precise and frugal enough, in the order of cuDNN's heuristics, from that rank."""
    session = calls.session(stream)
    owner = Descriptors(stream.device, keep=session)
    refused, ranks = _imprecise_notes(problem), itertools.count()
    room = _SPARE_WORKSPACE + 4 * problem.dtype.itemsize * sum(map(math.prod, problem.shapes))
    for mode in ("A", "FALLBACK"):
        try:
            with stream.enqueue(writes=[session]) as raw_stream:
                configs = _suggestions(owner, session.on(raw_stream), problem, mode)
        except CudaError as error:
            # A release may also call a fusion that it does not know a bad parameter.
            is_fused = problem.activation or len(problem.shapes) > 3
            if calls.is_unsupported(error) or (is_fused and "BAD_PARAM" in error.name):
                continue
            raise
        for config in configs:
            if (rank := next(ranks)) < first:
                continue
            try:
                with stream.enqueue(writes=[session]) as raw_stream:
                    if refused.intersection(_numerical_notes(owner, config)):
                        continue
                    engine = Engine(stream, session.on(raw_stream), owner, config, rank)
            except OutOfMemoryError:
                raise
            except CudaError:
                continue  # A suggestion is no promise: it may not fit, or may need an NVRTC that is absent.
            if engine.workspace_size <= room:
                yield engine


def _imprecise_notes(problem: Problem) -> set[int]:
    # A transform of the input would spread one infinity or NaN over results that do not depend on it.
    notes = ["DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD"]
    notes += ["WINOGRAD_TILE_4x4", "WINOGRAD_TILE_6x6", "WINOGRAD_TILE_13x13"]
    if problem.deterministic:
        notes.append("NONDETERMINISTIC")
    if problem.dtype == "float32" and not problem.tf32:
        notes.append("TENSOR_CORE")
    return {constant("NUMERICAL_NOTE_" + note) for note in notes}


def _suggestions(owner: Descriptors, handle: int, problem: Problem, mode: str) -> tuple[int, ...]:
    graph = describe(
        owner, "OPERATIONGRAPH", HANDLE=("HANDLE", [handle]), OPS=parts(*_operations(owner, problem))
    )
    heuristics = describe(
        owner, "ENGINEHEUR", OPERATION_GRAPH=parts(graph), MODE=("HEUR_MODE", [constant("HEUR_MODE_" + mode)])
    )
    return backend.read_parts(owner, heuristics, "ENGINEHEUR_RESULTS", "ENGINECFG")


def _numerical_notes(owner: Descriptors, config: int) -> tuple[int, ...]:
    (engine,) = backend.read(
        config, "ENGINECFG_ENGINE", "BACKEND_DESCRIPTOR", [backend.blank(owner, "ENGINE")]
    )
    slots = [0] * constant("NUMERICAL_NOTE_TYPE_COUNT")
    return backend.read(engine, "ENGINE_NUMERICAL_NOTE", "NUMERICAL_NOTE", slots)


def _operations(owner: Descriptors, problem: Problem) -> list[int]:
    dtype, window = problem.dtype, problem.window
    compute = "DATA_TYPE", [calls.compute_type(dtype)]
    identifiers = itertools.count(1)

    def tensor(shape: Shape, *, virtual: bool = False) -> backend.Attribute:
        order = memory_order(len(shape), False, interleaved=problem.interleaved)
        made = describe(
            owner,
            "TENSOR",
            UNIQUE_ID=integers(next(identifiers)),
            DATA_TYPE=compute if virtual else ("DATA_TYPE", [calls.data_type(dtype)]),
            DIMENSIONS=integers(*shape),
            STRIDES=integers(*calls.element_strides(shape, dtype, order)),
            BYTE_ALIGNMENT=integers(ALIGNMENT),
            IS_VIRTUAL=("BOOLEAN", [virtual]),
        )
        return parts(made)

    x, w, y, *bias = map(tensor, problem.shapes)
    steps = [("ADD", {"BDESC": each}) for each in bias]
    if problem.activation:
        steps.append((problem.activation, {}))
    results = [*(tensor(problem.shapes[2], virtual=True) for _ in steps), y]

    convolution = describe(
        owner,
        "CONVOLUTION",
        COMP_TYPE=compute,
        CONV_MODE=("CONVOLUTION_MODE", [constant("CROSS_CORRELATION")]),
        SPATIAL_DIMS=integers(len(window.stride)),
        FILTER_STRIDES=integers(*window.stride),
        PRE_PADDINGS=integers(*window.padding),
        POST_PADDINGS=integers(*window.padding),
        DILATIONS=integers(*window.dilation),
    )
    kind, *roles = _OPERATIONS[problem.direction]
    scalar = "DOUBLE" if dtype.itemsize == 8 else "FLOAT"
    operations = [
        backend.finalize(
            backend.blank(owner, "OPERATION_CONVOLUTION_" + kind),
            "OPERATION_CONVOLUTION_" + problem.direction,
            CONV_DESC=parts(convolution),
            ALPHA=(scalar, [1]),
            BETA=(scalar, [0]),
            **dict(zip(roles, (x, w, results[0]), strict=True)),
        )
    ]
    for (mode, extra), (source, result) in zip(steps, itertools.pairwise(results), strict=True):
        step = describe(
            owner,
            "POINTWISE",
            MODE=("POINTWISE_MODE", [constant("POINTWISE_" + mode)]),
            MATH_PREC=compute,
            NAN_PROPAGATION=("NAN_PROPOGATION", [constant("PROPAGATE_NAN")]),
        )
        operations.append(
            describe(
                owner, "OPERATION_POINTWISE", PW_DESCRIPTOR=parts(step), XDESC=source, YDESC=result, **extra
            )
        )
    return operations
