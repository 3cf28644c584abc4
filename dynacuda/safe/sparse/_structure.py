"""Where a sparse matrix's entries lie, apart from their values."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ..._errors import CaptureError
from .._objects._array import Array
from .._objects._stream import Stream
from .._wrapping._checks import is_captured

Format = Literal["csr", "coo"]


class Structure:
    """Checked indices, sorted by row and column. For CSR, `rows` says where each row starts."""

    __slots__ = ("format", "shape", "rows", "columns", "_transposed")

    def __init__(self, format: Format, shape: tuple[int, int], rows: Array, columns: Array) -> None:
        self.format, self.shape, self.rows, self.columns = format, shape, rows, columns
        self._transposed: tuple[Structure, Array] | None = None

    def transposed(self, stream: Stream) -> tuple[Structure, Array]:
        """That of the transposed matrix, and the place in this one of each of its entries."""
        if self._transposed is None:
            if is_captured(stream):
                raise CaptureError(
                    "a matrix's first product that is both transposed and deterministic sorts its indices "
                    "on the host; run one before the capture begins"
                )
            (height, width), index = self.shape, self.rows.dtype
            rows, columns = self.rows.to_numpy(stream=stream), self.columns.to_numpy(stream=stream)
            places = np.argsort(columns, kind="stable")
            if self.format == "csr":
                first, second = (
                    np.searchsorted(columns[places], np.arange(width + 1)),
                    np.repeat(np.arange(height), np.diff(rows)),
                )
            else:
                first, second = columns[places], rows
            *indices, moved = (
                stream.to_device(each.astype(index)) for each in (first, second[places], places)
            )
            self._transposed = Structure(self.format, (width, height), *indices), moved
        return self._transposed
