"""Kernels as JAX operators. JAX is imported when the first is made."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _operators
from ._errors import UnsupportedError
from ._operators import GRADIENT, OUT, RESULT
from ._signals import unless_interrupt

__all__ = ["operator"]

_NUMBERS = (float, complex, np.generic)


def operator(
    *,
    outputs: Callable[..., Any] | None = None,
    mutates: Iterable[str] = (),
    backward: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """Make a function that launches kernels into one that JAX can call, under `jax.jit` too.

    Its positional parameters are arrays, which arrive as `Array`s on XLA's stream, valid until it returns.
    Its keyword-only parameters are hashable constants, and each new value compiles anew.

    - `outputs` takes the same inputs, and returns something with a `shape` and a `dtype`, or a tuple of
      such. The function gets those arrays as a last, keyword-only parameter `out`.
    - `mutates` names the inputs that the function writes. The caller's arrays stay as they were.
    - `backward` returns a gradient, or `None`, for each array input. Its parameters' names say what it
      needs: `grad` for the gradient of the result, `result` for the result, and any of the inputs. Of
      several results, `grad_0`, `result_1` and so on name one.

    The operator returns the outputs and then the mutated arrays: as a tuple, if there are several.
    """
    import jax

    describe: Any = jax.ShapeDtypeStruct
    try:
        from jax.experimental.buffer_callback import buffer_callback
    except unless_interrupt(ImportError):
        raise UnsupportedError(
            f"dynacuda.jax needs buffer_callback, which JAX {jax.__version__} lacks"
        ) from None

    def define(function: Callable[..., None]) -> Callable[..., Any]:
        signature = inspect.Signature(_operators.inputs_of(function, outputs is not None))
        arrays = [name for name, each in signature.parameters.items() if each.kind != each.KEYWORD_ONLY]
        mutated = _operators.mutated_names(mutates, arrays, outputs is not None)
        written = [arrays.index(name) for name in mutated]
        wanted = [] if backward is None else _operators.wanted_by(backward, signature.parameters)

        def forward(constants: dict[str, Any], *inputs: Any) -> Any:
            made = () if outputs is None else outputs(*inputs, **constants)
            is_tuple = isinstance(made, tuple | list)
            given = [position for position, each in enumerate(inputs) if each is not None]
            aliased = [position for position in written if position in given]
            shapes = [*(made if is_tuple else [made]), *[inputs[position] for position in aliased]]
            count = len(shapes) - len(aliased)

            def launch(views: list[Any], results: list[Any]) -> None:
                values = dict(zip(given, views, strict=True)) | dict(
                    zip(aliased, results[count:], strict=True)
                )
                options = {} if outputs is None else {OUT: tuple(results[:count]) if is_tuple else results[0]}
                function(*map(values.get, range(len(inputs))), **constants, **options)

            results = buffer_callback(
                functools.partial(_call, launch, jax.devices()),
                [describe(each.shape, jax.dtypes.canonicalize_dtype(each.dtype)) for each in shapes],
                vmap_method="sequential",
                input_output_aliases={given.index(position): count + n for n, position in enumerate(aliased)},
            )(*[inputs[position] for position in given])
            results = _varying(results, _manual_axes(inputs))  # JAX takes a callback's to be replicated.
            changed = dict(zip(aliased, results[count:], strict=True))
            results = [*results[:count], *map(changed.get, written)]
            return results[0] if len(results) == 1 and not (is_tuple and count) else tuple(results)

        @functools.partial(jax.jit, static_argnums=0)
        def compiled(typed: tuple[tuple[str, object, Any], ...], *inputs: Any) -> Any:
            for name, each in zip(arrays, inputs, strict=True):
                if not (each is None or jax.tree_util.all_leaves([each])):
                    raise TypeError(f"{name} must be an array or None, not a {type(each).__name__}")
            constants = {name: value for name, _, value in typed}
            call = functools.partial(forward, constants)
            if backward is None:
                return call(*inputs)
            # Cast outside the custom rule, so that JAX sums a replicated input's gradient over the devices.
            axes = _manual_axes(inputs)
            return _with_backward(call, backward, wanted, arrays, constants, axes)(*_varying(inputs, axes))

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            bound = signature.bind(*arguments, **options)
            bound.apply_defaults()
            for name, value in bound.kwargs.items():
                if isinstance(value, jax.Array):
                    raise TypeError(f"{name} is keyword-only, and so a constant; pass arrays by position")
            return compiled(
                tuple([(name, _distinction(each), each) for name, each in bound.kwargs.items()]), *bound.args
            )

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return define


def _distinction(value: Any) -> object:
    """What tells equal constants apart, such as 1, 1.0 and True, or 0.0 and -0.0, at any depth."""
    kind: Any = type(value)
    if isinstance(value, _NUMBERS):
        return kind, str(value)
    if isinstance(value, tuple):
        return kind, *map(_distinction, value)
    if isinstance(value, frozenset):
        return kind, frozenset(zip(value, map(_distinction, value), strict=True))
    if kind.__eq__ is not object.__eq__ and hasattr(kind, "__dataclass_fields__"):
        compared = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
        return kind, *map(_distinction, compared)
    return kind


def _manual_axes(arrays: Iterable[Any]) -> set[Any]:
    """The axes of a `shard_map` along which any of the arrays differs from device to device."""
    import jax

    axes: set[Any] = set()
    for kind in [jax.typeof(each) for each in arrays if each is not None]:
        manual = getattr(kind, "manual_axis_type", None)  # Older releases have `vma`.
        if manual is not None and manual.unreduced:
            raise TypeError("an operator cannot take an unreduced array; sum it with jax.lax.psum first")
        axes |= kind.vma if manual is None else manual.varying
    return axes


def _varying(arrays: Iterable[Any], axes: set[Any]) -> list[Any]:
    """The same values, which JAX now takes to differ along each of `axes`."""
    import jax

    lax: Any = jax.lax
    vary = functools.partial(lax.pcast, to="varying") if hasattr(lax, "pcast") else lax.pvary

    def cast(array: Any) -> Any:
        if array is not None and axes and jax.typeof(array).dtype != jax.dtypes.float0:
            for axis in sorted(axes - _manual_axes([array]), key=str):
                array = vary(array, (axis,))
        return array

    return [*map(cast, arrays)]


def _call(
    launch: Callable[[list[Any], list[Any]], None],
    devices: object,
    context: Any,
    results: list[Any],
    *inputs: Any,
) -> None:
    """XLA calls this when the work is due on its stream, which lasts as long as `devices`."""
    from .safe._interop._xla_buffers import Loan
    from .safe._objects._array import array_of

    loan = Loan(context, results[0], devices)
    try:
        launch(
            [array_of(loan.span(each, is_readonly=True)) for each in inputs],
            [array_of(loan.span(each, is_readonly=False)) for each in results],
        )
    finally:
        loan.is_over = True


def _with_backward(
    call: Callable[..., Any],
    backward: Callable[..., Any],
    wanted: list[str],
    arrays: list[str],
    constants: dict[str, Any],
    axes: set[Any],
) -> Callable[..., Any]:
    import jax

    def remember(*inputs: Any) -> tuple[Any, dict[str, Any]]:
        result = call(*inputs)
        kept = {name: value for name, value in zip(arrays, inputs, strict=True) if name in wanted}
        return result, kept | _operators.parts_named(wanted, RESULT, result)

    def differentiate(kept: dict[str, Any], gradient: Any) -> tuple[Any, ...]:
        plain = {name: value for name, value in constants.items() if name in wanted}
        returned = backward(**plain, **kept, **_operators.parts_named(wanted, GRADIENT, gradient))
        return tuple(_varying(_operators.gradients_for(arrays, returned).values(), axes))

    differentiable: Any = jax.custom_vjp(lambda *inputs: call(*inputs))
    differentiable.defvjp(remember, differentiate)
    return differentiable  # type: ignore[no-any-return]
