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

from ..._errors import UnsupportedError
from .._allocation._allocator import PooledMemory, allocate
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout
from .._allocation._span import Memory
from .._core._process import callback_threads
from .._core._resource import Resource
from .._core._stream_owner import StreamOwner
from .._core._work import Work, claim
from .._interop._stream_choice import choose_owner, require_reachable
from .._interop._torch_tensors import glance
from .._objects._array import Array, array_of, asarray
from .._objects._stream import Stream, stream_of
from ._routine import SCRATCH, Routine
from ._scalars import Scalar, as_number
from ._view import FULL_ALIGNMENT, View, alignment_of

CACHED_ROUTINES = 512
"""For each operation and stream."""
_CACHED_STREAMS = 16
Plan = Callable[..., View | tuple[View | None, ...]]
Routines = dict[Hashable, Any]

_REQUIRED = """
    if type({x}) is not Array: {x} = asarray({x})
    m_{x} = {x}._resource or {x}._live(); p_{x} = {x}._ptr; l_{x} = {x}._layout"""
_OPTIONAL = """
    if {x} is None:
        m_{x} = l_{x} = None; p_{x} = 0
    else:{required}"""
_SCALAR = """
    if type({x}) is not int and type({x}) is not float: {x} = as_number({x}, "{x}")"""
_GLANCED = """
    if type({x}) is Array and type(m_{x} := {x}._resource) is PooledMemory:
        p_{x} = {x}._ptr; l_{x} = {x}._layout
    elif {x} is None and {is_optional}:
        m_{x} = l_{x} = None; p_{x} = 0
    elif (found := glance({x})) and (owner is None or owner is found[0]):
        owner, p_{x}, l_{x} = found; m_{x} = TENSOR
    else:
        return None"""
