"""Says which headers one release of one library is read from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from codegen import wheels
from codegen.libraries import LIBRARIES, Library

#: The CUDA release whose runtime headers stand behind cuDNN, NCCL and cuTENSOR.
BASE_RELEASE = "13.0"


@dataclass(frozen=True)
class Source:
    library: Library
    release: str
    folders: tuple[Path, ...]

    def find(self, header: str) -> Path | None:
        return next((folder / header for folder in self.folders if (folder / header).is_file()), None)

    def includes(self) -> str:
        return "".join(f"#include <{name}>\n" for name in self.library.headers.split() if self.find(name))

    def flags(self, *, per_thread: bool = False) -> list[str]:
        defines = self.library.defines.split() + ["CUDA_API_PER_THREAD_DEFAULT_STREAM"] * per_thread
        return [
            "-x",
            "c++",
            "-std=c++17",
            *(f"-D{d}" for d in defines),
            *(f"-I{f}" for f in self.folders),
        ]

    def files(self, *, borrowed: bool) -> set[Path]:
        """The library's own headers, with or without those that only give it types and constants."""
        patterns = self.library.also.split() + self.library.borrows.split() * borrowed
        names = {path.name for folder in self.folders for path in folder.glob("*.h")}
        matched = [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
        return {path for name in self.library.headers.split() + matched if (path := self.find(name))}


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
        raise wheels.GeneratorError(f"{release!r} is not a release such as 13.6.")
    found = []
    for library in (LIBRARIES[name] for name in names):
        if (folder / library.headers.split()[0]).is_file():
            # The folder may hold one product alone, so the newest wheels give whatever else it includes.
            _, *behind = list(requirements(library).values())[-1]
            found.append(Source(library, release, (folder.resolve(), *map(wheels.folder, behind))))
    if not found:
        raise wheels.GeneratorError(f"{folder} holds the headers of none of these libraries.")
    return found
