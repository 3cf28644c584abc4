"""The headers of one release of one library."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .libraries import Library


@dataclass(frozen=True)
class Source:
    library: Library
    release: str
    folders: tuple[Path, ...]
    language: str = "c++"
    #: Where this machine's compiler has its C headers. With none, stand-ins serve.
    system_folders: tuple[str, ...] = ()

    def find(self, header: str) -> Path | None:
        return next((folder / header for folder in self.folders if (folder / header).is_file()), None)

    def includes(self) -> str:
        return "".join(f"#include <{name}>\n" for name in self.library.headers.split() if self.find(name))

    def flags(self, *, per_thread: bool = False) -> list[str]:
        defines = self.library.defines.split() + ["CUDA_API_PER_THREAD_DEFAULT_STREAM"] * per_thread
        return [
            "-x",
            self.language,
            "-std=c++17" if self.language == "c++" else "-std=gnu2x",
            *(f"-D{d}" for d in defines),
            *(f"-I{f}" for f in self.folders),
            *(f"-isystem{f}" for f in self.system_folders),
        ]

    def files(self, *, borrowed: bool) -> set[Path]:
        """The library's own headers, with or without those that only give it types and constants."""
        patterns = self.library.also.split() + self.library.borrows.split() * borrowed
        names = {path.name for folder in self.folders for path in folder.glob("*.h")}
        matched = [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
        return {path for name in self.library.headers.split() + matched if (path := self.find(name))}
