"""Fetches NVIDIA's headers and writes dynacuda's declarations and type stubs."""

import argparse
import sys
from pathlib import Path

from . import sources, wheels
from .errors import GeneratorError
from .generate import OUTPUT, generate
from .libraries import LIBRARIES


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m codegen", description=__doc__)
    parser.add_argument("libraries", nargs="*", metavar="LIBRARY", help="default: all")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a file is stale")
    parser.add_argument(
        "--include", type=Path, metavar="FOLDER", help="read one more release from this folder"
    )
    parser.add_argument("--release", metavar="X.Y", help="the release that --include holds")
    parser.add_argument("--output", type=Path, default=OUTPUT, metavar="FOLDER", help="default: the package")
    options = parser.parse_args(arguments)
    if unknown := set(options.libraries) - set(LIBRARIES):
        parser.error(f"no library {min(unknown)!r}; choose from: {', '.join(LIBRARIES)}")
    if (options.include is None) != (options.release is None):
        parser.error("--include and --release go together")
    names = options.libraries or list(LIBRARIES)
    local = []
    if options.include:
        # One folder has one release number, and cuDNN's is not CUDA's.
        names = options.libraries or [name for name in names if LIBRARIES[name].product == "cuda"]
        local = sources.from_folder(names, options.release, options.include)
    stale = []
    for name, text in generate(names, local):
        file = options.output / name
        if not file.is_file() or file.read_text(encoding="utf-8") != text:
            stale.append(name)
            print(f"{file} is stale" if options.check else f"writing {file}", file=sys.stderr)
            if not options.check:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text, encoding="utf-8", newline="\n")
    if not options.check:
        wheels.update_lock()
    return int(options.check and bool(stale))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (GeneratorError, OSError) as error:
        sys.exit(f"error: {error}")
