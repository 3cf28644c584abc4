"""The vector operations, through cuBLAS's classic API."""

from __future__ import annotations

from ...sys import cublas
from .._allocation._layout import collapse
from .._copy._convert import carrier
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._wrapping._checks import require_dtype, require_output
from .._wrapping._cublas import MAX_INT, PREFIXES, classic, routine_name, wide_enough
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._scalars import Scalar
from .._wrapping._view import View, real_dtype

_NORM_PREFIXES = {"float32": "S", "float64": "D", "complex64": "Sc", "complex128": "Dz"}


def dot(
    x: object, y: object, *, conjugate: bool = False, out: object = None, stream: StreamLike | None = None
) -> Array:
    """The sum of `x * y` for two vectors, as an array with no dimensions. `conjugate` conjugates `x`."""
    result: Array = _dot(stream, ("c",) if conjugate else ("u",), x, y, out)
    return result


def asum(x: object, *, out: object = None, stream: StreamLike | None = None) -> Array:
    """The sum of all magnitudes, as an array with no dimensions. A complex one is `|real| + |imag|`."""
    result: Array = _norm(stream, ("asum",), x, out)
    return result


def nrm2(x: object, *, out: object = None, stream: StreamLike | None = None) -> Array:
    """The Euclidean norm of all elements, as an array with no dimensions."""
    result: Array = _norm(stream, ("nrm2",), x, out)
    return result


def axpy(x: object, y: object, *, alpha: complex = 1, stream: StreamLike | None = None) -> Array:
    """`y += alpha * x`, for arrays of one shape. It returns `y`."""
    result: Array = _axpy(stream, (), x, y, alpha)
    return result


def scal(x: object, *, alpha: complex, stream: StreamLike | None = None) -> Array:
    """`x *= alpha`. It returns `x`."""
    result: Array = _scal(stream, (), x, alpha)
    return result


def _plan_dot(routine: Routine, ending: str, *, x: View, y: View, out: View | None) -> View:
    _require_pair(x, y)
    if x.ndim != 1:
        raise ValueError(f"dot takes vectors, not the shape {x.shape}; see matmul")
    name = f"{PREFIXES[x.dtype.name]}dot{ending * (x.dtype.kind == 'c')}"
    return _reduce(routine, name, [x, y], routine.output(out, (), x.dtype))


def _plan_norm(routine: Routine, name: str, *, x: View, out: View | None) -> View:
    require_dtype(x.dtype, PREFIXES, "x")
    result = routine.output(out, (), real_dtype(x.dtype))
    _reduce(routine, _NORM_PREFIXES[x.dtype.name] + name, [x], result)
    if name == "nrm2" and result.dtype.itemsize == 4:
        # In single precision an infinity hides a NaN, so an infinite norm is followed by a search for one.
        body = "ld.f32 %f0, [%x1]; testp.infinite.f32 %p0, %f0; @!%p0 bra DONE;"
        for at in range(0, x.dtype.itemsize, 4):
            body += f"ld.f32 %f0, [%x0 + {at}]; testp.notanumber.f32 %p0, %f0; @%p0 st.f32 [%x1], %f0;"
        routine.for_each("find_nan", body, x, result, blocks=256)
    return result


def _plan_axpy(routine: Routine, *, x: View, y: View, alpha: Scalar) -> View:
    _require_pair(x, y)
    require_output(y, y.shape, y.dtype, "y")
    return _update(routine, "axpy", alpha, [x], y)


def _plan_scal(routine: Routine, *, x: View, alpha: Scalar) -> View:
    require_dtype(x.dtype, PREFIXES, "x")
    require_output(x, x.shape, x.dtype, "x")
    return _update(routine, "scal", alpha, [], x)


_dot = operation(_plan_dot, reads="x y", writes="out?")
_norm = operation(_plan_norm, reads="x", writes="out?")
_axpy = operation(_plan_axpy, reads="x", writes="y", scalars="alpha")
_scal = operation(_plan_scal, writes="x", scalars="alpha")


def _require_pair(x: View, y: View) -> None:
    if x.shape != y.shape:
        raise ValueError(f"x has the shape {x.shape}, but y has {y.shape}")
    require_dtype(y.dtype, [x.dtype.name], "y, like x,")
    require_dtype(x.dtype, PREFIXES, "x")


def _as_vector(routine: Routine, view: View) -> tuple[View, int]:
    """The array, or else a copy, with its elements at one positive step, and that step."""
    (_, stride), *rest = collapse(view.shape, view.strides) or [(1, view.dtype.itemsize)]
    if rest or stride <= 0:
        return routine.staged(view), 1
    return view, stride // view.dtype.itemsize


def _reach(vectors: list[tuple[View, int]]) -> int:
    """What cuBLAS's integers must count. Its threads step past the end, so they need room to spare."""
    reach = max(view.size * step for view, step in vectors)
    return 2 * reach if cublas.has("cublasSasum_64") or reach > MAX_INT else reach


def _reduce(routine: Routine, name: str, sources: list[View], result: View) -> View:
    if not sources[0].size:
        routine.clear(result)
        return result
    vectors = [_as_vector(routine, source) for source in sources]
    function = wide_enough(f"cublas{name}", _reach(vectors))
    arguments = [item for vector in vectors for item in vector]
    routine.call(cublas, function, classic(routine, scalars="DEVICE"), sources[0].size, *arguments, result)
    return result


def _update(routine: Routine, name: str, alpha: Scalar, sources: list[View], target: View) -> View:
    factor = routine.scalar(alpha, target.dtype)
    if alpha.is_zero:
        routine.for_each(name, _times_zero(target, is_added=bool(sources)), target, *(sources or [target]))
    elif target.size:
        vectors = [_as_vector(routine, view) for view in (*sources, target)]
        function = routine_name(target.dtype, name, _reach(vectors))
        arguments = [item for vector in vectors for item in vector]
        routine.call(cublas, function, classic(routine), target.size, factor, *arguments)
        if vectors[-1][0] is not target:
            routine.copy(target, vectors[-1][0])
    return target


def _times_zero(target: View, *, is_added: bool) -> str:
    """Adds or stores 0 * x, which is NaN unless x is finite. BLAS may skip x when alpha is zero."""
    kind, parts = carrier(target.dtype), range(0, target.dtype.itemsize, real_dtype(target.dtype).itemsize)
    product, value = ("%f0", "%f1") if kind == "f32" else ("%d0", "%d1")
    body = f"mov.{kind} {product}, 0.0;"
    body += "".join(
        f"ld.{kind} {value}, [%x1 + {at}]; mul.{kind} {product}, {product}, {value};" for at in parts
    )
    for at in parts:
        added = f"ld.{kind} {value}, [%x0 + {at}]; add.{kind} {value}, {value}, {product};"
        body += f"{added * is_added} st.{kind} [%x0 + {at}], {value if is_added else product};"
    return body
