"""What both kinds of generator share: cuRAND's settings, and the checks that turn arguments into a draw."""

from __future__ import annotations

import hashlib
import math
import numbers
import operator
import secrets
import struct
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...sys import curand
from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import ShapeLike, as_shape
from .._wrapping._checks import require_dtype

Kind = Literal[
    "philox",
    "xorwow",
    "mrg32k3a",
    "mtgp32",
    "mt19937",
    "sobol32",
    "sobol64",
    "scrambled_sobol32",
    "scrambled_sobol64",
]

_KINDS = {
    "philox": "PSEUDO_PHILOX4_32_10",
    **{name: f"PSEUDO_{name.upper()}" for name in ("xorwow", "mrg32k3a", "mtgp32", "mt19937")},
    **{f"{a}sobol{b}": f"QUASI_{a.upper()}SOBOL{b}" for a in ("", "scrambled_") for b in (32, 64)},
}
_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
_MAX_DIMENSIONS, _MAX_RATE = 20_000, 400_000
# Asked for 2**31 numbers or more in one call, cuRAND reports success and leaves some unwritten.
_MAX_UNITS = 2**30


class Draw(NamedTuple):
    """What cuRAND is to write, `units` numbers of the dtype `unit`, and what is then done with them."""

    shape: tuple[int, ...]
    dtype: DType
    function: str
    unit: DType
    units: int
    parameters: tuple[float, ...] = ()
    affine: tuple[float, float] | None = None
    """A factor and a shift."""
    bounds: tuple[int, int] | None = None
    """The lowest integer and the number of integers, over which the raw bits are spread."""

    def pieces(self) -> list[tuple[int, int]]:
        """The offset in bytes and the count, for each call of cuRAND."""
        starts = range(0, self.units, _MAX_UNITS)
        return [(start * self.unit.itemsize, min(self.units - start, _MAX_UNITS)) for start in starts]


