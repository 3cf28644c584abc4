"""Compile a kernel for a named architecture, and read its signature. Needs no GPU."""

import dynacuda as dc

SOURCE = """
#include <cuda_fp16.h>
typedef unsigned int count_t;

__global__ void widen(const __half *x, float *y, count_t n) {
    count_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i];
}
"""

program = dc.compile(SOURCE, arch="sm_80")
signature = str(program["widen"].signature)
print(f"{signature}: {len(program.cubin)} bytes of machine code")

# The types come from the compiler, so the typedef is resolved.
assert signature == "widen(const __half *x, float *y, unsigned int n)"
assert ".target sm_80" in program.ptx
