"""Time both passes beside PyTorch's channels-last kernels, and print a Markdown table."""

import functools
import timeit
from collections.abc import Callable

import torch
from torch import nn
from torch.utils.dlpack import from_dlpack

import dynacuda as dc
from nhwc_pooling import AdaptiveAverage, Average, Max, Pooling, backward, forward
from nhwc_pooling.autograd import pool

CALLS = 20
CASES: list[tuple[str, tuple[int, ...], Pooling, Callable[[torch.Tensor], torch.Tensor]]] = [
    ("max 3x3, stride 2", (64, 112, 112, 64), Max(3, stride=2, padding=1), nn.MaxPool2d(3, 2, 1)),
    ("max 2x2", (64, 56, 56, 256), Max(2), nn.MaxPool2d(2)),
    ("max 2x2", (64, 224, 224, 3), Max(2), nn.MaxPool2d(2)),
    # With padding, PyTorch 2.11's channels-last gradient is wrong (pytorch/pytorch#188344).
    ("average 3x3, stride 1", (64, 35, 35, 256), Average(3, stride=1), nn.AvgPool2d(3, 1)),
    ("adaptive to 7x7", (64, 20, 20, 512), AdaptiveAverage(7), nn.AdaptiveAvgPool2d(7)),
    ("adaptive to 1x1", (64, 56, 56, 128), AdaptiveAverage(1), nn.AdaptiveAvgPool2d(1)),
]


def best_time(call: Callable[[], object], count: int) -> float:
    """Microseconds for each of `count` calls and the GPU's work on them, in the fastest of 5 rounds."""
    rounds = (
        timeit.timeit(call, number=count) + timeit.timeit(torch.cuda.synchronize, number=1) for _ in range(5)
    )
    return min(rounds) / count * 1e6


def compare(stream: dc.Stream, ours: Callable[[], dc.Array], theirs: Callable[[], torch.Tensor]) -> str:
    """Both are replayed from graphs, which leaves the host's share out."""
    torch.testing.assert_close(from_dlpack(ours()), theirs().permute(0, 2, 3, 1), atol=1e-2, rtol=1e-2)
    with stream.capture() as our_graph:
        for _ in range(CALLS):
            ours()
    with torch.cuda.graph(their_graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        for _ in range(CALLS):
            theirs()
    time, baseline = best_time(our_graph.launch, 3) / CALLS, best_time(their_graph.replay, 3) / CALLS
    return f"{time:.0f} / {baseline:.0f} = {time / baseline:.2f}x"


def both_passes(
    stream: dc.Stream, pooling: Pooling, layer: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor
) -> str:
    their_x = images.permute(0, 3, 1, 2).requires_grad_()
    their_y = layer(their_x)
    their_dy = torch.randn_like(their_y)
    x, dy = stream.to_device(images), stream.to_device(their_dy.permute(0, 2, 3, 1))
    y, dx = stream.empty(dy.shape, x.dtype), stream.empty(x.shape, x.dtype)
    indices = stream.empty(dy.shape, "int32") if isinstance(pooling, Max) else None
    forwards = compare(stream, lambda: forward(pooling, x, indices=indices, out=y), lambda: layer(their_x))
    backwards = compare(
        stream,
        lambda: backward(pooling, dy, x.shape, indices=indices, out=dx),
        lambda: torch.autograd.grad(their_y, their_x, their_dy, retain_graph=True)[0],
    )
    return f"{forwards} | {backwards}"


def main() -> None:
    stream = dc.Device(0).create_stream()
    print(f"{stream.device.name}, PyTorch {torch.__version__}. Microseconds, ours / PyTorch's.\n")
    print("| Pooling | Images | float16 forward | backward | float32 forward | backward |")
    print("|---" * 6 + "|")
    for name, shape, pooling, layer in CASES:
        inputs = (torch.randn(shape, dtype=dtype, device="cuda") for dtype in (torch.float16, torch.float32))
        cells = " | ".join(both_passes(stream, pooling, layer, images) for images in inputs)
        print(f"| {name} | {'x'.join(map(str, shape))} | {cells} |")
    tiny = torch.zeros(1, 4, 4, 8, device="cuda", requires_grad=True).permute(0, 3, 1, 2)
    ours = best_time(functools.partial(pool, Max(2), tiny), 300)
    theirs = best_time(functools.partial(nn.MaxPool2d(2), tiny), 300)
    print(f"\nA tiny forward call through autograd, with no graph: {ours:.0f} / {theirs:.0f}")


if __name__ == "__main__":
    # PyTorch cannot capture its default stream.
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call, unused-ignore]
        main()