class Settings:
    """A generator's checked settings. Its methods check a draw's arguments, and call no library."""

    def __init__(
        self, seed: int | None, kind: Kind, offset: int, dimensions: int, worker: int | None
    ) -> None:
        if kind not in _KINDS:
            raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}")
        self.kind, self.is_quasi = kind, "sobol" in kind
        self.offset = _whole(offset, "offset", 0, 2**64 - 1)
        self.dimensions = _whole(dimensions, "dimensions", 1, _MAX_DIMENSIONS)
        if self.is_quasi and seed is not None:
            raise ValueError(f"{kind} is one fixed sequence, so it takes no seed; offset= skips part of it")
        if not self.is_quasi and self.dimensions != 1:
            raise ValueError(f"only the Sobol kinds have dimensions, unlike {kind}")
        if self.offset and kind.startswith("mt"):
            raise ValueError(f"{kind} cannot skip ahead, so it takes no offset")
        if seed is None and not self.is_quasi:
            seed = secrets.randbits(64)
        self.seed = None if seed is None else _whole(seed, "seed", 0, 2**64 - 1)
        if self.is_quasi and worker is not None:
            raise ValueError(f"{kind} is one fixed sequence, so workers must share it out by offset=")
        self.key = self.seed
        """The seed that cuRAND gets."""
        if worker is not None:
            self.key = self._derived_seed(0, _whole(worker, "worker", 0, 2**64 - 1))

    def for_graphs(self) -> Settings:
        """Those of a Philox sequence that is independent of this one."""
        return Settings(self._derived_seed(1, self.offset), "philox", 0, 1, None)

    def _derived_seed(self, purpose: int, number: int) -> int:
        digest = hashlib.blake2b(struct.pack("<3Q", self.key, purpose, number), digest_size=8).digest()
        return int.from_bytes(digest, "little")

    @property
    def c_kind(self) -> int:
        return int(getattr(curand, f"CURAND_RNG_{_KINDS[self.kind]}"))

    def apply(self, generator: int) -> None:
        calls = curand.checked
        if self.key is None:
            calls.curandSetQuasiRandomGeneratorDimensions(generator, self.dimensions)
        else:
            calls.curandSetPseudoRandomGeneratorSeed(generator, self.key)
        if self.offset:
            calls.curandSetGeneratorOffset(generator, self.offset)
        calls.curandGenerateSeeds(generator)

    def uniform(self, shape: ShapeLike, dtype: DTypeLike, low: float, high: float) -> Draw:
        draw = self._real("Uniform", shape, dtype)
        low, high = _finite(low, "low", draw.dtype), _finite(high, "high", draw.dtype)
        if low > high:
            raise ValueError(f"low must not exceed high, but {low} exceeds {high}")
        width = _finite(high - low, "high - low", draw.dtype)
        return draw if (low, high) == (0, 1) else draw._replace(affine=(width, low))

    def normal(self, name: str, shape: ShapeLike, dtype: DTypeLike, mean: float, std: float) -> Draw:
        draw = self._real(name, shape, dtype)
        parameters = _finite(mean, "mean", draw.dtype), _finite(std, "std", draw.dtype)
        if std < 0:
            raise ValueError(f"std must not be negative, unlike {std}")
        # Most pseudorandom kinds make normal numbers in pairs, and refuse an odd count.
        return draw._replace(parameters=parameters, units=draw.units + (not self.is_quasi and draw.units % 2))

    def poisson(self, shape: ShapeLike, lam: float) -> Draw:
        if not 0 < _finite(lam, "lam", as_dtype(float)) <= _MAX_RATE:
            raise ValueError(f"lam must be above 0 and at most {_MAX_RATE:,}, not {lam}")
        return self._draw("Poisson", shape, as_dtype("uint32"))._replace(parameters=(float(lam),))

    def integers(self, shape: ShapeLike, dtype: DTypeLike, low: int | None, high: int | None) -> Draw:
        element = as_dtype(dtype)
        require_dtype(element, _INTEGERS, "dtype")
        limits = np.iinfo(element)
        low = (limits.min if high is None else 0) if low is None else low
        low = _whole(low, f"for {element}, low", limits.min, limits.max)
        high = (
            limits.max + 1 if high is None else _whole(high, f"for {element}, high", low + 1, limits.max + 1)
        )
        span, width = high - low, 64 if self.kind.endswith("sobol64") else 32
        if self.is_quasi and not span == 2**limits.bits == 2**width:
            raise ValueError(
                f"{self.kind} gives integers only as raw bits: the dtype uint{width}, with no bounds"
            )
        draw = self._draw("LongLong" if width == 64 else "", shape, element)._replace(
            unit=as_dtype(f"uint{width}")
        )
        if span == 2**limits.bits and limits.bits >= width:
            return draw._replace(units=draw.units * limits.bits // width)
        # With at least 32 bits more than the range needs, no value is likelier by more than 2**-32.
        return draw._replace(units=draw.units * (2 if span <= 2**32 else 4), bounds=(low, span))

    def _real(self, name: str, shape: ShapeLike, dtype: DTypeLike) -> Draw:
        element = as_dtype(dtype)
        require_dtype(element, ("float32", "float64"), "dtype")
        return self._draw(name + "Double" * (element.itemsize == 8), shape, element)

    def _draw(self, name: str, shape: ShapeLike, dtype: DType) -> Draw:
        lengths = as_shape(shape)
        if self.dimensions > 1 and lengths[:1] != (self.dimensions,):
            raise ValueError(f"the shape must begin with the {self.dimensions} dimensions, unlike {lengths}")
        if self.dimensions > 1 and math.prod(lengths) > _MAX_UNITS:
            raise ValueError(f"one draw of several dimensions holds at most {_MAX_UNITS:,} numbers; split it")
        return Draw(lengths, dtype, f"curandGenerate{name}", dtype, math.prod(lengths))


def _whole(value: Any, name: str, lowest: int, highest: int) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not lowest <= operator.index(value) <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}, not {value}")
    return operator.index(value)


def _finite(value: Any, name: str, dtype: DType) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    number = float(value)
    if not abs(number) <= float(np.finfo(dtype).max):
        raise ValueError(f"{name} must be a finite {dtype}, not {value}")
    return number
