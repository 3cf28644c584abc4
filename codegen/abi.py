"""Asks a C++ compiler whether NVIDIA's headers agree with the types that cffi builds at run time.

The generator reads the headers with clang and stand-ins for the system's. This uses `c++` and the real ones.
"""

import argparse
import collections
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from dynacuda.sys._declared._declarations import Declarations, declarations
from dynacuda.sys._declared._types import ffi

from . import sources, stand_ins
from .headers import Source
from .libraries import LIBRARIES

_PER_THREAD = ("_ptds", "_ptsz")


class Claim(NamedTuple):
    kind: str
    text: str
    #: A C++ expression that is true if the headers agree.
    test: str


class Report(NamedTuple):
    failures: list[str]
    counts: collections.Counter[str]


def check(source: Source, api: Declarations | None = None) -> Report:
    """Checks a release's declarations against its headers, in both directions."""
    api = api or declarations(source.library.name, source.release)
    runs = {False: [*_types(api), *_constants(api), *_functions(api, per_thread=False)]}
    if source.library.has_per_thread_entry_points:
        runs[True] = list(_functions(api, per_thread=True))
    failures = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, text in (stand_ins.GRAPHICS | stand_ins.CCCL).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(f"#pragma once\n#include <stdint.h>\n{text}\n")
        for per_thread, claims in runs.items():
            compiler = [
                os.environ.get("CXX", "c++"),
                *source.flags(per_thread=per_thread),
                "-std=c++20",
                "-w",
                f"-I{folder}",
            ]
            includes = f"#include <vdpau/vdpau.h>\n{source.includes()}"
            failures += _refuted(claims, compiler, includes, folder / "proof")
            failures += _undeclared(api, source, _run([*compiler, "-E", "-"], includes).stdout)
    return Report(failures, collections.Counter(claim.kind for claims in runs.values() for claim in claims))


def check_all(found: list[Source]) -> Iterator[Report]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(check, found)


def _refuted(claims: list[Claim], compiler: list[str], includes: str, program: Path) -> list[str]:
    rows = "".join(f'{{{claim.test}, "{claim.text}"}},\n' for claim in claims)
    code = f"""#include "{Path(__file__).with_name("abi.hpp")}"\n{includes}
        const proof::Claim claims[] = {{\n{rows}}};
        int main() {{ for (auto claim : claims) if (!claim.holds) puts(claim.text); }}"""
    compiled = _run([*compiler, "-", "-o", str(program)], code)
    if compiled.returncode:
        return [line for line in compiled.stderr.splitlines() if "error" in line] or [compiled.stderr]
    output = subprocess.run([program], check=True, capture_output=True, text=True).stdout
    return [f"the headers deny that {line}" for line in output.splitlines()]


def _undeclared(api: Declarations, source: Source, preprocessed: str) -> list[str]:
    """Finds the headers' functions by their text alone, so that a fault of the parser cannot hide one."""
    own = set(map(str, source.files(borrowed=False)))
    _, *pieces = re.split(r'^# \d+ "(.*)".*$', preprocessed, flags=re.MULTILINE)
    text = "".join(body for file, body in zip(pieces[::2], pieces[1::2], strict=True) if file in own)
    found = set(re.findall(r"\b((?:cu|nv|__nv|p?nccl)\w+)\s*\((?!\s*\*)", re.sub(r'"[^"\n]*"', "", text)))
    missing = found - set(api.functions) - set(api._table.all("type", api.version))
    return [f"{name} is not declared" for name in sorted(missing)] if found else ["no function was found"]


def _run(command: list[str], code: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=code, capture_output=True, text=True, errors="replace")


def _types(api: Declarations) -> Iterator[Claim]:
    for name, (kind, *_) in api._table.all("type", api.version).items():
        # A nested type is reached through the field that has it.
        if name.isidentifier() and kind != "opaque":
            ctype = api._ctype(name)
            yield Claim("types", f"{name} is {_pattern(ctype)}", _fits(name, ctype))
            if kind in ("struct", "union") and name not in stand_ins.CLASSES:
                yield from _fields(name, name, ctype)
            elif kind == "typedef" and ctype.kind == "pointer" and "." in ctype.item.cname:
                yield from _fields(f"*{name}", f"std::remove_pointer_t<{name}>", ctype.item)


