"""The buffers that XLA lends to a callback, whose work belongs on its stream."""

from __future__ import annotations

from typing import Any

from ..._errors import ClosedError, UnsupportedError
from .._allocation._dtypes import as_dtype
from .._allocation._span import Span
from .._core._context_state import primary_context
from . import _dlpack, _foreign_streams
from ._foreign_memory import ForeignMemory, checked_layout


class Loan(ForeignMemory):
    """All the memory of one callback. XLA reuses it in its stream's order, so none is held."""

    __slots__ = ("is_over",)

    def __init__(self, execution: Any, buffer: Any, keep: object) -> None:
        """`buffer` is any of them. XLA's stream stays valid as long as `keep` lives."""
        kind, ordinal = buffer.__dlpack_device__()
        if kind != _dlpack.CUDA:
            raise UnsupportedError("an operator runs only on a GPU, but JAX has placed this call elsewhere")
        context = primary_context(ordinal)
        owner = _foreign_streams.remember(context, execution.stream, keep)
        super().__init__(context, lambda context: owner, None, None, follows_library=True)
        self.is_over = False

    def span(self, buffer: Any, *, is_readonly: bool) -> Span:
        dtype = as_dtype(buffer.dtype)
        if dtype.itemsize == 1 and dtype.isbuiltin != 1:  # XLA has no array interface for these.
            if not dtype.name.startswith("float8"):
                raise TypeError(f"an operator cannot take {dtype}, which XLA may pack; convert it first")
            ptr = _dlpack.address_in(buffer.__dlpack__())
        else:
            ptr = buffer.__cuda_array_interface__["data"][0]
        return Span(self, ptr, checked_layout(buffer, ptr, tuple(buffer.shape), dtype, None, is_readonly))

    def prepare(self) -> None:
        if self.is_over:
            raise ClosedError("JAX lent this array only until the operator's function returned")
