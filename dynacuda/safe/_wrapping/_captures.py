"""Library calls in a graph, be it dynacuda's or another library's."""

from __future__ import annotations

from collections.abc import Callable

from .._core._queue import Queue
from .._core._resource import Resource
from .._core._work import is_captured_elsewhere
from .._objects._stream import Stream

Refusal = Callable[[], Exception]

_kept: set[Resource] = set()
"""Another library's graph may outlive the stream, and nothing tells when it is destroyed."""


def is_captured(stream: Stream) -> bool:
    """Whether its work goes into anyone's graph."""
    return stream.is_capturing or is_captured_elsewhere(stream._live().queue)


def enter_foreign_graph(queue: Queue, refusal: Refusal | None, *hidden: Resource) -> None:
    """If another library captures the queue, refuse the work, or keep for good what its caller cannot."""
    if is_captured_elsewhere(queue):
        if refusal:
            raise refusal()
        _kept.update(hidden)
