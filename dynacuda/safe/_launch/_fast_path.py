"""The launch fast path: a function generated for one kernel's signature.

It makes the same checks as `_launch`, as a few comparisons, writes the configuration and the arguments
with one `pack_into`, and makes one driver call. Whatever it cannot vouch for, including a failed call, goes
to `_launch`, which does it the plain way in several times the time, or says what is wrong.
The generated text holds only positions and fixed words, never anything from the kernel's source.
"""

from __future__ import annotations

import functools
import linecache
import operator
import struct
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from ...sys import driver
from .._allocation._array_base import ArrayBase
from .._allocation._layout import element_key
from .._compiler._signature import CType
from .._core._context_state import primary_context
from .._core._held_arrays import hold_tensors
from .._core._interrupts import is_interrupt
from .._core._process import callback_threads
from .._core._queue import Queue
from .._core._stream_owner import StreamOwner
from .._core._work import claim, is_at_home
from ._arguments import CODES, Argument, element_dtypes
from ._entrypoint import Entrypoint, Frame
from ._launch import Launch

_MISSING = object()
_MAX_PARAMETERS, _MAX_ROUTES = 128, 1024
# CUlaunchConfig with no attributes. In one dimension, y = z = 1 is written as ready-made bytes.
_CONFIG_1D, _CONFIG_3D, _ONES = "<I8sI8sI4xQ16x", "<7I4xQ16x", struct.pack("<II", 1, 1)
_IS_STREAM = "(stream is None or type(stream._resource) is StreamOwner)"
_REALS = frozenset({int, np.float16, np.float32, np.float64, np.int32, np.int64})

_HEAD = """
def launch({parameters}*surplus, grid=None, block=None, total_threads=None, shared_memory=0, stream=None,
           **options):
"""
# This is `Work` for arrays that are at home. `_interrupts` explains the `for` and the `except`.
_BRANCH = """
    try:
        if {select}not (surplus or options or callback_threads){numbers}:
            {find_queue}
            buffer, arguments = routes[queue.fast_key]
            if total_threads is None:
                blocks, threads = grid, block
            else:
                threads = block_sizes[queue.key, shared_memory] if block is None else block
                if type(total_threads) is int and type(threads) is int:
                    blocks = grid is None and total_threads > 0 and -(-total_threads // threads)
                else:
                    blocks = grid is None and block is not None and cover(total_threads, threads)
            if {layouts} and not queue.is_held_here():
                for is_taken in queue.trying:
                    if is_taken:
                        try:
                            if {ordered}{claim}:
                                if type(blocks) is int and type(threads) is int:
                                    pack_1d(buffer, 0, blocks, {ones}, threads, {ones}, shared_memory,
                                            queue.handle, {values})
                                else:
                                    pack_3d(buffer, 0, *triple(blocks), *triple(threads), shared_memory,
                                            queue.handle, {values})
                                {hold}
                                if blocks and not call(*arguments):
                                    return
                        finally:
                            queue.lock.release()
                    break
    except Exception as error:
        if is_interrupt(error):
            raise
"""
_TAIL = """
    options["grid"], options["block"], options["total_threads"] = grid, block, total_threads
    options["shared_memory"], options["stream"] = shared_memory, stream
    slow(({arguments}*surplus,), options)
"""


