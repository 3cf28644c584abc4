"""From the files that a compile reads, the user's own code and all that could make the result stale.

The places where a header is absent count as well: a file that appears there could shadow another.
"""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ._backend import Reads
from ._options import values_of
from ._request import Request
from ._scan import without_comments
from ._stamps import Stamp, take

# This matches `__has_include(<name>)` too, and the macros that libraries wrap it in.
INCLUDE = re.compile(r'(?:include(?:_next)?|INCLUDE)[ \t(]*(?:"([^"\n]{1,4096})"|<([^>\n]{1,4096})>)')
_BY_MACRO = re.compile(r"(?:#|%:)[ \t]*include(?:_next)?[ \t]+\w")
_TEST = re.compile(rb'(?:has_include|HAS_INCLUDE)\w*[ \t(]*[<"]([^>"\n]{1,256})[>"]')
_TEST_BY_MACRO = re.compile(r"^[ \t]*#[ \t]*(?:el)?if\b.*__has_include(?:_next)?\s*\(\s*\w", re.MULTILINE)
_CLOCK = re.compile(r"__(?:DATE|TIME|TIMESTAMP)__")


class Sources(NamedTuple):
    """What a compile reads."""

    texts: list[str]
    """The user's own files, without comments."""
    stamps: list[Stamp] | None
    """`None` if the result cannot be cached."""
    files: list[Stamp]
    """Those that were opened."""


def gather(request: Request, reads: Reads) -> Sources:
    stamps: dict[str, Stamp] = {}
    own = given_texts(request)
    names = set(reads.supplied)
    for path in reads.files:
        stamps[path], contents = take(path)
        names.update(names_of(path, reads.folders))
        if path not in reads.of_libraries:
            own.append((os.path.dirname(path), without_comments(contents.decode("utf-8-sig", "replace"))))
        elif b"has_include" in contents or b"HAS_INCLUDE" in contents:
            names.update(map(os.fsdecode, _TEST.findall(contents)))
    places = {os.path.join(folder, name) for name in names for folder in reads.folders}
    for home, text in own:
        for quoted, bracketed in INCLUDE.findall(text):
            places.update(places_of(quoted or bracketed, home if quoted else None, reads.folders))
    for home in {home for home, text in own if _BY_MACRO.search(text)}:
        places.update(os.path.join(folder, name) for name in names for folder in (home, ""))
    for path in sorted(places - stamps.keys()):
        stamp = take(path)[0]
        # The contents of a file that was not read do not matter, only that it is there.
        stamps[path] = stamp if stamp.digest is None else Stamp(path, "")
    texts = [text for _, text in own]
    is_volatile = any(map(_CLOCK.search, [*request.options, *texts])) or any(
        map(_TEST_BY_MACRO.search, texts)
    )
    kept = list(stamps.values()) if reads.is_complete and not is_volatile else None
    return Sources(texts, kept, [stamps[path] for path in reads.files])


def given_texts(request: Request) -> list[tuple[str, str]]:
    """The folder and the text, without comments, of the source and of each header in memory."""
    first = "".join(f'#include "{name}"\n' for name in values_of("-include", request.options))
    given = [(request.name, first + request.source), *request.headers.items()]
    return [(os.path.dirname(name), without_comments(text)) for name, text in given]


def places_of(name: str, home: str | None, folders: list[str]) -> list[str]:
    """Where an include is looked for, in order. `home` is the includer's folder, if quotes were used."""
    return [os.path.join(folder, name) for folder in (folders if home is None else [home, "", *folders])]


def names_of(path: str, folders: Iterable[str]) -> Iterator[str]:
    """The names by which a search of `folders` could have found a file."""
    for folder in folders:
        if path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("/", os.sep):
            yield path[len(folder) :].lstrip("/" + os.sep)
