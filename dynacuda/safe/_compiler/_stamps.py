"""Tells whether a file is still as a compile saw it."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

from ..._signals import unless_interrupt

# File times are coarse, so a file this young could change again and keep them.
_SETTLED_NS = 2_000_000_000


class Stamp(NamedTuple):
    """`digest` is `None` if no file was there, and empty if any file will do.

    While `status` holds, the file need not be read again.
    """

    path: str
    digest: str | None = None
    status: str | None = None


def status_of(path: str) -> str | None:
    """Text that changes when the file does; `None` if there is no regular file."""
    found = _stat(path)
    return None if found is None else _status(found)


def take(path: str) -> tuple[Stamp, bytes]:
    """A file's stamp and contents."""
    if found := _stat(path):
        try:
            with open(path, "rb") as file:
                contents = file.read()
        except unless_interrupt(OSError):
            return Stamp(path), b""
        is_settled = time.time_ns() - max(found.st_ctime_ns, found.st_mtime_ns) > _SETTLED_NS
        digest = hashlib.sha256(contents).hexdigest()
        return Stamp(path, digest, _status(found) if is_settled else None), contents
    return Stamp(path), b""


def digests_of(stamps: Iterable[Stamp]) -> dict[str, str]:
    """By path, for the files that were read."""
    return {stamp.path: stamp.digest for stamp in stamps if stamp.digest}


def digests_since(stamps: Iterable[Stamp], since_ns: int) -> dict[str, str]:
    """A file that was saved since then may have been read either way, so its digest equals no other."""
    return digests_of(s if is_untouched(s, since_ns) else Stamp(s.path, str(since_ns)) for s in stamps)


def is_current(stamp: Stamp) -> bool:
    """Whether the file has the same contents, or is still absent."""
    if not stamp.digest:
        return (_stat(stamp.path) is None) == (stamp.digest is None)
    if stamp.status is not None and stamp.status == status_of(stamp.path):
        return True
    return take(stamp.path)[0].digest == stamp.digest


def is_untouched(stamp: Stamp, since_ns: int) -> bool:
    """Whether the stamp is current, and the file was already so at a time before it was taken."""
    found = _stat(stamp.path)
    # A file from the future is on a disk with a clock of its own.
    return is_current(stamp) and not (found and since_ns < found.st_ctime_ns <= time.time_ns())


def _stat(path: str) -> os.stat_result | None:
    try:
        found = os.stat(path)
    except unless_interrupt(OSError, ValueError):
        return None
    return found if stat.S_ISREG(found.st_mode) else None


def _status(found: os.stat_result) -> str:
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
