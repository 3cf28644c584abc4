"""Finds every file that a compile could read, since NVRTC does not say which it did.

Conditions are ignored and each folder is tried, so this errs towards too many. The places where a header is
absent count as well: a file that appears there could shadow the one that was used.
"""

import codecs
import os
import re
from typing import NamedTuple

from dynacuda.safe._compiler._request import Request, source_text
from dynacuda.safe._compiler._scan import without_comments
from dynacuda.safe._compiler._stamps import Stamp, take

# This matches `__has_include(<name>)` too.
_INCLUDE = re.compile(r'include(?:_next)?[ \t(]*([<"])([^>"\n]{1,1024})[>"]')
_UNPREDICTABLE = re.compile(
    r"#[ \t]*include(?:_next)?[ \t]+\w|__has_include(?:_next)?\s*\(\s*\w|__(?:DATE|TIME|TIMESTAMP)__"
)
# Options are joined by newlines, because a value may be in the next one.
_FOLDER_OPTION = re.compile(r'^\s*(?:--include-path|-I)[=\s]*"?(.*?)"?[ \t]*$', re.MULTILINE)
_FILE_OPTION = re.compile(r'^\s*(?:--pre-?include|-include)[=\s]*"?(.*?)"?[ \t]*$', re.MULTILINE)
_SIDE_EFFECT_OPTION = re.compile(r"^\s*-[\w-]*(?:pch|time\b(?!-opt))", re.MULTILINE)


class Sources(NamedTuple):
    """`texts` are the user's own files, without comments. `stamps` is `None` if the result cannot be cached."""

    texts: list[str]
    stamps: list[Stamp] | None
    stand_ins: dict[str, str]
    """Headers to give from memory in place of files that NVRTC cannot read."""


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
            for folder in [home, "", *folders] if bracket == '"' else folders:
                path = os.path.join(folder, name)
                contents = b""
                if path not in stamps:
                    stamps[path], contents = take(path)
                if stamps[path].digest:
                    meanings.setdefault(name, set()).add(path)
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
    stand_ins = _stand_ins(marked, meanings) if marked else {}
    return Sources(texts, None if is_volatile else list(stamps.values()), stand_ins)


def _stand_ins(marked: dict[str, bytes], meanings: dict[str, set[str]]) -> dict[str, str]:
    """NVRTC rejects a file that starts with a byte order mark, so such a header goes in from memory.

    Those are looked up by the name as written, which must therefore mean one file only. Each name forwards
    to the full path, so that `#pragma once` still works.
    """
    headers = {}
    for name, paths in meanings.items():
        path, *others = set(map(os.path.realpath, paths))
        if path in marked and not others:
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
