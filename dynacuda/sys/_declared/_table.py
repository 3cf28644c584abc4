"""Reads a library's generated table. `codegen/table.py` writes it and describes its format."""

from __future__ import annotations

import os

from .._version import Version


class Table:
    """Every declaration of one library, in every release.

    The text is searched where it lies: splitting it into a dict would cost each process milliseconds.
    """

    def __init__(self, library: str) -> None:
        path = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_generated", f"{library}.tsv")
        with open(path, encoding="utf-8") as file:
            self._text = file.read()
        _, releases, derived = self._text[: self._text.index("\n\n")].split("\n")
        self.versions = tuple(map(Version.parse, releases.split()[1:]))
        self.derived = tuple(map(Version.parse, derived.split()[1:]))

    def find(self, kind: str, name: str, version: Version) -> list[str] | None:
        """The columns that define `name` in a release, or None."""
        prefix = f"\n{kind} {name}\t"
        start = self._text.find(prefix)
        while start >= 0 and self._text.startswith(prefix, start):
            end = self._text.index("\n", start + 1)
            releases, *columns = self._text[start + len(prefix) : end].split("\t")
            if _covers(releases, version):
                return columns
            start = end
        return None

    def all(self, kind: str, version: Version) -> dict[str, list[str]]:
        """The columns of every name of one kind in a release."""
        rows = [line.split("\t") for line in self._text.split("\n") if line.startswith(f"{kind} ")]
        held = {releases: _covers(releases, version) for releases in {row[1] for row in rows}}
        return {row[0][len(kind) + 1 :]: row[2:] for row in rows if held[row[1]]}


def _covers(releases: str, version: Version) -> bool:
    for span in releases.split(","):
        first, _, last = span.partition("-")
        if Version.parse(first) <= version and (not last or version <= Version.parse(last)):
            return True
    return False
