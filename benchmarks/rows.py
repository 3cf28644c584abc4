"""What is measured, among whom, and against which target."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks import everyday, jobs, math_jobs, small_math, startup, statements
from benchmarks.trial import Job, Schedule, Trial

OURS, CORE, BINDINGS = "dynacuda", "cuda.core", "cuda.bindings"
CUPY, TORCH, TRITON, CPP = "CuPy", "PyTorch", "Triton", "C++"
LAUNCHER = "Triton's launcher"
_MODULES = {
    OURS: "with_dynacuda",
    CORE: "with_cuda_core",
    BINDINGS: "with_cuda_bindings",
    CUPY: "with_cupy",
    TORCH: "with_torch",
    TRITON: "with_triton",
    CPP: "with_cpp",
}
GIB = 1 << 30


@dataclass(frozen=True)
class Row:
    title: str
    entrants: dict[str, Callable[..., Trial]]
    """The first is judged, against the best of the others but C++."""
    job: Callable[[], Job]
    schedule: Schedule
    target: float
    """A ratio: at least for a rate, else at most. With `is_difference`, at most so many units more."""
    unit: str = "µs"
    amount: float | None = None
    """Makes the figure a rate: this much work a call, in the unit's terms."""
    also: tuple[tuple[str, ...], float] | None = None
    """A second target, against the best of these rivals."""
    is_difference: bool = False
    nbytes: int | None = None


def _late(module: str, function: str, *arguments: object, **options: object) -> Callable[..., Trial]:
    """Imports on entry, so that a missing peer fails alone."""

    def enter(*inputs: object) -> Trial:
        return getattr(importlib.import_module(f"benchmarks.{module}"), function)(
            *arguments, *inputs, **options
        )

    return enter


def _among(function: str, *rivals: str) -> dict[str, Callable[..., Trial]]:
    return {name: _late(f"contestants.{_MODULES[name]}", function) for name in (OURS, *rivals)}


def calls() -> list[Row]:
    # A batch fits in the driver's queue, so the host never waits for the GPU.
    batches, peers = Schedule(250, 151), (CORE, BINDINGS, CUPY)
    return [
        Row(
            "Launch, 4 arguments",
            _among("launch", *peers, CPP),
            jobs.saxpy,
            batches,
            0.85,
            also=((CORE, CUPY), 0.9),
        ),
        Row("Launch, 16 arguments", _among("launch_wide", *peers, CPP), jobs.wide, batches, 0.85),
        Row(
            "Launch, PyTorch tensors",
            _among("launch_tensors", CUPY, TRITON)
            | {LAUNCHER: _late("contestants.with_triton", "launch_compiled")},
            jobs.saxpy,
            batches,
            0.85,
            also=((CUPY, TRITON), 0.85),
        ),
        Row(
            "Bound launch", _among("launch_bound", *peers, CPP), jobs.saxpy, batches, 0.95, also=((CPP,), 1.2)
        ),
        Row(
            "Bound launch, against graphs of one kernel",
            _among("launch_bound")
            | {
                name: _late(f"contestants.{_MODULES[name]}", "launch_graph", kernels=1)
                for name in (BINDINGS, CUPY)
            },
            jobs.saxpy,
            batches,
            1.0,
        ),
        Row(
            "Graph launch, 10 kernels",
            _among("launch_graph", *peers, TORCH, CPP),
            partial(jobs.saxpy, jobs.GRAPH_KERNELS),
            Schedule(100, 41),
            1.0,
        ),
        Row(
            "Allocate and free 1 MiB", _among("allocate", *peers, TORCH, CPP), jobs.allocation, batches, 0.35
        ),
        Row(
            "4 KiB to the device and back",
            _among("round_trip", *peers, TORCH, CPP),
            partial(jobs.copy, 4096),
            Schedule(200, 41),
            0.85,
        ),
        Row(
            "32x32 matmul",
            _among("small_matmul", CUPY, TORCH),
            math_jobs.small_matmul,
            Schedule(100, 151),
            0.9,
        ),
        Row("Raw call", _among("raw_call", BINDINGS, CPP), jobs.device_query, Schedule(2000, 151), 1.3),
    ]