_CALL = """
def on_tensors(options, {parameters}, cache):
    owner = None{glanced_operands}
    key = options, {layouts} ({bits}) & {mask} and ({alignments}), {zeros}
    routines = owner and (owner.library_cache.get(self) if cache is None else cache.get(owner.queue))
    if routines and (run := routines.get(key)) and run.__globals__["may_hurry"]:
        return run(owner, {given})

def call(stream, options, {parameters}, cache=None):
    if ({reads_others}) and stream is None:
        if (result := on_tensors(options, {parameters}, cache)) is not None:
            return result{operands}
    if stream is None and {all_pooled}:
        owner = m_{first}.owner
    elif type(stream) is not Stream or (owner := stream._resource) is None:
        owner = choose_owner(stream, [memory for memory in ({memories}) if memory is not None])
    # Arrays that a stream allocates share their layout objects, which compare far faster than their values.
    key = options, {layouts} ({bits}) & {mask} and ({alignments}), {zeros}
    try:
        run = (owner.library_cache[self] if cache is None else cache[owner.queue])[key]
    except KeyError:
        run = None
    if run is None:
        run = self.find(owner, cache, key, ({arrays}), ({scalars}))
    if (result := run(owner, {given})) is None:
        return call(stream_of(owner), options, *self.apart(owner, {arrays}), {scalars} cache)
    return result
"""
# The loop is `try_enqueue` and `is_at_home` written out. Calling them would add a tenth to a small product.
_RUN = """
def run(owner, {given}):
    queue = owner.queue
    {preamble}
    if may_hurry and queue.fast_key is not None and not callback_threads and not queue.is_held_here():
        for is_taken in queue.trying:
            if not is_taken:
                break
            try:
                if queue.fast_key is None or not ({at_home} or claim(queue, ({reads}), ({writes}))):
                    break
                stream, is_refused = queue.handle, 0
                try:
                    if is_refused := push(context):
                        break
                    {hurried_steps}
                    return {returned}
                finally:
                    if not is_refused and pop(popped):
                        pop(popped)
            finally:
                queue.lock.release()
    if TENSOR in ({reads}):
        return None
    with ordered(owner, {named}, ({reads}), ({writes})) as stream:
        {steps}
    {warmed}
    return {returned}
"""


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
        operands, all_pooled, glanced, others = [], [], [], []
        for name, declared in zip(names, reads + writes, strict=True):
            text, is_optional = _REQUIRED.format(x=name), name != declared
            operands.append(
                _OPTIONAL.format(x=name, required=text.replace("\n", "\n    ")) if is_optional else text
            )
            if declared in reads:
                glanced.append(_GLANCED.format(x=name, is_optional=is_optional))
                others.append(f"type({name}) is not Array" + f" and {name} is not None" * is_optional)
            all_pooled.append(f"({f'{name} is None or ' * is_optional}type(m_{name}) is PooledMemory)")
        operands += [_SCALAR.format(x=name) for name in scalars]
        source = _CALL.format(
            parameters=", ".join(names + scalars),
            operands="".join(operands),
            glanced_operands="".join(glanced + operands[len(glanced) :]),
            reads_others=" or ".join(others) or "False",
            all_pooled=" and ".join(all_pooled),
            first=names[0],
            memories=_listed("m_{}", names),
            layouts=_listed("l_{}", names),
            bits=" | ".join(f"p_{name}" for name in names),
            mask=FULL_ALIGNMENT - 1,
            alignments=_listed(f"p_{{0}} & -p_{{0}} & {FULL_ALIGNMENT - 1}", names),
            zeros=_listed("not {}", scalars),
            arrays=_listed("{}", names),
            scalars=_listed("{}", scalars),
            given=self.given,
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
        inputs = [x.copy(stream=stream) if x is not None and written.overlaps(x) else x for x in arrays[:-1]]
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
        if routine.capture_refusal:
            preamble.append(
                f"if queue.member is not None: raise UnsupportedError({routine.capture_refusal!r})"
            )
        for name, pack in routine.packers.items():
            usual = scalars[name].value
            packed, test = constant(pack(usual)), f"{name} is {constant(usual)}"
            preamble.append(f"{name} = {packed} if {test} else {constant(pack)}({name})")
        made = dict(routine.results)
        if routine.scratch_size:
            made[SCRATCH] = Layout((routine.scratch_size,), _BYTE)
        is_foreign = routine.stream._live().queue.is_foreign  # Then `empty` has no fast path.
        if made and not is_foreign:
            preamble.append("if (stream := owner.stream()) is None or stream._resource is None:")
            preamble.append("    stream = stream_of(owner)")
        for name, layout in made.items():
            shape = layout.shape if layout.is_contiguous and len(layout.shape) != 1 else layout.size
            view = "" if layout.is_contiguous else f"._view({constant(layout)})"
            if is_foreign:
                preamble.append(f"{name} = array_of(allocate(owner, {constant(layout)}))")
            else:
                preamble.append(f"{name} = stream.empty({constant(shape)}, {constant(layout.dtype)}){view}")
            preamble.append(f"m_{name} = {name}._resource; p_{name} = {name}._ptr")
        written = [name for name in (*views, *made) if name == self.written or name in made]
        if isinstance(returned, View):
            results = returned.base
        else:
            results = _listed("{}", [view and view.base for view in returned])
        reads = [f"m_{name}" for name in views if name != self.written] + [*map(constant, routine.reads)]
        writes = [f"m_{name}" for name in written] + [*map(constant, routine.resources)]
        at_home = [f"{name}.usage.home is queue" for name in writes]
        at_home += [f"({name}.usage.home is queue or queue in {name}.usage.readers)" for name in reads]
        steps = routine.lines or ["pass"]
        source = _RUN.format(
            given=self.given,
            preamble="\n    ".join(preamble),
            at_home=" and ".join(at_home),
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


class _Tensor:
    """Stands for the memory of a tensor that `glance` passed. Making an Array of it would cost 4 us.

    It serves only the hurried way through a routine. The other declines, and the call starts again.
    """

    def __init__(self) -> None:
        self.usage, self.readers, self.home = self, self, None

    def __contains__(self, queue: object) -> bool:
        return True


_BYTE = as_dtype("uint8")
_SHARED: dict[str, Any] = {
    each.__name__.lstrip("_"): each
    for each in (
        *(Array, PooledMemory, Stream, UnsupportedError),
        *(_ordered, allocate, array_of, as_number, asarray, choose_owner, claim, glance, stream_of),
    )
}
_SHARED.update(callback_threads=callback_threads, TENSOR=_Tensor())
