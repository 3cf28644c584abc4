"""The disk cache of compiled code. Whatever goes wrong here, compiling still works."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Sequence

from ... import __version__
from ..._signals import unless_interrupt
from ...sys._settings._config import config
from . import _saved
from ._binary import Binary
from ._stamps import Stamp, digests_of, is_current

# Raise this whenever the same request would give another entry.
_FORMAT = 5
_SUFFIX = ".dynacuda"
_DIGEST_SIZE = 32
# Each shard keeps its own share of the limits, so that a store lists only one small folder.
_SHARDS = "0123456789abcdef"
MAX_BYTES = 1 << 30
MAX_ENTRIES = 8192


def directory() -> str:
    """The configured folder, or else dynacuda's within the user's cache folder. Else `OSError`."""
    if (configured := config().cache_dir) is not None:
        return os.fspath(configured)
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    for folder in (os.environ.get(variable, ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(folder):  # With no home, "~" stays as it is and would be made in the working folder.
            return os.path.join(folder, "dynacuda")
    raise FileNotFoundError("This user has no home folder, so no kernel is cached. Set DYNACUDA_CACHE_DIR.")


def key_of(*request: object) -> str:
    """A name for a request made of plain data."""
    return hashlib.sha256(json.dumps([_FORMAT, __version__, *request]).encode()).hexdigest()


def load(key: str) -> Binary | None:
    entry = _read(key)
    return None if entry is None else _saved.load(entry[0])._replace(headers=digests_of(entry[1]))


def store(key: str, binary: Binary, stamps: Sequence[Stamp] = ()) -> None:
    write(key, _saved.dump(binary), stamps)


def read(key: str) -> bytes | None:
    """The entry, if it is intact and every file that it came from is unchanged."""
    entry = _read(key)
    return None if entry is None else entry[0]


def _read(key: str) -> tuple[bytes, list[Stamp]] | None:
    try:
        with open(path := _path(key), "rb") as file:
            checksum, body = file.read(_DIGEST_SIZE), file.read()
    except unless_interrupt(OSError):
        return None
    if checksum != _checksum(key, body):
        return None
    listed, _, saved = body.partition(b"\n")
    stamps = [Stamp(*stamp) for stamp in json.loads(listed)]
    if not all(map(is_current, stamps)):
        return None
    try:
        os.utime(path)  # The least recently used entries are the first to go.
    except unless_interrupt(OSError):
        pass
    return saved, stamps


def write(key: str, saved: bytes, stamps: Sequence[Stamp] = ()) -> None:
    """Keeps `saved`, which came from the files that `stamps` describe, if there is room."""
    body = json.dumps(stamps).encode() + b"\n" + saved
    room = MAX_BYTES // len(_SHARDS) - len(body) - _DIGEST_SIZE
    if room < 0:
        return
    draft = ""
    try:
        shard = os.path.dirname(path := _path(key))
        draft = os.path.join(shard, f"{key}-{os.urandom(8).hex()}{_SUFFIX}")
        os.makedirs(os.path.dirname(shard), mode=0o700, exist_ok=True)
        os.makedirs(shard, mode=0o700, exist_ok=True)
        _trim(key[0], room, MAX_ENTRIES // len(_SHARDS) - 1)
        with open(draft, "xb") as file:
            file.write(_checksum(key, body) + body)
        os.replace(draft, path)
    except unless_interrupt(OSError):
        pass
    finally:
        _remove(draft)


def entries(shards: str = _SHARDS) -> Iterator[tuple[str, os.stat_result]]:
    """The cache's own files, drafts that a killed process left included. The folder may hold others."""
    for shard in shards:
        folder = os.path.join(directory(), shard)
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            if name.endswith(_SUFFIX):
                path = os.path.join(folder, name)
                try:
                    yield path, os.stat(path)
                except unless_interrupt(FileNotFoundError):
                    continue


def _trim(shard: str, room: int, count: int) -> None:
    for path, status in sorted(entries(shard), key=lambda entry: -entry[1].st_mtime_ns):
        room -= status.st_size
        count -= 1
        if room < 0 or count < 0:
            _remove(path)


def _remove(path: str) -> None:
    try:
        os.remove(path)
    except unless_interrupt(OSError):
        pass


def _path(key: str) -> str:
    return os.path.join(directory(), key[0], key + _SUFFIX)


def _checksum(key: str, body: bytes) -> bytes:
    """Covers the key too, so that an entry under another's name is refused."""
    return hashlib.sha256(key.encode() + body).digest()
