"""A sparse matrix on the GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._allocation._dtypes import DType
from .._allocation._layout import as_shape
from .._copy._host_data import converted
from .._core._handle import Handle
from .._interop._foreign_arrays import as_span
from .._interop._stream_choice import StreamLike
from .._objects._array import Array, array_of
from .._objects._device import Device
from .._objects._stream import Stream
from .._wrapping._checks import stream_reaching
from .._wrapping._operation import Routines
from . import _indices as checks
from ._structure import Format, Structure

VALUE_TYPES = {"float32": "R_32F", "float64": "R_64F", "complex64": "C_32F", "complex128": "C_64F"}


class Parts(NamedTuple):
    structure: Structure
    values: Array
    routines: Routines


class Matrix(Handle):
    """A CSR or COO matrix. It owns copies of its arrays, sorted by row and column, with duplicates summed.

    The indices are checked on the host when it is made, and cannot change. The values can.
    """

    __slots__ = ()
    _resource: Parts | None

    def __init__(self) -> None:
        raise TypeError("a Matrix is made by Matrix.from_scipy(), from_csr() or from_coo()")

    @staticmethod
    def from_scipy(matrix: Any, *, stream: StreamLike | None = None) -> Matrix:
        """A copy of a SciPy or CuPy sparse matrix. COO stays COO, and every other format becomes CSR."""
        if not hasattr(matrix, "tocsr"):
            raise TypeError(f"this {type(matrix).__name__} is not a SciPy or CuPy sparse matrix")
        shape = _as_matrix_shape(matrix.shape)
        if matrix.format == "coo":
            return Matrix.from_coo(matrix.data, matrix.row, matrix.col, shape, stream=stream)
        matrix = matrix.tocsr()
        return Matrix.from_csr(matrix.data, matrix.indices, matrix.indptr, shape, stream=stream)

    @staticmethod
    def from_csr(
        values: object,
        indices: object,
        indptr: object,
        shape: Sequence[int],
        *,
        stream: StreamLike | None = None,
    ) -> Matrix:
        """From host or GPU arrays. Row i has the entries from `indptr[i]` up to `indptr[i + 1]`."""
        height, width = shape = _as_matrix_shape(shape)
        stream, data, given_columns, given_offsets = _gather(stream, values, indices, indptr)
        columns = checks.private_copy("indices", given_columns, data.size, width)
        offsets = checks.private_copy("indptr", given_offsets, height + 1, data.size + 1)
        checks.require_offsets(offsets, data.size)
        if not checks.is_sorted_csr(offsets, columns):
            rows = np.repeat(np.arange(height), np.diff(offsets))
            data, sorted_rows, columns = checks.sort_and_sum(_on_host(data), rows, columns)
            offsets = np.searchsorted(sorted_rows, np.arange(height + 1))
        return _upload(stream, "csr", shape, data, offsets, columns)

    @staticmethod
    def from_coo(
        values: object,
        rows: object,
        columns: object,
        shape: Sequence[int],
        *,
        stream: StreamLike | None = None,
    ) -> Matrix:
        """From host or GPU arrays that give each entry's value, row and column, in any order."""
        height, width = shape = _as_matrix_shape(shape)
        stream, data, given_rows, given_columns = _gather(stream, values, rows, columns)
        rows = checks.private_copy("rows", given_rows, data.size, height)
        columns = checks.private_copy("columns", given_columns, data.size, width)
        if not checks.is_sorted_coo(rows, columns):
            data, rows, columns = checks.sort_and_sum(_on_host(data), rows, columns)
        return _upload(stream, "coo", shape, data, rows, columns)

    @property
    def format(self) -> Format:
        """`"csr"` or `"coo"`."""
        return self._parts().structure.format

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._parts().structure.shape

    @property
    def dtype(self) -> DType:
        """The values' type."""
        return self._parts().values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self._parts().values.size

    @property
    def device(self) -> Device:
        """The device that holds it."""
        return self._parts().values.device

    @property
    def values(self) -> Array:
        """A view of the stored values, by row and then by column. Writing to it changes the matrix."""
        return self._parts().values[...]

    @property
    def handle(self) -> int:
        """The same as `values.ptr`."""
        return self._parts().values.ptr

    def to_scipy(self) -> Any:
        """A copy on the host, as a `scipy.sparse.csr_array` or `coo_array`."""
        import scipy.sparse

        parts, stored, _ = self._parts()
        values, rows, columns = (array.to_numpy() for array in (stored, parts.rows, parts.columns))
        if parts.format == "csr":
            return scipy.sparse.csr_array((values, columns, rows), shape=parts.shape)
        return scipy.sparse.coo_array((values, (rows, columns)), shape=parts.shape)

    def __repr__(self) -> str:
        if self.closed:
            return super().__repr__()
        return f"<Matrix {self.dtype}{list(self.shape)}, {self.format} with {self.nnz} entries>"

    def _parts(self) -> Parts:
        parts: Parts = self._live()
        return parts


def _as_matrix_shape(given: Sequence[int]) -> tuple[int, int]:
    shape = as_shape(given)
    if len(shape) != 2 or max(shape) >= 2**63:
        raise ValueError(f"a sparse matrix has two axes, each shorter than 2**63, not the shape {shape}")
    return shape


def _gather(
    stream: StreamLike | None, *given: object
) -> tuple[Stream, Array | NDArray[Any], Array | NDArray[Any], Array | NDArray[Any]]:
    """The stream, the checked values, and the two index arrays."""
    arrays = [converted(item, None) if (span := as_span(item)) is None else array_of(span) for item in given]
    values, first, second = arrays
    if values.dtype.name not in VALUE_TYPES:
        raise TypeError(f"the values are {values.dtype}; convert them to one of {', '.join(VALUE_TYPES)}")
    if values.ndim != 1:
        raise ValueError(f"the values have the shape {values.shape}, but must have one axis")
    on_gpu = {f"array {place + 1}": each for place, each in enumerate(arrays) if isinstance(each, Array)}
    return stream_reaching(stream, **on_gpu), values, first, second


def _on_host(values: Array | NDArray[Any]) -> NDArray[Any]:
    return values.to_numpy() if isinstance(values, Array) else values


def _upload(
    stream: Stream,
    format: Format,
    shape: tuple[int, int],
    values: Array | NDArray[Any],
    rows: checks.Indices,
    columns: checks.Indices,
) -> Matrix:
    index = checks.index_dtype(max(*shape, values.size))
    indices = (stream.to_device(each.astype(index, copy=False)) for each in (rows, columns))
    return Matrix._wrap(Parts(Structure(format, shape, *indices), stream.to_device(values), {}))
