"""Calling a library operation: find the stream, then the routine for these layouts, and run it.

    _axpy = operation(_plan_axpy, reads="x", writes="y", scalars="alpha")
    _axpy(stream, options, x, y, alpha)

The first call with given options, layouts and alignments runs `_plan_axpy(routine, *options, x=View,
y=View, alpha=Scalar)`, which raises for bad arguments, fills the `Routine` in, and returns the views that
the caller is to get. It must depend on nothing else, and on a scalar only by whether it is zero.

The functions here are generated, since loops over the operands would double the cost of a small call.
"""

from __future__ import annotations

import functools
import linecache
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, FunctionType
from typing import Any

from ..._signals import unless_interrupt
from ...sys import driver
from .._allocation._allocator import PooledMemory, allocate, reuse, size_class
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout
from .._allocation._span import Memory
from .._core._foreign_graphs import enter_foreign_graph
from .._core._process import callback_threads
from .._core._queue import LEGACY
from .._core._resource import Resource
from .._core._stream_owner import StreamOwner
from .._core._work import Work, claim
from .._interop._stream_choice import choose_owner, require_reachable
from .._objects._array import Array
from .._objects._stream import Stream, stream_of
from . import _tensors
from ._routine import SCRATCH, Routine
from ._scalars import Scalar, as_number
from ._view import FULL_ALIGNMENT, View, alignment_of

CACHED_ROUTINES = 512
"""For each operation and stream."""
_CACHED_STREAMS = 16
Plan = Callable[..., View | tuple[View | None, ...]]
Routines = dict[Hashable, Any]

_OPERAND = """
    if type(a_{x}) is Array:
        m_{x} = a_{x}._resource or a_{x}._live(); p_{x} = a_{x}._ptr; l_{x} = a_{x}._layout{if_none}
    else:{tensor}
        else:
            a_{x} = as_operand(a_{x}, "{x}")
            m_{x} = a_{x}._live(); p_{x} = a_{x}._ptr; l_{x} = a_{x}._layout"""
_IF_NONE = """
    elif a_{x} is None:
        m_{x} = l_{x} = None; p_{x} = 0"""
_SCALAR = """
    if type({x}) is not int and type({x}) is not float: {x} = as_number({x}, "{x}")"""
# With a `current` stream some operands are bare tensors. If the call needs more, it starts again on Arrays.
_CALL = """
def call(stream, options, {arrays}{scalars}cache=None):
    current = None{operands}
    if stream is None and {all_plain}:
        owner = current or m_{first}.owner
    elif current and stream is None:
        return call(stream, options, *as_operands({arrays}), {scalars}cache)
    else:
        if type(stream) is not Stream or (owner := stream._resource) is None:
            owner = choose_owner(stream, [memory for memory in ({memories}) if memory is not None])
        if current and owner is not current:
            return call(stream, options, *as_operands({arrays}), {scalars}cache)
    # Arrays of one shape mostly share their layout objects, which compare far faster than their values.
    key = options, {layouts} ({bits}) & {mask} and ({alignments}), {zeros}
    try:
        run = (owner.library_cache[self] if cache is None else cache[owner.queue])[key]
    except unless_interrupt(KeyError):
        run = None
    if run is None and not current:
        run = self.find(owner, cache, key, ({arrays}), ({scalars}))
    if run is not None and (result := run(owner, {given})) is not None:
        return result
    if current:
        return call(stream, options, *as_operands({arrays}), {scalars}cache)
    return call(stream_of(owner), options, *self.apart(owner, {arrays}), {scalars}cache)
"""
# The loop is `try_enqueue` and `is_at_home` written out. Calling them would add a tenth to a small product.
_RUN = """
def run(owner, {given}):
    queue = owner.queue
    {preamble}
    if may_hurry and queue.fast_key is not None and not callback_threads and not queue.is_held_here():
        {reuses}
        for is_taken in queue.trying:
            if not is_taken:
                break
            try:
                if queue.fast_key is None:
                    break
                stream, is_refused = queue.handle, 0
                is_current = {is_current}
                try:
                    if not is_current and (is_refused := push(context)):
                        break
                    if {is_captured}not ({at_home} or claim(queue, ({reads}), ({writes}))):
                        break
                    {hurried_steps}
                    return {returned}
                finally:
                    if not (is_current or is_refused) and pop(popped):
                        pop(popped)
            finally:
                queue.lock.release()
        {drops}
    if TENSOR in ({memories}):
        return None
    {allocations}
    with ordered(owner, {named}, ({reads}), ({writes})) as stream:
        if queue.is_foreign or queue.is_exposed:
            enter_foreign_graph(queue, {refusal}, {hidden})
        {steps}
    {warmed}
    return {returned}
"""
_ALLOCATE = "allocate(owner, {layout}).memory"
_REUSE = """try:
            m_{x} = {free_list} and reuse(owner, {free_list})
        except unless_interrupt(IndexError):  # Another thread took the last.
            m_{x} = None
        m_{x} = m_{x} or {allocate}"""
