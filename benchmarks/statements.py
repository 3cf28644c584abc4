"""Rows that are written as a few lines of Python for each contestant.

The last line is timed, and those before it prepare. The names of `_HOSTS` that a text uses are arrays on
the GPU, and a contestant's module supplies the other names. `y` is the result.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.jobs import N
from benchmarks.trial import Job, Trial

_random = np.random.default_rng(0)


def _noise(*shape: int) -> Any:
    return _random.standard_normal(shape, np.float32)


_HOSTS: dict[str, Callable[[], Any]] = {
    # Sums of small integers are exact, so a single lost call shows.
    "x": lambda: _random.integers(1, 8, N).astype("f4"),
    "y": lambda: np.zeros(N, "f4"),
    "x64": lambda: _noise(N).astype("f8"),
    "z": lambda: _noise(2 * N).view("c8"),
    "v": lambda: _noise(32),
    "b": lambda: _noise(32, 32),
    "a": lambda: host("b") @ host("b").T + 32 * np.eye(32, dtype="f4"),
    "upper": lambda: np.triu(host("a")),
    "lower": lambda: np.linalg.cholesky(host("a")),
    "image": lambda: _noise(2, 8, 8, 8),
    "small": lambda: _noise(2, 8, 4, 4),
    "weights": lambda: _noise(8, 8, 1, 1),
    "large": lambda: np.tile(_noise(512, 8192), (16, 1)),
}


@functools.cache
def host(name: str) -> Any:
    return _HOSTS[name]()


def _names_in(text: str) -> set[str]:
    return _HOSTS.keys() & compile(text, "<row>", "exec").co_names


def trial(contestant: str, text: str, arrays_of: str | None = None) -> Trial:
    """`arrays_of` is the contestant whose arrays and stream the text is given, if they are not its own."""
    module, maker = (
        importlib.import_module(f"benchmarks.contestants.{name}")
        for name in (contestant, arrays_of or contestant)
    )
    scope = vars(module) | {name: maker.to_device(host(name)) for name in _names_in(text)}
    scope |= {"host": host, "np": np, "peer": _peer}
    *preparation, timed = text.split("\n")
    exec("\n".join(preparation), scope)
    exec(f"def run(calls):\n global y\n for _ in calls: {timed}", scope)
    return Trial(scope["run"], lambda: _on_host(scope.get("y")))


def _peer(name: str) -> Any:
    return importlib.import_module(f"benchmarks.contestants.with_{name}")


def _on_host(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return [*map(_on_host, result)]
    if hasattr(result, "cpu"):
        return result.cpu().numpy()
    reader = getattr(result, "to_numpy", None) or getattr(result, "get", None)
    return reader() if reader else result() if callable(result) else result


def job(test: str | None) -> Job:
    """`test` is an expression of `y`, `calls` and the inputs, on the host and in double precision."""
    if test is None:
        return Job((), None)

    def is_right(y: Any, calls: int) -> bool:
        inputs = {name: host(name) for name in _names_in(test) - {"y"}}
        scope = {name: x if name == "large" else x * np.float64(1) for name, x in inputs.items()}
        return bool(
            eval(test, scope | {"y": y, "calls": calls, "np": np, "close": _close, "same": np.array_equal})
        )

    return Job((), is_right)


def _close(result: Any, expected: Any) -> bool:
    """Loose enough for TF32, which PyTorch's convolutions use."""
    if np.shape(result) != np.shape(expected):
        return False
    return bool(np.linalg.norm(result - expected) <= 2e-3 * np.linalg.norm(expected))
