"""The matrix type."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

import dynacuda as dc
from tinymatrix import _axes, _elementwise
from tinymatrix._kernels import C_TYPES, DType
from tinymatrix._matmul import Method, matmul


class Matrix:
    """A row-major float32 or float16 matrix on a GPU. An operation runs on its first matrix's stream.

    Arithmetic takes a number or a matrix of the same dtype, and broadcasts as NumPy does.
    """

    __slots__ = ("array", "stream")
    __array_ufunc__ = None  # So that `np.float32(2) * matrix` comes to __rmul__.

    def __init__(self, source: object, *, stream: dc.StreamLike | None = None) -> None:
        """Share the memory of a contiguous GPU array, such as a `dynacuda.Array` or a PyTorch tensor."""
        self.array = dc.asarray(source)
        _check(self.array.shape, self.array.dtype)
        if not self.array.is_contiguous:
            raise ValueError(f"a matrix is contiguous, unlike an array with the strides {self.array.strides}")
        self.stream = dc.stream_for(self.array, stream=stream)

    @classmethod
    def from_numpy(
        cls, values: ArrayLike, dtype: DTypeLike = "float32", *, stream: dc.StreamLike | None = None
    ) -> Self:
        """Copy host values to the GPU, by default on device 0's default stream."""
        host = np.asarray(values).astype(dtype, casting="same_kind", copy=False)
        _check(host.shape, host.dtype)
        return cls(dc.stream_for(stream=stream).to_device(host), stream=stream)

    def to_numpy(self) -> NDArray[Any]:
        """The values on the host, once they are ready."""
        return self.array.to_numpy()

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and columns."""
        return self.array.shape

    @property
    def dtype(self) -> DType:
        """float32 or float16."""
        return self.array.dtype

    def astype(self, dtype: DTypeLike) -> Matrix:
        """A copy with that dtype."""
        _check(self.shape, np.dtype(dtype))
        out = self.stream.empty(self.shape, dtype)
        _elementwise.convert(self.array, out, self.stream)
        return self._result(out)

    @property
    def T(self) -> Matrix:
        """The transpose, as a copy."""
        return self._result(_axes.transpose(self.array, self.stream))

    def repeat(self, times: int, *, axis: int) -> Matrix:
        """Each row (axis 0) or column (axis 1) `times` times, as `numpy.repeat` gives."""
        return self._result(_axes.repeat(self.array, times, axis, self.stream))

    def sum(self, *, axis: int | None = None) -> Matrix:
        """The sums along an axis, or both. A summed axis stays, with length 1."""
        if axis is None:  # Sums of rows may overflow float16 where the total does not.
            wide = self if self.dtype == np.float32 else self.astype("float32")
            result = wide.sum(axis=1).sum(axis=0)
            return result if wide is self else result.astype(self.dtype)
        return self._result(_axes.total(self.array, axis, self.stream))

    def softmax(self, *, axis: int = 1) -> Matrix:
        """`exp(x)`, scaled so that it sums to 1 along `axis`."""
        return self._result(_axes.softmax(self.array, axis, False, self.stream))

    def log_softmax(self, *, axis: int = 1) -> Matrix:
        """The logarithm of `softmax`, which stays finite where that underflows."""
        return self._result(_axes.softmax(self.array, axis, True, self.stream))

    def matmul(self, other: Matrix, *, method: Method = "cublas") -> Matrix:
        """The matrix product, summed in float32. `"mma"` needs float16 and compute capability 8.0."""
        return self._result(matmul(self.array, self._operand(other), method, self.stream))

    __matmul__ = matmul

    def sqrt(self) -> Matrix:
        """The square root of each element."""
        return self._unary("sqrt")

    def exp(self) -> Matrix:
        """The exponential of each element."""
        return self._unary("exp")

    def log(self) -> Matrix:
        """The natural logarithm of each element."""
        return self._unary("log")

    def sin(self) -> Matrix:
        """The sine of each element."""
        return self._unary("sin")

    def cos(self) -> Matrix:
        """The cosine of each element."""
        return self._unary("cos")

    def tanh(self) -> Matrix:
        """The hyperbolic tangent of each element."""
        return self._unary("tanh")

    def sigmoid(self) -> Matrix:
        """`1 / (1 + exp(-x))` of each element."""
        return self._unary("sigmoid")

    def swish(self) -> Matrix:
        """`x * sigmoid(x)` of each element."""
        return self._unary("swish")

    def maximum(self, other: Matrix | float) -> Matrix:
        """The larger of each pair of elements."""
        return self._binary("maximum", other)

    def minimum(self, other: Matrix | float) -> Matrix:
        """The smaller of each pair of elements."""
        return self._binary("minimum", other)

    def __neg__(self) -> Matrix:
        return self._unary("negative")

    def __abs__(self) -> Matrix:
        return self._unary("abs")

    def __add__(self, other: Matrix | float) -> Matrix:
        return self._binary("add", other)

    def __radd__(self, other: float) -> Matrix:
        return self._binary("add", other, scalar_first=True)

    def __iadd__(self, other: Matrix | float) -> Matrix:
        return self._binary("add", other, in_place=True)

    def __sub__(self, other: Matrix | float) -> Matrix:
        return self._binary("subtract", other)

    def __rsub__(self, other: float) -> Matrix:
        return self._binary("subtract", other, scalar_first=True)

    def __isub__(self, other: Matrix | float) -> Matrix:
        return self._binary("subtract", other, in_place=True)

    def __mul__(self, other: Matrix | float) -> Matrix:
        return self._binary("multiply", other)

    def __rmul__(self, other: float) -> Matrix:
        return self._binary("multiply", other, scalar_first=True)

    def __imul__(self, other: Matrix | float) -> Matrix:
        return self._binary("multiply", other, in_place=True)

    def __truediv__(self, other: Matrix | float) -> Matrix:
        return self._binary("divide", other)

    def __rtruediv__(self, other: float) -> Matrix:
        return self._binary("divide", other, scalar_first=True)

    def __itruediv__(self, other: Matrix | float) -> Matrix:
        return self._binary("divide", other, in_place=True)

    def __pow__(self, other: Matrix | float) -> Matrix:
        return self._binary("power", other)

    def __rpow__(self, other: float) -> Matrix:
        return self._binary("power", other, scalar_first=True)

    def __ipow__(self, other: Matrix | float) -> Matrix:
        return self._binary("power", other, in_place=True)

    def __repr__(self) -> str:
        return f"<Matrix {self.dtype}{list(self.shape)}>"

    def _result(self, array: dc.Array) -> Matrix:
        result = object.__new__(Matrix)  # Our own results need none of __init__'s checks.
        result.array, result.stream = array, self.stream
        return result

    def _operand(self, other: object) -> dc.Array:
        if not isinstance(other, Matrix):
            raise TypeError(f"cannot combine a Matrix with {type(other).__name__}; see Matrix.from_numpy()")
        if other.dtype != self.dtype:
            raise TypeError(f"cannot combine {self.dtype} with {other.dtype}; convert one with astype()")
        return other.array

    def _unary(self, name: str) -> Matrix:
        out = self.stream.empty(self.shape, self.dtype)
        _elementwise.unary(name, self.array, out, self.stream)
        return self._result(out)

    def _binary(
        self, name: str, other: Matrix | float, *, scalar_first: bool = False, in_place: bool = False
    ) -> Matrix:
        x, stream = self.array, self.stream
        if isinstance(other, _NUMBERS):
            out = x if in_place else stream.empty(x.shape, x.dtype)
            _elementwise.with_scalar(name, x, float(other), scalar_first, out, stream)
        else:
            y = self._operand(other)
            shape = x.shape if x.shape == y.shape else np.broadcast_shapes(x.shape, y.shape)
            if in_place and shape != x.shape:
                raise ValueError(f"a result of shape {shape} does not fit in place into {x.shape}")
            if in_place and x.overlaps(y):
                y = y.copy(stream=stream)  # Else one thread could overwrite what another has yet to read.
            out = x if in_place else stream.empty(shape, x.dtype)
            _elementwise.binary(name, x, y, out, stream)
        return self if in_place else self._result(out)


_NUMBERS = (float, int, np.floating, np.integer)


def _check(shape: tuple[int, ...], dtype: DType) -> None:
    if len(shape) != 2:
        raise ValueError(f"a matrix has two axes, unlike the shape {shape}")
    if dtype not in C_TYPES:
        raise TypeError(f"a matrix holds float32 or float16, not {dtype}")
