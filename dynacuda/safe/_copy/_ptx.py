"""dynacuda's own few kernels. They are PTX, so that they need no compiler besides the driver's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...sys import OUT, driver
from .._core._context_state import ContextState
from .._core._queue import Queue
from .._core._resource import Resource, own
from .._core._work import Work, try_enqueue

Call = tuple[Any, tuple[object, ...], tuple[object, ...], object]
"""A checked function, its arguments before the stream and after it, and what those point to."""

_ffi = driver._ffi
_WORDS, _TABLE = _ffi.typeof("unsigned long long[]"), _ffi.typeof("void **")
# Sets %i to the thread's index and %step to the number of threads.
_GRID_STRIDE = (
    "mov.u32 %w0, %ctaid.x; mov.u32 %w1, %ntid.x; mov.u32 %w2, %tid.x; mov.u32 %w3, %nctaid.x;",
    "cvt.u64.u32 %i, %w2; mad.wide.u32 %i, %w0, %w1, %i; mul.wide.u32 %step, %w3, %w1;",
)


def launch_builtin(
    context: ContextState, stream: int, kernel: tuple[str, str], threads: int, arguments: list[int]
) -> None:
    """Launch a (name, PTX) pair whose parameters are all 64-bit integers. `context` must be current."""
    block = min(threads, 256)
    grid = min(-(-threads // block), 1 << 20)
    launch, before, after, _keep = builtin_call(context, kernel, grid, block, arguments)
    launch(*before, stream, *after)


def builtin_call(
    context: ContextState, kernel: tuple[str, str], grid: int, block: int, arguments: list[int]
) -> Call:
    """Such a launch, to be made later and on any stream of `context`, which need not be current."""
    function, values, table = _prepare(context, kernel, arguments)
    return driver.checked.cuLaunchKernel, (function, grid, 1, 1, block, 1, 1, 0), (table, _ffi.NULL), values


def enqueue_call(queue: Queue, reads: Sequence[Resource], writes: Sequence[Resource], call: Call) -> None:
    """`enqueue`, for a function that takes the stream among its other arguments."""
    function, before, after, _ = call
    if not try_enqueue(queue, reads, writes, lambda stream: function._raw(*before, stream, *after)):
        with Work(queue, reads, writes) as stream:
            function(*before, stream, *after)


def builtin_node(
    context: ContextState, graph: int, front: list[int], kernel: tuple[str, str], arguments: list[int]
) -> int:
    """The same for one thread, as a node of `graph` that follows the nodes in `front`."""
    function, values, table = _prepare(context, kernel, arguments)
    parameters = driver.new("CUDA_KERNEL_NODE_PARAMS", [function, 1, 1, 1, 1, 1, 1, 0, table])
    node: int = driver.checked.cuGraphAddKernelNode(OUT, graph, front or None, len(front), parameters)
    del values
    return node


def _prepare(
    context: ContextState, kernel: tuple[str, str], arguments: list[int]
) -> tuple[int, object, object]:
    """The `CUfunction`, the values, and the table that points to them."""
    if kernel not in context.builtins:
        (name, ptx), calls = kernel, driver.checked
        with context.current():
            # Once loaded, it lasts as long as its context.
            module = own(context, calls.cuModuleUnload, blocks=True).create(
                calls.cuModuleLoadData, OUT, ptx.encode()
            )
            function = calls.cuModuleGetFunction(OUT, module.handle, name)
            module.usage.function = None
            context.builtins[kernel] = function
    # One allocation, so that whoever keeps the values keeps the table, which follows them.
    count = len(arguments)
    values = _ffi.new(_WORDS, 2 * count)
    first = int(_ffi.cast("uintptr_t", values))
    values[0 : 2 * count] = [*[value % 2**64 for value in arguments], *range(first, first + 8 * count, 8)]
    return context.builtins[kernel], values, _ffi.cast(_TABLE, first + 8 * count)


def _entry(name: str, count: int, body: list[str], preamble: str = "") -> tuple[str, str]:
    """A kernel whose parameters arrive in the registers %a0, %a1 ..."""
    parameters = ", ".join(f".param .u64 p{index}" for index in range(count))
    lines = [
        ".version 7.0\n.target sm_50\n.address_size 64",
        preamble,
        f".visible .entry {name}({parameters})\n{{",
        f".reg .u64 %a<{count}>, %i, %step, %rest, %q, %at, %to, %from;",
        ".reg .u32 %w<4>; .reg .u64 %v<2>; .reg .pred %p;",
        *(f"ld.param.u64 %a{index}, [p{index}];" for index in range(count)),
        *body,
        "ret;\n}\n",
    ]
    return name, "\n".join(lines)


@functools.cache
def set_condition(itemsize: int) -> tuple[str, str]:
    """Takes a conditional node's handle and an address, and sets the condition to "is not zero"."""
    body = [
        f"ld.u{8 * itemsize} %v0, [%a1]; setp.ne.u64 %p, %v0, 0; selp.u32 %w0, 1, 0, %p;",
        "{ .param .b64 handle; .param .b32 value;",
        "st.param.b64 [handle], %a0; st.param.b32 [value], %w0;",
        "call.uni cudaGraphSetConditional, (handle, value); }",
    ]
    preamble = ".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);"
    return _entry("dynacuda_condition", 2, body, preamble)
