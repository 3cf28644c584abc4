"""The launch fast path: a function generated for one kernel's signature.

It makes the same checks as `_launch`, as a few comparisons, writes the configuration and the arguments
with one `pack_into`, and makes one driver call. Whatever it cannot vouch for, including a failed call, goes
to `_launch`, which does it the plain way in several times the time, or says what is wrong.
The generated text holds only positions and fixed words, never anything from the kernel's source.
"""

from __future__ import annotations

import functools
import itertools
import linecache
import math
import operator
import struct
import weakref
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, cast

import numpy as np

from .._allocation._layout import element_key
from .._compiler._signature import CType
from .._core._bare_calls import bare
from .._core._context_state import primary_context
from .._core._frameworks import untraced
from .._core._interrupts import is_interrupt
from .._core._process import callback_threads
from .._core._queue import Queue
from .._core._work import claim, is_at_home
from . import _mixes
from ._arguments import converter, element_dtypes
from ._conversion import Argument
from ._entrypoint import Entrypoint, Frame
from ._launch import Launch
from ._numbers import CODES
from ._unpacking import Slot, Unpacked

_MISSING = object()
_form_numbers = itertools.count()
_MAX_PARAMETERS, _MAX_ROUTES, _MAX_MIXES, _MAX_FORMS = 128, 1024, 12, 4
# CUlaunchConfig up to its attributes. In one dimension, y = z = 1 is written as ready-made bytes.
_CONFIG_1D, _CONFIG_3D, _ONES = "<I8sI8sI4xQ", "<7I4xQ", struct.pack("<II", 1, 1)
_ATTRIBUTES = slice(40, 56)
_GEOMETRY = frozenset({"cluster", "cooperative"})
_NAMED = frozenset({"grid", "block", "total_threads", "shared_memory", "stream", *_GEOMETRY})
_REALS = frozenset({int, np.float16, np.float32, np.float64, np.int32, np.int64})

_HEAD = """
def launch({parameters}*surplus, grid=None, block=None, total_threads=None, shared_memory=0, stream=None,
           {geometry}**options):
"""
# This is `Work` for arrays that are at home. `_interrupts` explains the `for` and the `except`.
_BRANCH = """
    try:
        if {select}not (surplus or callback_threads or options){numbers}:
            {find_queue}
            trying, unlock, buffer, attributes, arguments, _ = routes[{route}]
            if total_threads is None:
                blocks, threads = grid, block
            else:
                threads = block_sizes[queue.key, shared_memory] if block is None else block
                if type(total_threads) is int and type(threads) is int:
                    blocks = grid is None and total_threads > 0 and -(-total_threads // threads)
                else:
                    blocks = grid is None and block is not None and cover(total_threads, threads)
            if {layouts} and not queue.is_held_here():
                for is_taken in trying:
                    if is_taken:
                        try:
                            if ({ordered}{claim}){aligned}:
                                if type(blocks) is int and type(threads) is int:
                                    {pack}_1d(buffer, 0, blocks, {ones}, threads, {ones}, shared_memory,
                                              queue.handle, {attributes}{values})
                                else:
                                    {pack}_3d(buffer, 0, *triple(blocks), *triple(threads), shared_memory,
                                              queue.handle, {attributes}{values})
                                if blocks and not call(*arguments):
                                    return
                        finally:
                            unlock()
                    break
    except Exception as error:
        if is_interrupt(error):
            raise
"""
# Only a kernel that has been launched with a cluster or cooperatively pays for telling those apart.
_PLAIN = dict.fromkeys(("geometry", "or_geometry", "pass_geometry", "attributes"), "")
_PLAIN |= {"route": "queue.fast_key", "pack": "pack"}
_WITH_GEOMETRY = {
    "geometry": "cluster=None, cooperative=False, ",
    "or_geometry": " or cluster is not None or cooperative",
    "pass_geometry": """
    if cluster is not None or cooperative is not False:
        options["cluster"], options["cooperative"] = cluster, cooperative""",
    "route": """queue.fast_key if cluster is None and not cooperative else (
                queue.fast_key, grid, block, total_threads, shared_memory, not cooperative,
                cluster if type(cluster) is int or cluster is None or gcd(*cluster) else 0,
            )""",
    "pack": "pack_attributes",
    "attributes": "attributes, ",
}
_TAIL = """{pass_geometry}
    options["grid"], options["block"], options["total_threads"] = grid, block, total_threads
    options["shared_memory"], options["stream"] = shared_memory, stream
    return slow(({arguments}*surplus,), options)
"""
# Structs that are given as dicts or tuples go, field by field, to a function of their own.
_UNPACK = """
    try:
        if {conditions} and not (surplus or options{{or_geometry}}) and not fields{form}(
            {values}grid=grid, block=block, total_threads=total_threads, shared_memory=shared_memory,
            stream=stream,
        ):
            return
    except Exception as error:
        if is_interrupt(error):
            raise
"""


