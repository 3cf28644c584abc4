"""`CUdevice`, whose calls do so little that making the handle would be half of their time.

So a function returns its last but one handle again, if the program has let go of it. Other outputs are
always new: a call may leave those unwritten, and they must then be zero.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ._classes import BLANK, Handle

# The handle is in a variable before it is counted, so no other thread or signal handler can take it as well.
_TAKE = """\
{local}_pair, {recent}[0] = {recent}
    {local}, {local}_pointer = {local}_pair
    if {weak}({local}) or {strong}({local}) > {own}:
        {local} = {blank}({cls})
        {local}_pointer = _byref({local})
        {local}_pair = {local}, {local}_pointer
    {recent}[1] = {local}_pair"""
# The pair, the pointer and the variable, and before Python 3.14 the argument. It is not measured, because
# a debugger would add one.
_OWN_REFERENCES = 4 if sys.version_info < (3, 14) else 3


class Ordinal(Handle):
    def __setattr__(self, name: str, value: Any) -> None:
        if name != "value":  # A handle with attributes is not as good as new, so it is kept from reuse.
            super().__setattr__("_mark", weakref.ref(self))
        super().__setattr__(name, value)


def source_of_output(local: str, cls: Any, name_for: Callable[[object], str]) -> str:
    """Sets `{local}` to a handle that the program does not hold, and `{local}_pointer` to its address."""
    return _TAKE.format(
        local=local,
        recent=name_for([(handle, ctypes.byref(handle)) for handle in (cls(), cls())]),
        weak=name_for(weakref.getweakrefcount),
        strong=name_for(sys.getrefcount),
        own=_OWN_REFERENCES,
        blank=name_for(BLANK),
        cls=name_for(cls),
    )
