"""Checks the arguments of a compile and brings them to one form."""

import os
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

MAX_SOURCE_BYTES = 64 << 20
_T = TypeVar("_T")


class Request(NamedTuple):
    """All that a compile depends on, besides the compiler and the contents of files."""

    source: str
    name: str
    arch: str
    lower: bool
    options: list[str]
    """As `read_options` leaves them."""
    include_dirs: list[str]
    headers: dict[str, str]
    instantiate: list[str]
    relocatable: bool
    lto: bool


def source_text(text: str, what: str) -> str:
    """The text as if it had been saved with no byte order mark and with Unix line ends."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be CUDA C++ as a str, not {type(text).__name__}")
    if len(text) > MAX_SOURCE_BYTES:
        raise ValueError(f"{what} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    if "\0" in text:
        raise ValueError(f"{what} holds a NUL character, so it is binary or UTF-16; save it as UTF-8")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_source(path: str | os.PathLike[str]) -> str:
    """A file's text. Bytes that are not UTF-8, as in an old comment, reach the compiler as they are."""
    with open(path, "rb") as file:
        data = file.read(MAX_SOURCE_BYTES + 1)
    if len(data) > MAX_SOURCE_BYTES:
        raise ValueError(f"{os.fspath(path)} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    return data.decode(errors="surrogateescape")


def full_path(path: str | os.PathLike[str]) -> str:
    """`abspath`, except that a `..` after a symbolic link goes where the system would take it."""
    parts = os.fspath(path).split("/") if os.sep == "/" and isinstance(os.fspath(path), str) else []
    if os.pardir not in parts:
        return os.path.abspath(path)
    end = len(parts) - parts[::-1].index(os.pardir)
    return os.path.normpath(os.path.join(os.path.realpath("/".join(parts[:end])), *parts[end:]))


def listed(values: Iterable[_T], what: str) -> list[_T]:
    """Refuses a lone value, since a string would pass for a list of its characters."""
    if isinstance(values, str | bytes | os.PathLike) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list, not {type(values).__name__}; put a single one in brackets")
    return list(values)


def lines(values: Iterable[str], what: str) -> list[str]:
    """Strings that reach C whole and add no line to the source."""
    values = listed(values, what)
    for value in values:
        if not isinstance(value, str):
            raise TypeError(f"{what} takes str, not {type(value).__name__}")
        if not value.strip() or "\0" in value or "\n" in value or "\r" in value:
            raise ValueError(f"{what} takes one line of text, not {value!r}")
    return values


def arch_number(arch: str) -> int:
    """The 90 of `sm_90a`."""
    if isinstance(arch, str):
        family, _, number = arch.partition("_")
        number = number[:-1] if number.endswith(("a", "f")) else number
        if family in ("sm", "compute") and number.isascii() and number.isdigit() and 1 < len(number) < 5:
            return int(number)
    raise ValueError(f"arch must look like 'sm_90', 'sm_90a' or, for PTX only, 'compute_90'; got {arch!r}")


def refuse_arch_option(options: Iterable[str]) -> None:
    """A second architecture would make the result differ from its label."""
    for option in options:
        if option.strip().startswith(("-arch", "--gpu-architecture")):
            raise ValueError(f"give the architecture as arch, not as the option {option!r}")
