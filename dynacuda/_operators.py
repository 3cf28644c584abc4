"""What `dynacuda.torch` and `dynacuda.jax` share: how the user's functions are read."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

OUT, GRADIENT, RESULT = "out", "grad", "result"
_PART = re.compile(rf"({GRADIENT}|{RESULT})(?:_(\d+))?")


def inputs_of(function: Callable[..., object], has_outputs: bool) -> list[inspect.Parameter]:
    """The parameters of the function that launches, other than `out`."""
    parameters = dict(inspect.signature(function).parameters)
    out = parameters.pop(OUT, None)
    if has_outputs and (out is None or out.kind != out.KEYWORD_ONLY):
        raise TypeError(f"{function.__name__} must take its outputs as a last parameter `*, out`")
    if out is not None and not has_outputs:
        raise TypeError(f"{function.__name__} takes `out`, so outputs= must say what that is like")
    for each in parameters.values():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise TypeError(
                f"{function.__name__} must name each of its parameters, and so cannot take {each}"
            )
    return list(parameters.values())


def mutated_names(mutates: Iterable[str], arrays: Collection[str], has_outputs: bool) -> list[str]:
    names = [mutates] if isinstance(mutates, str) else list(dict.fromkeys(mutates))
    for name in names:
        if name not in arrays:
            raise ValueError(f"mutates= names {name!r}, but the array parameters are {', '.join(arrays)}")
    if not (names or has_outputs):
        raise TypeError("an operator needs outputs=, mutates= or both")
    return names


def wanted_by(backward: Callable[..., object], inputs: Collection[str]) -> list[str]:
    """The names that a backward function asks for. Nothing else is kept for it."""
    names = []
    for name, each in inspect.signature(backward).parameters.items():
        if _PART.fullmatch(name) and name in inputs:
            raise TypeError(f"with backward=, the name {name!r} is taken; rename that input")
        if _PART.fullmatch(name) or name in inputs:
            names.append(name)
        elif each.default is each.empty:
            raise TypeError(
                f"backward= takes {name!r}, but its parameters must be among "
                + ", ".join([GRADIENT, RESULT, *inputs])
            )
    return names


def parts_named(wanted: Iterable[str], whole: str, values: Any) -> dict[str, Any]:
    """What is wanted of the result or its gradient. `result` is all of it, and `result_1` the second part."""
    parts, found = values if isinstance(values, tuple) else (values,), {}
    for name in wanted:
        if (match := _PART.fullmatch(name)) and match[1] == whole:
            if match[2] and int(match[2]) >= len(parts):
                raise TypeError(f"backward= takes {name}, but the last part is {whole}_{len(parts) - 1}")
            found[name] = parts[int(match[2])] if match[2] else values
    return found


def gradients_for(arrays: Sequence[str], returned: Any) -> dict[str, Any]:
    gradients = returned if isinstance(returned, tuple | list) else (returned,)
    if len(gradients) != len(arrays):
        raise TypeError(
            f"backward= must return a gradient or None for each of {', '.join(arrays)}, "
            f"but returned {len(gradients)}"
        )
    return dict(zip(arrays, gradients, strict=True))
