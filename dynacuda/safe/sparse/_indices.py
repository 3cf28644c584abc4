"""Checking and sorting a sparse matrix's indices, on the host. cuSPARSE trusts whatever it is given."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._objects._array import Array

Indices = NDArray[np.integer[Any]]


def private_copy(name: str, given: Array | NDArray[Any], length: int, limit: int) -> Indices:
    """`length` integers from 0 to `limit` - 1, which nobody can change after the check."""
    if given.shape != (length,):
        raise ValueError(f"{name} has the shape {given.shape}, but must have {(length,)}")
    if length and given.dtype.kind not in "iu":
        raise TypeError(f"{name} is {given.dtype}, but must hold integers")
    copy = given.to_numpy() if isinstance(given, Array) else given.copy()
    for place in (copy.argmin(), copy.argmax()) if length else ():
        if not 0 <= int(copy[place]) < limit:
            raise ValueError(f"{name}[{place}] is {copy[place]}, but must be at least 0 and below {limit}")
    return copy.astype(index_dtype(limit), copy=False)


def index_dtype(largest: int) -> type[np.integer[Any]]:
    # cuSPARSE rounds counts up to whole blocks, which must not overflow either.
    return np.int32 if largest < 2**31 - 2**20 else np.int64


def require_offsets(indptr: Indices, count: int) -> None:
    if indptr[0] != 0 or indptr[-1] != count:
        raise ValueError(f"indptr runs from {indptr[0]} to {indptr[-1]}, but must run from 0 to {count}")
    if (falls := np.flatnonzero(indptr[1:] < indptr[:-1])).size:
        raise ValueError(f"indptr must never decrease, but does after indptr[{falls[0]}]")


def is_sorted_csr(indptr: Indices, columns: Indices) -> bool:
    """Whether the columns rise within each row."""
    rises = np.ones(columns.size + 1, bool)
    rises[1:-1] = columns[1:] > columns[:-1]
    rises[indptr] = True
    return bool(rises.all())


def is_sorted_coo(rows: Indices, columns: Indices) -> bool:
    rises = (rows[1:] > rows[:-1]) | ((rows[1:] == rows[:-1]) & (columns[1:] > columns[:-1]))
    return bool(rises.all())


def sort_and_sum(
    values: NDArray[Any], rows: Indices, columns: Indices
) -> tuple[NDArray[Any], Indices, Indices]:
    """The entries by row and then by column, with those in one place added up."""
    order = np.lexsort((columns, rows))
    rows, columns = rows[order], columns[order]
    starts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])])
    return np.add.reduceat(values[order], starts), rows[starts], columns[starts]
