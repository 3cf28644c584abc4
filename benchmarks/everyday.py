"""Everyday calls, as `statements`: a title, a target, the test of the result, and each contestant's text."""

_ADDED = "same(y, 2 * calls * x)"
_OURS = "saxpy(2.0, x, y, N, grid=GRID, block=BLOCK{})"
_CUPY = "saxpy((GRID,), (BLOCK,), (f32(2.0), {}, y, i32(N)))"
_CUPY_ARRAYS = "x, y = map(peer('cupy').to_device, (host('x'), host('y')))\n"
_TENSORS = "x, y = peer('torch').operands(host('x'))\n"
_JAX = "import jax\nx = jax.numpy.asarray(host('x')).block_until_ready()\n"
_OTHER = "other = device.create_stream()\n"
_CUPY_OTHER = "other, event = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Event(disable_timing=True)\n"
_TORCH_OTHER = "other, event = torch.cuda.Stream(), torch.cuda.Event()\n"
_CORE = """out = y
y, config = lambda: _read(out), LaunchConfig(block=BLOCK, {})
core.launch(stream, config, saxpy, f32(2.0), x, out, i32(N))"""
_SIZES = "import itertools\nsizes = itertools.cycle(range(1000, 100_000, 7))\n"
_VALUES = "import itertools\ny, values = x64, map((0.1).__add__, itertools.count(1))\n"
_LAST_SIZE = "y.shape == (1000 + 7 * ((calls - 1) % 14143),)"


def _alike(ours: str, *, torch: str | None = None) -> dict[str, str]:
    return {"dynacuda": ours, "CuPy": ours, "PyTorch": torch or ours}


CALLS = [
    (
        "Launch, CuPy arrays",
        1.0,
        _ADDED,
        {"dynacuda": _CUPY_ARRAYS + _OURS.format(""), "CuPy": _CUPY.format("x")},
    ),
    (
        "Launch, a JAX array",
        1.2,
        _ADDED,
        {"dynacuda": _JAX + _OURS.format(""), "CuPy": _JAX + _CUPY.format("cupy.from_dlpack(x)")},
    ),
    (
        "Launch, a tensor and an Array",
        1.25,
        _ADDED,
        {
            "dynacuda": "y = peer('torch').to_device(host('y'))\n" + _OURS.format(""),
            "dynacuda on two tensors": _TENSORS + _OURS.format(""),
        },
    ),
    (
        "Launch, a new output tensor",
        1.25,
        "same(y, 2 * x)",
        {
            # Each allocates a tensor and clears one.
            "dynacuda": _TENSORS + "import torch\ny = torch.empty_like(x); y.zero_(); " + _OURS.format(""),
            "dynacuda on two tensors": _TENSORS
            + "import torch\ntorch.empty_like(x); y.zero_(); "
            + _OURS.format(""),
        },
    ),
    (
        "Two launches on two streams",
        1.0,
        "same(y, 4 * calls * x)",
        {
            "dynacuda": f"{_OTHER}{_OURS.format(', stream=other')}; {_OURS.format(', stream=stream')}",
            "CuPy": f"{_CUPY_OTHER}event.record(stream); other.wait_event(event); other.use(); "
            f"{_CUPY.format('x')}; event.record(other); stream.wait_event(event); "
            f"stream.use(); {_CUPY.format('x')}",
        },
    ),
    (
        "Cluster launch",
        1.0,
        _ADDED,
        {"dynacuda": _OURS.format(", cluster=2"), "cuda.core": _CORE.format("grid=GRID // 2, cluster=2")},
    ),
    (
        "Cooperative launch",
        1.0,
        _ADDED,
        {
            "dynacuda": _OURS.format(", cooperative=True"),
            "cuda.core": _CORE.format("grid=GRID, is_cooperative=True"),
        },
    ),
    # These three have no result. A call that fails raises.
    (
        "Record an event",
        1.25,
        None,
        {
            "dynacuda": "stream.record()",
            "cuda.core": "stream.record()",
            "CuPy": "stream.record()",
            "PyTorch": "stream.record_event()",
        },
    ),
    (
        "Wait for a stream",
        2.25,
        None,
        {
            "dynacuda": _OTHER + "stream.wait(other)",
            "cuda.core": _OTHER + "stream.wait(other)",
            "CuPy": _CUPY_OTHER + "event.record(other); stream.wait_event(event)",
            "PyTorch": _TORCH_OTHER + "stream.wait_stream(other)",
        },
    ),
    (
        "Synchronize an idle stream",
        2.25,
        None,
        _alike("stream.synchronize()") | {"cuda.core": "stream.sync()"},
    ),
    ("Slice", 0.75, "same(y, x[10:500])", _alike("y = x[10:500]")),
    ("Reshape and transpose", 1.0, "same(y, x.reshape(16, 64).T)", _alike("y = x.reshape(16, 64).T")),
    (
        "Zeros",
        1.0,
        "same(y, 0 * x)",
        {
            "dynacuda": "y = stream.zeros(N, 'float32')",
            "CuPy": "y = cupy.zeros(N, f32)",
            "PyTorch": "y = torch.zeros(jobs.N, device=device)",
        },
    ),
    ("Fill float32", 1.0, "same(y, 0 * x + 1.5)", _alike("y.fill(1.5)", torch="y.fill_(1.5)")),
    (
        "Fill float64",
        1.0,
        "same(y, 0 * x + 0.1)",
        _alike("y = x64\ny.fill(0.1)", torch="y = x64\ny.fill_(0.1)"),
    ),
    (
        "Fill float64, a new value each time",
        1.0,
        "same(y, 0 * x + calls + 0.1)",
        _alike(f"{_VALUES}y.fill(next(values))", torch=f"{_VALUES}y.fill_(next(values))"),
    ),
    (
        "Copy 4 KiB on the device",
        1.25,
        "same(y, x)",
        {"dynacuda": "y.copy_from(x)", "CuPy": "cupy.copyto(y, x)", "PyTorch": "y.copy_(x)"},
    ),
    (
        "Export to PyTorch",
        1.5,
        "same(y, x)",
        dict.fromkeys(("dynacuda", "CuPy"), "torch = peer('torch').torch\ny = torch.from_dlpack(x)"),
    ),
    (
        "Allocate changing sizes",
        1.3,
        _LAST_SIZE,
        {
            "dynacuda": _SIZES + "y = stream.empty(next(sizes), 'float32')",
            "CuPy": _SIZES + "y = cupy.empty(next(sizes), f32)",
        },
    ),
]

# Timed until the GPU is done. `large` has 256 MiB.
LARGE = [
    (
        f"Large {title}",
        1.1,
        f"same(y, {view})",
        _alike(f"y = {view}.copy()", torch=f"y = {view}.contiguous()") | {"CuPy": f"y = {view}.copy('C')"},
    )
    for title, view in (("strided copy", "large[:, ::2]"), ("transposing copy", "large.T"))
] + [
    (
        "Large strided fill",
        1.1,
        "(y[:, ::2] == 1.5).all() and same(y[:, 1::2], large[:, 1::2])",
        _alike("y = large\ny[:, ::2].fill(1.5)", torch="y = large\ny[:, ::2].fill_(1.5)"),
    )
]
