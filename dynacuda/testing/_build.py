"""Compiles the test driver against an installed cuda.h, once for each content."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).with_name("_driver")
FLAGS = ["-std=gnu11", "-O1", "-g1", "-Wall", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"]


class Unavailable(Exception):
    """This machine lacks something that the build needs."""


def find_header() -> Path:
    """The first cuda.h of CUDA 12 or later, in NVIDIA's wheels or else in a toolkit."""
    folders = [Path(entry, "nvidia", wheel) for entry in sys.path for wheel in ("cu13", "cuda_runtime")]
    folders += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    for folder in [*folders, Path(sys.prefix), Path("/usr/local/cuda"), Path("/usr")]:
        header = folder / "include" / "cuda.h"
        if header.is_file() and re.search(rb"#define CUDA_VERSION 1[2-9]", header.read_bytes()):
            return header
    raise Unavailable('the test driver needs cuda.h of CUDA 12 or later: pip install "dynacuda[cu13]"')


def enumerators(header: Path, prefix: str | tuple[str, ...]) -> dict[str, int]:
    """The header's enumerators that begin with `prefix`, by name. Those that need arithmetic are left out."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text("latin-1"), flags=re.S)
    found = {}
    for body in re.findall(r"\benum\s+\w*\s*\{(.*?)\}", text, re.S):
        value: int | None = -1
        for name, given in re.findall(r"^[\s,]*(\w+)[ \t]*(?:=\s*([^,\n]*))?", body, re.M):
            if given:
                value = int(given, 0) if re.fullmatch(r"(0x[0-9a-fA-F]+|\d+)\s*", given) else None
            elif value is not None:
                value += 1
            if value is not None and name.startswith(prefix):
                found[name] = value
    return found


def write_tables(header: Path, folder: Path) -> None:
    statuses = {value: name for name, value in enumerators(header, ("CUDA_SUCCESS", "CUDA_ERROR_")).items()}
    words = {name: name.removeprefix("CUDA_ERROR_").replace("_", " ").lower() for name in statuses.values()}
    words["CUDA_SUCCESS"] = "no error"
    (folder / "statuses.inc").write_text("".join(f'STATUS({n}, "{w}")\n' for n, w in words.items()))
    prefix = "CU_DEVICE_ATTRIBUTE_"
    names = (name.removeprefix(prefix) for name in enumerators(header, prefix))
    (folder / "attributes.inc").write_text("".join(f"NAMED({name})\n" for name in names))


def build(cache: str | os.PathLike[str], header: Path | None = None) -> Path:
    """Returns the path of the library, which is kept under `cache`."""
    if prebuilt := os.environ.get("TEST_DRIVER_LIBRARY"):  # Cross-compiled, for the tests under Wine.
        return Path(prebuilt)
    if sys.platform != "linux":
        raise Unavailable("the test driver runs on Linux only")
    import fcntl

    header = header or find_header()
    sources = sorted(SOURCES.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [Path(__file__), header, *sources]))
    library = Path(cache, digest.hexdigest()[:16], "libcuda.so.1")
    if library.exists():
        return library
    if not shutil.which("cc"):
        raise Unavailable("the test driver needs a C compiler named cc")
    library.parent.mkdir(parents=True, exist_ok=True)
    units = [str(path) for path in sources if path.suffix == ".c"]
    with open(library.with_name("lock"), "w") as lock, tempfile.TemporaryDirectory(dir=cache) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            write_tables(header, Path(scratch))
            output = Path(scratch, library.name)
            command = ["cc", *FLAGS, "-I", scratch, "-isystem", str(header.parent), *units, "-o", str(output)]
            subprocess.run([*command, "-Wl,--no-undefined"], check=True)
            output.replace(library)
    return library
