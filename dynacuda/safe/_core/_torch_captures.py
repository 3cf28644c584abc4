"""Makes a capture of PyTorch's begin as one of dynacuda's does: it lists itself, and outlasts device waits.

Asking the driver cannot find a capture that begins just after the answer, and PyTorch has no hook for the
start of one. So its `capture_begin` is wrapped, once a process that has imported it first makes such a wait.
"""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from ._frameworks import imported
from ._locks import outlast
from ._process import process

_GRAPH_CLASSES = {"torch.cuda.graphs": "CUDAGraph", "torch.accelerator.graphs": "Graph"}

beginning: dict[object, int | None] = {}
"""The device of each capture that is about to begin. Once it has, the driver knows of it."""


def gate_torch_captures() -> None:
    for module, name in _GRAPH_CLASSES.items():
        if graph_class := getattr(imported(module), name, None):
            _gate(graph_class)


@functools.cache
def _gate(graph_class: Any) -> None:
    """Running it twice, after an interrupt or on two threads, does no harm."""
    graph_class.capture_begin = _gated(graph_class.capture_begin)
    while _is_beginning_elsewhere():
        time.sleep(0.001)


def _gated(begin: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(begin)
    def gated(*arguments: object, **options: object) -> object:
        cuda, token = imported("torch").cuda, object()
        ordinal = cuda.current_device() if cuda.is_initialized() else None
        try:
            beginning[token] = ordinal
            _outlast_device_waits(ordinal)
            return begin(*arguments, **options)
        finally:
            beginning.pop(token, None)

    return gated


def _outlast_device_waits(ordinal: int | None) -> None:
    for context in [reference() for reference in process.contexts]:
        if context and context.ordinal == ordinal:
            outlast(context.device_waits, "beginning a capture")


def _is_beginning_elsewhere() -> bool:
    """Whether another thread is in PyTorch's own method, which it may have entered before the gate stood."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_is_in_capture_begin, frames.values()))


def _is_in_capture_begin(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code.co_name == "capture_begin" and frame.f_globals.get("__name__") in _GRAPH_CLASSES:
            return True
        frame = frame.f_back
    return False
