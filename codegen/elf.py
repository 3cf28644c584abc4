"""Finds a library's file in a folder and lists the functions that it exports, with binutils' `nm`."""

import subprocess
from pathlib import Path

from .libraries import Library


def find(folder: Path, library: Library) -> Path | None:
    stems = library.stems.split() or [library.name]
    return next((path for stem in stems for path in sorted(folder.rglob(f"lib{stem}.so.*"))), None)


def exports(file: Path) -> set[str]:
    command = ["nm", "--dynamic", "--defined-only", "--without-symbol-versions", str(file)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return {name for _, kind, name in map(str.split, lines) if kind in "TWi"}
