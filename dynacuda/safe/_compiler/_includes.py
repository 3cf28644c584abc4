"""Finds every file that a compile could read, since NVRTC does not say which it did.

Conditions are ignored and each folder is tried, so this errs towards too many. The places where a header is
absent count as well: a file that appears there could shadow the one that was used.
"""

import os
import re
from typing import NamedTuple

from dynacuda.safe._compiler._request import Request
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
    while pending:
        home, text = pending.pop()
        for bracket, name in dict.fromkeys(_INCLUDE.findall(text)):
            for folder in [home, "", *folders] if bracket == '"' else folders:
                path = os.path.join(folder, name)
                if path in stamps:
                    continue
                stamps[path], contents = take(path)
                # `..` gives one file endless names.
                if contents and (identity := _identity(path)) not in scanned:
                    scanned.add(identity)
                    included = contents.decode("utf-8-sig", "replace")
                    if not path.startswith(cuda_prefixes):
                        texts.append(included := without_comments(included))
                    pending.append((os.path.dirname(path), included))
    if _SIDE_EFFECT_OPTION.search(options) or any(map(_UNPREDICTABLE.search, [options, *texts])):
        return Sources(texts, None)
    return Sources(texts, list(stamps.values()))


def _identity(path: str) -> tuple[int, int, str]:
    folder, name = os.path.split(path)
    status = os.stat(folder or ".")
    return status.st_dev, status.st_ino, name
