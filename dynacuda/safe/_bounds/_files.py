"""Telling the user's source files from the headers of CUDA, of the host's compiler and of dynacuda."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ...sys._discovery._headers import FOR_DEVICE_CODE

# PTX may come from another machine, where only a folder's name can tell.
_INSTALLATION = (
    r"-packages/nvidia/[^/]+|^(?:/usr/local|/opt)/cuda|/cuda-[\d.]+|/CUDA/v[\d.]+|/targets/\w+-linux"
    r"|^/usr|/MSVC/[\d.]+"
)
_SUPPLIED = re.compile(
    rf"(?:{_INSTALLATION})/(?:bin/\.\./+)?include/|__nv_nvrtc|/dynacuda-\w{{8}}/standard/|__dc_definitions"
)


class File(NamedTuple):
    name: str
    is_users: bool


def file_at(path: str) -> File:
    path = path.replace("\\", "/")
    folders = [path[: found.end()] for found in re.finditer(r"/include(?:/cccl)?(?=/)", path)]
    signs = [f"{folder}/{headers.sign}" for folder in folders for headers in FOR_DEVICE_CODE]
    return File(path.rpartition("/")[2], not (_SUPPLIED.search(path) or any(map(os.path.isfile, signs))))
