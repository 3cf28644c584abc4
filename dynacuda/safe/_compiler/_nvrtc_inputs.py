"""Learns which files NVRTC reads, and supplies what it lacks for reading them.

A standard header is supplied only once NVRTC has failed to find it, so a source that needs none sees none.
"""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from ._backend import Reads
from ._byte_order_marks import MARK, replacements
from ._hints import MISSING_HEADER
from ._includes import INCLUDE, given_texts
from ._request import Request, read_source
from ._scan import without_comments
from ._standard_headers import BARE_HEADERS, HEADERS

_DRIVER_HEADER = re.compile(r'[<"]cuda\.h[>"]')


class Inputs(NamedTuple):
    reads: Reads
    headers: dict[str, str]
    """To give NVRTC besides the user's."""
    includes_driver_header: bool


def find_inputs(
    request: Request,
    own_dirs: list[str],
    cuda_dirs: list[str],
    preprocess: Callable[[dict[str, str]], tuple[list[str] | None, str]],
) -> Inputs:
    """`preprocess` takes more headers, and gives the names that NVRTC opened, if it tells, and its log."""
    folders = [*own_dirs, *cuda_dirs]
    cuda_prefixes = tuple(os.path.join(folder, "") for folder in cuda_dirs)
    texts = given_texts(request)

    def standard(names: set[str]) -> dict[str, str]:
        """Those of `names` that the user has no file for."""
        homes = {*own_dirs, *(home for home, _ in texts)}
        return {
            name: HEADERS[name]
            for name in sorted(names & HEADERS.keys())
            if not any(os.path.isfile(os.path.join(folder, name)) for folder in homes)
        }

    # A distribution keeps CUDA's headers beside the host's C library, which NVRTC cannot read.
    is_mixed = any(os.path.isfile(os.path.join(folder, "stdio.h")) for folder in cuda_dirs)
    headers = standard(set(HEADERS if is_mixed else BARE_HEADERS))
    files: dict[str, None] = {}
    own: dict[str, str] = {}
    while True:
        opened, log = preprocess(headers)
        in_memory = {request.name, *request.headers, *headers}
        for path in opened or ():
            if path not in files and path not in in_memory and os.path.isfile(path):
                files[path] = None
                if not path.startswith(cuda_prefixes):
                    own[path] = read_source(path)
                    texts.append((os.path.dirname(path), without_comments(own[path].removeprefix(MARK))))
        added = replacements(own, texts, folders)
        if missing := HEADERS.keys() & MISSING_HEADER.findall(log):
            # NVRTC stops at the first, so take the others that are in sight too.
            seen = {name for _, text in texts for _, name in INCLUDE.findall(text)}
            added |= standard(seen | {"utility"}) | {name: HEADERS[name] for name in missing}
        if added.items() <= headers.items():
            break
        headers |= added
    is_complete = opened is not None and not MISSING_HEADER.search(log)
    reads = Reads(list(files), files.keys() - own.keys(), folders, is_complete)
    return Inputs(reads, headers, any(_DRIVER_HEADER.search(text) for _, text in texts))
