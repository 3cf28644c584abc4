"""What launches and copies need of an `Array`, which lies on a floor above them."""

from __future__ import annotations

from .._core._handle import Handle
from ._layout import Layout
from ._span import Memory, Span

_new = tuple.__new__


class ArrayBase(Handle):
    """A span, kept in three fields so that a fast path reads each with one step."""

    __slots__ = ("_ptr", "_layout")
    _resource: Memory | None
    _ptr: int
    _layout: Layout

    def _span(self) -> Span:
        # Span's own constructor is Python, and costs twice this.
        return _new(Span, (self._resource or self._live(), self._ptr, self._layout))

    def _writable_span(self) -> Span:
        if self._layout.is_readonly:
            raise ValueError("this array is read-only")
        return self._span()