def _fields(label: str, record: str, ctype: Any) -> Iterator[Claim]:
    for name, field in ctype.fields:
        member = f"decltype({record}::{name})"
        if field.bitsize >= 0:
            mask = (2**field.bitsize - 1) << 8 * field.offset + field.bitshift
            data = "".join(f"\\x{byte:02x}" for byte in mask.to_bytes(ffi.sizeof(ctype), "little"))
            test = f'proof::sets<{record}>([](auto &value) {{ value.{name} = -1; }}, "{data}")'
            yield Claim("fields", f"{label}.{name} has the bits {mask:#x}", test)
            continue
        test = f"offsetof({record}, {name}) == {field.offset} && {_fits(member, field.type)}"
        yield Claim("fields", f"{label}.{name} is {_pattern(field.type)} at {field.offset}", test)
        inner = field.type
        while inner.kind in ("array", "pointer"):
            inner = inner.item
        if "." in inner.cname and inner.kind in ("struct", "union"):
            bare = f"std::remove_pointer_t<std::remove_all_extents_t<{member}>>"
            yield from _fields(f"{label}.{name}", bare, inner)


def _constants(api: Declarations) -> Iterator[Claim]:
    for name, value in api.constants.items():
        if isinstance(value, str):
            yield Claim("constants", f"{name} is '{value}'", f'!strcmp({name}, "{value}")')
        elif isinstance(value, float):
            yield Claim("constants", f"{name} is {value}", f"({name}) == {value.hex()}")
        else:
            literal = f"{'-' * (value < 0)}(__int128){abs(value)}ULL"
            yield Claim("constants", f"{name} is {value}", f"proof::value({name}) == {literal}")


def _functions(api: Declarations, *, per_thread: bool) -> Iterator[Claim]:
    for name, function in api.functions.items():
        if function.unsupported or name.endswith(_PER_THREAD) != per_thread:
            continue
        # The cast compiles only if the header has just this signature; `fits` then ties cffi's type to it.
        test = _fits(f"decltype(static_cast<{function._text}>({function.symbol}))", function._ctype)
        if name != function.symbol and not function.symbol.startswith("__"):
            test += f' && !strcmp(PROOF_EXPANSION({name}), "{function.symbol}")'
        yield Claim("functions", f"{name} is {function.symbol}, of type {function._ctype.cname}", test)


def _fits(text: str, ctype: Any) -> str:
    return f"proof::fits<{text}, {re.sub('(?=[A-Z])', 'proof::', _pattern(ctype))}>"


def _pattern(ctype: Any) -> str:
    """Describes a cffi type in the terms of abi.hpp."""
    match ctype.kind, ctype.cname:
        case "void", _:
            return "Void"
        case "pointer", _:
            return f"Pointer<{_pattern(ctype.item)}>"
        case "array", _:
            return f"Array<{_pattern(ctype.item)}, {ctype.length or 0}>"
        case "function", _:
            is_variadic = ctype.cname.endswith("...)")  # `ellipsis` is also set where cffi refuses a struct
            return f"Function<{int(is_variadic)}, {', '.join(map(_pattern, (ctype.result, *ctype.args)))}>"
        case "struct" | "union", _:
            return f"Record<{ffi.sizeof(ctype)}, {ffi.alignof(ctype)}>"
        case _, "uintptr_t":
            return "Handle"
        case _, "float" | "double":
            return f"Floating<{ffi.sizeof(ctype)}>"
        case _, "char" | "wchar_t":
            return f"Character<{ffi.sizeof(ctype)}>"
    return f"Integer<{ffi.sizeof(ctype)}, {int(int(ffi.cast(ctype, -1)) < 0)}>"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m codegen.abi", description=__doc__)
    parser.add_argument("libraries", nargs="*", metavar="LIBRARY", help="default: all")
    names = parser.parse_args().libraries or LIBRARIES
    if unknown := set(names) - set(LIBRARIES):
        parser.error(f"no library {min(unknown)!r}; choose from: {', '.join(LIBRARIES)}")
    found = sources.from_wheels(names)
    total = collections.Counter[str]()
    for source, (failures, counts) in zip(found, check_all(found), strict=True):
        print(f"{source.library.name} {source.release}", *failures, sep="\n  ", flush=True)
        total.update(counts, releases=1, failures=len(failures))
    print(", ".join(f"{count:,} {kind}" for kind, count in total.items()))
    return int(total["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
