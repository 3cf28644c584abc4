"""One run of NVRTC."""

from collections.abc import Sequence
from typing import NamedTuple

from ..._errors import CompileError, CudaError, UnsupportedError
from ...sys import OUT, Library
from ._request import Request, arch_number


class Output(NamedTuple):
    """`lowered` has the symbol for each name expression."""

    log: str
    ptx: str | None
    cubin: bytes | None
    ltoir: bytes | None
    lowered: dict[str, str]


def choose_arch(nvrtc: Library, request: Request) -> str:
    """The architecture to compile for, given those that this NVRTC knows."""
    numbers = nvrtc.checked.nvrtcGetSupportedArchs(OUT(nvrtc.checked.nvrtcGetNumSupportedArchs(OUT)))
    wanted = arch_number(request.arch)
    if wanted in numbers:
        return request.arch
    older = [number for number in numbers if number < wanted]
    if request.lower and older:
        return f"compute_{max(older)}"
    known = ", ".join(f"sm_{number}" for number in numbers)
    raise UnsupportedError(
        f"NVRTC {nvrtc.version} cannot compile for {request.arch}, which needs "
        f"{'a newer' if older else 'an older'} NVRTC if it exists. This one knows {known}."
    )


def run(nvrtc: Library, request: Request, suffix: str, expressions: Sequence[str]) -> Output:
    """Compiles the request's source followed by `suffix`, or raises `CompileError`."""
    api = nvrtc.checked
    options = [f"--gpu-architecture={request.arch}", *(f"-I{folder}" for folder in request.include_dirs)]
    options += [*request.options, *(f"-I{folder}" for folder in request.cuda_dirs)]
    options += ["-rdc=true"] * request.relocatable + ["-dlto"] * request.lto
    if nvrtc.version < (12, 0) and not any(option.startswith(("-std", "--std")) for option in options):
        options.append("-std=c++17")  # The default from CUDA 12. Before it, not even CUDA's headers compile.
    if nvrtc.version >= (12, 9):
        options.append("--no-cache")  # NVRTC's own cache calls cuInit, after which a process cannot fork.

    def fetch(what: str) -> bytes:
        buffer = bytearray(getattr(api, f"nvrtcGet{what}Size")(program, OUT))
        if buffer:
            getattr(api, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    def text(what: str) -> str:
        return fetch(what).rstrip(b"\0").decode(errors="replace")

    headers = request.headers
    program = api.nvrtcCreateProgram(
        OUT, request.source + suffix, request.name, len(headers), list(headers.values()), list(headers)
    )
    try:
        for expression in expressions:
            api.nvrtcAddNameExpression(program, expression)
        try:
            api.nvrtcCompileProgram(program, len(options), options)
        except CudaError as error:
            from ._hints import explain

            log = text("ProgramLog").strip()
            summary = f"NVRTC {nvrtc.version} could not compile {request.name}:\n{log or error}"
            raise CompileError(summary + explain(log, nvrtc.version.major), log) from None
        lowered = {each: api.nvrtcGetLoweredName(program, each, OUT) for each in expressions}
        log = text("ProgramLog").strip()
        if request.lto:
            return Output(log, None, None, fetch("LTOIR"), lowered)
        return Output(log, text("PTX") or None, fetch("CUBIN") or None, None, lowered)
    finally:
        api.nvrtcDestroyProgram([program])
