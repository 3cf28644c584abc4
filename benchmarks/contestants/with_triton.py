"""Triton, on PyTorch's tensors and stream."""

import triton
import triton.language as tl

from benchmarks.contestants.with_torch import operands
from benchmarks.jobs import BLOCK, GRID, N
from benchmarks.trial import Trial


@triton.jit
def saxpy(a, x, y, n, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(y + i, tl.load(y + i, i < n) + a * tl.load(x + i, i < n), i < n)


def launch_tensors(host):
    x, y = operands(host)

    def run(calls):
        for _ in calls:
            saxpy[(GRID,)](2.0, x, y, N, BLOCK)

    return Trial(run, lambda: y.cpu().numpy())
