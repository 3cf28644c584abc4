"""`CUdevice`, whose calls do so little that making the handle would be a third of their time.

So a function returns its last but one handle again, if the program has let go of it. Other outputs are
always new: a call may leave those unwritten, and they must then be zero.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from sys import getrefcount
from typing import Any

from ._classes import Handle, blank_of

# The handle leaves the list before it is counted, so no other thread or signal handler can take it as well.
_TAKE = """\
{local}, {recent}[0] = {recent}
    if {weak}({local}) or {strong}({local}) > {alone}:
        {local} = {blank}({cls})
    {recent}[1] = {local}"""


class Ordinal(Handle, ctypes.c_int * 1):  # type: ignore[misc]
    """ctypes passes an array by address with no `byref`, which saves another fifth of `cuCtxGetDevice`."""

    @property
    def value(self) -> int:
        return int(self[0])

    @value.setter
    def value(self, value: int) -> None:
        self[0] = value

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "value":  # A handle with attributes is not as good as new, so it is kept from reuse.
            super().__setattr__("_mark", weakref.ref(self))
        super().__setattr__(name, value)


def source_of_output(local: str, cls: type[Ordinal], name_for: Callable[[object], str]) -> str:
    """Sets the variable `local` to a handle that nothing else refers to."""
    return _TAKE.format(
        local=local,
        recent=name_for([cls(), cls()]),
        weak=name_for(weakref.getweakrefcount),
        strong=name_for(getrefcount),
        alone=_count_of_a_local(),
        blank=name_for(blank_of(cls)),
        cls=name_for(cls),
    )


def _count_of_a_local() -> int:
    """From Python 3.14, the argument is no longer a reference of its own."""
    local = object()
    return getrefcount(local)
