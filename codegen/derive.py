"""Derives the releases whose headers are in no wheel from the nearest release that has them.

`python -m codegen.derive RELEASE FOLDER` records what that release's real libraries, in FOLDER, lack.
"""

import argparse
import re
from pathlib import Path

from . import elf
from .headers import Source
from .libraries import LIBRARIES
from .sources import requirements
from .table import Rows, in_order

ABSENT = Path(__file__).with_name("absent.txt")

_BEFORE_WHEELS = ("11.4", "11.5", "11.6")
#: Library -> derived release -> the release that it is derived from.
BASES = {
    name: dict.fromkeys(_BEFORE_WHEELS, "11.7") if "11.7" in requirements(library) else {}
    for name, library in LIBRARIES.items()
} | {
    "driver": dict.fromkeys(_BEFORE_WHEELS, "11.7") | {"12.7": "12.6"},  # 12.7 was a driver with no toolkit
    "cufile": dict.fromkeys((*_BEFORE_WHEELS, "11.7", "11.8", *(f"12.{n}" for n in range(6))), "12.6"),
    "cutensor": {"2.1": "2.0"},
}

_VERSION_MACRO = re.compile(r"[A-Z]+_(VER_\w+|VERSION|MAJOR|MINOR|PATCH)|CUPTI_API_VERSION")


def derive(release: str, base: Source, base_rows: Rows) -> Rows:
    """The rows of `base`, less its version and the functions known to have come after `release`."""
    major, minor = map(int, release.split("."))
    number = 1000 * major + 10 * minor
    later = _dated_later(base, base_rows, number) if base.library.name == "driver" else set()
    # What a later release lacks, an earlier one lacks too.
    for (library, seen_in), symbols in _read_absent().items():
        if library == base.library.name and in_order([release, seen_in])[0] == release:
            later.update(symbols)
    rows: Rows = {}
    for (kind, name), columns in base_rows.items():
        if kind == "function" and (columns[0] if len(columns) == 1 else name) in later:
            continue
        if name in ("CUDA_VERSION", "CUDART_VERSION"):
            rows[kind, name] = (str(number),)
        elif not (kind == "constant" and len(columns) == 1 and _VERSION_MACRO.fullmatch(name)):
            rows[kind, name] = columns
    return rows


def _dated_later(base: Source, rows: Rows, number: int) -> set[str]:
    """The driver's symbols that are newer than a release, by the dates in its `PFN_name_v11060` typedefs."""
    text = "".join(path.read_text("latin-1") for path in base.folders[0].glob("cuda*Typedefs.h"))
    dates: dict[tuple[str, str], set[int]] = {}
    for name, date, suffix in re.findall(r"PFN_(\w+?)_v(\d{4,5})(_pt\w\w)?\)", text):
        dates.setdefault((name, suffix), set()).add(int(date))
    later = set()
    for kind, symbol in rows:
        if kind == "function" and (parts := re.fullmatch(r"(\w+?)(?:_v(\d))?(_pt\w\w)?", symbol)):
            known = sorted(dates.get((parts[1], parts[3] or ""), [0]))
            if known[min(int(parts[2] or 1), len(known)) - 1] > number:  # `_v2` has the second date
                later.add(symbol)
    return later


def _read_absent() -> dict[tuple[str, str], list[str]]:
    absent: dict[tuple[str, str], list[str]] = {}
    for line in ABSENT.read_text(encoding="utf-8").splitlines()[1:]:
        library, release, symbol = line.split()
        absent.setdefault((library, release), []).append(symbol)
    return absent


def main() -> None:
    from dynacuda.sys._declared._declarations import declarations

    parser = argparse.ArgumentParser(prog="python -m codegen.derive", description=__doc__)
    parser.add_argument("release")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    absent = _read_absent()
    for name, bases in BASES.items():
        if options.release in bases and (file := elf.find(options.folder, LIBRARIES[name])):
            declared = {
                f.symbol
                for f in declarations(name, bases[options.release]).functions.values()
                if not f.unsupported
            }
            absent[name, options.release] = missing = sorted(declared - elf.exports(file))
            print(f"{file} lacks {len(missing)} of {len(declared)} functions")
    lines = [
        f"{library} {release} {symbol}" for (library, release), s in sorted(absent.items()) for symbol in s
    ]
    banner = "# Written by `python -m codegen.derive`: functions that a derived release's real library lacks."
    ABSENT.write_text("\n".join([banner, *lines]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
