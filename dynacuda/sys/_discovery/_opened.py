"""What dynacuda has opened in this process."""

from __future__ import annotations

import os

from ..._signals import WithLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._library_file import LibraryFile

# Held while a library is chosen and opened, and never while one is called.
lock = WithLock()
# The default libraries in use, by name.
defaults: dict[str, LibraryFile] = {}
# Real paths of the files that only `load` opened. Discovery does not count them as already in the process.
private: set[str] = set()


def _forget_lock() -> None:
    global lock
    lock = WithLock()  # The thread that held it does not exist in the child.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)
