"""Work that goes into another library's graph, which can keep no resource of dynacuda's."""

from __future__ import annotations

from collections.abc import Callable

from ._queue import Queue
from ._resource import Resource
from ._work import is_captured_elsewhere

Refusal = Callable[[], Exception]

_kept: set[Resource] = set()
"""That graph may outlive the stream, and nothing tells when it is destroyed."""


def enter_foreign_graph(queue: Queue, refusal: Refusal | None, *hidden: Resource) -> None:
    """If another library captures the queue, refuse the work, or keep for good what its caller cannot."""
    if is_captured_elsewhere(queue):
        if refusal:
            raise refusal()
        _kept.update(hidden)