class Launcher:
    """Generates the function, and again whenever the slow path sees a kind of call that it could take."""

    def __init__(self, entry: Entrypoint) -> None:
        self._entry = entry
        self._types = types = [parameter.type for parameter in entry.signature.parameters]
        self._pointers = [position for position, ctype in enumerate(types) if ctype.kind == "pointer"]
        self._codes = [_code(ctype) or f"{ctype.size}s" for ctype in types]
        self._is_simple = len(types) <= _MAX_PARAMETERS
        self._nullable: set[int] = set()
        self._has_tensors = False
        self._generated_for: tuple[int, bool] | None = None
        self._routes: dict[object, tuple[Any, ...]] = {}
        self._block_sizes: dict[tuple[object, int], int] = {}
        self._modules: dict[object, object] = {}
        self._accepted: dict[int, set[object]] = {position: set() for position in self._pointers}
        self._function: Callable[[], Any] = lambda: None

    def make(self) -> Callable[..., None]:
        """The function, which owns this object."""
        names: dict[str, Any] = {
            "slow": self._slow,
            "MISSING": _MISSING,
            "is_interrupt": is_interrupt,
            "hold_tensors": hold_tensors,
            "claim": claim,
            "StreamOwner": StreamOwner,
            "REALS": _REALS,
            "callback_threads": callback_threads,
            "triple": _triple,
            "cover": _cover,
            "is_settled": _is_settled,
            "routes": self._routes,
            "block_sizes": self._block_sizes,
            "modules": self._modules,
            **{f"accepted{position}": keys for position, keys in self._accepted.items()},
        }
        exec(_compiled(self._source(branches=False)), names)
        function: Callable[..., None] = names.pop("launch")
        self._function = weakref.ref(function)
        return function

    def _slow(self, values: tuple[Any, ...], options: dict[str, Any]) -> None:
        while values and values[-1] is _MISSING:
            values = values[:-1]
        launch = Launch(self._entry, values, options)
        is_plain = launch.run() and len(options) == 5
        self._entry.spare_frames = [launch.frame]
        if is_plain and self._is_simple:
            self._learn(launch, values)

    def _learn(self, launch: Launch, values: Sequence[Any]) -> None:
        """Open the fast path to calls like this one, which has passed every check."""
        queue = launch.queue
        names = self._function().__globals__
        torch = sys.modules.get("torch")
        for position in self._pointers:
            value = values[position]
            if isinstance(value, ArrayBase):
                self._accepted[position].add(value._layout.read_key)
            elif value is None:
                self._nullable.add(position)
            elif torch and type(value) in (torch.Tensor, torch.nn.Parameter) and not value.is_complex():
                self._accepted[position].add(value.dtype)
                names.update(TENSORS={torch.Tensor, torch.nn.Parameter}, queues=_queues)
                names.update(current_stream=torch._C._cuda_getCurrentRawStream)
                _queues[value.get_device()] = primary_context(value.get_device()).queues
                self._has_tensors = True
        if self._generated_for != (wanted := (len(self._nullable), self._has_tensors)):
            arguments = "".join(self._codes)
            for position, convert in enumerate(self._entry.converters):
                names[f"convert{position}"] = convert
            names["pack_1d"] = struct.Struct(_CONFIG_1D + arguments).pack_into
            names["pack_3d"] = struct.Struct(_CONFIG_3D + arguments).pack_into
            names["call"] = driver.cuLaunchKernelEx
            for position in self._pointers:
                if (key := _sole_key(self._types[position])) is not None:
                    names[f"key{position}"] = key
            made: dict[str, Any] = {}
            exec(_compiled(self._source(branches=True)), names, made)
            self._function().__code__ = made["launch"].__code__
            self._generated_for = wanted
        if len(self._routes) > _MAX_ROUTES or len(self._block_sizes) > _MAX_ROUTES:
            for known in (self._routes, self._block_sizes, self._modules):
                known.clear()
        if block := launch.function.block_sizes.get(launch.shared_memory):
            self._block_sizes[queue.key, launch.shared_memory] = block
        if queue.key not in self._routes:
            frame = Frame(self._entry.offsets)  # The queue's lock guards it.
            self._modules[queue.key] = launch.function.loaded
            call = frame.config, launch.function.handle_for(queue), frame.table, driver.NULL
            self._routes[queue.key] = frame.buffer, call

    def _source(self, *, branches: bool) -> str:
        positions = range(len(self._types))
        parameters = "".join(f"a{position}=MISSING, " for position in positions)
        source = _HEAD.format(parameters=parameters and parameters + "/, ")
        if branches and self._has_tensors:
            source += self._branch(**self._tensor_parts())
        if branches:
            source += self._branch(**self._array_parts())
        return source + _TAIL.format(arguments="".join(f"a{position}, " for position in positions))

    def _branch(self, *, ordered: list[str], layouts: list[str], pointer: str, **parts: str) -> str:
        numbers, values = "", []
        for position, ctype in enumerate(self._types):
            name = f"a{position}"
            values.append(pointer.format(position) if ctype.kind == "pointer" else name)
            is_null = f"{name} is None or " if position in self._nullable else ""
            if is_null:
                values[-1] = f"0 if {name} is None else {values[-1]}"
            if mask := _alignment_mask(ctype):
                layouts.append(f"({is_null}not {pointer.format(position)} & {mask})")
            # Packing itself refuses anything but an integer in range for an integer parameter.
            if not _code(ctype):  # Structs, vectors, tensor maps and the like take the plain conversion.
                layouts.append(f"(b{position} := convert{position}({name}))")
                ordered.append(f"is_settled(b{position}, queue, stream)")
                values[-1] = f"b{position}[0]"
            elif _code(ctype) in "efd":
                numbers += f" and (type({name}) is float or type({name}) in REALS)"
            elif _code(ctype) == "?":
                numbers += f" and type({name}) is bool"
        if self._entry.module.binary.globals or self._entry.module.binary.is_opaque:
            ordered.append("((code := modules[queue.key].usage).home is queue or queue in code.readers)")
        return _BRANCH.format(
            numbers=numbers,
            layouts=" and ".join(layouts) or "True",
            ordered=" and ".join(ordered) or "True",
            values=", ".join(values),
            ones=_ONES,
            **parts,
        )

    def _each(self, template: Callable[[int], str]) -> list[str]:
        """A condition for each pointer, waived for `None` where that has been seen."""
        return [
            f"(a{n} is None or {template(n)})" if n in self._nullable else f"({template(n)})"
            for n in self._pointers
        ]

    def _array_parts(self) -> dict[str, Any]:
        def layout(n: int) -> str:
            key = f"a{n}._layout.{'read' if _is_read(self._types[n]) else 'write'}_key"
            return f"{key} in accepted{n}" if _sole_key(self._types[n]) is None else f"{key} is key{n}"

        def ordered(n: int) -> str:
            # The local also keeps the memory alive, should another thread close the array meanwhile.
            at_home = f"(m{n} := a{n}._resource).usage.home is queue"
            return f"{at_home} or queue in m{n}.usage.readers" if _is_read(self._types[n]) else at_home

        own = f"a{self._pointers[0]}._resource.owner.queue if stream is None else " if self._pointers else ""
        return {
            "select": "",
            "find_queue": f"queue = {own}stream._resource.queue",
            "layouts": [_IS_STREAM, *self._each(layout)],
            "ordered": self._each(ordered),
            "claim": self._claim(),
            "pointer": "a{}._ptr",
            "hold": "",
        }

    def _claim(self) -> str:
        """Orders arrays that are not at home, if the launch reaches nothing else."""
        binary = self._entry.module.binary
        if self._nullable or not all(map(_code, self._types)) or binary.globals or binary.is_opaque:
            return ""
        reads, writes = (
            "".join(
                f"(m{n} := a{n}._resource), " for n in self._pointers if _is_read(self._types[n]) is is_read
            )
            for is_read in (True, False)
        )
        return f" or claim(queue, ({reads}), ({writes}))"

    def _tensor_parts(self) -> dict[str, Any]:
        """Tensors alone, on PyTorch's current stream, where PyTorch's own ordering is all they need."""
        first = self._pointers[0]

        def layout(n: int) -> str:
            checks = f"a{n}.dtype in accepted{n} and a{n}.is_contiguous()"
            return (
                checks if n == first else f"type(a{n}) in TENSORS and a{n}.get_device() == index and {checks}"
            )

        are_held = " and ".join(self._each(lambda n: f"id(a{n}) in queue.held.tensors"))
        return {
            "select": f"type(a{first}) in TENSORS and ",
            "find_queue": f"index = a{first}.get_device(); queue = queues[index][current_stream(index) or 1]",
            "layouts": [
                _IS_STREAM,
                "(stream is None or stream._resource.queue is queue)",
                *self._each(layout),
            ],
            "ordered": [],
            "claim": "",
            "pointer": "a{}.data_ptr()",
            "hold": f"{are_held} or hold_tensors(queue, {', '.join(f'a{n}' for n in self._pointers)})",
        }


