"""Choosing and running the cuDNN engine for a convolution."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..._errors import CudaError, OutOfMemoryError
from ...sys import cudnn
from .._allocation._dtypes import DType
from .._objects._array import Array
from .._objects._device import Device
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
_MAX_MEASURED = 16
_SPARE_WORKSPACE = 256 << 20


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


class Engine(Descriptors):
    """An execution plan. A graph keeps it, because it may own the kernel's code."""

    __slots__ = ("_plan", "_pack", "_pack_owner", "_addresses", "workspace_size")

    def __init__(self, stream: Stream, handle: int, graph: Descriptors, config: int) -> None:
        super().__init__(stream.device, keep=graph)
        self._plan = describe(
            self, "EXECUTION_PLAN", HANDLE=("HANDLE", [handle]), ENGINE_CONFIG=parts(config)
        )
        (self.workspace_size,) = backend.read(self._plan, "EXECUTION_PLAN_WORKSPACE_SIZE", "INT64", [0])
        self._addresses: list[int] = []

    def run(
        self, stream: Stream, operands: Sequence[Array], target: Array, scratch: Array, times: int = 1
    ) -> None:
        session = calls.session(stream)
        addresses = [array._ptr for array in (scratch, *operands)]
        with stream.enqueue(reads=operands, writes=[target, scratch, session, self]) as raw_stream:
            if addresses != self._addresses:
                self._point_at(addresses, stream.device)
            for _ in range(times):
                cudnn.checked.cudnnBackendExecute(session.on(raw_stream), self._plan, self._pack)

    def _point_at(self, addresses: list[int], device: Device) -> None:
        """A variant pack cannot be changed, so it is replaced."""
        self._addresses = []
        self._pack_owner = Descriptors(device)
        self._pack = backend.finalize(
            backend.blank(self._pack_owner, "VARIANT_PACK"),
            "VARIANT_PACK",
            UNIQUE_IDS=integers(*range(1, len(addresses))),
            DATA_POINTERS=("VOID_PTR", addresses[1:]),
            WORKSPACE=("VOID_PTR", addresses[:1]),
        )
        self._addresses = addresses


def try_run(
    stream: Stream, problem: Problem, operands: Sequence[Array], target: Array, autotune: bool
) -> bool:
    """Queue the convolution, which writes the operand `target`. False if no engine can do it."""
    cache = calls.cache_of(stream)
    engine = cache.get((problem, autotune), Ellipsis)
    if engine is Ellipsis:
        if autotune and stream.is_capturing:
            return try_run(stream, problem, operands, target, False)
        # Trying an engine queues the convolution.
        working = (found for found in _engines(stream, problem) if _works(stream, found, operands, target))
        tried = list(itertools.islice(working, _MAX_MEASURED if autotune else 1))
        engine = _fastest(stream, tried, operands, target) if len(tried) > 1 else next(iter(tried), None)
        cache[problem, autotune] = engine
        if not autotune:
            return engine is not None
    if engine is not None:
        engine.run(stream, operands, target, calls.workspace(stream, engine.workspace_size))
    return engine is not None


def chosen(stream: Stream, problem: Problem, autotune: bool) -> Engine | None:
    """What `try_run` settled on, which is nothing if a capture kept it from measuring."""
    engine: Engine | None = calls.cache_of(stream).get((problem, autotune))
    return engine


def _works(stream: Stream, engine: Engine, operands: Sequence[Array], target: Array) -> bool:
    """Some engines refuse only when they are run."""
    if engine.workspace_size > _SPARE_WORKSPACE + 4 * sum(array.nbytes for array in operands):
        return False
    try:
        engine.run(stream, operands, target, stream.empty(engine.workspace_size, "uint8"))
    except CudaError as error:
        if calls.is_unsupported(error):
            return False
        raise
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


def _engines(stream: Stream, problem: Problem) -> Iterator[Engine]:
    """The engines that are precise enough, in the order of cuDNN's heuristics."""
    session = calls.session(stream)
    owner = Descriptors(stream.device, keep=session)
    refused = _imprecise_notes(problem)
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
            try:
                with stream.enqueue(writes=[session]) as raw_stream:
                    if refused.intersection(_numerical_notes(owner, config)):
                        continue
                    engine = Engine(stream, session.on(raw_stream), owner, config)
            except OutOfMemoryError:
                raise
            except CudaError:
                continue  # A suggestion is no promise: it may not fit, or may need an NVRTC that is absent.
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
