"""What a Fourier transform's arguments mean, by NumPy's rules. No library is called here."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..._signals import unless_interrupt
from .._allocation._dtypes import DType
from .._wrapping._checks import require_dtype

Kind = Literal["fft", "ifft", "rfft", "irfft"]
Norm = Literal["backward", "ortho", "forward"] | None

_REAL, _COMPLEX = ("float32", "float64"), ("complex64", "complex128")
_LETTERS = dict(zip(_REAL + _COMPLEX, "RDCZ", strict=True))


class Transform:
    """A checked transform. cuFFT sees the arrays with their axes in `order`."""

    def __init__(
        self,
        kind: Kind,
        shape: tuple[int, ...],
        dtype: DType,
        s: Sequence[int] | None,
        axes: Sequence[int] | None,
        norm: Norm,
    ) -> None:
        if kind not in ("fft", "ifft", "rfft", "irfft"):
            raise ValueError(f"kind must be 'fft', 'ifft', 'rfft' or 'irfft', not {kind!r}")
        if norm not in (None, "backward", "ortho", "forward"):
            raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
        require_dtype(dtype, _REAL if kind == "rfft" else _REAL + _COMPLEX, f"the input of {kind}")
        self.kind, self.shape, self.dtype = kind, shape, dtype
        self.is_inverse, self.is_real = kind[0] == "i", "r" in kind
        real, complex_ = np.finfo(dtype).dtype, np.result_type(dtype, np.complex64)
        self.input_dtype = real if kind == "rfft" else complex_
        self.output_dtype = real if kind == "irfft" else complex_
        self.alignment = complex_.itemsize

        lengths = _lengths(kind, shape, s, axes)
        # Only the axis that a real transform halves has a fixed place among them.
        *others, last = lengths
        chosen = [*sorted(others), last] if self.is_real else sorted(lengths)
        self.lengths = tuple(lengths[axis] for axis in chosen)
        full = tuple(lengths.get(axis, length) for axis, length in enumerate(shape))
        if math.prod(filter(None, full)) * complex_.itemsize >= 2**63:
            raise ValueError(f"a transform of the shape {full} is too large: its bytes must be below 2**63")
        half = (*full[:last], full[last] // 2 + 1, *full[last + 1 :])
        self.input_shape = half if kind == "irfft" else full
        self.output_shape = half if kind == "rfft" else full

        batch_axes = [axis for axis in range(len(shape)) if axis not in lengths]
        self.batch = math.prod(shape[axis] for axis in batch_axes)
        self.is_interleaved = self.batch > 1 and not self.is_real and chosen == list(range(len(chosen)))
        """Whether the batch's axes come last, which cuFFT handles with no copy."""
        self.order = (*chosen, *batch_axes) if self.is_interleaved else (*batch_axes, *chosen)
        self.c_type = f"CUFFT_{_LETTERS[self.input_dtype.name]}2{_LETTERS[self.output_dtype.name]}"
        self.ordered_input = tuple(self.input_shape[axis] for axis in self.order)
        size = math.prod(self.lengths)
        self.factor = (
            size**-0.5 if norm == "ortho" else 1 / size if (norm == "forward") != self.is_inverse else 1
        )


def _lengths(
    kind: Kind, shape: tuple[int, ...], s: Sequence[int] | None, axes: Sequence[int] | None
) -> dict[int, int]:
    """The signal's length along each transformed axis."""
    rank = len(shape)
    wanted = None if s is None else tuple(s)
    if axes is None:
        axes = range(rank) if wanted is None else range(-len(wanted), 0)
    given = tuple(axes)
    if not all(-rank <= axis < rank for axis in given):
        raise ValueError(f"an array of shape {shape} does not have the axes {given}")
    places = [axis % rank for axis in given]
    if len(set(places)) < len(places):
        raise ValueError(f"the axes {given} name one axis twice")
    if not 1 <= len(places) <= 3:
        raise ValueError(f"cuFFT transforms 1 to 3 axes at once, not {len(places)}; choose them with axes=")
    if wanted is None:
        wanted = tuple(shape[axis] for axis in places)
        if kind == "irfft":
            wanted = (*wanted[:-1], 2 * (wanted[-1] - 1))
    if len(wanted) != len(places):
        raise ValueError(f"s has {len(wanted)} lengths, but there are {len(places)} axes")
    if s is not None:
        wanted = tuple(shape[axis] if n == -1 else n for axis, n in zip(places, wanted, strict=True))
    if min(wanted) < 1:
        raise ValueError(f"a transform needs at least one point along each axis, unlike {wanted}")
    return dict(zip(places, wanted, strict=True))


def integers(values: Sequence[int] | None, name: str) -> tuple[int, ...] | None:
    try:
        return None if values is None else tuple(map(operator.index, values))
    except unless_interrupt(TypeError):
        raise TypeError(f"{name} must be an integer for one axis and a tuple of them for several") from None
