"""Cross-compiles the test driver for Windows. Its arguments are the folder of cuda.h and the output."""

import subprocess
import sys
import tempfile
from pathlib import Path

from dynacuda.testing._build import SOURCES, write_tables

SHIMS = Path(__file__).with_name("mingw")


def build(headers, output):
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(Path(headers, "cuda.h"), Path(scratch))
        command = ["x86_64-w64-mingw32-gcc-posix", "-std=gnu11", "-O1", "-shared", "-static", "-pthread"]
        command += ["-Werror=implicit-function-declaration", "-Wno-attributes", "-include", SHIMS / "posix.h"]
        command += ["-I", scratch, "-I", SHIMS, "-isystem", headers]
        subprocess.run([*command, *SOURCES.glob("*.c"), SHIMS / "posix.c", "-o", output], check=True)


if __name__ == "__main__":
    build(*sys.argv[1:])
