"""The checks on matrices and right-hand sides, and on the statuses that the GPU leaves."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.linalg import LinAlgError

from .._objects._array import Array, asarray
from .._wrapping._checks import deliver, require_output
from .._wrapping._cublas import MAX_INT, PREFIXES
from .._wrapping._dense import column_major, common_dtype
from .._wrapping._routine import Routine
from .._wrapping._view import View, broadcast_batches

NO_CHECK = "check=False leaves that out, or call it outside the capture"


def require_matrices(a: View, *, square: bool = False, name: str = "a") -> None:
    common_dtype(PREFIXES, **{name: a})
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrix" if square else "matrix"
        raise ValueError(f"{name} must be a {kind} or a batch of them, but has the shape {a.shape}")
    if max(a.shape[-2:]) > MAX_INT:
        raise ValueError(
            f"{name} has the shape {a.shape}, but a matrix has at most {MAX_INT:,} rows and columns"
        )


def right_side(a: View, b: View, name: str = "a") -> View:
    """`b` as matrices, with the batch to which it and `a` broadcast."""
    common_dtype(PREFIXES, **{name: a, "b": b})
    sides = b[:, None] if b.ndim == 1 else b
    if not b.ndim or sides.shape[-2] != a.shape[-2]:
        raise ValueError(
            f"{name} is {a.shape}, so b must be a vector or matrices with {a.shape[-2]} rows, not {b.shape}"
        )
    require_matrices(sides, name="b")
    batch = broadcast_batches(a.shape[:-2], sides.shape[:-2])
    if batch is None:
        raise ValueError(f"{name} is {a.shape} and b is {b.shape}, whose batch axes do not broadcast")
    return sides.broadcast_to((*batch, *sides.shape[-2:]))


def by_columns(routine: Routine, source: View) -> View:
    return routine.staged(source, column_major(source.ndim))


def output(routine: Routine, out: View | None, shape: tuple[int, ...], like: View, *, check: bool) -> View:
    """Where the result goes. If it is to be checked, `out` is written only afterwards, by `checked`."""
    if out is not None:
        require_output(out, shape, like.dtype)
    return routine.result(shape, like.dtype) if out is None or check else out


def statuses(routine: Routine, shape: tuple[int, ...], *, check: bool) -> View:
    """A zero for each matrix, which the caller gets if it is to `check` them."""
    info = (routine.result if check else routine.temporary)(shape, np.dtype("int32"))
    routine.clear(info)
    return info


def require_success(info: Array, explain: Callable[[int], str]) -> None:
    """Wait for the statuses, and raise for the first that is not zero."""
    host = info.to_numpy()
    if np.count_nonzero(host):  # `any` takes microseconds.
        index = tuple(np.argwhere(host)[0].tolist())
        raise LinAlgError(f"{f'matrix {list(index)}' if index else 'the matrix'} {explain(int(host[index]))}")


def checked(result: Array, info: Array | None, out: object, explain: Callable[[int], str]) -> Array:
    if info is None:
        return result
    require_success(info, explain)
    return result if out is None else deliver(result, asarray(out), result.stream)
