"""A user's library whose functions are spread over several files, as NPP's are."""

from __future__ import annotations

import ctypes
import os

from ..._errors import LibraryNotFoundError
from ..._signals import unless_interrupt
from . import _installation, _os
from ._library_file import LibraryFile

_open: dict[str, ctypes.CDLL] = {}


def address_in_siblings(file: LibraryFile, symbol: str) -> int:
    """Opens the files beside the main one in turn, until one has the symbol. 0 if none has."""
    assert file.facts.definition
    for stem in file.facts.definition.siblings:
        stems = [stem, f"lib{stem}"] if _os.SYSTEM == "windows" else [stem]
        for path in _installation.files_of(file.facts, os.path.dirname(file.path), stems):
            # A folder may hold several majors.
            number = _installation.number_in(os.path.basename(path), stems)
            if number and file.number is not None and number[0] != file.number:
                continue
            if path not in _open:
                _open[path] = _opened(path)
            if address := _os.address(_open[path], symbol):
                return address
            break
    return 0


def _opened(path: str) -> ctypes.CDLL:
    try:
        return _os.open_file(path)
    except unless_interrupt(OSError) as error:
        raise LibraryNotFoundError(f"Cannot load {path}: {error}.") from None
