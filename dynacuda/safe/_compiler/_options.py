"""Reads options as people type them for nvcc, and brings each to one word: `-DN=4`, `-Xptxas=-v`."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._signals import unless_interrupt
from ._request import lines, read_source, source_text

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
    "--options-file": "-optf",
}
_JOINED = ("-D", "-U", "-I", "-L", "-O", "-l")
_PATHS = ("-I", "-L", "-isystem", "-include", "-ccbin", "-optf")
_MAY_HOLD_SPACES = ("-D", "-U", *_PATHS)
# What to make, and how to link the host's part, is not for the options to say.
_NO_EFFECT = (
    r"-[lLoc]|-X(?:linker|nvlink|fatbin|archive)|-MM?D?|-M[FPT]|"
    r"--?(?:compile|ptx|cubin|fatbin|x|shared|cudart|t|threads|odir|output-directory|no-compress|"
    r"compress-mode|(?:archive|fatbin)-options|dependency-[\w-]+|generate-[\w-]*dependenc[\w-]+)"
)
# Options of nvcc's that neither a macro's value nor the options for another tool are likely to hold.
_OF_NVCC = (
    r"-D\s*\w+(?:\([^()]*\))?=(?!=)|--?(?:X(?:ptxas|compiler|linker|nvlink|fatbin|archive|cudafe)|std|arch|"
    r"gencode|rdc|dlto|dopt|lineinfo|use_fast_math|maxrregcount|ftz|fmad|prec-\w+|include|isystem|ccbin|optf|"
    r"restrict|res-usage|(?:expt|extended|default|device|extra|diag)-[a-z-]+)(?![^\s=])"
)
# No expression goes on like these.
_NO_OPERAND = r"--[a-zA-Z][\w-]{2}|-[a-zA-Z][\w-]*=(?!=)|-(?:O\d|m64|fPIC|fopenmp|pthread|W[a-z-]{3,})(?!\S)"
_OPTION_OR_OPERAND = r"-[DUILl]|-(?:[gGwcotx]|dc|MM?D)(?!\S)"
_MAX_NESTED_FILES = 16

READS_A_FILE = r"(?<![^\s=,])(?:@|-optf|--options-file)"
"""Among the options for another tool, or in the environment: more options, which the cache cannot see."""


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
    for flag, value in _pairs(_words(lines(given, "options"))):
        if flag in folders:
            folders[flag] += _paths(value)
        elif flag in ("-arch", "-code", "-gencode"):
            # `arch=compute_80,code=sm_80` makes what its `code` lists, and so does `-arch` with `-code`.
            named = re.findall(r"\w[\w-]*", value.rpartition("code=")[2].partition("arch=")[0])
            archs = [*([] if flag == "-code" else archs), *(name for name in named if name != "native")]
        elif flag in ("-dc", "-rdc"):
            relocatable = value != "false"
        elif flag == "-dlto":
            lto = True
        elif flag == "-Xptxas":
            # `-O3,-v` and `'-O3 -v'` are lists to nvcc, and one unknown option to NVRTC.
            others += (f"{flag}={each}" for each in re.split(r"[,\s]+(?=-)", value.strip("\"'")))
        elif not re.fullmatch(_NO_EFFECT, flag):
            others.append(flag + value if flag in _JOINED or not value else f"{flag}={value}")
    include_dirs = list(filter(None, [*folders["-I"], *folders["-isystem"]]))
    return Options(others, list(dict.fromkeys(archs)), include_dirs, relocatable, lto)


def values_of(flag: str, options: Iterable[str]) -> list[str]:
    """The values that `flag` has among options that `read_options` gave."""
    return [option[len(flag) + 1 :].strip('"') for option in options if option.startswith(f"{flag}=")]


def _pairs(words: list[str], depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each flag with its value, which is the next word if that is no flag or is meant for another tool."""
    words = words[::-1]
    while words:
        flag, value = _split(words.pop())
        if not value and words and (flag.startswith("-X") or not words[-1].startswith("-")):
            value = words.pop()
        if not value and flag in (*_JOINED, *_MAY_HOLD_SPACES, "-arch", "-code", "-gencode"):
            raise ValueError(f"the option {flag} needs a value")
        if flag == "-optf":
            if depth == _MAX_NESTED_FILES:
                raise ValueError(f"the options file {value} names itself")
            for path in _paths(value):
                text = source_text(read_source(path), path)
                inner = _as_in_a_shell(text, f"the options file {path}", is_file=True)
                yield from _pairs(inner, depth + 1)
        elif depth and flag in ("-D", "-U"):
            # In a file, which is written for nvcc, a comma separates macros.
            yield from ((flag, each) for each in re.findall(r'(?:"[^"]*"|\([^()]*\)|[^,])+', value))
        else:
            yield flag, value


