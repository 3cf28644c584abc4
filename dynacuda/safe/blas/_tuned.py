"""The reusable plan, which times cuBLASLt's candidates."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from numpy.typing import DTypeLike

from ..._errors import CaptureError
from .._allocation._dtypes import as_dtype
from .._core._handle import Handle
from .._core._resource import Resource
from .._interop._stream_choice import StreamLike
from .._objects._array import Array
from .._objects._stream import Stream
from .._wrapping._checks import is_captured, named_array, optional_array, stream_reaching
from .._wrapping._operation import operation
from .._wrapping._routine import Routine
from .._wrapping._session import Descriptors
from .._wrapping._view import FULL_ALIGNMENT, View, alignment_of
from ._gemm import Algorithm, Gemm
from ._matmul import Activation
from ._plan import plan_matmul
from ._product import Product

_CANDIDATES, _ROUNDS, _REPEATS = 16, 3, 4
_FIXED = ("a", "b", "bias")
_INPUTS = (*_FIXED, "scale_a", "scale_b", "scale_out")


class MatmulPlan(Handle):
    """A `matmul` with fixed shapes and options, and the fastest algorithm that timing found for them.

    It is made from example arrays, which it neither changes nor keeps. Autotuning waits for the stream.
    Arrays with other strides or alignment than the examples' work too, with an untuned algorithm.
    """

    __slots__ = ("_options",)
    _resource: Resource | None

    def __init__(
        self,
        a: object,
        b: object,
        *,
        bias: object = None,
        activation: Activation | None = None,
        dtype: DTypeLike | None = None,
        tf32: bool = False,
        scale_a: object = None,
        scale_b: object = None,
        scale_out: object = None,
        autotune: bool = True,
        out: object = None,
        stream: StreamLike | None = None,
    ) -> None:
        names, optional = (*_INPUTS, "out"), (bias, scale_a, scale_b, scale_out, out)
        given = named_array(a, "a"), named_array(b, "b"), *map(optional_array, optional, names[2:])
        arrays = dict(zip(names, given, strict=True))
        chosen = stream_reaching(stream, **arrays)
        views: dict[str, Any] = {
            name: None if x is None else View(name, alignment_of(x.ptr), 0, x._layout)
            for name, x in arrays.items()
        }
        wanted = None if dtype is None else as_dtype(dtype)
        product = Product(**views, activation=activation, dtype=wanted, tf32=bool(tf32))
        if autotune and is_captured(chosen):
            raise CaptureError("autotuning is not possible in a capture; make the plan before it begins")
        owner = Descriptors(chosen.device)
        algorithms: list[Algorithm | None] = [None]
        if product.geometry is not None:
            with chosen._live().queue.context.current():
                gemm = Gemm(product, owner, chosen)
                algorithms = [*gemm.algorithms(_CANDIDATES if autotune else 1)]
            owner._live().handle = gemm.operation
        choices = [_Choice(chosen, views, product, activation, algorithm) for algorithm in algorithms]
        self._options = (_fastest(choices, given, chosen) if len(choices) > 1 else choices[0],)
        self._resource = owner._live()

    def __call__(
        self,
        a: object,
        b: object,
        *,
        alpha: complex = 1,
        beta: complex = 0,
        bias: object = None,
        scale_a: object = None,
        scale_b: object = None,
        scale_out: object = None,
        out: object = None,
        stream: StreamLike | None = None,
    ) -> Array:
        """Multiply arrays of the examples' shapes and dtypes."""
        self._live()
        result: Array = _run(stream, self._options, a, b, bias, scale_a, scale_b, scale_out, out, alpha, beta)
        return result


class _Choice:
    """An algorithm, and what it was found for."""

    def __init__(
        self,
        stream: Stream,
        views: dict[str, View | None],
        product: Product,
        activation: str | None,
        algorithm: Algorithm | None,
    ) -> None:
        self.device, self.algorithm = stream.device, algorithm
        self.examples = {name: views[name] for name in _FIXED}
        self.options = product.tf32, activation, product.dtype
        self.key: Hashable = product.key(), stream._live().queue.context.sm_count


def _plan_tuned(routine: Routine, choice: _Choice, **operands: Any) -> View:
    if routine.stream.device != choice.device:
        raise ValueError(f"this plan is for {choice.device}, but the stream is on {routine.stream.device}")
    for name, planned in choice.examples.items():
        given = operands[name]
        if _spell(given) != _spell(planned):
            kind = TypeError if given and planned and given.shape == planned.shape else ValueError
            raise kind(f"this plan's {name} is {_spell(planned)}, not {_spell(given)}")

    def choose(product: Product) -> Algorithm | None:
        return choice.algorithm if (product.key(), routine.context.sm_count) == choice.key else None

    return plan_matmul(routine, *choice.options, choose, **operands)


_run = operation(
    _plan_tuned, reads="a b bias? scale_a? scale_b? scale_out?", writes="out?", scalars="alpha beta"
)


def _spell(view: View | None) -> str:
    return "None" if view is None else f"{view.dtype}{list(view.shape)}"


def _fastest(choices: list[_Choice], arrays: tuple[Array | None, ...], stream: Stream) -> _Choice:
    *inputs, out = arrays
    if out is not None:  # Another array that lies as it does.
        low, high = out._layout.extent()
        start = (out.ptr + low) % FULL_ALIGNMENT
        out = stream.empty(start + high - low, "uint8")._view(out._layout, start - low)

    def measure(index: int) -> tuple[float, int]:
        target = _run(stream, (choices[index],), *inputs, out, 1, 0)
        _run(stream, (choices[index],), *inputs, target, 1, 0)
        start = stream.record(timing=True)
        for _ in range(_REPEATS):
            _run(stream, (choices[index],), *inputs, target, 1, 0)
        return stream.record(timing=True).elapsed_ms(start), index

    # The candidates take turns, so that a clock that drifts favours none of them.
    return choices[min(measure(index) for _ in range(_ROUNDS) for index in range(len(choices)))[1]]
