"""Says which headers one release of one library is read from."""

import re
from collections.abc import Iterable
from pathlib import Path

from . import wheels
from .errors import GeneratorError
from .headers import Source
from .libraries import LIBRARIES, Library

#: The CUDA release whose runtime headers stand behind cuDNN, NCCL and cuTENSOR.
BASE_RELEASE = "13.0"


def requirements(library: Library) -> dict[str, list[str]]:
    """For each release of a library that has a wheel, the wheels that its headers need, its own first."""
    products = wheels.read_releases()
    wanted = dict.fromkeys([library.component, *library.needs.split(), "runtime", "crt", "profiler"])
    return {
        release: [found[component] for component in wanted if component in found]
        for release, own in products[library.product].items()
        if library.component in own
        for found in [own if library.product == "cuda" else products["cuda"][BASE_RELEASE] | own]
    }


def from_wheels(names: Iterable[str]) -> list[Source]:
    """Every release of these libraries that has a wheel. Fetches the headers that are not cached."""
    needed = {(name, r): pins for name in names for r, pins in requirements(LIBRARIES[name]).items()}
    wheels.fetch(pin for pins in needed.values() for pin in pins)
    return [
        Source(LIBRARIES[name], release, tuple(map(wheels.folder, pins)))
        for (name, release), pins in needed.items()
    ]


def from_folder(names: Iterable[str], release: str, folder: Path) -> list[Source]:
    """Those of these libraries whose main header is in an include folder."""
    if not re.fullmatch(r"[1-9][0-9]*\.(0|[1-9][0-9]*)", release):
        raise GeneratorError(f"{release!r} is not a release such as 13.6.")
    found = []
    for library in (LIBRARIES[name] for name in names):
        if (folder / library.headers.split()[0]).is_file():
            # The folder may hold one product alone, so the newest wheels give whatever else it includes.
            _, *behind = list(requirements(library).values())[-1]
            found.append(Source(library, release, (folder.resolve(), *map(wheels.folder, behind))))
    if not found:
        raise GeneratorError(f"{folder} holds the headers of none of these libraries.")
    return found