def _stated(title: str, target: float, test: str | None, texts: dict[str, str], schedule: Schedule) -> Row:
    entrants = {
        name: partial(statements.trial, _MODULES[name.split()[0]], text) for name, text in texts.items()
    }
    return Row(title, entrants, partial(statements.job, test), schedule, target)


def everyday_calls() -> list[Row]:
    return [
        *(_stated(*row, Schedule(100, 61)) for row in everyday.CALLS),
        *(_stated(*row, Schedule(10, 11, waits=True)) for row in everyday.LARGE),
    ]


def math_calls() -> list[Row]:
    return [
        Row(
            f"{title}, on {arrays}",
            {
                OURS: partial(statements.trial, _MODULES[OURS], ours, _MODULES[maker]),
                TORCH: partial(statements.trial, _MODULES[TORCH], theirs),
            },
            partial(statements.job, test),
            Schedule(3 if title.startswith("solver") else 30, 21),
            1.25,
        )
        for title, ours, theirs, test in small_math.OPERATIONS
        for arrays, maker in (("Arrays", OURS), ("tensors", TORCH))
    ]


def compat() -> list[Row]:
    def among(function: str) -> dict[str, Callable[..., Trial]]:
        return _among(function, BINDINGS) | {OURS: _late("contestants.with_compat", function)}

    return [
        Row("cuCtxGetDevice through compat", among("raw_call"), jobs.device_query, Schedule(2000, 151), 3.0),
        Row("Launch through compat", among("launch"), jobs.saxpy, Schedule(250, 151), 1.25),
    ]


