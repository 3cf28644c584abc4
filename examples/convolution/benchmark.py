"""Time each loader and instruction beside cuDNN, through PyTorch, and print a Markdown table."""

import functools
import timeit
from collections.abc import Callable
from typing import Literal

import torch
from torch.utils.dlpack import from_dlpack

import dynacuda as dc
from implicit_conv import conv2d

CALLS = 20
WAYS: list[tuple[Literal["mma", "wgmma"], Literal["plain", "tma"]]] = [
    ("mma", "plain"),
    ("mma", "tma"),
    ("wgmma", "plain"),
    ("wgmma", "tma"),
]
# batch, image side, channels, filters, filter side, stride, dilation
LAYERS = [
    (64, 56, 64, 64, 3, 1, 1),
    (64, 28, 128, 128, 3, 1, 1),
    (64, 14, 256, 256, 3, 1, 1),
    (64, 7, 512, 512, 3, 1, 1),
    (64, 56, 128, 128, 3, 2, 1),
    (64, 56, 64, 256, 1, 1, 1),
    (16, 64, 512, 512, 3, 1, 2),
    (64, 224, 3, 64, 7, 2, 1),
]


def microseconds(run: Callable[[], object], calls: int) -> float:
    """The time of each of the `calls` in `run`, in the fastest of 5 rounds."""

    def finish() -> None:
        for _ in range(3):
            run()
        torch.cuda.synchronize()

    return min(timeit.repeat(finish, number=1, repeat=5)) / 3 / calls * 1e6


def row(stream: dc.Stream, layer: tuple[int, ...]) -> list[str]:
    batch, side, channels, filters, taps, stride, dilation = layer
    padding = taps // 2 * dilation
    x = torch.randn(batch, side, side, channels, dtype=torch.float16, device="cuda")
    w = torch.randn(filters, taps, taps, channels, dtype=torch.float16, device="cuda") / (
        taps * channels**0.5
    )
    theirs = functools.partial(
        torch.conv2d, x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), None, stride, padding, dilation
    )
    expected = theirs().permute(0, 2, 3, 1)
    with torch.cuda.graph(replay := torch.cuda.CUDAGraph()):
        for _ in range(CALLS):
            theirs()
    baseline = microseconds(replay.replay, CALLS)
    teraflops = 2 * expected.numel() * taps**2 * channels / baseline / 1e6
    name = f"{batch}x{side}x{side}x{channels}, {filters} of {taps}x{taps}"
    name += f", stride {stride}" * (stride > 1) + f", dilation {dilation}" * (dilation > 1)
    cells = [name, f"{baseline:.0f} ({teraflops:.0f})"]

    arrays, out = (stream.to_device(x), stream.to_device(w)), stream.empty(tuple(expected.shape), "float16")
    for instruction, loader in WAYS:
        ours = functools.partial(
            conv2d, *arrays, stride=stride, padding=padding, dilation=dilation, out=out, stream=stream
        )
        out.fill(0)
        try:
            ours(loader=loader, instruction=instruction)
        except (dc.UnsupportedError, ValueError):
            cells.append("refused")
            continue
        torch.testing.assert_close(from_dlpack(out), expected, atol=1e-2, rtol=1e-2)
        with stream.capture() as graph:
            for _ in range(CALLS):
                ours(loader=loader, instruction=instruction)
        time = microseconds(graph.launch, CALLS)
        cells.append(f"{time:.0f} ({time / baseline:.2f}x)")
    return cells


def host_costs() -> str:
    x = torch.zeros(1, 4, 4, 64, dtype=torch.float16, device="cuda")
    first = x.permute(0, 3, 1, 2)
    calls: dict[str, Callable[[], object]] = {
        "PyTorch": lambda: torch.conv2d(first, first),
        "plain": lambda: conv2d(x, x, loader="plain"),
        "default": lambda: conv2d(x, x),
    }
    return ", ".join(
        f"{name} {microseconds(functools.partial(timeit.timeit, call, number=100), 100):.0f}"
        for name, call in calls.items()
    )


def main() -> None:
    torch.backends.cudnn.benchmark = True
    stream = dc.Device(0).create_stream()
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call, unused-ignore]
    print(f"{stream.device.name}, PyTorch {torch.__version__}, cuDNN {cudnn}\n")
    print("| Images, filters | cuDNN, us (TFLOP/s) | mma, plain | mma, TMA | wgmma, plain | wgmma, TMA |")
    print("|---" * 6 + "|")
    for layer in LAYERS:
        print("|", " | ".join(row(stream, layer)), "|")
    print(f"\nA tiny call on PyTorch's tensors with no graph, in us: {host_costs()}")


if __name__ == "__main__":
    main()
