"""NVIDIA's wheels of other CUDA releases, for tests marked `downloads`.

Each set is installed once, into a folder of its own under the user's cache:

    folder = wheels.install("nvidia-cuda-nvrtc-cu12==12.9.86")
    nvrtc = load("nvrtc", root=folder)
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

NVRTC = {
    "11.8": "nvidia-cuda-nvrtc-cu11==11.8.89",
    "12.9": "nvidia-cuda-nvrtc-cu12==12.9.86",
    "13.5": "nvidia-cuda-nvrtc==13.5.79",
}


def install(*requirements):
    """The folder into which these pinned requirements are installed, without their dependencies."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dynacuda-tests"
    folder = cache / "+".join(sorted(requirements)).replace("==", "-")
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            target = Path(scratch) / "wheels"
            command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
            subprocess.run([*command, *requirements], check=True)
            try:
                target.rename(folder)
            except OSError:
                if not folder.exists():  # Otherwise a test in another process got there first.
                    raise
    return folder
