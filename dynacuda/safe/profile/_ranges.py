"""Ranges and marks, which go to an NVTX tool and to the recording in progress, if there is either."""

from __future__ import annotations

import functools
import os
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ..._errors import LibraryNotFoundError
from ...sys import nvtx
from ._activity import Activity

P = ParamSpec("P")
T = TypeVar("T")

# A tool such as Nsight Systems names itself to NVTX in this variable, before the process starts.
_has_tool = bool(os.environ.get("NVTX_INJECTION64_PATH"))
_is_heard = _has_tool
_log: list[Activity] | None = None
_starts: dict[tuple[int, object], list[int]] = {}


def listen(log: list[Activity] | None) -> None:
    """Add ranges and marks to `log` from now on, with the times of `perf_counter_ns`."""
    global _is_heard, _log
    _starts.clear()
    _log, _is_heard = log, _has_tool or log is not None


class range:
    """`with profile.range("step"):` or `@profile.range("step")` names a span of this thread's time."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise _not_text(name)
        self._name = name

    def __enter__(self) -> None:
        if _is_heard:
            if _has_tool and (library := _nvtx()):
                library.nvtxRangePushA(_encode(self._name))
            if _log is not None:
                _starts.setdefault((threading.get_native_id(), self), []).append(time.perf_counter_ns())

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if _is_heard:
            now, log, thread = time.perf_counter_ns(), _log, threading.get_native_id()
            if _has_tool and (library := _nvtx()):
                library.nvtxRangePop()
            if (starts := _starts.pop((thread, self), None)) and log is not None:
                start = starts.pop()
                log.append(Activity("range", self._name, start, now - start, None, thread))
                if starts:
                    _starts[thread, self] = starts

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def ranged(*arguments: P.args, **options: P.kwargs) -> T:
            with self:
                return function(*arguments, **options)

        return ranged


def mark(name: str) -> None:
    """Name an instant of this thread's time."""
    if not isinstance(name, str):
        raise _not_text(name)
    if _is_heard:
        if _has_tool and (library := _nvtx()):
            library.nvtxMarkA(_encode(name))
        if (log := _log) is not None:
            log.append(Activity("mark", name, time.perf_counter_ns(), 0, None, threading.get_native_id()))


@functools.cache
def _nvtx() -> Any:
    try:
        nvtx.address("nvtxMarkA")
    except LibraryNotFoundError as error:
        warnings.warn(f"A profiler is attached, but will see no ranges or marks. {error}", stacklevel=3)
        return None
    return nvtx


def _encode(name: str) -> bytes:
    return name.replace("\0", "\\0").encode(errors="backslashreplace")


def _not_text(name: object) -> TypeError:
    return TypeError(f'a name is a str, as in profile.range("step"), not {type(name).__name__}')