class Launcher:
    """Generates the function, and again whenever the slow path sees a kind of call that it could take."""

    def __init__(self, entry: Entrypoint, slots: Sequence[Slot] | None = None) -> None:
        """With `slots`, the function takes those, and returns true in place of taking the slow path."""
        self._entry = entry
        self._is_unpacked = slots is not None
        self._types = types = [each.type for each in (entry.signature.parameters if slots is None else slots)]
        self._has_structs = slots is None and any(ctype.fields is not None for ctype in types)
        self._forms: dict[object, tuple[Launcher, str]] = {}
        """For each form in which structs have been given: their launcher, and the text that calls it."""
        self._pointers = [position for position, ctype in enumerate(types) if ctype.kind == "pointer"]
        self._codes = [_code(ctype) or f"{ctype.size}s" for ctype in types]
        self._format = (
            "".join(self._codes) if slots is None else _padded(self._codes, slots, entry.offsets[-1])
        )
        self._converters = entry.converters if slots is None else [converter(ctype) for ctype in types]
        self._is_simple = len(types) <= _MAX_PARAMETERS
        self._nullable: set[int] = set()
        self._mixes: list[_mixes.Mix] = []
        """Each has a branch. Calls with dynacuda's arrays alone share another."""
        self._geometry = _PLAIN
        self._generated_for: object = None
        self._routes: dict[object, tuple[Any, ...]] = {}
        self._block_sizes: dict[tuple[object, int], int] = {}
        self._modules: dict[object, object] = {}
        self._accepted: dict[int, set[object]] = {position: set() for position in self._pointers}
        self._function: Callable[[], Any] = lambda: None

    def make(self) -> Callable[..., None]:
        """The function, which owns this object."""
        names: dict[str, Any] = {
            "slow": _decline if self._is_unpacked else self._slow,
            "MISSING": _MISSING,
            "is_interrupt": is_interrupt,
            **_mixes.NAMES,
            "claim": claim,
            "gcd": math.gcd,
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
        function = untraced(names.pop("launch"))
        function.__kwdefaults__ |= {"cluster": None, "cooperative": False}  # For later versions of its code.
        self._function = weakref.ref(function)
        return cast("Callable[..., None]", function)

    def _slow(self, values: tuple[Any, ...], options: dict[str, Any]) -> None:
        while values and values[-1] is _MISSING:
            values = values[:-1]
        launch = Launch(self._entry, values, options)
        is_plain = launch.run() and options.keys() <= _NAMED
        if is_plain and self._is_simple:
            self._learn(launch, values, options)
        self._entry.spare_frames = [launch.frame]

    def _learn(self, launch: Launch, values: Sequence[Any], options: dict[str, Any]) -> None:
        """Open the fast path to calls like this one, which has passed every check."""
        queue = launch.queue
        names = self._function().__globals__
        has_geometry = options.get("cluster") is not None or launch.is_cooperative
        if self._has_structs and not has_geometry:
            self._learn_fields(launch, values, names)
        kinds = {position: _mixes.kind_of(values[position], names) for position in self._pointers}
        for position, kind in kinds.items():
            if kind == "none":
                self._nullable.add(position)
            elif kind:
                self._accepted[position].add(element_key(_mixes.dtype_of(values[position], kind)))
        ordinal = queue.context.ordinal
        if (
            all(kinds.values())
            and {*kinds.values()} - {"own", "none"}
            and (ordinal, kinds) not in self._mixes
        ):
            names[f"queues{ordinal}"] = primary_context(ordinal).queues
            self._mixes = [*self._mixes[1 - _MAX_MIXES :], (ordinal, kinds)]
        if not _GEOMETRY.isdisjoint(options):
            self._geometry = _WITH_GEOMETRY
        wanted = len(self._nullable), self._mixes, len(self._forms), self._geometry
        if self._generated_for != wanted:
            for position, convert in enumerate(self._converters):
                names[f"convert{position}"] = convert
            for pack, rest in (("pack", "16x" + self._format), ("pack_attributes", "16s" + self._format)):
                names[f"{pack}_1d"] = struct.Struct(_CONFIG_1D + rest).pack_into
                names[f"{pack}_3d"] = struct.Struct(_CONFIG_3D + rest).pack_into
            names["call"] = bare("cuLaunchKernelEx")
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
        route: object = queue.key
        if has_geometry:  # Their checks depend on the whole geometry.
            sizes = [
                options.get(name) for name in ("grid", "block", "total_threads", "shared_memory", "cluster")
            ]
            if not {*map(type, sizes)} <= {int, tuple, type(None)}:
                return
            route = (route, *sizes[:4], not launch.is_cooperative, sizes[4])
        if route not in self._routes:
            frame = Frame(self._entry.offsets)  # The queue's lock guards it.
            self._modules[queue.key] = launch.function.loaded
            call = frame.words(launch.function.handle_for(queue))
            # The function keeps the attributes that these bytes point to.
            attributes = bytes(launch.frame.buffer[_ATTRIBUTES])
            locking = queue.trying, queue.lock.release
            self._routes[route] = *locking, frame.buffer, attributes, call, frame

    def _learn_fields(self, launch: Launch, values: Sequence[Any], names: dict[str, Any]) -> None:
        if not any(type(value) in (dict, tuple) for value in values):
            return
        unpacked = Unpacked(self._types, self._entry.offsets, values)
        slots, key = unpacked.slots, (*unpacked.conditions, *unpacked.keys)
        if not unpacked.conditions or len(slots) > _MAX_PARAMETERS or not _are_apart(slots):
            return
        if key not in self._forms and len(self._forms) < _MAX_FORMS:
            launcher, form = Launcher(self._entry, slots), next(_form_numbers)
            names[f"fields{form}"] = launcher.make()
            names.update({f"form{form}_{index}": name for index, name in enumerate(unpacked.keys)})
            sources = "".join(f"{slot.source}, " for slot in slots)
            text = _UNPACK.format(conditions=" and ".join(unpacked.conditions), form=form, values=sources)
            self._forms = {**self._forms, key: (launcher, text.replace("[field", f"[form{form}_"))}
        if key in self._forms:
            self._forms[key][0]._learn(launch, [slot.value for slot in slots], {})

    def _source(self, *, branches: bool) -> str:
        positions = range(len(self._types))
        parameters = "".join(f"a{position}=MISSING, " for position in positions)
        source = _HEAD.format(parameters=parameters and parameters + "/, ", **self._geometry)
        source += "".join(text.format(**self._geometry) for _, text in self._forms.values())
        reads = {n for n in self._pointers if _is_read(self._types[n])}
        for mix in self._mixes if branches else ():
            source += self._branch(**_mixes.parts_for(*mix, reads, self._fits, self._at_home))
        if branches:
            source += self._branch(**self._array_parts())
        arguments = "".join(f"a{position}, " for position in positions)
        return source + _TAIL.format(arguments=arguments, **self._geometry)

    def _branch(
        self, *, ordered: list[str], layouts: list[str], pointers: dict[int, str], **parts: str
    ) -> str:
        numbers, values, aligned = "", [], []
        for position, ctype in enumerate(self._types):
            name = f"a{position}"
            values.append(pointers.get(position, name))
            if mask := _alignment_mask(ctype):
                aligned.append(f"not ({values[-1]}) & {mask}")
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
            aligned="".join(f" and {check}" for check in aligned),
            values=", ".join(values),
            ones=_ONES,
            **self._geometry,
            **parts,
        )

    def _each(self, template: Callable[[int], str]) -> list[str]:
        """A condition for each pointer, waived for `None` where that has been seen."""
        return [
            f"(a{n} is None or {template(n)})" if n in self._nullable else f"({template(n)})"
            for n in self._pointers
        ]

    def _fits(self, n: int, layout: str) -> str:
        """Whether a layout is contiguous, of a dtype that the pointer takes, and if need be writable."""
        key = f"{layout}.{'read' if _is_read(self._types[n]) else 'write'}_key"
        return f"{key} in accepted{n}" if _sole_key(self._types[n]) is None else f"{key} is key{n}"

    def _at_home(self, n: int) -> str:
        # The local also keeps the memory alive, should another thread close the array meanwhile.
        at_home = f"(m{n} := a{n}._resource).usage.home is queue"
        return f"{at_home} or queue in m{n}.usage.readers" if _is_read(self._types[n]) else at_home

    def _array_parts(self) -> dict[str, Any]:
        own = f"a{self._pointers[0]}._resource.owner.queue if stream is None else " if self._pointers else ""
        return {
            "select": "",
            "find_queue": f"queue = {own}stream._resource.stream_queue",
            "layouts": self._each(lambda n: self._fits(n, f"a{n}._layout")),
            "ordered": self._each(self._at_home),
            "claim": self._claim(),
            "pointers": {
                n: f"0 if a{n} is None else a{n}._ptr" if n in self._nullable else f"a{n}._ptr"
                for n in self._pointers
            },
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
        # An Array that views another library's array has a say in the choice of stream.
        are_own = " or ".join(f"a{n}._resource.is_foreign" for n in self._pointers) or "False"
        return f" or (stream is not None or not ({are_own})) and claim(queue, ({reads}), ({writes}))"


def _decline(values: object, options: object) -> bool:
    return True


def _are_apart(slots: Sequence[Slot]) -> bool:
    return all(one.offset + one.type.size <= other.offset for one, other in itertools.pairwise(slots))


def _padded(codes: Sequence[str], slots: Sequence[Slot], size: int) -> str:
    """The struct format that puts each slot at its offset, and zeros between."""
    text, end = "", 0
    for code, slot in zip(codes, slots, strict=True):
        text += f"{slot.offset - end}x{code}"
        end = slot.offset + slot.type.size
    return f"{text}{size - end}x"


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
