"""Finds every file that a compile could read, since NVRTC does not say which it did.

Conditions are ignored and each folder is tried, so this errs towards too many. The places where a header is
absent count as well: a file that appears there could shadow the one that was used.
"""

import codecs
import os
import re
from typing import NamedTuple

from ._request import Request, source_text
from ._scan import without_comments
from ._stamps import Stamp, take

# This matches `__has_include(<name>)` too.
_INCLUDE = re.compile(r'include(?:_next)?[ \t(]*([<"])([^>"\n]{1,1024})[>"]')
_UNPREDICTABLE = re.compile(
    r"#[ \t]*include(?:_next)?[ \t]+\w|__has_include(?:_next)?\s*\(\s*\w|__(?:DATE|TIME|TIMESTAMP)__"
)
# Options are joined by newlines, because a value may be in the next one.
_FOLDER_OPTION = re.compile(r'^\s*(?:--include-path|-I)[=\s]*"?(.*?)"?[ \t]*$', re.MULTILINE)
_FILE_OPTION = re.compile(r'^\s*(?:--pre-?include|-include)[=\s]*"?(.*?)"?[ \t]*$', re.MULTILINE)
_DEFAULT_DEVICE = re.compile("-default-(?:device|execution)")
_SIDE_EFFECT_OPTION = re.compile(r"^\s*-[\w-]*(?:pch|time\b(?!-opt))", re.MULTILINE)
# NVRTC has no C library, yet cuda.h, which declares CUtensorMap, includes these two.
_C_HEADERS = {
    "stdlib.h": "\n",
    "stdint.h": "".join(
        f"typedef signed {name} int{bits}_t; typedef unsigned {name} uint{bits}_t;\n"
        for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long long", 64))
    ),
}


class Sources(NamedTuple):
    """What a compile reads."""

    request: Request
    """The request, with what NVRTC needs in order to read those files."""
    texts: list[str]
    """The user's own files, without comments."""
    stamps: list[Stamp] | None
    """`None` if the result cannot be cached."""


def gather(request: Request) -> Sources:
    """Follows includes from the source, the headers in memory and the options."""
    options = "\n".join([*request.options, *request.appended_options.split()])
    folders = [*request.include_dirs, *_FOLDER_OPTION.findall(options), *request.cuda_dirs]
    cuda_prefixes = tuple(os.path.join(folder, "") for folder in request.cuda_dirs)
    preamble = "".join(f'#include "{name}"\n' for name in _FILE_OPTION.findall(options))
    given = [(request.name, preamble + request.source), *request.headers.items()]
    pending = [(os.path.dirname(name), without_comments(text)) for name, text in given]
    texts = [text for _, text in pending]
    stamps: dict[str, Stamp] = {}
    scanned = set()
    meanings: dict[str, set[str]] = {}
    marked: dict[str, bytes] = {}
    while pending:
        home, text = pending.pop()
        for bracket, name in dict.fromkeys(_INCLUDE.findall(text)):
            meanings.setdefault(name, set())
            for folder in [home, "", *folders] if bracket == '"' else folders:
                path = os.path.join(folder, name)
                contents = b""
                if path not in stamps:
                    stamps[path], contents = take(path)
                if stamps[path].digest:
                    meanings[name].add(path)
                if contents.startswith(codecs.BOM_UTF8):
                    marked[os.path.realpath(path)] = contents
                # `..` gives one file endless names.
                if contents and (identity := _identity(path)) not in scanned:
                    scanned.add(identity)
                    included = contents.decode("utf-8-sig", "replace")
                    if not path.startswith(cuda_prefixes):
                        texts.append(included := without_comments(included))
                    pending.append((os.path.dirname(path), included))
    is_volatile = _SIDE_EFFECT_OPTION.search(options) or any(map(_UNPREDICTABLE.search, [options, *texts]))
    stand_ins = {name: text for name, text in _C_HEADERS.items() if meanings.get(name) == set()}
    stand_ins |= _without_marks(marked, meanings) if marked else {}
    request = request._replace(headers=stand_ins | request.headers)
    if not _DEFAULT_DEVICE.search(options) and any(
        "<cuda.h>" in text or '"cuda.h"' in text for text in texts
    ):
        # It declares the driver's functions, and NVRTC refuses to see a host function.
        request = request._replace(options=[*request.options, "-default-device"])
    return Sources(request, texts, None if is_volatile else list(stamps.values()))


def _without_marks(marked: dict[str, bytes], meanings: dict[str, set[str]]) -> dict[str, str]:
    """NVRTC rejects a file that starts with a byte order mark, so such a header goes in from memory.

    Those are looked up by the name as written, which must therefore mean one file only. Each name forwards
    to the full path, so that `#pragma once` still works.
    """
    headers = {}
    for name, paths in meanings.items():
        files = set(map(os.path.realpath, paths))
        if len(files) == 1 and (path := files.pop()) in marked:
            headers[name] = f'#include "{path}"\n'
    for path, contents in marked.items():
        text = source_text(contents.decode(errors="surrogateescape"), path)
        headers[path] = _with_neighbours_in_full(text, os.path.dirname(path))
    return headers


def _with_neighbours_in_full(text: str, folder: str) -> str:
    """A header in memory has no folder of its own to search."""

    def in_full(found: re.Match[str]) -> str:
        path = os.path.realpath(os.path.join(folder, found[2]))
        return found[0].replace(f'"{found[2]}"', f'"{path}"') if os.path.isfile(path) else found[0]

    return _INCLUDE.sub(in_full, text)


def _identity(path: str) -> tuple[int, int, str]:
    folder, name = os.path.split(path)
    status = os.stat(folder or ".")
    return status.st_dev, status.st_ino, name
