"""dynacuda.compat, running the program of the cuda.bindings contestant."""

from pathlib import Path

_program = Path(__file__).with_name("with_cuda_bindings.py")
_source = _program.read_text(encoding="utf-8").replace(
    "from cuda.bindings import", "from dynacuda.compat import"
)
exec(compile(_source, _program, "exec"))
