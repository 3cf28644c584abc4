"""`OUT`."""

from __future__ import annotations

from ..._public_names import public

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, Protocol

    class Outs(Protocol):
        """`OUT(n)`, which the stubs tell from `OUT` by `_is_one`."""

        _is_one: Literal[False]


@public(".sys")
class Out:
    """Stands for a pointer that a checked call should allocate, and return the contents of.

    `OUT` is one value. `OUT(n)` is a list of n, a string in n bytes, or n bytes for `void *`.
    """

    __slots__ = ("_count",)
    _is_one: Literal[True]  # For type checkers alone.

    def __init__(self, count: int | None = None) -> None:
        self._count = count

    def __call__(self, count: int) -> Outs:
        if not hasattr(count, "__index__"):
            raise TypeError(f"OUT(n) takes a number of elements, not {count!r}.")
        if count < 0:
            raise ValueError(f"OUT({count}): the number of elements cannot be negative.")
        return Out(count.__index__())  # type: ignore[return-value]

    def __reduce__(self) -> str | tuple[Any, ...]:
        from copy import copy

        if self._count is not None:
            return OUT, (self._count,)
        # Older pickles give an equal object, which a name cannot stand for. Copying OUT gives OUT itself.
        return "OUT" if self is OUT else (copy, (OUT,))

    def __repr__(self) -> str:
        return "OUT" if self._count is None else f"OUT({self._count})"


OUT = Out()
