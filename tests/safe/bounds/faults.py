"""Kernels that are right for one index and wrong for another. `x` and `y` have 100 elements each."""

import functools
from typing import NamedTuple

import dynacuda as dc


class Fault(NamedTuple):
    """`body` is one line of a kernel `(const float *x, float *y, long long i)`."""

    body: str
    good: int
    bad: int
    message: str
    helper: str = ""
    """A line of its own, which holds the access if it is given."""


PAST_X, PAST_Y = "but x has 100 elements", "but y has 100 elements"
APART = "__device__ __noinline__"
COPY = (
    "__shared__ float4 s; unsigned to = __cvta_generic_to_shared(&s); "
    'asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" '
    ':: "r"(to), "l"(x + 96), "r"({})); y[0] = s.x;'
)
FAULTS = {
    "read": Fault("y[0] = x[i];", 99, 100, f"read of x[100], {PAST_X}"),
    "write": Fault("y[i] = 1;", 99, 100, f"write of y[100], {PAST_Y}"),
    "negative": Fault("y[i] = 1;", 0, -1, f"write of y[-1], {PAST_Y}"),
    "far": Fault("y[i] = 1;", 0, 1 << 36, f"write of y[{1 << 36}], {PAST_Y}"),
    "read_only_cache": Fault("y[0] = __ldg(x + i);", 99, 100, f"read of x[100], {PAST_X}"),
    "volatile_read": Fault("y[0] = ((volatile const float *)x)[i];", 99, 100, f"read of x[100], {PAST_X}"),
    "atomic": Fault("y[0] = atomicAdd(y + i, 1);", 99, 100, f"atomic update of y[100], {PAST_Y}"),
    "swap": Fault("atomicCAS((int *)y + i, 0, 1);", 99, 100, f"atomic update of y[100], {PAST_Y}"),
    "vector": Fault("*(float4 *)y = *(const float4 *)(x + i);", 96, 100, f"read of x[100:104], {PAST_X}"),
    "misaligned_vector": Fault(
        "*(float4 *)y = *(const float4 *)(x + i);",
        *(4, 2, "read of x[2:6], which is misaligned: its address must be a multiple of 16"),
    ),
    "misaligned": Fault(
        "*(float *)((char *)y + i) = 1;",
        *(4, 6, "write of 4 bytes at byte 6 of y, which is misaligned: its address must be a multiple of 4"),
    ),
    "bytes": Fault("((char *)y)[i] = 1;", 399, 400, f"write of y[100], {PAST_Y}"),
    "null": Fault("*(i ? (float *)(i - 1) : y) = 1;", 0, 1, "write of address 0x0, through a null pointer"),
    "constant": Fault("if (i) ((float *)x)[i] = 1;", 0, 5, "write of x[5], but x is const"),
    "chosen": Fault("y[0] = (i & 1 ? y : x)[i];", 99, 100, f"read of x[100], {PAST_X}"),
    "loop": Fault(
        "float s = 0; for (const float *p = x; p < x + i; p++) s += *p; y[0] = s;",
        *(100, 101, f"read of x[100], {PAST_X}"),
    ),
    "generic": Fault(
        "__shared__ float s[128]; s[i] = 1; __syncthreads(); "
        "y[0] = *(volatile const float *)((i & 1 ? s : x) + i);",
        *(101, 100, f"read of x[100], {PAST_X}"),
    ),
    "predicated": Fault(
        'asm volatile("{ .reg .pred p; setp.lt.s64 p, %1, 200; @p st.global.f32 [%0], 1.0; }" '
        ':: "l"(y + i), "l"(i));',
        *(200, 100, f"write of y[100], {PAST_Y}"),
    ),
    "inlined": Fault(
        "y[0] = near(x, i);",
        *(99, 100, f"read of x[100], {PAST_X}"),
        "__device__ float near(const float *p, long long i) { return p[i]; }",
    ),
    "called": Fault(
        "y[0] = get(y, 1) + get(x, i);",
        *(99, 100, f"read of x[100], {PAST_X}"),
        f"{APART} float get(const float *p, long long i) {{ return p[i]; }}",
    ),
    "called_with_struct": Fault(
        "y[0] = first({i, x});",
        *(99, 100, f"read of x[100], {PAST_X}"),
        f"struct At {{ long long i; const float *p; }}; {APART} float first(At at) {{ return at.p[at.i]; }}",
    ),
    "called_through_pointer": Fault(
        "ways[i & 1](y, i);",
        *(99, 100, f"write of y[100], {PAST_Y}"),
        f"template <int v> {APART} void put(float *p, long long i) {{ p[i] = v; }} "
        "__device__ void (*ways[])(float *, long long) = {put<1>, put<2>};",
    ),
    "recursive": Fault(
        "y[0] = down(x + i - 3, 3);",
        *(99, 100, f"read of x[100], {PAST_X}"),
        f"{APART} float down(const float *p, int n) {{ return n ? sinf(down(p + 1, n - 1)) : *p; }}",
    ),
    "variable": Fault("table[i] = 1;", 9, 10, "write of table[10], but table has 10 elements"),
    "copy": Fault(COPY.replace("96", "i").format(16), 96, 100, f"read of x[100:104], {PAST_X}"),
    "copy_of_nothing": Fault(
        COPY.replace("96", "100").format("(int)i"), 0, 8, f"read of x[100:102], {PAST_X}"
    ),
}

SOURCE = "__device__ float table[10];\n" + "".join(
    f'{fault.helper}\nextern "C" __global__ void {name}_(const float *x, float *y, long long i) '
    f"{{ {fault.body} }}\n"
    for name, fault in FAULTS.items()
)
LINES = {name: 3 + 2 * place - bool(fault.helper) for place, (name, fault) in enumerate(FAULTS.items())}


@functools.cache
def program(**options):
    return dc.compile(SOURCE, **{"debug": True} | options)
