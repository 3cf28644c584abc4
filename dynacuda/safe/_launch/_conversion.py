"""What converting one value for a kernel gives, and how it refuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import ClosedError
from .._compiler._signature import CType
from .._core._handle import Handle
from .._core._resource import Resource

Argument = tuple[bytes, Sequence[Resource], Sequence[Resource]]
"""A parameter's bytes, and what the kernel reads and writes through them."""
Converter = Callable[[Any], Argument]


class KernelArgument(Handle):
    """A handle that can be passed to a kernel, such as a texture."""

    __slots__ = ()

    def _as_argument(self, expected: CType) -> Argument:
        """Raises `TypeError` or `ValueError` with a message that continues "argument 1 of f (T x) "."""
        raise NotImplementedError


def refusal_in(place: str, error: Exception) -> Exception:
    """The same refusal, saying where."""
    kind = next(kind for kind in (TypeError, ValueError, ClosedError) if isinstance(error, kind))
    return kind(f"{place}: {error}")
