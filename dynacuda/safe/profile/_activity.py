"""What a recording is made of."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ..._public_names import public

Kind = Literal["kernel", "copy", "fill", "range", "mark"]


@public(".safe.profile")
class Activity(NamedTuple):
    """One kernel, copy or fill on a GPU, or one range or mark on a thread."""

    kind: Kind
    name: str
    start_ns: int
    """Since the recording began."""
    duration_ns: int
    device: int | None
    """`None` for a range or a mark."""
    track: int
    """CUPTI's number for the stream, or the thread's native id."""
    nbytes: int = 0
    grid: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
