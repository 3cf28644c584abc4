"""Planning the copies that give a library dense, aligned operands, from arrays of any layout."""

from __future__ import annotations

from .._allocation._dtypes import DType
from ._checks import require_output
from ._dense import Order, Shape, is_usable
from ._routine import Routine
from ._view import View


def arranged(routine: Routine, view: View, order: Order) -> View:
    """`view` if a library can read it in this order, else a copy that it can."""
    return view if is_usable(view, order) else routine.staged(view, order)


def result_for(routine: Routine, out: View | None, shape: Shape, dtype: DType, order: Order) -> View:
    """The caller's `out`, checked, or else a new array that lies in this order."""
    if out is None:
        return routine.result(shape, dtype, order)
    require_output(out, shape, dtype)
    return out


def target_for(routine: Routine, result: View, order: Order) -> View:
    """Where a library is to write: `result` if it can, else a temporary for `deliver` to copy from."""
    return result if is_usable(result, order) else routine.temporary(result.shape, result.dtype, order)


def deliver(routine: Routine, target: View, result: View) -> View:
    if target is not result:
        routine.copy(result, target)
    return result
