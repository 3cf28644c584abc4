"""What every floor needs in order to survive a signal handler. `safe/_core/_interrupts.py` has the policy."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` and `functools` would slow every start.
import sys
from _functools import partial  # type: ignore[import-not-found]
from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import TypeVar

    E = TypeVar("E", bound=BaseException)

_HAS_STAR = 4
"""`inspect.CO_VARARGS`."""
PASSED_ON = "_dynacuda_passed_on"
"""The attribute that marks an interrupt which was raised again, without the handler's frame."""


def is_interrupt(error: BaseException) -> bool:
    """Whether a signal handler raised `error`."""
    if not isinstance(error, Exception) or PASSED_ON in vars(error):
        return True
    entry = error.__traceback__
    if entry is None or entry.tb_next is None:
        return False
    # A handler may have replaced itself, or dropped its arguments, so each of two signs will do.
    installed = [*map(_code_of, filter(callable, map(_signal.getsignal, range(1, _signal.NSIG))))]
    while (inner := entry.tb_next) is not None:
        if inner.tb_frame.f_code in installed or _was_given(inner.tb_frame, entry.tb_frame):
            return True
        entry = inner
    return False


def _code_of(handler: object) -> object:
    while isinstance(handler, partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    code, variables = frame.f_code, frame.f_locals
    arguments = [*map(variables.get, code.co_varnames[: code.co_argcount])]
    if code.co_flags & _HAS_STAR:
        rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    return any([each is caller for each in arguments])  # noqa: C419


def unless_interrupt(*kinds: type[E]) -> tuple[type[E], ...]:
    """`except unless_interrupt(OSError):` catches what the block raised, but not what a handler did."""
    error = sys.exception()
    return kinds if isinstance(error, kinds) and not is_interrupt(error) else ()


if TYPE_CHECKING or sys.version_info[:2] != (3, 14):
    WithLock = RLock
else:

    class WithLock(RLock):
        """The lock for a `with` block.

        Python 3.14 runs handlers between an `__enter__` that is C and the block, and then skips `__exit__`
        (https://github.com/python/cpython/issues/148874). It runs none after reading an attribute, or after
        a Python function returns.
        """

        __slots__ = ()
        _acquired = property(RLock.acquire)

        def __enter__(self) -> bool:
            return self._acquired
