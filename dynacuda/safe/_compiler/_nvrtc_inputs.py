"""Learns which files NVRTC reads, and supplies what it lacks for reading them.

A standard header is supplied only once NVRTC has failed to find it, so a source that needs none sees none.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ._backend import Reads
from ._byte_order_marks import MARK, replacements
from ._hints import MISSING_HEADER
from ._includes import INCLUDE, given_texts, names_of
from ._request import Request, read_source
from ._scan import without_comments
from ._standard_headers import BARE_HEADERS, HEADERS

_DRIVER_HEADER = re.compile(r'[<"]cuda\.h[>"]')


class Inputs(NamedTuple):
    reads: Reads
    headers: dict[str, str]
    """To give NVRTC in memory, besides the user's."""
    includes_driver_header: bool


def find_inputs(
    request: Request,
    own_dirs: list[str],
    standard_dir: str,
    cuda_dirs: list[str],
    preprocess: Callable[[dict[str, str]], tuple[list[str] | None, str]],
) -> Inputs:
    """`preprocess` takes more headers, and gives the names that NVRTC opened, if it tells, and its log."""
    folders = [*own_dirs, *cuda_dirs]
    cuda_prefixes = tuple(os.path.join(folder, "") for folder in cuda_dirs)
    texts = given_texts(request)
    # A distribution keeps CUDA's headers beside the host's C library, which NVRTC cannot read.
    is_mixed = any(os.path.isfile(os.path.join(folder, "stdio.h")) for folder in cuda_dirs)
    standard = set(HEADERS if is_mixed else BARE_HEADERS)
    headers: dict[str, str] = {}
    files: dict[str, None] = {}
    own: dict[str, str] = {}
    while True:
        write_headers(standard_dir, {name: HEADERS[name] for name in standard})
        opened, log = preprocess(headers)
        in_memory = {request.name, *request.headers, *headers}
        supplied = [name for path in opened or () for name in names_of(path, [standard_dir])]
        for path in opened or ():
            if (
                path in files
                or path in in_memory
                or path.startswith(standard_dir)
                or not os.path.isfile(path)
            ):
                continue
            files[path] = None
            if not path.startswith(cuda_prefixes):
                own[path] = read_source(path)
                texts.append((os.path.dirname(path), without_comments(own[path].removeprefix(MARK))))
        unmarked = replacements(own, texts, folders)
        if missing := HEADERS.keys() & MISSING_HEADER.findall(log):
            # NVRTC stops at the first, so take the others that are in sight too.
            missing |= HEADERS.keys() & {name for _, text in texts for _, name in INCLUDE.findall(text)}
        if missing <= standard and unmarked.items() <= headers.items():
            break
        standard |= missing
        headers |= unmarked
    is_complete = opened is not None and not MISSING_HEADER.search(log)
    reads = Reads(list(files), files.keys() - own.keys(), folders, is_complete, supplied)
    return Inputs(reads, headers, any(_DRIVER_HEADER.search(text) for _, text in texts))


def write_headers(folder: str, texts: dict[str, str]) -> None:
    """As files, since a header in memory would also hide one of its name that lies beside the includer."""
    for name, text in texts.items():
        Path(folder, name).write_text(text)
