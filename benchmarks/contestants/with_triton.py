"""Triton, on PyTorch's tensors and stream."""

import triton
import triton.language as tl

from benchmarks.contestants.with_torch import operands, stream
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


def launch_compiled(host):
    """Its launcher in C, with the kernel and the stream looked up once."""
    x, y = operands(host)
    kernel = saxpy[(GRID,)](2.0, x, y.clone(), N, BLOCK)
    launch, function, metadata, handle = (
        kernel.run,
        kernel.function,
        kernel.packed_metadata,
        stream.cuda_stream,
    )

    def run(calls):
        for _ in calls:
            launch(GRID, 1, 1, handle, function, metadata, None, None, None, 2.0, x, y, N, BLOCK)

    return Trial(run, lambda: y.cpu().numpy())
