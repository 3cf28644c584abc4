"""Finding the libraries that the program has imported, out of sight of `torch.compile`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ..._public_names import PACKAGE

F = TypeVar("F", bound=Callable[..., object])

TRACED = (
    "cannot see what dynacuda does with a tensor; make the kernel an operator with dynacuda.torch.operator"
)
_RULES = "torch._dynamo.trace_rules"
_traceable = ["_interop", "_copy", "_launch", "_wrapping"]


def untraced(function: F) -> F:
    """Marks it as `torch.compiler.disable` does, with the reason that `fullgraph=True` then shows."""
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=f"torch.compile {TRACED}")
    return function


@untraced
def imported(name: str) -> Any:
    """The module, or `None`. Tracing `sys.modules` touches every module, and fails if a lazy one loads."""
    if _traceable and _RULES in sys.modules:
        _keep_from_tracing(sys.modules[_RULES])
    return sys.modules.get(name)


def _keep_from_tracing(rules: Any) -> None:
    """Code that reads a tensor would be run on a fake one. All such code calls `imported` first."""
    if hasattr(rules, "add"):  # It is not public, and another thread may still be importing it.
        for folder in list(_traceable):
            rules.add(f"{PACKAGE}.safe.{folder}")
        _traceable.clear()