def copies() -> list[Row]:
    schedule, job = Schedule(1, 5, waits=True), partial(jobs.copy, GIB)
    large = [
        Row(title, _among(function, CUPY, TORCH, CPP), job, schedule, target, "GB/s", GIB / 1e9)
        for title, function, target in (
            ("1 GiB to the device", "upload", 4.0),
            ("1 GiB back into an array", "download", 2.5),
        )
    ]
    medium = [
        Row(
            f"{mebibytes} MiB {title}",
            _among(function, CUPY, TORCH),
            partial(jobs.copy, mebibytes << 20),
            Schedule(max(1, 16 // mebibytes), 21, waits=True),
            0.77,
        )
        for mebibytes in (2, 8, 64)
        for title, function in (("to the device", "upload"), ("back into an array", "download"))
    ]
    return large + medium


def sweep() -> list[Row]:
    return [
        Row(
            function,
            _among(function) | {"plain copy": _late("growth", "unstaged", function)},
            partial(jobs.copy, nbytes),
            Schedule(max(1, min(100, (16 << 20) // nbytes)), max(3, min(21, GIB // nbytes)), waits=True),
            1 / 1.05,
            "GB/s",
            nbytes / 1e9,
            nbytes=nbytes,
        )
        for nbytes in (1 << power for power in (*range(10, 25, 2), 25, 26, 27, 28, 30, 32))
        for function in ("upload", "download")
    ]


def growth() -> list[Row]:
    costs = [
        Row(
            f"{title}, {many:,} against {few:,} {things}",
            {OURS: _late("growth", crowd, many, row), "with few": _late("growth", crowd, few, row)},
            job,
            Schedule(512, 21),
            1.1,
        )
        for crowd, things, few, many in (
            ("among_arrays", "live arrays", 1000, 100_000),
            ("over_streams", "streams", 1, 64),
        )
        for title, row, job in (("Launch", "launch", jobs.saxpy), ("Allocation", "allocate", jobs.allocation))
    ]
    once = Schedule(1, 1, warms_up=False)
    return [
        Row("Memory held, random sizes", _among("memory_held", TORCH), jobs.trace, once, 1.25, "MiB"),
        *costs,
    ]


def general() -> list[Row]:
    launches = [
        Row(
            title,
            {OURS: _late("general_path", function), "fast launch": _among("launch")[OURS]},
            jobs.saxpy,
            Schedule(100, 61),
            4.0,
        )
        for title, function in (
            ("Launch that changes streams", "launch_changing_streams"),
            ("Launch with reads=", "launch_with_reads"),
        )
    ]
    updates = [
        Row(
            f"{title}, 3,000 against 200 nodes",
            {OURS: _late("general_path", function, 3000), "with few": _late("general_path", function, 200)},
            job,
            schedule,
            1.1,
        )
        for title, function, job, schedule in (
            ("Graph update", "update", jobs.last_update, Schedule(5, 21)),
            # One call a batch, or a launch would wait for the GPU to finish the one before.
            ("Graph update and launch", "update_and_launch", jobs.saxpy, Schedule(1, 41)),
        )
    ]
    struct = Row(
        "Launch, a struct as a dict",
        {OURS: _among("launch_struct")[OURS], "separate arguments": _among("launch")[OURS]},
        jobs.saxpy,
        Schedule(250, 151),
        1.5,
    )
    return [*launches, struct, *updates]


def throughput() -> list[Row]:
    def row(title: str, function: str, rivals: tuple[str, ...], unit: str, amount: float) -> Row:
        schedule = Schedule(20, 15, waits=True)
        return Row(
            title, _among(function, *rivals), getattr(math_jobs, function), schedule, 0.98, unit, amount
        )

    products = math_jobs.BATCH * (math_jobs.SIDE * 3 * math_jobs.CHANNELS) ** 2
    entries = math_jobs.SPARSE_ROWS * math_jobs.PER_ROW
    return [
        row(
            "8192x8192 bfloat16 matmul",
            "large_matmul",
            (CUPY, TORCH),
            "TFLOP/s",
            2 * math_jobs.MATRIX**3 / 1e12,
        ),
        row(
            "8192x8192 scaled fp8 matmul",
            "scaled_matmul",
            (TORCH,),
            "TFLOP/s",
            2 * math_jobs.MATRIX**3 / 1e12,
        ),
        # Both wait for the GPU, to raise if a matrix is singular.
        Row(
            "256 solves of 8x8",
            _among("small_solves", TORCH),
            math_jobs.small_solves,
            Schedule(20, 51, waits=True),
            1.25,
        ),
        row("FFT of 2^24 complex64", "fft", (CUPY, TORCH), "G points/s", math_jobs.FFT / 1e9),
        row("SpMV, 2^25 float32 entries", "spmv", (CUPY, TORCH), "GFLOP/s", 2 * entries / 1e9),
        # CuPy has no convolution layer.
        row("3x3 convolution, 256x56x56x64 float16", "convolution", (TORCH,), "TFLOP/s", 2 * products / 1e12),
    ]


def starting() -> list[Row]:
    def timed(codes: dict[str, str]) -> dict[str, Callable[..., Trial]]:
        return {name: partial(startup.self_timed, code) for name, code in codes.items()}

    scripts = {
        name: partial(startup.first_result, f"{_MODULES[name]}.py") for name in (OURS, CORE, BINDINGS, CUPY)
    }
    agrees, schedule = partial(jobs.process, "True"), Schedule(1, 5)
    return [
        Row("Import", timed(startup.IMPORTS), agrees, schedule, 1.0, "ms"),
        Row("Import the safe layer", timed(startup.SAFE_IMPORTS), agrees, Schedule(1, 3), 1.0, "ms"),
        Row(
            "Import and first driver call",
            timed(startup.FIRST_CALLS),
            agrees,
            schedule,
            30,
            "ms",
            is_difference=True,
        ),
        Row(
            "New process to first result",
            scripts,
            partial(jobs.process, str(1024**2)),
            Schedule(1, 3),
            0.75,
            "ms",
        ),
        Row("First compile", _among("first_compile", BINDINGS), jobs.compilation, Schedule(1, 15), 1.5, "ms"),
    ]


GROUPS = {
    "calls": calls,
    "everyday": everyday_calls,
    "math": math_calls,
    "compat": compat,
    "copies": copies,
    "sweep": sweep,
    "growth": growth,
    "general": general,
    "throughput": throughput,
    "startup": starting,
}
