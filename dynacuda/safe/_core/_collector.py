"""People call `gc.collect()` to get memory back, so a full collection runs the releases that are due.

Python drops what a collector's callback raises. This one is a generator that C resumes inside its `try`, so
it catches an interrupt, and has the interpreter raise it again once the collection is over.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from _thread import get_ident
from collections.abc import Iterator
from functools import partial
from itertools import chain, starmap

from ..._signals import PASSED_ON, is_interrupt
from ._held_arrays import release_held_arrays
from ._process import process
from ._release import drain, is_fault, is_forbidden

_raise_later = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class _Resumer(chain[str]):
    step = property(next)


def _collections() -> Iterator[str]:
    interrupts: Iterator[object] = iter(())
    while True:
        try:
            while True:
                _ = [*interrupts]  # No call may come between this and the `yield`.
                yield ""
                _release_if_full()
        except GeneratorExit:
            raise
        except BaseException as error:
            if is_interrupt(error):
                interrupts = raising_later(error)
            elif not is_fault(error):
                sys.__excepthook__(type(error), error, error.__traceback__)


def _release_if_full() -> None:
    if process.is_started and gc.get_count()[1:] == (0, 0) and not is_forbidden():
        for queue in process.queues():
            release_held_arrays(queue)
        drain("never")


def raising_later(error: BaseException) -> Iterator[object]:
    """Once this has been unpacked, `error` is raised at the thread's next point for an interrupt."""
    vars(error)[PASSED_ON] = True
    # The interpreter takes only a class, so this one's instance is `error`.
    kind = type(type(error).__name__, (type(error),), {"__new__": lambda cls: error})
    return starmap(_raise_later, [(get_ident(), kind)])


def watch_collections() -> None:
    resumer = _Resumer(_collections())
    next(resumer)
    gc.callbacks.append(partial("{0.step}".format, resumer))
