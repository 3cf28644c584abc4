"""Loads every library of CUDA 12 and 13 from its wheel, and compares declared functions with exported ones.

Each release is a download of up to 3 GB, which is deleted before the next. The driver and NVML come in no
wheel, so this machine's are compared, if it has them.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dynacuda.sys
from dynacuda._errors import Error

from . import elf, wheels
from .libraries import LIBRARIES
from .table import in_order

_WITH_THE_DRIVER = ("driver", "nvml")


def compare(name: str, expected: str | None, root: Path | None) -> tuple[bool, str]:
    """Whether a library loads and reports the expected release, and a report of what it does not export."""
    try:
        library = dynacuda.sys.load(name, root=root)
    except Error as error:
        return False, f"{name} {expected or ''}: FAILED to load: {error}"
    declared = {f.symbol for f in library.declarations.functions.values() if not f.unsupported}
    missing = sorted(symbol for symbol in declared if not library.has(symbol))
    undeclared = elf.exports(Path(library.path)) - declared
    is_right = expected in (None, str(library.version))
    report = (
        f"{name} {library.version}{'' if is_right else f' (FAILED: expected {expected})'}: "
        f"{len(declared)} declared, {len(undeclared)} more exported, {len(missing)} not exported"
    )
    return is_right, " ".join([report, *missing])


def _contents(release: str) -> tuple[dict[str, str], list[str]]:
    """The libraries of a CUDA release with their own releases, and the wheels that hold them."""
    products = wheels.read_releases()
    cuda = products.pop("cuda")
    major = release.split(".")[0]
    pins = {part: pin for part, pin in cuda[release].items() if part not in ("crt", "profiler", "nvml")}
    releases = dict.fromkeys(pins, release)
    if release == in_order(other for other in cuda if other.startswith(f"{major}."))[-1]:
        for product, own in products.items():
            newest = in_order(r for r in own if f"-cu{major}==" in own[r][product])[-1]
            pins[product], releases[product] = own[newest][product], newest
    names = [
        name for name, row in LIBRARIES.items() if row.component in pins and name not in _WITH_THE_DRIVER
    ]
    return {name: releases[LIBRARIES[name].component] for name in names}, list(pins.values())


def main() -> int:
    known = [release for release in wheels.read_releases()["cuda"] if not release.startswith("11.")]
    parser = argparse.ArgumentParser(prog="python -m codegen.exports", description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help="default: all")
    chosen = parser.parse_args().releases or known
    if unknown := set(chosen) - set(known):
        parser.error(f"no release {min(unknown)!r}; choose from: {', '.join(known)}")
    lock = wheels.read_lock()
    failures = 0
    # A process binds each soname once, so every library gets a new one.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in _WITH_THE_DRIVER:
            is_loaded, report = pool.submit(compare, name, None, None).result()
            print(report if is_loaded else f"{name}: not on this machine", flush=True)
        for release in chosen:
            expected, pins = _contents(release)
            urls = [f"{url}#sha256={sha256}" for _, url, sha256 in (wheels.locate(p, lock[p]) for p in pins)]
            with tempfile.TemporaryDirectory() as folder:
                install = ["install", "--quiet", "--no-deps", "--no-cache-dir", "--target", folder, *urls]
                subprocess.run([sys.executable, "-m", "pip", *install], check=True)
                for name, own_release in expected.items():
                    is_right, report = pool.submit(compare, name, own_release, Path(folder)).result()
                    failures += not is_right
                    print(report, flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