def _paths(value: str) -> list[str]:
    path = value.strip('"')
    return [path] if os.path.exists(path) else path.split(",")


def _split(word: str) -> tuple[str, str]:
    flag, _, value = word.partition("=")
    if word[:2] in _JOINED and not word.startswith(("-Ofc", "-lineinfo", "-lto", "-ldir")):
        return word[:2], word[2:].lstrip("= ")
    if word.startswith("-isystem"):
        return "-isystem", word[8:].lstrip("= ")
    return _SHORT.get(flag, flag), value


def _words(options: list[str]) -> list[str]:
    """Splits `-O3 -Xptxas -v` and `-DN=4 -O3`, but not `-DT=unsigned int` or a path."""
    words: list[str] = []
    for option in map(str.strip, options):
        flag, value = _split(words[-1]) if words else ("", "")
        if flag.startswith("-X") and not value:
            option = f"{words.pop().rstrip('=')}={option}"
        if not option.startswith("-") or len(option.split()) == 1:
            words.append(option)
            continue
        for piece in map(str.strip, _apart(option)):
            found = _with_spaces(piece)
            words += ["=".join(found)] if found else _as_in_a_shell(piece, f"the option {piece!r}")
    return words


def _apart(option: str) -> list[str]:
    """The options in a string whose first value may hold spaces. Any other string is left whole."""
    if not (first := _with_spaces(option)):
        return [option]
    flag, value = first
    head, *rest = _pieces(option, is_code=flag == "-D")
    if flag in _PATHS and os.path.exists(value.strip('"')):
        return [option]
    is_macro = flag == "-D" and "=" in value[: len(value) - len("".join(rest))]
    if is_macro and not any(_is_of_nvcc(each) or re.match(_NO_OPERAND, each) for each in rest):
        if doubtful := [each.split()[0] for each in rest if re.match(_OPTION_OR_OPERAND, each)]:
            warnings.warn(
                f"in the option {option!r}, {doubtful[0]} is taken for a part of the macro's value; "
                f"give each option a string of its own, or the macro as {['-D', value]}",
                RuntimeWarning,
                stacklevel=1,
            )
        return [option]
    options = [head]
    for piece in rest:
        is_for_tool = (_with_spaces(options[-1]) or ("", ""))[0].startswith("-X")
        if is_for_tool and not (_is_of_nvcc(piece) or re.match(r"-[DUI]|-G\b", piece)):
            options[-1] += piece
        else:
            options.append(piece)
    return options


def _with_spaces(option: str) -> tuple[str, str] | None:
    """The flag and all that follows it, if a space need not end its value."""
    first = option.split(maxsplit=1)[0]
    flag, value = _split(first)
    if flag in _MAY_HOLD_SPACES or (flag.startswith("-X") and value):
        return flag, (value + option[len(first) :]).strip()
    return None


def _pieces(option: str, is_code: bool) -> list[str]:
    """Cuts before each word that starts like a flag, outside quotes and brackets, unless it is an operand."""
    cuts, depth = [0], 0
    for found in re.finditer(r""""(?:[^"\\]|\\.)*"|(?<!\w)'[^']*'|[][(){}]|\s(?=--?[a-zA-Z])""", option):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        is_operand = is_code and option[found.start() - 1] in "+-?:"
        if found[0].isspace() and depth <= 0 and not is_operand:
            cuts.append(found.end())
    return [option[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]


def _is_of_nvcc(piece: str) -> bool:
    flag, value = _with_spaces(piece) or (piece.split()[0].partition("=")[0], "")
    is_folder = flag in ("-I", "-L") and os.path.isdir(value.strip('"'))
    return is_folder or flag in _SHORT or bool(re.match(_OF_NVCC, piece))


def _as_in_a_shell(text: str, what: str, *, is_file: bool = False) -> list[str]:
    import shlex

    reader = shlex.shlex(text, posix=True)
    reader.whitespace_split, reader.commenters, reader.escape = True, "", ""
    if is_file:  # As nvcc reads one.
        reader.quotes, reader.escape = '"', "\\" * (os.sep == "/")
    try:
        return list(reader)
    except unless_interrupt(ValueError):
        raise ValueError(f"{what} opens a quotation that it does not close") from None
