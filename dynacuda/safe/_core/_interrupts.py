"""The one policy for Ctrl-C, signal handlers and finalizers.

A signal handler runs, and may raise anything, when a function is entered or a generator resumed, after a
call returns, and when a loop goes round. Afterwards no lock is held, no context is left pushed, nothing has
leaked, and the exception reaches the program. These habits keep that so:

- What must be undone is done inside the `try`, or by a `for` over a C iterator, which is no call. It is
  undone by one C call, the first in the `finally`. A cleanup of several steps can be run twice, and is.
- A `with` block is a `Scope` or a `WithLock`. Any `__exit__` written in Python can be interrupted on entry,
  and Python 3.14 can leave a plain lock held. That is harmless only for a new lock, which nobody else knows.
- No loop inside a `try` or a `with` goes round on a condition. So a `while` is `while True`, a body does not
  end in an `if`, a comprehension has no `if`, and `any` and `all` get no generator expression. Python 3.13
  and 3.14 leave such a jump outside the block, where an interrupt would skip the cleanup
  (https://github.com/python/cpython/issues/130279). Use `filter`, or give the loop a function of its own.
- The driver writes a new handle straight into its owner (`Resource.create`), never into a local.
- No Python runs when an object dies, since a `__del__` would swallow the exception. `_collector` is the one
  exception, and passes it on.
- An `except` that goes on, as a fast path's does, or that raises something else, first asks `is_interrupt`.
  `except unless_interrupt(OSError):` is short for that.

A handler or a `__del__` may also call dynacuda in the middle of a call. `_locks` refuses what would hang.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator
from functools import lru_cache, partial, wraps
from operator import call, methodcaller
from typing import TYPE_CHECKING, Generic, ParamSpec, TypeVar
from weakref import ref

from ..._signals import is_interrupt as is_interrupt

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")
Steps = Generator[T, None, None]
"""A generator that yields once, and cleans up in a `finally` around the `yield`."""

_watches: set[ref[object]] = set()


def _c_method(template: str) -> object:
    """A method that evaluates the template's fields and returns "", all in C. `lru_cache` binds `self`."""
    return lru_cache(0)(template.format)


class Scope(Generic[T]):
    """A `with` block around the `yield` of `steps`. The block's exception passes by the generator.

    `__exit__` resumes the generator from C, so the first Python to run is already inside its `try`.
    """

    __slots__ = ("_resume",)

    def steps(self) -> Steps[T]:
        raise NotImplementedError

    def __enter__(self) -> T:
        steps = self.steps()
        resume = partial(next, steps, "")
        try:
            value = next(steps)
        except BaseException:
            steps.close()
            raise
        self._resume = resume
        return value

    _finish = property(methodcaller("_resume"))
    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...
    else:
        __exit__ = _c_method("{0._finish}")


class Outcome(defaultdict[str, str]):
    """How a block ended. Formatting it with the exception's type notes that type."""

    __format__ = dict.__getitem__

    @property
    def has_raised(self) -> bool:
        return bool(self) and "None" not in self


class UserScope(Scope[T]):
    """A scope around a user's code, whose generator is told how that ended. It also decorates functions."""

    __slots__ = ("_make", "_outcome")

    def __init__(self, make: Callable[[Outcome], Steps[T]]) -> None:
        self._make = make

    def steps(self) -> Steps[T]:
        self._outcome = Outcome(str)
        return self._make(self._outcome)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def wrapper(*arguments: P.args, **options: P.kwargs) -> R:
            with UserScope(self._make):
                return function(*arguments, **options)

        return wrapper

    if not TYPE_CHECKING:
        __exit__ = _c_method("{0._outcome:{1}}{0._finish}")


def on_death(owner: object, function: Callable[[], object]) -> None:
    """`weakref.finalize` with no Python in it, for a `function` that is C and needs no context."""
    for watch in [watch for watch in list(_watches) if watch() is None]:
        _watches.discard(watch)
    # `next` takes the dead reference as its default.
    _watches.add(ref(owner, partial(next, map(call, [function]))))
