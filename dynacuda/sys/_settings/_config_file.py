"""Finding and reading `dynacuda.toml`, or `[tool.dynacuda]` in `pyproject.toml`."""

from __future__ import annotations

import os

from ..._errors import ConfigError
from ..._signals import unless_interrupt

_LIMIT = 1_000_000
_DEEPEST_KEY = 100


def find() -> tuple[str, dict[str, object]] | None:
    """The nearest file at or above the working directory that has settings, and those settings."""
    try:
        folder = os.getcwd()
    except unless_interrupt(OSError):  # It was deleted.
        return None
    while True:
        for name in ("dynacuda.toml", "pyproject.toml"):
            path = os.path.join(folder, name)
            if os.path.isfile(path) and os.access(path, os.R_OK):
                table = read(path, skim=name == "pyproject.toml")
                if table is not None:
                    return path, table
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)


def read(path: str, *, skim: bool = False) -> dict[str, object] | None:
    """A file's settings. With `skim`, a file that has no `[tool.dynacuda]` gives None."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LIMIT + 1)
    except unless_interrupt(OSError) as error:
        raise ConfigError(
            f"The config file {path} cannot be read: {error.strerror}. To use another, set DYNACUDA_CONFIG."
        ) from None
    if len(data) > _LIMIT:
        raise ConfigError(f"The config file {path} is over the limit of 1 MB.")
    if skim and not _may_have_table(data):
        return None
    document = _parse(path, data)
    tool = document.get("tool")
    if not isinstance(tool, dict) or "dynacuda" not in tool:
        if skim:
            return None
        return {} if os.path.basename(path) == "pyproject.toml" else document
    if not isinstance(tool["dynacuda"], dict):
        raise ConfigError(f"{path}: tool.dynacuda must be a table, written [tool.dynacuda].")
    if os.path.basename(path) == "dynacuda.toml" and len(document) > 1:
        raise ConfigError(
            f"{path}: some settings are under [tool.dynacuda] and some are not. Drop that header."
        )
    return tool["dynacuda"]


def _may_have_table(data: bytes) -> bool:
    # Importing tomllib would double the start-up time in every project that merely depends on dynacuda.
    bare = data.translate(None, b" \t\"'\0")
    return b"tool.dynacuda" in bare or (b"dynacuda" in bare and (b"[tool]" in bare or b"tool={" in bare))


def _parse(path: str, data: bytes) -> dict[str, object]:
    import re
    import tomllib

    try:
        text = data.decode("utf-8-sig")
    except unless_interrupt(UnicodeDecodeError) as error:
        raise ConfigError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    # tomllib's time and memory grow with the square of a dotted key's length.
    if re.search(rf"(?m)(?:^|[{{,])[^\n.,={{#]*+(?:\.[^\n.,={{#]++){{{_DEEPEST_KEY}}}", text):
        raise ConfigError(f"{path} has a key of more than {_DEEPEST_KEY} dotted parts.")
    # People write `cuda-version = 12.4.1` as readily as `12.4`, though TOML has no such number.
    quoted = re.sub(r"(=[ \t]*)(\d+(?:\.\d+){2,3})(?=[ \t]*(?:[\r\n#,}]|$))", r'\1"\2"', text)
    try:
        try:
            return tomllib.loads(text, parse_float=str)  # As a float, 9.10 would be 9.1.
        except tomllib.TOMLDecodeError:
            return tomllib.loads(quoted, parse_float=str)
    except unless_interrupt(ValueError, RecursionError) as error:
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
        raise ConfigError(
            f"{path} is not valid TOML: {error}: {line.strip()!r:.120}. "
            'A setting looks like this: cuda-version = "12.4".'
        ) from None
