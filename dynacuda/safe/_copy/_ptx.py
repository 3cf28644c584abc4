"""dynacuda's own few kernels. They are PTX, so that they need no compiler besides the driver's."""

from __future__ import annotations

import functools

from ...sys import OUT, driver
from .._core._context_state import ContextState
from .._core._resource import own

# Sets %i to the thread's index and %step to the number of threads.
_GRID_STRIDE = (
    "mov.u32 %w0, %ctaid.x; mov.u32 %w1, %ntid.x; mov.u32 %w2, %tid.x; mov.u32 %w3, %nctaid.x;",
    "cvt.u64.u32 %i, %w2; mad.wide.u32 %i, %w0, %w1, %i; mul.wide.u32 %step, %w3, %w1;",
)


def launch_builtin(
    context: ContextState, stream: int, kernel: tuple[str, str], threads: int, arguments: list[int]
) -> None:
    """Launch a (name, PTX) pair whose parameters are all 64-bit integers. `context` must be current."""
    function, values, table = _prepare(context, kernel, arguments)
    block = min(threads, 256)
    grid = min(-(-threads // block), 1 << 20)
    driver.checked.cuLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, stream, table, None)
    del values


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
        # Once loaded, it lasts as long as its context.
        module = own(context, calls.cuModuleUnload, blocks=True).create(
            calls.cuModuleLoadData, OUT, ptx.encode()
        )
        function = calls.cuModuleGetFunction(OUT, module.handle, name)
        module.usage.function = None
        context.builtins[kernel] = function
    values = driver.new(f"unsigned long long[{len(arguments)}]", [value % 2**64 for value in arguments])
    table = driver.new(f"void *[{len(arguments)}]", [values + index for index in range(len(arguments))])
    return context.builtins[kernel], values, table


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
def strided_copy(word: int, axes: int) -> tuple[str, str]:
    """Copies words. Takes target, source and count, then length and two strides of each axis, inner first."""
    kind, value = ("v2.u64", "{%v0, %v1}") if word == 16 else (f"u{8 * word}", "%v0")
    body = [
        *_GRID_STRIDE,
        "NEXT: setp.ge.u64 %p, %i, %a2; @%p bra DONE;",
        "mov.u64 %rest, %i; mov.u64 %to, %a0; mov.u64 %from, %a1;",
    ]
    for first in range(3, 3 + 3 * axes, 3):
        body += [
            f"div.u64 %q, %rest, %a{first}; mul.lo.u64 %at, %q, %a{first}; sub.u64 %at, %rest, %at;",
            f"mad.lo.u64 %to, %at, %a{first + 1}, %to; mad.lo.u64 %from, %at, %a{first + 2}, %from;",
            "mov.u64 %rest, %q;",
        ]
    body += [
        f"ld.{kind} {value}, [%from]; st.{kind} [%to], {value};",
        "add.u64 %i, %i, %step; bra NEXT;",
        "DONE:",
    ]
    return _entry("dynacuda_copy", 3 + 3 * axes, body)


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
