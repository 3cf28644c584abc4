"""The steps of one library operation, planned once for given layouts and then run for any addresses.

A wrapper's plan checks the operands and lists its temporaries, kernels and C calls here. They become lines of
a Python function, which the first call runs just as every later one does. For `axpy` they are like:

    if k0.raw_stream != stream: k1(stream)
    (status := k6(k2, k3, alpha, p_x, k4, p_y, k5)) and k7(status, k2, k3, alpha, p_x, k4, p_y, k5)

Checking layouts and converting arguments anew for each call would cost ten times what the library takes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import CudaError, OutOfMemoryError, UnsupportedError
from ...sys import driver
from ...sys._calls._library import Library
from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import Layout, collapse
from .._copy._convert import conversion
from .._copy._elementwise import elementwise
from .._copy._ptx import _prepare
from .._core._context_state import ContextState
from .._core._foreign_graphs import Refusal
from .._core._handle import Handle
from .._core._resource import Resource
from .._objects._array import Array
from .._objects._stream import Stream
from . import _dense
from ._checks import require_output
from ._scalars import Scalar, packer
from ._session import Descriptors, Session
from ._view import CONSTANT, FULL_ALIGNMENT, Each, View

SCRATCH = "scratch"
_ffi = driver._ffi
_shared_layout = functools.lru_cache(4096)(Layout)
"""For results, since the next operation finds its routine by the identity of a layout."""
Explain = Callable[[CudaError], None]


class Variable(str):
    """An argument that is known only when the routine runs."""

    __slots__ = ()


STREAM = Variable("stream")
"""The `CUstream`."""


class Routine:
    """What a plan fills in. Its steps run in the order in which they are added."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.context = stream._live().queue.context
        self.lines: list[str] = []
        self.constants: dict[str, object] = {}
        self.uses: list[set[str]] = []
        """The bases that each kernel or call refers to."""
        self.exposed: set[str] = set()
        """The bases whose addresses a library is given, and may use at any later step."""
        self.resources: list[Resource] = []
        """What it writes besides its arrays."""
        self.reads: list[Resource] = []
        self.results: dict[str, Layout] = {}
        self.scratch_size = 0
        self.packers: dict[str, Callable[[complex], bytes]] = {}
        self.capture_refusal: Refusal | None = None
        """Makes the error that it raises in anyone's capture."""
        self.only_enqueues = True
        """False if a call allocates or waits, and so needs a thread that can spoil no capture."""
        self.is_reusable = True
        self._depth = 0
        self._descriptors: Descriptors | None = None

    def result(self, shape: tuple[int, ...], dtype: DType, order: _dense.Order | None = None) -> View:
        """A new array at each call, for the plan to return. It is row-major unless `order` says otherwise."""
        base = f"result{len(self.results)}"
        self.results[base] = layout = _layout(shape, dtype, order)
        if layout.is_contiguous:  # Dtypes that are not built in can compare equal, and differ in metadata.
            self.results[base] = (_shared_layout if dtype.isbuiltin else Layout)(shape, dtype)
        return View(base, FULL_ALIGNMENT, 0, layout)

    def output(self, out: View | None, shape: tuple[int, ...], dtype: DType) -> View:
        """The caller's `out`, checked, or else a new result."""
        if out is None:
            return self.result(shape, dtype)
        require_output(out, shape, dtype)
        return out

    def temporary(
        self, shape: tuple[int, ...], dtype: DType | str, order: _dense.Order | None = None
    ) -> View:
        layout, offset = _layout(shape, as_dtype(dtype), order), self.scratch_size
        self.scratch_size += -(-max(layout.nbytes, 1) // FULL_ALIGNMENT) * FULL_ALIGNMENT
        return View(SCRATCH, FULL_ALIGNMENT, offset, layout)

    def keep(self, handle: Handle) -> int:
        """Its C handle or its address. It stays valid, and no other work uses it during the steps."""
        self.resources += [each for each in handle._used_resources() if each not in self.resources]
        return handle.ptr if isinstance(handle, Array) else handle.handle

    def read(self, array: Array) -> View:
        """An array that is the same at each call, and is only read."""
        self.reads.append(array._live())
        return View(CONSTANT, FULL_ALIGNMENT, array.ptr, array._layout)

    def session(self, session: Session) -> int:
        """`keep`, for a handle that must be set to the stream."""
        if session._live() not in self.resources:
            self.ensure(session, "raw_stream", STREAM, session.on)
        return self.keep(session)

    def ensure(self, session: Session, field: str, value: object, change: Callable[[Any], object]) -> None:
        """Call `change(value)`, unless the session's field says that it has this setting already."""
        holder, text = self.constant(session), self._text(value)
        self.lines.append(f"if {holder}.{field} != {text}: {self.constant(change)}({text})")

    @property
    def descriptors(self) -> Descriptors:
        """The owner of the C objects that the plan makes."""
        if self._descriptors is None:
            self._descriptors = Descriptors(self.stream.device)
            self.keep(self._descriptors)
        return self._descriptors

    def scalar(self, scalar: Scalar, dtype: DType) -> Variable:
        """A pointer to the number, as a `dtype` on the host."""
        self.packers[scalar.name] = packer(scalar.name, dtype)
        self.packers[scalar.name](scalar.value)
        return Variable(scalar.name)

    def refuse_capture(self, what: str, advice: str = "call it outside the capture") -> None:
        message = f"{what} waits for the GPU, which a graph cannot do; {advice}"
        self.capture_refusal = functools.partial(UnsupportedError, message)
        if self.stream.is_capturing:
            raise self.capture_refusal()

    def call(
        self,
        library: Library,
        name: str,
        *arguments: object,
        in_same_loop: bool = False,
        explain: Explain | None = None,
    ) -> None:
        """A C call that returns a status. A `View` stands for its address.

        `in_same_loop` makes it after each repetition of the call before, whose loops it must share.
        `explain` may raise another error in place of the library's.
        """
        ctypes = library._function(name)._ctype.args
        # Taking addresses as integers saves a cast for each.
        kinds = [
            ctype.cname
            if ctype.kind != "pointer"
            else "uintptr_t"
            if isinstance(value, View | int)
            else "void *"
            for ctype, value in zip(ctypes, arguments, strict=True)
        ]
        raw = _ffi.cast(f"int (*)({', '.join(kinds)})", library.address(name))
        repeated = [value for value in arguments if isinstance(value, Each)]
        loops = collapse(repeated[0].shape, *(each.strides for each in repeated)) if repeated else []
        texts = [self._text(value) for value in arguments]
        places = [place for place, value in enumerate(arguments) if isinstance(value, Each)]
        for depth, (length, *steps) in enumerate(loops):
            if not in_same_loop:
                self.lines.append(f"{' ' * depth}for i{depth} in range({self.constant(length)}):")
            for place, step in zip(places, steps, strict=True):
                texts[place] += f" + i{depth} * {self.constant(step)}"
        function, failure = (
            self.constant(raw),
            self.constant(functools.partial(_fail, self.context, library, name, explain)),
        )
        listed, self._depth = ", ".join(texts), self._depth if in_same_loop else len(loops)
        # Not an `if`, in which no loop may end. `_interrupts` says why.
        self.lines.append(
            f"{' ' * self._depth}(status := {function}({listed})) and {failure}(status, {listed})"
        )
        self.exposed |= self._note(arguments)

    def on_host(self, views: Sequence[View], ctype: str = "uintptr_t") -> Any:
        """A C array that holds the views' addresses, from this step on."""
        array = _ffi.new(f"{ctype}[]", len(views))
        self._store(array, views)
        self.exposed |= self.uses[-1]
        return array

    def for_each(self, name: str, body: str, first: View, *others: View, blocks: int = 1 << 20) -> None:
        """An `elementwise` kernel over the shape of `first`, to which the others are broadcast."""
        if not first.size:
            return
        views = [first, *(view.broadcast_to(first.shape) for view in others)]
        kernel, numbers = elementwise(name, body, first.shape, [view.strides for view in views])
        self.launch(kernel, first.size, *views, *numbers, blocks=blocks)

    def launch(
        self, kernel: tuple[str, str], threads: int, *arguments: View | Variable | int, blocks: int = 1 << 20
    ) -> None:
        """A (name, PTX) pair whose parameters are all 64-bit integers. A `Variable` must not be negative."""
        known = [value if isinstance(value, int) else 0 for value in arguments]
        function, values, table = _prepare(self.context, kernel, known)
        self._store(values, arguments)
        block = min(threads, 256)
        grid = min(-(-threads // block), blocks)
        self.call(driver, "cuLaunchKernel", function, grid, 1, 1, block, 1, 1, 0, STREAM, table, 0)

    def invoke(self, function: Callable[..., object], *arguments: object) -> None:
        """A Python call, for what a library must be told anew each time. A `View` stands for its address."""
        self.lines.append(f"{self.constant(function)}({', '.join(map(self._text, arguments))})")
        self.exposed |= self._note(arguments)

    def copy(self, target: View, source: View) -> None:
        """It converts and broadcasts as needed."""
        self.for_each("convert", conversion(target.dtype, source.dtype), target, source)

    def clear(self, target: View) -> None:
        """Zero an array that has no gaps."""
        if target.size:
            self.call(driver, "cuMemsetD8Async", target, 0, target.layout.nbytes, STREAM)

    def staged(self, source: View, order: _dense.Order | None = None) -> View:
        """A dense copy."""
        copy = self.temporary(source.shape, source.dtype, order)
        self.copy(copy, source)
        return copy

    def table(self, starts: Each) -> View:
        """The addresses in device memory, as batched routines take them."""
        table = self.temporary(starts.shape, "uint64")
        self.for_each("addresses", "st.u64 [%x0], %x1;", table, starts)
        self.exposed.add(starts.base)
        return table

    def constant(self, value: object) -> str:
        """A name for it. Numbers get one too, so that routines for other sizes share their compiled code."""
        name = f"k{len(self.constants)}"
        self.constants[name] = value
        return name

    def _store(self, array: Any, values: Sequence[View | Variable | int]) -> None:
        name = self.constant(array)
        for index, value in enumerate(values):
            if isinstance(value, View) and value.base == CONSTANT:
                array[index] = value.offset % 2**64
            elif not isinstance(value, int):
                self.lines.append(f"{name}[{index}] = {self._text(value)}")
        self._note(values)

    def _note(self, arguments: Sequence[object]) -> set[str]:
        self.uses.append({value.base for value in arguments if isinstance(value, View)})
        return self.uses[-1]

    def _text(self, value: object) -> str:
        if isinstance(value, View):
            if value.base == CONSTANT:
                return self.constant(value.offset)
            return f"p_{value.base} + {self.constant(value.offset)}" if value.offset else f"p_{value.base}"
        return value if isinstance(value, Variable) else self.constant(value)


def _layout(shape: tuple[int, ...], dtype: DType, order: _dense.Order | None) -> Layout:
    return Layout(shape, dtype) if order is None else _dense.layout_in(shape, dtype, order)


def _fail(
    context: ContextState,
    library: Library,
    name: str,
    explain: Explain | None,
    status: int,
    *arguments: object,
) -> None:
    """Only this call is tried again, since the steps before it may have changed an array in place."""
    error = library._error(status, name)
    if not isinstance(error, OutOfMemoryError):
        try:
            if explain:
                explain(error)
            raise error
        finally:
            del error  # Or its traceback would keep the caller's arrays in a cycle.
    with context.current():
        getattr(library.checked, name)(*arguments)
