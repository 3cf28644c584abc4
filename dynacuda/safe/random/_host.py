"""cuRAND's generators on the CPU."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._signals import WithLock
from ...sys import OUT, curand
from .._allocation._layout import ShapeLike
from .._core._handle import Handle
from .._core._interrupts import on_death
from ._draws import Draw, Kind, Settings


class _State:
    """The C generator. A draw holds it, so closing on another thread cannot free it meanwhile."""

    def __init__(self, settings: Settings) -> None:
        self.lock = WithLock()
        self.handle: int = curand.checked.curandCreateGeneratorHost(OUT, settings.c_kind)
        on_death(self, functools.partial(curand.curandDestroyGenerator, self.handle))
        settings.apply(self.handle)


class HostGenerator(Handle):
    """A `Generator` that needs no GPU and returns NumPy arrays. The same settings give the same bits."""

    __slots__ = ("_settings",)
    _resource: _State | None

    def __init__(
        self,
        seed: int | None = None,
        *,
        kind: Kind = "philox",
        offset: int = 0,
        dimensions: int = 1,
        worker: int | None = None,
    ) -> None:
        self._settings = Settings(seed, kind, offset, dimensions, worker)
        self._resource = _State(self._settings)

    @property
    def seed(self) -> int | None:
        """The seed that was given or chosen. The Sobol kinds have none."""
        return self._settings.seed

    def uniform(
        self, shape: ShapeLike, dtype: DTypeLike = "float32", *, low: float = 0, high: float = 1
    ) -> NDArray[Any]:
        """See `Generator.uniform`."""
        return self._run(self._settings.uniform(shape, dtype, low, high))

    def normal(
        self, shape: ShapeLike, dtype: DTypeLike = "float32", *, mean: float = 0, std: float = 1
    ) -> NDArray[Any]:
        """See `Generator.normal`."""
        return self._run(self._settings.normal("Normal", shape, dtype, mean, std))

    def lognormal(
        self, shape: ShapeLike, dtype: DTypeLike = "float32", *, mean: float = 0, std: float = 1
    ) -> NDArray[Any]:
        """See `Generator.lognormal`."""
        return self._run(self._settings.normal("LogNormal", shape, dtype, mean, std))

    def poisson(self, shape: ShapeLike, *, lam: float = 1) -> NDArray[Any]:
        """See `Generator.poisson`."""
        return self._run(self._settings.poisson(shape, lam))

    def integers(
        self, shape: ShapeLike, dtype: DTypeLike = "int32", *, low: int | None = None, high: int | None = None
    ) -> NDArray[Any]:
        """See `Generator.integers`."""
        return self._run(self._settings.integers(shape, dtype, low, high))

    def _run(self, draw: Draw) -> NDArray[Any]:
        state, size = self._live(), math.prod(draw.shape)
        if not size:
            return np.empty(draw.shape, draw.dtype)
        values, generate = np.empty(draw.units, draw.unit), getattr(curand.checked, draw.function)
        with state.lock:
            for offset, count in draw.pieces():
                generate(state.handle, values.ctypes.data + offset, count, *draw.parameters)
        if draw.affine:
            values *= draw.affine[0]
            values += draw.affine[1]
        if draw.bounds:
            values = spread(values.view(np.uint64).reshape(size, -1), *draw.bounds).astype(draw.dtype)
        return values.view(draw.dtype)[:size].reshape(draw.shape)


def spread(fractions: NDArray[np.uint64], low: int, span: int) -> NDArray[np.uint64]:
    """`_wrapping._ptx.spread`, modulo 2**64, for a row of one or two words for each result."""
    result = _high_product(fractions[:, 0], span) + np.uint64(low % 2**64)
    if fractions.shape[1] == 2:
        lower = fractions[:, 0] * np.uint64(span)
        result += lower + _high_product(fractions[:, 1], span) < lower
    return result


def _high_product(words: NDArray[np.uint64], factor: int) -> NDArray[np.uint64]:
    """The upper 64 bits of each product, from 32-bit halves."""
    half = np.uint64(2**32)
    (a, b), (c, d) = np.divmod(words, half), np.divmod(np.uint64(factor), half)
    middle = a * d + b * d // half
    upper: NDArray[np.uint64] = a * c + middle // half + (middle % half + b * c) // half
    return upper
