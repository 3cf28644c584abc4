"""Reads options as people type them for nvcc, and brings each to one word: `-DN=4`, `-Xptxas=-v`."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._signals import unless_interrupt
from ._request import lines

_SHORT = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--preinclude": "-include",
    "--library": "-l",
    "--library-path": "-L",
    "--optimize": "-O",
    "--ptxas-options": "-Xptxas",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--nvlink-options": "-Xnvlink",
    "--compiler-bindir": "-ccbin",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--generate-code": "-gencode",
    "--relocatable-device-code": "-rdc",
    "--device-c": "-dc",
    "--dlink-time-opt": "-dlto",
    "--device-debug": "-G",
    "--generate-line-info": "-lineinfo",
    "--Werror": "-Werror",
    "--output-file": "-o",
}
_JOINED = ("-D", "-U", "-I", "-L", "-O", "-l")
_MAY_HOLD_SPACES = ("-D", "-U", "-I", "-L", "-isystem", "-include", "-ccbin")
# What to make, and how to link the host's part, is not for the options to say.
_NO_EFFECT = {
    "-c",
    "--compile",
    "-ptx",
    "--ptx",
    "-cubin",
    "--cubin",
    "-fatbin",
    "--fatbin",
    "-o",
    "-x",
    "--x",
}
_NO_EFFECT |= {"-shared", "--shared", "-Xlinker", "-Xnvlink", "-cudart", "--cudart", "-t", "--threads"}


class Options(NamedTuple):
    """The options that have an argument of `compile` are taken out, and `others` holds the rest."""

    others: list[str]
    archs: list[str]
    include_dirs: list[str]
    relocatable: bool
    lto: bool


def read_options(given: Iterable[str]) -> Options:
    others: list[str] = []
    archs: list[str] = []
    folders: dict[str, list[str]] = {"-I": [], "-isystem": []}
    relocatable = lto = False
    for flag, value in _pairs(lines(given, "options")):
        if flag in folders:
            path = value.strip('"')
            folders[flag] += [path] if os.path.isdir(path) else path.split(",")
        elif flag in ("-arch", "-code", "-gencode"):
            # `arch=compute_80,code=sm_80` makes what its `code` lists, and so does `-arch` with `-code`.
            named = re.findall(r"\w+", value.rpartition("code=")[2].partition("arch=")[0])
            archs = [*([] if flag == "-code" else archs), *(name for name in named if name != "native")]
        elif flag in ("-dc", "-rdc"):
            relocatable = value != "false"
        elif flag == "-dlto":
            lto = True
        elif flag == "-Xptxas":
            # `-O3,-v` is a list to nvcc, and one unknown option to NVRTC.
            others += (f"{flag}={each}" for each in re.split(",(?=-)", value))
        elif flag not in _NO_EFFECT and flag not in ("-l", "-L"):
            others.append(flag + value if flag in _JOINED or not value else f"{flag}={value}")
    include_dirs = list(filter(None, [*folders["-I"], *folders["-isystem"]]))
    return Options(others, list(dict.fromkeys(archs)), include_dirs, relocatable, lto)


def values_of(flag: str, options: Iterable[str]) -> list[str]:
    """The values that `flag` has among options that `read_options` gave."""
    return [option[len(flag) + 1 :].strip('"') for option in options if option.startswith(f"{flag}=")]


def _pairs(options: list[str]) -> Iterator[tuple[str, str]]:
    """Each flag with its value, which is the next word if that is no flag or is meant for another tool."""
    words = [word for option in options for word in _words(option.strip())][::-1]
    while words:
        flag, value = _split(words.pop())
        if not value and words and (flag.startswith("-X") or not words[-1].startswith("-")):
            value = words.pop()
        if not value and flag in (*_JOINED, *_MAY_HOLD_SPACES, "-arch", "-code", "-gencode"):
            raise ValueError(f"the option {flag} needs a value")
        yield flag, value


def _split(word: str) -> tuple[str, str]:
    flag, _, value = word.partition("=")
    if word[:2] in _JOINED and not word.startswith(("-Ofc", "-lineinfo", "-lto", "-ldir")):
        return word[:2], word[2:].lstrip("= ")
    if word.startswith("-isystem"):
        return "-isystem", word[8:].lstrip("= ")
    return _SHORT.get(flag, flag), value


def _words(option: str) -> list[str]:
    """Splits `-O3 --use_fast_math` and `-Xptxas -v`, but not `-DT=unsigned int` or a path."""
    first, *rest = option.split(maxsplit=1)
    if not rest or not first.startswith("-"):
        return [option]
    flag, value = _split(first)
    if flag in _MAY_HOLD_SPACES or (flag.startswith("-X") and value):
        return [option] if value else [first, *rest]
    import shlex

    reader = shlex.shlex(option, posix=True)
    reader.whitespace_split, reader.commenters, reader.escape = True, "", ""
    try:
        return list(reader)
    except unless_interrupt(ValueError):
        raise ValueError(f"the option {option!r} opens a quotation that it does not close") from None
