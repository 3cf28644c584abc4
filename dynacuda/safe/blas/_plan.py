"""A matrix product's steps: copying what cuBLASLt cannot take as it lies, its calls, and the epilogue."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ...sys import cublaslt
from .._allocation._dtypes import DType
from .._allocation._layout import Layout
from .._wrapping._cublas import workspace
from .._wrapping._routine import STREAM, Routine
from .._wrapping._scalars import Scalar, packer
from .._wrapping._view import Each, View
from ._epilogue import finish
from ._gemm import POINTER_ALIGNMENT, Algorithm, Gemm
from ._geometry import Operand, as_matrices
from ._product import Product

# With 2**31 - 1 rows or columns, cuBLASLt reports an internal error.
_MAX_LENGTH_OF_A_CALL = 2**30


def plan_matmul(
    routine: Routine,
    tf32: bool,
    activation: str | None = None,
    dtype: DType | None = None,
    choose: Callable[[Product], Algorithm | None] = lambda product: None,
    *,
    a: View,
    b: View,
    out: View | None,
    alpha: Scalar | None = None,
    beta: Scalar | None = None,
    **others: Any,
) -> View:
    """`others` are the bias and the scales. Without `alpha` and `beta` it is the plain product."""
    product = Product(a, b, out, **others, activation=activation, dtype=dtype, tf32=tf32)
    factors = [
        routine.scalar(scalar, product.scalar_dtype) if scalar else packer("", product.scalar_dtype)(plain)
        for scalar, plain in ((alpha, 1), (beta, 0))
    ]
    adds_to_out = beta is not None and not beta.is_zero
    if adds_to_out and out is None:
        raise ValueError("beta scales what out holds, so it needs out=")
    result, geometry = out or routine.result(product.shape, product.dtype), product.geometry
    if geometry is None:
        return result
    if max(geometry.count, *geometry.matrices[2][:2]) > _MAX_LENGTH_OF_A_CALL:
        for part in _halves(a, b, result, others.get("bias")):
            operands: dict[str, Any] = others | part
            plan_matmul(routine, tf32, activation, product.dtype, **operands, alpha=alpha, beta=beta)
        return result

    gemm = Gemm(product, routine.descriptors, routine.stream)
    algorithm = choose(product) or gemm.algorithms()[0]
    left, right, last = geometry.operands
    final = result.as_layout(as_matrices(a.layout, b.layout, result.layout)[2])
    if product.is_narrowed:
        last = Operand(final.layout, last.used)
    views = (
        _stage(routine, a, left),
        _stage(routine, b, right),
        _stage(routine, final, last, keep=adds_to_out),
    )
    for name, view in product.pointers.items():
        length = geometry.matrices[2].columns if name == "BIAS" else 1
        _point_to(routine, gemm, name, view.reshape(-1), length)

    batch = tuple(loop[0] for loop in geometry.loops)
    first, second, third = (
        _each(views[i], batch, tuple(loop[1 + i] for loop in geometry.loops)) for i in gemm.order
    )
    scratch = workspace(routine.stream) if algorithm.needs_workspace else None
    routine.call(
        *(cublaslt, "cublasLtMatmul", routine.keep(gemm.library), gemm.operation),
        *(factors[0], first, gemm.layouts[0], second, gemm.layouts[1]),
        *(factors[1], third, gemm.layouts[2], third, gemm.layouts[2], algorithm.value),
        *((0, 0) if scratch is None else (routine.keep(scratch), scratch.nbytes)),
        STREAM,
    )
    written = _corner(views[2], final.shape)
    if product.is_narrowed or product.later_bias or product.later_activation:
        finish(routine, final, written, product.later_bias, product.later_activation, others.get("scale_out"))
    elif last.staged:
        routine.copy(final, written)
    return result


def _halves(a: View, b: View, out: View, bias: View | None) -> Iterator[dict[str, View | None]]:
    """Two products that together make this one. It is cut between its columns if they are too many."""
    layouts = as_matrices(a.layout, b.layout, out.layout)
    a, b, out = (view.as_layout(layout) for view, layout in zip((a, b, out), layouts, strict=True))
    a, b = (view.broadcast_to((*out.shape[:-2], *view.shape[-2:])) for view in (a, b))
    longest = max(range(out.ndim - 1), key=out.shape.__getitem__)
    axis = out.ndim - 1 if out.shape[-1] > _MAX_LENGTH_OF_A_CALL else longest
    is_rows, is_columns, middle = axis == out.ndim - 2, axis == out.ndim - 1, -(-out.shape[axis] // 2)
    for half in (slice(middle), slice(middle, None)):
        key = (*[slice(None)] * axis, half)
        yield {
            "a": a if is_columns else a[key],
            "b": b if is_rows else b[key],
            "out": out[key],
            "bias": bias[half] if bias and is_columns else bias,
        }


def _stage(routine: Routine, view: View, operand: Operand, *, keep: bool = True) -> View:
    """The array that cuBLASLt is given. With `keep`, a temporary gets the elements of `view`."""
    given, layout = view.as_layout(operand.given), operand.staged
    if layout is None:
        return given
    flat = routine.temporary((layout.size,), layout.dtype)
    if keep and layout.shape != given.shape:
        routine.clear(flat)
    if keep:
        routine.copy(_corner(flat.as_layout(layout), given.shape), given)
    return flat.as_layout(layout)


def _point_to(routine: Routine, gemm: Gemm, name: str, vector: View, length: int) -> None:
    if not (vector.is_contiguous and vector.size == length and vector.alignment >= POINTER_ALIGNMENT):
        vector = _stage(routine, vector, Operand(vector.layout, Layout((length,), vector.dtype)))
    # The two scales multiply, so it does not matter that cuBLASLt may see the operands swapped.
    attribute = getattr(cublaslt, f"CUBLASLT_MATMUL_DESC_{name}_POINTER")
    routine.call(
        cublaslt, "cublasLtMatmulDescSetAttribute", gemm.operation, attribute, routine.on_host([vector]), 8
    )


def _each(view: View, batch: tuple[int, ...], strides: tuple[int, ...]) -> Each:
    return view.as_layout(Layout(batch, view.dtype, strides)).each(batch, 0)


def _corner(padded: View, shape: tuple[int, ...]) -> View:
    return padded[tuple(map(slice, shape))]