_RESULT = "{x} = Array(); {x}._resource = m_{x}; {x}._ptr = p_{x} = m_{x}.handle; {x}._layout = {layout}"
# Asking costs half of a push and a pop, so it pays on another library's stream, which leaves it current.
_IS_CURRENT = "not get_context(found) and found[0] == context"
_IS_CAPTURED = "(is_capturing(stream, capture_status) or capture_status[0]) or "


def operation(plan: Plan, *, reads: str = "", writes: str = "", scalars: str = "") -> Callable[..., Any]:
    """The function of `(stream, options, *reads, *writes, *scalars, cache=None)` that runs the plan.

    An operand whose name ends in "?" may be `None`; the first may not. At most one is written, and an input
    that it could spoil is copied first. Routines are kept by the stream, or in `cache` if they belong to an
    object.
    """
    return _Operation(plan, reads.split(), writes.split(), scalars.split()).call


def forget(call: Callable[..., Any], stream: Stream) -> None:
    """Drop the stream's routines for an operation, and with them what they keep."""
    routines: Any = stream._live().library_cache.get(call.__globals__["self"], {})
    routines.clear()


class _Operation:
    def __init__(self, plan: Plan, reads: list[str], writes: list[str], scalars: list[str]) -> None:
        self.plan, self.scalars = plan, scalars
        self.names = names = [name.rstrip("?") for name in reads + writes]
        self.written = names[-1] if writes else None
        self.given = _listed("{0}, m_{0}, p_{0}", names) + _listed("{}", scalars)
        operands, all_plain = [], []
        for name, declared in zip(names, reads + writes, strict=True):
            is_optional, tensor = name != declared, _tensors.check_of(name, name == self.written)
            operands.append(
                _OPERAND.format(x=name, if_none=_IF_NONE.format(x=name) * is_optional, tensor=tensor)
            )
            is_none = f"m_{name} is None or " * is_optional
            all_plain.append(f"({is_none}type(m_{name}) is PooledMemory or m_{name} is TENSOR)")
        operands += [_SCALAR.format(x=name) for name in scalars]
        source = _CALL.format(
            operands="".join(operands),
            all_plain=" and ".join(all_plain),
            first=names[0],
            memories=_listed("m_{}", names),
            layouts=_listed("l_{}", names),
            bits=" | ".join(f"p_{name}" for name in names),
            mask=FULL_ALIGNMENT - 1,
            alignments=_listed(f"p_{{0}} & -p_{{0}} & {FULL_ALIGNMENT - 1}", names),
            zeros=_listed("not {}", scalars),
            arrays=_listed("a_{}", names),
            scalars=_listed("{}", scalars),
            given=_listed("a_{0}, m_{0}, p_{0}", names) + _listed("{}", scalars),
        )
        name = f"<{plan.__name__}({', '.join(names + scalars)})>"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        scope = {**_SHARED, "self": self}
        exec(compile(source, name, "exec"), scope)
        self.call: Callable[..., Any] = scope["call"]

    def find(
        self,
        owner: StreamOwner,
        cache: Routines | None,
        key: tuple[Any, ...],
        arrays: Sequence[Array | None],
        numbers: Sequence[complex],
    ) -> Any:
        """The routine for layouts that are equal to these, which is planned now if there is none."""
        routines: Any = (owner.library_cache if cache is None else cache).get(
            self if cache is None else owner.queue
        )
        by_value = tuple(
            [(x.shape, x.strides, x.dtype, x.is_readonly) if type(x) is Layout else x for x in key]
        )
        if routines and (run := routines.get(by_value)):
            if len(routines) < CACHED_ROUTINES:  # Views, whose layouts never return, must not fill it up.
                routines[key] = run
            return run
        views: dict[str, View | None] = dict.fromkeys(self.names)
        for name, array in zip(self.names, arrays, strict=True):
            if array is not None:
                require_reachable(array._live(), owner, name)
                views[name] = View(name, alignment_of(array._ptr), 0, array._layout)
        scalars = {name: Scalar(name, number) for name, number in zip(self.scalars, numbers, strict=True)}
        routine = Routine(stream_of(owner))
        with routine.context.current():
            returned = self.plan(routine, *key[0], **views, **scalars)
        run = self._compile(routine, {name: view for name, view in views.items() if view}, scalars, returned)
        if routine.is_reusable:
            if routines is None or len(routines) >= 2 * CACHED_ROUTINES:
                routines = {}
            routines[key] = routines[by_value] = run
            if cache is None:
                owner.library_cache[self] = routines
            else:
                if len(cache) >= _CACHED_STREAMS:
                    cache.clear()
                cache[owner.queue] = routines
        return run

    def apart(self, owner: StreamOwner, *arrays: Any) -> list[Array | None]:
        """The operands, with a copy for each input that overlaps the output."""
        stream, written = stream_of(owner), arrays[-1]
        for name, array in zip(self.names, arrays, strict=True):
            if array is not None:
                require_reachable(array._live(), owner, name)
        inputs: list[Any] = [
            x.copy(stream=stream) if x is not None and written.overlaps(x) else x for x in arrays[:-1]
        ]
        copies = [new._live() for new, old in zip(inputs, arrays, strict=False) if new is not old]
        enter_foreign_graph(owner.queue, None, *copies)
        return [*inputs, written]

    def _compile(
        self,
        routine: Routine,
        views: dict[str, View],
        scalars: dict[str, Scalar],
        returned: View | tuple[View | None, ...],
    ) -> Any:
        constant = routine.constant
        preamble = [f"if {test}: return None" for test in self._hazards(routine, views)]
        refusal = constant(routine.capture_refusal)
        if routine.capture_refusal:
            preamble.append(f"if queue.member is not None: raise {refusal}()")
        for name, pack in routine.packers.items():
            usual = scalars[name].value
            packed, test = constant(pack(usual)), f"{name} is {constant(usual)}"
            preamble.append(f"{name} = {packed} if {test} else {constant(pack)}({name})")
        made = dict(routine.results)
        if routine.scratch_size:
            made[SCRATCH] = Layout((routine.scratch_size,), _BYTE)
        queue = routine.stream._live().queue
        reuses, allocations = [], []
        for name, layout in made.items():
            parts = {"x": name, "layout": constant(layout)}
            allocation = _ALLOCATE.format(**parts)
            rest = f"p_{name} = m_{name}.handle" if name == SCRATCH else _RESULT.format(**parts)
            free_list = constant(queue.free_lists[size_class(layout.nbytes)])
            reuses += [_REUSE.format(x=name, free_list=free_list, allocate=allocation), rest]
            allocations += [f"m_{name} = {allocation}", rest]
        written = [name for name in (*views, *made) if name == self.written or name in made]
        if isinstance(returned, View):
            results = returned.base
        else:
            results = _listed("{}", [view and view.base for view in returned])
        reads = [f"m_{name}" for name in views if name != self.written] + [*map(constant, routine.reads)]
        writes = [f"m_{name}" for name in written] + [*map(constant, routine.resources)]
        hidden = [*map(constant, routine.reads + routine.resources), *[f"m_{SCRATCH}"] * (SCRATCH in made)]
        conditions = {name: f"{name}.usage.home is queue" for name in writes + reads}
        conditions |= {name: f"{conditions[name]} or queue in {name}.usage.readers" for name in reads}
        conditions |= {f"m_{name}": f"m_{name} is TENSOR or {conditions[f'm_{name}']}" for name in views}
        steps = routine.lines or ["pass"]
        source = _RUN.format(
            given=self.given,
            preamble="\n    ".join(preamble),
            reuses=("\n" + " " * 8).join(reuses),
            drops="".join(f"{name} = m_{name} = " for name in made) + "None",
            allocations="\n    ".join(allocations),
            is_current=_IS_CURRENT if queue.is_foreign else False,
            is_captured=_capture_test(routine, allocates=bool(made), has_hidden=bool(hidden)),
            refusal=refusal,
            hidden=_listed("{}", hidden),
            at_home=" and ".join(f"({each})" for each in conditions.values()),
            memories=_listed("m_{}", views),
            reads=_listed("{}", reads),
            writes=_listed("{}", writes),
            hurried_steps=("\n" + " " * 20).join(steps),
            steps=("\n" + " " * 8).join(steps),
            named=f"{{{_listed('{0!r}: m_{0}', views)}}}",
            # A library's first call of a kind may load kernels or allocate, so it is never hurried.
            warmed="may_hurry.append(True)" if routine.only_enqueues else "",
            returned=results,
        )
        scope = {**_SHARED, **routine.constants, "may_hurry": [], "context": routine.context.handle}
        scope.update(zip(("push", "pop", "popped"), routine.context.switch, strict=True))
        scope.update(get_context=driver.cuCtxGetCurrent, is_capturing=driver.cuStreamIsCapturing)
        # The queue's lock guards these.
        scope.update(found=driver.new("CUcontext"), capture_status=driver.new("CUstreamCaptureStatus"))
        # A copy, because the interpreter adapts code to the scope that it runs in.
        return FunctionType(_compiled(source, self.plan.__name__).replace(), scope)

    def _hazards(self, routine: Routine, views: dict[str, View]) -> list[str]:
        """For each input that is still used once the output has been, the test for an overlap."""
        out = views.get(self.written or "")
        if out is None or not out.size:
            return []
        first = next(
            (step for step, bases in enumerate(routine.uses) if out.base in bases), len(routine.uses)
        )
        at_risk = routine.exposed.union(*routine.uses[first:]) - {out.base}
        low, high = out.layout.extent()
        extents = {
            name: view.layout.extent() for name, view in views.items() if name in at_risk and view.size
        }
        return [
            f"{routine.constant(start - high)} < p_{out.base} - p_{name} < {routine.constant(end - low)}"
            for name, (start, end) in extents.items()
        ]


