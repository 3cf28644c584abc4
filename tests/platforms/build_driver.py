"""Cross-compiles the test driver: python -m tests.platforms.build_driver {windows,arm} OUTPUT"""

import subprocess
import sys
import tempfile
from pathlib import Path

from dynacuda.testing._build import SOURCES, find_header, write_tables

SHIMS = Path(__file__).with_name("mingw")
MINGW = ["x86_64-w64-mingw32-gcc-posix", "-static", "-Wno-attributes"]
COMPILERS = {
    "windows": [*MINGW, "-I", SHIMS, "-include", SHIMS / "posix.h", SHIMS / "posix.c"],
    "arm": ["aarch64-linux-gnu-gcc", "-fPIC", "-fvisibility=hidden"],
}
# The emulators keep a record for each page, so the usual terabyte would take them too long.
FLAGS = ["-std=gnu11", "-O1", "-shared", "-pthread", "-DARENA=((size_t)8 << 30)"]


def build(system, output):
    header = find_header()
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(header, Path(scratch))
        command = [*COMPILERS[system], *FLAGS, "-Werror=implicit-function-declaration", *SOURCES.glob("*.c")]
        subprocess.run([*command, "-I", scratch, "-isystem", header.parent, "-o", output], check=True)


if __name__ == "__main__":
    build(*sys.argv[1:])
