"""Reads a library's table. `codegen/table.py` writes it, and docs/own-library.md describes its format."""

from __future__ import annotations

import os

from ..._errors import ConfigError
from ..._signals import unless_interrupt
from .._version import Version

FORMAT = 1
_KINDS = ("constant", "function", "type", "windows-type")
_spans: dict[str, list[tuple[Version, Version | None]]] = {}
"""The first and the last release of each span, by a row's column of releases."""


class Table:
    """Every declaration of one library, in every release.

    The text is searched where it lies: splitting it into a dict would cost each process milliseconds.
    """

    def __init__(self, text: str, *, is_sorted: bool = False) -> None:
        self._text = text
        self._is_sorted = is_sorted
        lines = text[: text.index("\n\n")].split("\n")
        self.head = {words[0]: words[1:] for words in map(str.split, lines) if words and words[0][0] != "#"}
        self.versions = tuple(map(Version.parse, self.head["releases"]))
        self.derived = tuple(map(Version.parse, self.head["derived"]))

    def find(self, kind: str, name: str, version: Version) -> list[str] | None:
        """The columns that define `name` in a release, or None."""
        for releases, *columns in self.rows(kind, name):
            if _covers(releases, version):
                return columns
        return None

    def rows(self, kind: str, name: str) -> list[list[str]]:
        """Each definition of `name`: the releases that have it, and then its columns."""
        prefix, found = f"\n{kind} {name}\t", []
        start = self._bisect(prefix) if self._is_sorted else self._text.find(prefix)
        while start >= 0 and self._text.startswith(prefix, start):
            end = self._text.index("\n", start + 1)
            found.append(self._text[start + len(prefix) : end].split("\t"))
            start = end
        return found

    def _bisect(self, prefix: str) -> int:
        """Where the first row starts that does not sort before `prefix`. A row starts at its line break."""
        text = self._text
        low, high = text.index("\n\n") + 1, len(text) - 1
        while low < high:
            start = text.rindex("\n", low, (low + high) // 2 + 1)
            if text[start : start + len(prefix)] < prefix:
                low = text.index("\n", start + 1)
            else:
                high = start
        return low

    def enumerators(self, type: str, version: Version) -> dict[str, list[str]]:
        """The columns of each constant of one enum in a release."""
        text, found = self._text, {}
        at = text.find(f"\t{type}")
        while at >= 0:
            end = text.index("\n", at)
            label, releases, *columns = text[text.rindex("\n", 0, at) + 1 : end].split("\t")
            if label.startswith("constant ") and columns[1:2] == [type] and _covers(releases, version):
                found[label.removeprefix("constant ")] = columns
            at = text.find(f"\t{type}", end)
        return found

    def all(self, kind: str, version: Version) -> dict[str, list[str]]:
        """The columns of every name of one kind in a release."""
        rows = [line.split("\t") for line in self._text.split("\n") if line.startswith(f"{kind} ")]
        held = {releases: _covers(releases, version) for releases in {row[1] for row in rows}}
        return {row[0][len(kind) + 1 :]: row[2:] for row in rows if held[row[1]]}


def built_in(library: str) -> Table:
    folder = os.path.dirname(os.path.dirname(__file__))
    return Table(_read(os.path.join(folder, "_generated", f"{library}.tsv")), is_sorted=True)


def stored(path: str) -> Table:
    """A table that `dynacuda bindgen` wrote, and that editors and version control have handled since."""
    try:
        text = _read(path).removeprefix("\ufeff").rstrip() + "\n"
    except unless_interrupt(OSError) as error:
        raise ConfigError(
            f"The table {path} cannot be read: {error.strerror}. "
            "A wheel or a frozen program must carry it as data."
        ) from None
    except unless_interrupt(UnicodeDecodeError):
        raise ConfigError(f"{path} is not a table from `dynacuda bindgen`: it is not UTF-8 text.") from None
    head, _, body = text.partition("\n\n")
    number = f"\n{head}".partition("\nformat ")[2].partition("\n")[0].strip()
    if not number:
        raise ConfigError(f"{path} is not a table from `dynacuda bindgen`: it has no `format` line.")
    if number != str(FORMAT):
        raise ConfigError(f"{path} has format {number:.20}, and this dynacuda reads {FORMAT}. Upgrade it.")
    damaged = f"{path} is damaged: {{}}. Run `dynacuda bindgen` again."
    *lines, last = body.split("\n")[:-1] or [""]
    if last != "end":
        raise ConfigError(damaged.replace("{}", "it is cut short"))
    for line in lines:
        if line.partition(" ")[0] not in _KINDS or line.count("\t") < 2:
            raise ConfigError(damaged.replace("{}", f"{line!r:.80} is not a declaration"))
    try:
        table = Table(text)
    except unless_interrupt(KeyError, ValueError):
        table = None
    if not (table and table.versions and table.head.get("name") and table.head.get("files")):
        raise ConfigError(damaged.replace("{}", "it lacks its name, files or releases"))
    return table


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read()
    except unless_interrupt(OSError) as error:
        from zipimport import ZipImportError, zipimporter

        try:
            data = zipimporter(os.path.dirname(path)).get_data(path)
        except unless_interrupt(ZipImportError, OSError):
            raise error from None
    return (data.replace(b"\r\n", b"\n") if b"\r" in data else data).decode()


def _covers(releases: str, version: Version) -> bool:
    if releases not in _spans:
        ends = [span.partition("-")[::2] for span in releases.split(",")]
        _spans[releases] = [(Version.parse(a), Version.parse(b) if b else None) for a, b in ends]
    return any(first <= version <= (last or version) for first, last in _spans[releases])
