"""What every floor needs in order to survive a signal handler. `safe/_core/_interrupts.py` has the policy."""

from __future__ import annotations

import sys
from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    E = TypeVar("E", bound=BaseException)

PASSED_ON = "_dynacuda_passed_on"
"""The attribute that marks an interrupt which was raised again, without the handler's frame."""


def is_interrupt(error: BaseException) -> bool:
    """Whether a signal handler raised `error`. A handler is known by its argument: the frame before it."""
    if not isinstance(error, Exception) or PASSED_ON in vars(error):
        return True
    entry = error.__traceback__
    while entry is not None and (inner := entry.tb_next) is not None:
        for value in list(inner.tb_frame.f_locals.values()):
            if any([each is entry.tb_frame for each in (value if type(value) is tuple else (value,))]):  # noqa: C419
                return True
        entry = inner
    return False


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
