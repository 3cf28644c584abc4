"""Share NVRTC with a C extension, in both directions. Needs Linux and a C compiler, but no GPU."""

import importlib
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from dynacuda.sys import OUT, load, nvrtc

with tempfile.TemporaryDirectory() as folder:
    source, output = Path(__file__).with_name("extension.c"), Path(folder, "extension.so")
    include = sysconfig.get_path("include")
    subprocess.run(["cc", "-shared", "-fPIC", "-I", include, source, "-o", output, "-ldl"], check=True)
    sys.path.insert(0, folder)
    extension = importlib.import_module("extension")

# Python finds the library, and C calls it by address.
print("C sees NVRTC", extension.version(nvrtc))

# C opens the library, and Python calls it through the handle.
hosted = load("nvrtc", handle=extension.open_library(nvrtc.path))
print("Python sees NVRTC", hosted.checked.nvrtcVersion(OUT, OUT))
