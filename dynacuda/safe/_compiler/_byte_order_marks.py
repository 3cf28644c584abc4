"""NVRTC rejects a file that starts with a byte order mark, so such a header goes in from memory.

So does one whose lines end in a lone CR, which NVRTC reads as a single line.

Headers in memory are looked up by the name as written, which must therefore mean one file only. Each name
forwards to the full path, so that `#pragma once` still works.
"""

import os
import re

from ._includes import INCLUDE, names_of, places_of
from ._request import source_text

MARK = "\ufeff"
_MISREAD = re.compile(rf"\A{MARK}|\r(?!\n)")


def replacements(files: dict[str, str], texts: list[tuple[str, str]], folders: list[str]) -> dict[str, str]:
    """Headers in memory for those of `files` that are marked. `texts` is each includer's folder and code."""
    marked = {os.path.realpath(path): text for path, text in files.items() if _MISREAD.search(text)}
    if not marked:
        return {}
    meanings: dict[str, set[str]] = {}
    for home, text in texts:
        for quoted, bracketed in INCLUDE.findall(text):
            places = places_of(quoted or bracketed, home if quoted else None, folders)
            if path := next(filter(os.path.isfile, places), None):
                meanings.setdefault(quoted or bracketed, set()).add(os.path.realpath(path))
    # What is left was named by a macro.
    unnamed = marked.keys() - set().union(*meanings.values())
    for path in files:
        if (real := os.path.realpath(path)) in unnamed:
            for name in (path, *names_of(path, {*folders, *(home for home, _ in texts)})):
                meanings.setdefault(name, set()).add(real)
    headers = {}
    for name, paths in meanings.items():
        if len(paths) == 1 and (path := paths.pop()) in marked:
            headers[name] = f'#include "{path}"\n'
    for path, text in marked.items():
        headers[path] = _with_neighbours_in_full(source_text(text, path), os.path.dirname(path))
    return headers


def _with_neighbours_in_full(text: str, folder: str) -> str:
    """A header in memory has no folder of its own to search."""

    def in_full(found: re.Match[str]) -> str:
        if found[1] and os.path.isfile(path := os.path.realpath(os.path.join(folder, found[1]))):
            return found[0].replace(f'"{found[1]}"', f'"{path}"')
        return found[0]

    return INCLUDE.sub(in_full, text)
