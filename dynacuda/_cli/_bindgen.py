"""Turn a C library's header into a table, a type stub and a module for dynacuda.sys.define."""

import argparse
import importlib
import importlib.util
import keyword
import re
import sys
from pathlib import Path
from typing import Any

from .._errors import ConfigError, UnsupportedError
from ..sys._declared import _table
from ..sys._defining import check_name
from ..sys._discovery._own_headers import cuda_include_dirs, newest_of_each_major
from ..sys._version import Version

_GENERATOR = __name__.rsplit(".", 2)[0] + "._codegen"
_ANY_RELEASE = "0.0"
_KINDS = ("constant", "function", "type", "windows-type")

Rows = dict[tuple[str, str], tuple[str, ...]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("headers", nargs="+", type=Path, metavar="HEADER")
    add("--name", help="the library's name in Python and in the settings; default: the first header's")
    add("-o", "--output", type=Path, default=Path(), metavar="FOLDER", help="default: the current one")
    add("-I", dest="folders", action="append", type=Path, default=[], metavar="FOLDER", help="more headers")
    add("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add("--library", nargs="+", metavar="X", help="its files, libX.so or X.dll, the main one first")
    add("--needs", nargs="+", metavar="LIBRARY", help="libraries to load before it, such as runtime")
    add("--package", help="the NVIDIA wheel that holds it, such as nvidia-npp")
    add("--release", metavar="X.Y", help="add the headers to the table as this release")
    add("--status", metavar="TYPE", help="the result that checked calls check, or none; default: a guess")
    add("--check", action="store_true", help="write nothing; fail if the table or the stub is stale")


def run(args: argparse.Namespace) -> int:
    bindgen = _generator()
    try:
        return _run(args, bindgen)
    except bindgen.GeneratorError as error:
        raise ValueError(error) from None


def _run(args: argparse.Namespace, bindgen: Any) -> int:
    headers = [header.resolve() for header in args.headers]
    for header in headers:
        if not header.is_file():
            raise ValueError(f"There is no header {header}.")
        if re.search('["\n]', str(header)):
            raise ValueError(f"{str(header)!r} cannot be named in an #include.")
    name = args.name or re.sub(r"\W", "_", headers[0].stem.lower(), flags=re.ASCII)
    check_name(name)
    if keyword.iskeyword(name) or name in ("define", "overload"):
        raise ValueError(f"{name!r} cannot be a variable's name here. Choose another with --name.")
    path = args.output / f"{name}.tsv"
    release = str(Version.parse(args.release)) if args.release else _ANY_RELEASE
    earlier, old = _earlier_releases(path, release)

    folders = [*(folder.resolve() for folder in args.folders), *(header.parent for header in headers)]
    cuda = cuda_include_dirs(newest_of_each_major(), str(headers[0]))
    rows, is_portable = bindgen.read(name, headers, dict.fromkeys([*folders, *map(Path, cuda)]), args.defines)

    status = args.status or old.get("status") or bindgen.guess_status(rows)
    if status == "none":
        status = ""
    elif status:
        bindgen.check_status(status, rows)
    facts = {
        "files": _words(map(_stem, args.library or ()))
        or old.get("files")
        or _words([args.name or headers[0].stem]),
        "needs": _words(args.needs or ()) or old.get("needs", ""),
        "package": _words([args.package] if args.package else ()) or old.get("package", ""),
        "status": status,
        "describe": bindgen.guess_describer(status, rows),
    }
    texts = bindgen.render(name, earlier | {release: rows}, facts, _table.FORMAT)
    if path.with_suffix(".py").exists():
        del texts[".py"]
    files = {path.with_suffix(suffix): text for suffix, text in texts.items()}
    if args.check:
        stale = [
            file for file, text in files.items() if not file.exists() or file.read_text("utf-8-sig") != text
        ]
        for file in stale:
            print(f"{file} is stale", file=sys.stderr)
        return int(bool(stale))
    stub = path.with_suffix(".pyi")
    if stub.exists() and bindgen.BANNER.encode() not in stub.read_bytes():
        raise ValueError(f"{stub} was not written by this command. Choose another --name or --output.")
    args.output.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        file.write_text(text, encoding="utf-8", newline="\n")
    _report(list(files), rows, facts, bindgen.uncallable(rows))
    if not is_portable:
        print("The headers needed this machine's C headers, so the table may hold only for this platform.")
    return 0


def _generator() -> Any:
    """A wheel holds it as dynacuda._codegen. In a checkout it is codegen/, beside the package."""
    if not importlib.util.find_spec("clang"):
        raise UnsupportedError('It needs libclang. To install it: pip install "dynacuda[codegen]"')
    if _GENERATOR not in sys.modules and not importlib.util.find_spec(_GENERATOR):
        spec = importlib.util.spec_from_file_location(
            _GENERATOR, Path(__file__).parents[2] / "codegen/__init__.py"
        )
        assert spec is not None
        sys.modules[_GENERATOR] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_GENERATOR}.bindgen")


def _earlier_releases(path: Path, release: str) -> tuple[dict[str, Rows], dict[str, str]]:
    """The other releases in the table that is about to be replaced, and what it says of the library."""
    if not path.exists():
        return {}, {}
    try:
        table = _table.stored(str(path))
    except ConfigError as error:
        raise ConfigError(f"{error} To start afresh, delete it first.") from None
    others = [version for version in table.versions if str(version) not in (release, _ANY_RELEASE)]
    if others and release == _ANY_RELEASE:
        raise ValueError(
            f"{path} holds release {others[-1]}. Say which one these headers are with --release."
        )
    releases = {
        str(version): {
            (kind, name): (
                *columns[:-1],
                "" if columns[1:] == ["void"] and _has_list(kind, columns) else columns[-1],
            )
            for kind in _KINDS
            for name, columns in table.all(kind, version).items()
        }
        for version in others
    }
    return releases, {key: " ".join(words) for key, words in table.head.items()} if others else {}


def _has_list(kind: str, columns: list[str]) -> bool:
    return kind == "function" or columns[0] in ("struct", "union")


def _stem(file: str) -> str:
    """Takes "npps", "libnpps.so.13", "npps64_13.dll" or a path."""
    found = re.fullmatch(r"lib(.+?)\.so[.\d]*|(.+?)(?:64_[\d_]+)?\.dll|(.+)", Path(file).name, re.DOTALL)
    return next(filter(None, found.groups())) if found else file


def _words(words: Any) -> str:
    listed = list(dict.fromkeys(words))
    for word in listed:
        if not re.fullmatch(r"[\w.+-]+", word):
            raise ValueError(f"{word!r} is not the name of a library or a package.")
    return " ".join(listed)


def _report(files: list[Path], rows: Rows, facts: dict[str, str], uncallable: dict[str, str]) -> None:
    counts = [
        f"{sum(kind == wanted for kind, _ in rows):,} {wanted}s"
        for wanted in ("function", "constant", "type")
    ]
    stem = facts["files"].split()[0]
    print(f"Wrote {', '.join(map(str, files))}: {', '.join(counts)}.")
    print(f"It will look for lib{stem}.so or {stem}.dll (--library).")
    own = f"{facts['status']}, " if facts["status"] else ""
    print(f"Checked calls raise for a result of type {own}cudaError_t or CUresult that is not 0 (--status).")
    for name, why in list(uncallable.items())[:5]:
        print(f"{name} cannot be called: {why}.")
    if len(uncallable) > 5:
        print(f"Nor can {len(uncallable) - 5} more. Each one's `unsupported` says why.")
