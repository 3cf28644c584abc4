"""Kernels as PyTorch operators. PyTorch is imported when the first is made."""

from __future__ import annotations

import importlib
import inspect
import itertools
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

from . import _operators
from ._errors import UnsupportedError
from ._operators import GRADIENT, OUT, RESULT
from .safe._interop._torch_mutation import guard_gradients, share_copies
from .safe._interop._torch_tensors import require_memory

__all__ = ["operator"]

_defined: dict[str, Any] = {}


def operator(
    name: str,
    *,
    outputs: Callable[..., Any] | None = None,
    mutates: Iterable[str] = (),
    backward: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., None]], Any]:
    """Make a function that launches kernels into the PyTorch operator `name`, such as `"mylib::silu"`.

    The function's parameters are annotated, and its tensors arrive contiguous.

    - `outputs` takes the same inputs, and returns a new tensor or a tuple of them. The function gets that as
      a last, keyword-only parameter `out`, and the operator returns it.
    - `mutates` names the inputs that the function writes.
    - `backward` returns a gradient, or `None`, for each tensor input. Its parameters' names say what it
      needs: `grad` for the gradient of the output, `result` for the output, and any of the inputs. Of
      several outputs, `grad_0`, `result_1` and so on name one.

    The result is what `torch.library.custom_op` returns.
    """
    import torch

    if not hasattr(torch.library, "custom_op"):
        raise UnsupportedError(f"dynacuda.torch needs PyTorch 2.4 or later; this is {torch.__version__}")
    if not isinstance(name, str) or name.count("::") != 1:
        raise ValueError(f"an operator's name is like 'mylib::silu', not {name!r}")

    def define(function: Callable[..., None]) -> Any:
        signature = _signature(function, outputs is not None)
        tensors = [name for name, each in signature.parameters.items() if _is_tensor(each.annotation)]
        mutated = _operators.mutated_names(mutates, tensors, outputs is not None)
        if mutated and backward is not None:
            raise TypeError(
                "PyTorch has no backward= for an operator that mutates; return a new tensor instead"
            )
        names = list(signature.parameters)
        defaults = [each.default for each in signature.parameters.values()]
        written = [names.index(name) for name in mutated]
        is_tuple = signature.return_annotation is not torch.Tensor

        def complete(given: tuple[Any, ...]) -> tuple[Any, ...]:
            """PyTorch leaves out the last arguments while they equal their defaults."""
            return *given, *defaults[len(given) :]

        def run(*given: Any) -> Any:
            inputs, copied = [*complete(given)], []
            for position, each in enumerate(given):
                if isinstance(each, torch.Tensor) and not each.is_contiguous():
                    require_memory(each)  # PyTorch would read past a shrunk storage.
                    inputs[position] = each.contiguous()
                    if position in written:
                        copied.append(position)
            if copied and len(written) > 1:
                share_copies(names, complete(given), inputs, written)
            options = {} if outputs is None else {OUT: _checked(outputs(*inputs), inputs, is_tuple)}
            function(*inputs, **options)
            for position in copied:
                given[position].copy_(inputs[position])
            return options.get(OUT)

        def fake(*given: Any) -> Any:
            inputs = [
                each.contiguous() if isinstance(each, torch.Tensor) else each for each in complete(given)
            ]
            return None if outputs is None else outputs(*inputs)

        run.__signature__ = signature  # type: ignore[attr-defined]
        made: Any = torch.library.custom_op(name, run, mutates_args=mutated)
        made.register_fake(fake)
        if backward is not None:
            _register_backward(made, backward, names, tensors)
        if written:
            guard_gradients(made, name, {position: names[position] for position in written})
        made.__signature__, made.__doc__ = signature, function.__doc__
        # By name, as for a function, so that a model that has it can be copied and saved.
        made.__reduce_ex__ = lambda protocol: (_operator_named, (name, function.__module__))
        _defined[name] = made
        return made

    return define


def _operator_named(name: str, module: str) -> Any:
    """Pickles name this function, so it must stay here."""
    if name not in _defined:
        importlib.import_module(module)
    if name not in _defined:
        raise LookupError(f"define the operator {name} before loading this; importing {module} did not")
    return _defined[name]


