"""A sparse matrix times a dense vector (SpMV) or matrix (SpMM)."""

from __future__ import annotations

from typing import Any

from ...sys import OUT, cusparse, driver
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping import _dense
from .._wrapping._checks import require_output
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._scalars import Scalar, packer
from .._wrapping._session import session_of
from .._wrapping._view import CONSTANT, FULL_ALIGNMENT, View, counting
from ._matrix import VALUE_TYPES, Matrix
from ._structure import Format, Structure

# SpMM's grid grows with the width. Past 65,535 blocks it computes nothing, and still reports success.
_MAX_WIDTH = 32768


def matmul(
    a: Matrix,
    b: object,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    transpose: bool = False,
    deterministic: bool = False,
    out: object = None,
    stream: StreamLike | None = None,
) -> Array:
    """`alpha * (a @ b) + beta * out`, where `b` is a dense vector or matrix. `transpose` uses `a.T` for `a`.

    With `deterministic`, the same inputs give the same bits on every run, which can take longer.
    """
    if not isinstance(a, Matrix):
        raise TypeError(f"a must be a sparse.Matrix, not a {type(a).__name__}; see Matrix.from_scipy()")
    structure, values, routines = a._resource or a._parts()
    options = structure, bool(transpose), bool(deterministic)
    result: Array = _matmul(stream, options, b, values, out, alpha, beta, routines)
    return result


def _plan_matmul(
    routine: Routine,
    structure: Structure,
    transpose: bool,
    deterministic: bool,
    *,
    b: View,
    a: View,
    out: View | None,
    alpha: Scalar,
    beta: Scalar,
) -> View:
    dtype, (height, inner) = (
        _dense.common_dtype(VALUE_TYPES, a=a, b=b),
        structure.shape[:: -1 if transpose else 1],
    )
    if b.ndim not in (1, 2) or b.shape[0] != inner:
        raise ValueError(
            f"a{'.T' * transpose} is {height, inner}, so b needs {inner} rows and 1 or 2 axes, not {b.shape}"
        )
    scalars = routine.scalar(alpha, dtype), routine.scalar(beta, dtype)
    shape, order = (height, *b.shape[1:]), _dense.order_of(b)
    if out is not None:
        require_output(out, shape, dtype)
    elif not beta.is_zero:
        raise ValueError("beta scales what out holds, so it needs out=")
    result = target = out or routine.result(shape, dtype, order)
    if not result.size:
        return result

    deterministic = deterministic and a.size > 0
    if deterministic and result.size > height:
        # cuSPARSE's deterministic SpMM spreads NaN to other rows, so each column takes an SpMV.
        b, target = _in_columns(routine, b, keep=True), _in_columns(routine, result, keep=not beta.is_zero)
    else:
        if not _dense.is_usable(b, order):
            b = routine.staged(b, order)
        if not _dense.is_usable(result, order):
            target = routine.temporary(shape, dtype, order) if beta.is_zero else routine.staged(result, order)
    if not a.size and beta.is_zero:
        routine.clear(target)
    else:
        if not a.size:
            # With no entries, some releases return without scaling the output. One entry of zero stands in.
            zero = routine.stream._cached("sparse zero", lambda: routine.stream.empty(1, "int32"))
            routine.clear(View(CONSTANT, FULL_ALIGNMENT, routine.keep(zero), zero._layout))
            structure, transpose = Structure("coo", (height, 1), zero, zero), False
            a, b = routine.temporary((1,), dtype), routine.temporary((1, *shape[1:]), dtype, order)
            routine.clear(a)
            routine.clear(b)
        elif transpose and deterministic:  # cuSPARSE's transposed products all add in no fixed order.
            structure, places = structure.transposed(routine.stream)
            a, transpose = _gathered(routine, a, places), False
        _multiply(
            routine, structure, a, b, target, order, scalars, transpose=transpose, deterministic=deterministic
        )
    if target is not result:
        routine.copy(result, target)
    return result


_matmul = operation(_plan_matmul, reads="b a", writes="out?", scalars="alpha beta")