def _capture_test(routine: Routine, *, allocates: bool, has_hidden: bool) -> str:
    """What leaves a call in another library's capture to the unhurried way, if that would do more there."""
    owner, matters = routine.stream._live(), has_hidden or routine.capture_refusal
    if not owner.queue.is_foreign:
        return f"queue.is_exposed and {_IS_CAPTURED}" if matters else ""
    # `allocate` refuses in such a capture. Nobody can capture the legacy stream.
    return _IS_CAPTURED if allocates or (matters and owner.handle != LEGACY) else ""


@functools.lru_cache(256)
def _compiled(source: str, name: str) -> CodeType:
    scope: dict[str, FunctionType] = {}
    exec(compile(source, f"<routine of {name}>", "exec"), scope)
    return scope.pop("run").__code__


def _listed(template: str, items: Any) -> str:
    return "".join(template.format(item) + ", " for item in items)


def _ordered(
    owner: StreamOwner, named: dict[str, Memory], reads: Sequence[Resource], writes: Sequence[Resource]
) -> Work:
    for name, memory in named.items():
        require_reachable(memory, owner, name)
    return Work(owner.queue, reads, writes, keep=owner)


_BYTE = as_dtype("uint8")
_SHARED: dict[str, Any] = {
    each.__name__.lstrip("_"): each
    for each in (
        *(Array, PooledMemory, Stream, enter_foreign_graph),
        *(_ordered, allocate, as_number, choose_owner, claim, reuse, stream_of, unless_interrupt),
    )
}
_SHARED.update(_tensors.NAMES, callback_threads=callback_threads, __builtins__=__builtins__)
