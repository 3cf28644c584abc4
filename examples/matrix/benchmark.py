"""Times tinymatrix beside cuBLAS and PyTorch, and prints Markdown. Needs a GPU and PyTorch."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import dynacuda as dc
from tinymatrix import Matrix, Method, Network, reference

Work = Callable[[], object]
Case = tuple[str, Work, Work]  # A name, tinymatrix's way and PyTorch's.
SIZE, LAYERS, RATE = 4096, (2, 64, 64, 3), 0.3
METHODS: dict[str, list[Method]] = {"float32": ["cublas", "tiled"], "float16": ["cublas", "tiled", "mma"]}


def operands(size: int, dtype: str, stream: dc.Stream) -> tuple[Matrix, Matrix, Any, Any]:
    """Two matrices, and the same two as tensors. Each side has its own memory and stream."""
    x, y = (torch.randn(size, size, device="cuda", dtype=getattr(torch, dtype)) for _ in range(2))
    return Matrix(stream.to_device(x)), Matrix(stream.to_device(y)), x, y


def operations(stream: dc.Stream) -> Iterator[Case]:
    for dtype, methods in METHODS.items():
        a, b, x, y = operands(SIZE, dtype, stream)
        for method in methods:
            yield f"matmul, {dtype}, `{method}`", partial(a.matmul, b, method=method), partial(x.matmul, y)
    a, b, x, y = operands(SIZE, "float32", stream)
    yield "add", lambda: a + b, lambda: x + y
    yield "swish", a.swish, lambda: torch.nn.functional.silu(x)
    yield "softmax", a.softmax, lambda: x.softmax(1)
    yield "sum of each column", lambda: a.sum(axis=0), lambda: x.sum(0, keepdim=True)
    yield "transpose", lambda: a.T, lambda: x.T.contiguous()
    yield "repeat each row twice", lambda: a.repeat(2, axis=0), lambda: x.repeat_interleave(2, 0)
    a, b, x, y = operands(32, "float32", stream)
    yield "add, 32 x 32", lambda: a + b, lambda: x + y


def training(stream: dc.Stream) -> Iterator[Case]:
    points, targets = reference.spirals(256)
    network = Network(LAYERS, stream=stream)
    step = partial(network.step, *(Matrix.from_numpy(v, stream=stream) for v in (points, targets)), rate=RATE)
    x, y = (torch.tensor(values, dtype=torch.float32, device="cuda") for values in (points, targets))
    weights = [
        torch.tensor(w.to_numpy().T.copy(), device="cuda", requires_grad=True) for w in network.weights
    ]
    biases = [torch.zeros(n, device="cuda", requires_grad=True) for n in LAYERS[1:]]
    parameters = [*weights, *biases]

    def torch_step() -> Any:
        z = x
        for i, (w, b) in enumerate(zip(weights, biases, strict=True)):
            z = torch.nn.functional.linear(torch.nn.functional.silu(z) if i else z, w, b)
        loss = torch.nn.functional.cross_entropy(z, y)
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            torch._foreach_sub_(parameters, gradients, alpha=RATE)  # torch.optim.SGD, without its overhead.
        return loss.detach()

    yield "training step", step, torch_step
    with stream.capture() as graph:
        step()
    torch_graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(torch_graph):
        torch_step()
    yield "training step, as a graph", graph.launch, torch_graph.replay


def microseconds(work: Work, calls: int) -> float:
    """The wall time of one call, from a batch that ends when the GPU is idle."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    torch.cuda.synchronize()  # The whole context, so dynacuda's streams too.
    return (time.perf_counter() - start) / calls * 1e6


def compare(name: str, ours: Work, theirs: Work) -> str:
    result, expected = ours(), theirs()
    if isinstance(result, Matrix) and isinstance(expected, torch.Tensor):
        error = float((torch.from_dlpack(result.array) - expected).abs().max() / expected.abs().max())
        if not error < (2e-3 if result.dtype == np.float16 else 1e-4):
            raise SystemExit(f"{name}: the two results differ by {error:.1e} of the largest element")
    calls = [max(3, int(10_000 / microseconds(work, 3))) for work in (ours, theirs)]
    rounds = [(microseconds(ours, calls[0]), microseconds(theirs, calls[1])) for _ in range(7)]
    our_time, their_time = map(statistics.median, zip(*rounds, strict=True))
    return f"| {name} | {our_time:.1f} | {their_time:.1f} | {our_time / their_time:.2f} |"


def main() -> None:
    torch.manual_seed(0)
    device = dc.Device(0)
    print(f"{device.name}, PyTorch {torch.__version__}; {SIZE} x {SIZE} float32 unless stated.\n")
    print("| Work | tinymatrix, µs | PyTorch, µs | Ratio |\n|---|--:|--:|--:|")
    with device.create_stream() as stream, torch.cuda.stream(torch.cuda.Stream()):
        for cases in (operations, training):
            for case in cases(stream):
                print(compare(*case), flush=True)


if __name__ == "__main__":
    main()
