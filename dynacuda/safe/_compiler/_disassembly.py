"""A kernel's machine code as text, from nvdisasm."""

import os
import re
import subprocess
import tempfile

from ..._errors import CompileError
from ...sys._discovery._nvcc import find_nvdisasm


def disassemble(cubin: bytes, symbol: str) -> str:
    tool = find_nvdisasm()
    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "kernel.cubin"), "wb") as file:
            file.write(cubin)
        result = subprocess.run(
            [tool, "--print-code", path], capture_output=True, text=True, errors="replace"
        )
    if result.returncode:
        raise CompileError(f"{tool} could not read this cubin:\n{result.stderr}", result.stderr)
    # Each function's code follows a comment that names its section.
    _, *parts = re.split(r"^//-+ (\S+) +-+\n", result.stdout, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))[f".text.{symbol}"].strip("\n") + "\n"