def _checked(out: Any, inputs: list[Any], is_tuple: bool) -> Any:
    """What `outputs` returned. PyTorch would object only after the kernel had overwritten an input."""
    import torch

    if isinstance(out, tuple | list) != is_tuple:
        raise TypeError(
            f"outputs= returned a {type(out).__name__}, which `out` is not annotated as; "
            "several tensors are like `out: tuple[Tensor, Tensor]`"
        )
    storages = [each.untyped_storage() for each in inputs if isinstance(each, torch.Tensor)]
    for each in out if is_tuple else [out]:
        if not isinstance(each, torch.Tensor):
            raise TypeError(f"outputs= must return tensors, not a {type(each).__name__}")
        if each.untyped_storage() in storages:
            raise ValueError("outputs= must return new tensors, as torch.empty_like does, and not an input")
    return out


def _signature(function: Callable[..., None], has_outputs: bool) -> inspect.Signature:
    """The operator's, from which PyTorch makes its schema."""
    import torch

    inputs = _operators.inputs_of(function, has_outputs)
    hints = typing.get_type_hints(function, localns={"torch": torch, "Tensor": torch.Tensor})
    for each in inputs:
        if each.name not in hints:
            raise TypeError(
                f"{function.__name__} must annotate {each.name}, as torch.Tensor, int or the like"
            )
        if each.kind == each.KEYWORD_ONLY:
            raise TypeError(f"only `out` may be keyword-only in {function.__name__}, not {each.name}")
        if not _is_tensor(hints[each.name]) and "Tensor" in str(hints[each.name]):
            raise TypeError(f"{function.__name__} must take its tensors one by one, unlike {each.name}")
    return inspect.Signature(
        [
            each.replace(annotation=_respelled(hints[each.name]), kind=each.POSITIONAL_OR_KEYWORD)
            for each in inputs
        ],
        return_annotation=_respelled(hints.get(OUT, torch.Tensor)) if has_outputs else None,
    )


def _respelled(annotation: Any) -> Any:
    """PyTorch 2.4 knows `list[int]` only as `typing.List[int]`."""
    spelling: Any = {list: typing.List, types.UnionType: typing.Union}.get(typing.get_origin(annotation))  # noqa: UP006
    return annotation if spelling is None else spelling[tuple(map(_respelled, typing.get_args(annotation)))]


def _is_tensor(annotation: object) -> bool:
    import torch

    return annotation in (torch.Tensor, torch.Tensor | None)


def _register_backward(made: Any, backward: Callable[..., Any], names: list[str], tensors: list[str]) -> None:
    wanted = _operators.wanted_by(backward, names)

    def parts(whole: str, value: Any) -> dict[str, Any]:
        return _operators.parts_named(wanted, whole, tuple(value) if isinstance(value, list) else value)

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = {name: value for name, value in zip(names, inputs, strict=True) if name in wanted}
        ctx.plain = {name: value for name, value in values.items() if name not in tensors}
        kept = {name: value for name, value in values.items() if name in tensors}
        kept |= parts(RESULT, output)
        ctx.counts = {name: len(value) if isinstance(value, tuple) else None for name, value in kept.items()}
        groups = [value if isinstance(value, tuple) else [value] for value in kept.values()]
        ctx.save_for_backward(*itertools.chain(*groups))

    def differentiate(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        saved = iter(ctx.saved_tensors)
        values = ctx.plain | parts(GRADIENT, gradients if gradients[1:] else gradients[0])
        for name, count in ctx.counts.items():
            values[name] = next(saved) if count is None else tuple(itertools.islice(saved, count))
        found = _operators.gradients_for(tensors, backward(**values))
        needed = zip(names, ctx.needs_input_grad, strict=False)
        # With a list of outputs, PyTorch takes any empty list for one of tensors, and wants it back.
        return tuple([found.get(name) if need else [] if need == [] else None for name, need in needed])

    made.register_autograd(differentiate, setup_context=remember)