def _in_columns(routine: Routine, view: View, *, keep: bool) -> View:
    """The matrix, or a temporary for it, with each column dense and aligned. `keep` copies the elements."""
    (height, width), size = view.shape, view.dtype.itemsize
    if view.strides[0] == size and not (view.alignment | view.strides[1]) % _dense.ALIGNMENT:
        return view
    padded = height + -height % (_dense.ALIGNMENT // size)
    columns = routine.temporary((width, padded), view.dtype)[:, :height].transposed
    if keep:
        routine.copy(columns, view)
    return columns


def _gathered(routine: Routine, values: View, places: Array) -> View:
    gathered, size = routine.temporary(values.shape, values.dtype), values.dtype.itemsize
    word, value = ("v2.b64", "{%n0, %n1}") if size == 16 else (f"u{8 * size}", "%n0")
    body = f"ld.u{8 * places.dtype.itemsize} %n2, [%x1]; mad.lo.u64 %n2, %n2, {size}, %x2;"
    body += f"ld.{word} {value}, [%n2]; st.{word} [%x0], {value};"
    routine.for_each("gather", body, gathered, routine.read(places), values[0])
    return gathered


def _row_starts(routine: Routine, structure: Structure) -> View:
    """CSR's offsets for a COO matrix, each from a binary search of its sorted rows."""
    rows, shape = routine.read(structure.rows), (structure.shape[0] + 1,)
    starts, size = routine.temporary(shape, rows.dtype), rows.dtype.itemsize
    body = f"""
        mov.u64 %n0, 0; mov.u64 %n1, %x3;
        SEARCH: add.u64 %n2, %n0, %n1; shr.u64 %n2, %n2, 1;
        mad.lo.u64 %n3, %n2, {size}, %x2; ld.u{8 * size} %n3, [%n3]; setp.lt.u64 %p0, %n3, %x1;
        @%p0 add.u64 %n0, %n2, 1; @!%p0 mov.u64 %n1, %n2; setp.lt.u64 %p0, %n0, %n1; @%p0 bra SEARCH;
        st.u{8 * size} [%x0], %n0;
    """
    routine.for_each("row_starts", body, starts, counting(0, shape, (1,)), rows[0], counting(rows.size))
    return starts


def _multiply(
    routine: Routine,
    structure: Structure,
    values: View,
    b: View,
    c: View,
    order: _dense.Order,
    scalars: tuple[object, object],
    *,
    transpose: bool,
    deterministic: bool,
) -> None:
    stream, calls, width = routine.stream, cusparse.checked, c.size // c.shape[0]
    session = session_of(stream, cusparse, "cusparse")
    handle, kind = routine.session(session), getattr(cusparse, "CUDA_" + VALUE_TYPES[c.dtype.name])
    is_vector = width == 1 or deterministic
    name = "SpMV" if is_vector else "SpMM"
    # For CSR of one row or column, the deterministic algorithm is reported to ignore beta.
    if deterministic and structure.format == "csr" and structure.shape[0] == 1:
        rows = stream.zeros(values.size, structure.columns.dtype)
        structure = Structure("coo", structure.shape, rows, structure.columns)
    has_sums = structure.shape[1] > 1
    choice = f"{structure.format.upper()}_ALG2" if deterministic and has_sums else "ALG_DEFAULT"
    algorithm = getattr(cusparse, f"CUSPARSE_{name.upper()}_{choice}")
    plain = cusparse.CUSPARSE_OPERATION_NON_TRANSPOSE
    forms = (cusparse.CUSPARSE_OPERATION_TRANSPOSE if transpose else plain, plain)[: 1 if is_vector else 2]
    if is_vector or structure.format == "csr":
        matrix = _describe_sparse(routine, structure, structure.format, kind)
        routine.call(cusparse, "cusparseSpMatSetValues", matrix, values)
    else:  # cuSPARSE's SpMM for COO spreads NaN to other rows, so it is given the same entries as CSR.
        matrix, starts = _describe_sparse(routine, structure, "csr", kind), _row_starts(routine, structure)
        routine.call(
            cusparse, "cusparseCsrSetPointers", matrix, starts, routine.read(structure.columns), values
        )

    def prepare(columns: int) -> tuple[int, int, int]:
        """The descriptors of so many columns of `b` and `c`, and the buffer."""
        x, y = (
            _describe_dense(routine, view.shape[0], columns, width, None if is_vector else order, kind)
            for view in (b, c)
        )
        one = packer("", c.dtype)(1)
        asked: tuple[Any, ...] = *forms, one, matrix, x, one, y, kind, algorithm
        with stream.enqueue(writes=[session]) as raw_stream:
            nbytes = getattr(calls, f"cusparse{name}_bufferSize")(session.on(raw_stream), *asked, OUT)
        buffer = stream.empty(max(nbytes, 1), "uint8")
        with stream.enqueue(
            reads=[structure.rows, structure.columns], writes=[session, buffer]
        ) as raw_stream:
            # In a capture the preprocessing would not run, and the buffer is one of the graph's temporaries.
            if driver.checked.cuStreamIsCapturing(raw_stream, OUT):
                routine.is_reusable = False
            elif name == "SpMV" and cusparse.has("cusparseSpMV_preprocess"):
                calls.cusparseSpMV_preprocess(session.on(raw_stream), *(*asked, buffer.ptr))
        return x, y, routine.keep(buffer)

    if is_vector:
        x, y, buffer = prepare(1)
        sources, targets = (view.transposed.each((width,), 1) if width > 1 else view for view in (b, c))
        routine.call(cusparse, "cusparseDnVecSetValues", x, sources)
        routine.call(cusparse, "cusparseDnVecSetValues", y, targets, in_same_loop=True)
        arguments = *forms, scalars[0], matrix, x, scalars[1], y, kind, algorithm, buffer
        routine.call(cusparse, "cusparseSpMV", handle, *arguments, in_same_loop=True)
        return
    prepared = {
        columns: prepare(columns) for columns in {min(width, _MAX_WIDTH), width % _MAX_WIDTH} if columns
    }
    for start in range(0, width, _MAX_WIDTH):
        x, y, buffer = prepared[min(width - start, _MAX_WIDTH)]
        for descriptor, view in ((x, b), (y, c)):
            routine.call(cusparse, "cusparseDnMatSetValues", descriptor, view[:, start:] if start else view)
        arguments = *forms, scalars[0], matrix, x, scalars[1], y, kind, algorithm, buffer
        routine.call(cusparse, "cusparseSpMM", handle, *arguments)


def _describe_sparse(routine: Routine, structure: Structure, format: Format, kind: int) -> int:
    """Each call gives it the values' address. Until then another aligned one stands in."""
    calls, rows, columns = cusparse.checked, routine.read(structure.rows), routine.read(structure.columns)
    index = getattr(cusparse, f"CUSPARSE_INDEX_{8 * rows.dtype.itemsize}I")
    create, indices = (calls.cusparseCreateCsr, 2) if format == "csr" else (calls.cusparseCreateCoo, 1)
    head = OUT, *structure.shape, columns.size, rows.offset, columns.offset, FULL_ALIGNMENT
    tail = *[index] * indices, cusparse.CUSPARSE_INDEX_BASE_ZERO, kind
    return routine.descriptors.make(create, calls.cusparseDestroySpMat, *head, *tail)


def _describe_dense(
    routine: Routine, height: int, columns: int, width: int, order: _dense.Order | None, kind: int
) -> int:
    calls, make = cusparse.checked, routine.descriptors.make
    if order is None:
        return make(calls.cusparseCreateDnVec, calls.cusparseDestroyDnVec, OUT, height, FULL_ALIGNMENT, kind)
    leading, by = (
        (width, cusparse.CUSPARSE_ORDER_ROW) if order == (0, 1) else (height, cusparse.CUSPARSE_ORDER_COL)
    )
    arguments = OUT, height, columns, leading, FULL_ALIGNMENT, kind, by
    return make(calls.cusparseCreateDnMat, calls.cusparseDestroyDnMat, *arguments)
