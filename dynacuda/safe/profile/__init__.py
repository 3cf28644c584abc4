"""Ranges and marks for profilers (NVTX), and a recorder of kernels and copies (CUPTI)."""

from ._activity import Activity
from ._ranges import mark, range
from ._recording import Recording, record

__all__ = ["Activity", "Recording", "mark", "range", "record"]