_queues: dict[int, dict[int, Queue]] = {}
"""The known streams of each device on which a tensor was seen."""


def _code(ctype: CType) -> str:
    """The struct code of a parameter that needs no conversion before packing, else an empty string."""
    if ctype.kind == "pointer":
        return "Q"
    return CODES.get(ctype.dtype or "", "") if ctype.kind == "scalar" else ""


def _is_read(pointer: CType) -> bool:
    return pointer.target is not None and pointer.target.is_const


def _sole_key(pointer: CType) -> object:
    """The key of the one dtype that a pointer takes, or `None` if it takes several."""
    target = pointer.target
    if target is None or target.kind not in ("scalar", "vector") or target.dtype not in CODES:
        return None
    dtypes = element_dtypes(target)
    return element_key(dtypes[0]) if len(dtypes) == 1 else None


def _alignment_mask(pointer: CType) -> int:
    """The address bits that must be zero, unless every array of the right dtype is aligned already."""
    target = pointer.target
    if (
        target is None
        or target.kind in ("void", "unknown")
        or (target.kind == "scalar" and target.dtype in CODES)
    ):
        return 0
    return target.alignment - 1


def _triple(given: Any) -> tuple[Any, ...]:
    lengths = given if type(given) is tuple else (given,)
    if not 0 < len(lengths) <= 3 or not all(lengths):
        raise ValueError
    return (*lengths, 1, 1)[:3]


def _cover(total: Any, block: Any) -> tuple[Any, ...]:
    """The grid for `total` threads."""
    x, y, z, a, b, c = map(operator.index, (*_triple(total), *_triple(block)))
    if min(x, y, z, a, b, c) < 1:
        raise ValueError
    return -(-x // a), -(-y // b), -(-z // c)


def _is_settled(argument: Argument, queue: Queue, stream: object) -> bool:
    """Whether what an argument reaches needs no wait, and has no say in the choice of stream."""
    _, reads, writes = argument
    return not (reads or writes) or (stream is not None and is_at_home(queue, reads, writes))


@functools.lru_cache(256)
def _compiled(source: str) -> CodeType:
    """The code, under a file name whose lines tracebacks can show."""
    name = f"<dynacuda launch {hash(source) % 2**32:08x}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    return compile(source, name, "exec")
