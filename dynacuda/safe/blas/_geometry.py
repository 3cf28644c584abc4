"""How a product of NumPy-shaped arrays maps onto strided batches of matrices. No library is called here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._allocation._dtypes import DType
from .._allocation._layout import Layout, collapse, dense_strides
from .._wrapping._view import FULL_ALIGNMENT, alignment_of, broadcast_batches

_MAX_LENGTH = 2**31 - 1
# Some kernels count the bytes from row to row in 32 bits, and fault past that.
_MAX_PITCH = 2**31 - 1
# The 8-bit kernels read both operands along k, in whole groups of 16 bytes.
_GROUP = 16


class Matrix(NamedTuple):
    """A row-major matrix, or with `is_transposed` a column-major one. `leading` is in elements."""

    rows: int
    columns: int
    leading: int
    is_transposed: bool


def as_matrix(layout: Layout, *, transposed: bool | None = None) -> Matrix | None:
    """The last two axes in BLAS's terms, if their strides allow that, in the given order or in either."""
    shape, size = layout.shape[-2:], layout.dtype.itemsize
    for is_transposed in (False, True) if transposed is None else (transposed,):
        order = -1 if is_transposed else 1
        (lines, length), (outer, inner) = shape[::order], layout.strides[-2:][::order]
        leading = outer // size if lines > 1 else length
        if (length == 1 or inner == size) and length <= leading <= (
            _MAX_PITCH // size if lines > 1 else _MAX_LENGTH
        ):
            return Matrix(shape[0], shape[1], leading, is_transposed)
    return None


def product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of `numpy.matmul`'s result."""
    if not a or not b:
        raise ValueError("a matrix product needs arrays of at least one dimension")
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        raise ValueError(f"cannot multiply the shapes {a} and {b}: {a[-1]} columns meet {inner} rows")
    batch = broadcast_batches(a[:-2], b[:-2])
    if batch is None:
        raise ValueError(f"cannot multiply the shapes {a} and {b}: their batch axes do not broadcast")
    if max(*a, *b) > _MAX_LENGTH:
        raise ValueError(f"cannot multiply the shapes {a} and {b}: an axis holds at most {_MAX_LENGTH:,}")
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def as_matrices(a: Layout, b: Layout, out: Layout) -> tuple[Layout, Layout, Layout]:
    """A product's arrays, with the axes that a vector lacks put in."""
    if len(b.shape) == 1:
        b, out = b.index((..., None))[1], out.index((..., None))[1]
    if len(a.shape) == 1:
        a, out = a.index(None)[1], out.index((..., None, slice(None)))[1]
    return a, b, out


class Operand(NamedTuple):
    """One array of a product, as a batch of matrices."""

    given: Layout
    staged: Layout | None
    """The layout of the temporary that cuBLAS uses in its place, which may be padded with zeros."""

    @property
    def used(self) -> Layout:
        return self.staged or self.given


class Geometry:
    """A product that is not empty, as one batched call for each index of `loops`."""

    def __init__(
        self, a: Layout, b: Layout, out: Layout, *, alignments: Sequence[int], has_epilogue: bool
    ) -> None:
        a, b, out = as_matrices(a, b, out)
        (m, k), n = a.shape[-2:], b.shape[-1]
        is_narrow = a.dtype.itemsize == 1
        group = _GROUP if is_narrow else 1
        # With k = 0 a line of zeros stands in, so that beta and the epilogue still apply.
        k, n = (-(-max(length, 1) // group) * group for length in (k, n))

        def operand(
            layout: Layout, alignment: int, rows: int, columns: int, transposed: bool | None
        ) -> Operand:
            matrix = as_matrix(layout, transposed=transposed)
            steps = [s for length, s in zip(layout.shape[:-2], layout.strides, strict=False) if length > 1]
            if matrix and matrix[:2] == (rows, columns) and min(steps, default=0) >= 0:
                offsets = (alignment, matrix.leading * layout.dtype.itemsize, *steps)
                if not any(offset % group for offset in offsets):
                    return Operand(layout, None)
            for order in (False, True) if transposed is None else (transposed,):
                if as_matrix(
                    staged := _dense((*layout.shape[:-2], rows, columns), layout.dtype, order),
                    transposed=order,
                ):
                    return Operand(layout, staged)
            raise ValueError(
                f"cuBLAS needs a {rows:,} x {columns:,} matrix of {layout.dtype} in "
                f"{'columns' if transposed else 'rows'} here, and takes at most {_MAX_PITCH:,} bytes in each"
            )

        self.operands = (
            operand(a, alignments[0], m, k, False if is_narrow else None),
            operand(b, alignments[1], k, n, True if is_narrow else None),
            operand(out, alignments[2], m, n, False if is_narrow or has_epilogue else None),
        )
        self._batch([item.used for item in self.operands])
        starts = (FULL_ALIGNMENT if x.staged else at for x, at in zip(self.operands, alignments, strict=True))
        steps = (*starts, *self.strides, *(step for loop in self.loops for step in loop[1:]))
        self.alignment = min(map(alignment_of, steps))
        """What every matrix's address is a multiple of."""

    def _batch(self, layouts: list[Layout]) -> None:
        batch = layouts[2].shape[:-2]
        strides = [layout.broadcast((*batch, *layout.shape[-2:])).strides[:-2] for layout in layouts]
        runs = collapse(batch, *strides)
        a, b, out = (matrix for layout in layouts if (matrix := as_matrix(layout)))
        if runs and not a.is_transposed and not out.is_transposed:
            # Matrices that follow each other and meet the same b are one tall matrix, which is faster.
            heights = [a.rows * x.leading * y.dtype.itemsize for x, y in ((a, layouts[0]), (out, layouts[2]))]
            rows = a.rows * runs[-1][0]
            if (
                runs[-1][1:] == (heights[0], 0, heights[1])
                and rows <= _MAX_LENGTH
                and all(
                    x.leading * y.dtype.itemsize <= _MAX_PITCH
                    for x, y in ((a, layouts[0]), (out, layouts[2]))
                )
            ):
                runs.pop()
                a, out = a._replace(rows=rows), out._replace(rows=rows)
        self.matrices = a, b, out
        runs.sort()
        self.count, *self.strides = runs.pop() if runs and runs[-1][0] <= _MAX_LENGTH else (1, 0, 0, 0)
        self.loops = runs
        """Each is a length, and the strides of a, b and the result."""


def _dense(shape: tuple[int, ...], dtype: DType, transposed: bool | None) -> Layout:
    if not transposed:
        return Layout(shape, dtype)
    *outer, columns, rows = dense_strides((*shape[:-2], shape[-1], shape[-2]), dtype.itemsize)
    return Layout(shape, dtype, (*outer, rows, columns))
