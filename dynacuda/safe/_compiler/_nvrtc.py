"""The NVRTC backend."""

import os
import posixpath
import re
import sys
from collections.abc import Callable, Sequence
from itertools import filterfalse

from ..._errors import CompileError, CudaError
from ..._signals import unless_interrupt
from ...sys import OUT, Library
from ._backend import Output, Reads
from ._options import READS_A_FILE, read_options
from ._request import Request
from ._stamps import status_of

# nvcc's options for the host's half of a file, for its own workings, or for what NVRTC does anyway.
_IGNORED = (
    r"-Werror=(?:all-warnings|cross-execution-space-call)|"
    r"-O\d|-g|-pg|-pthread|--?W(?!error|reorder).+|-f(?:no-)?(?:PI[CE]|pi[ce]|strict-aliasing|omit-frame-pointer)|"
    r"--?(?:debug|machine|m64|march|mtune|fopenmp|fvisibility|ccbin|Xcompiler|cudadevrt|keep|keep-dir|save-temps|"
    r"(?:expt-)?extended-lambda|allow-unsupported-compiler|forward-unknown-[\w-]+|default-stream)(?:=.*)?"
)
_QUOTED_INCLUDE = r'(?m)^([ \t]*#[ \t]*include[ \t]*)"([^"\n]+)"'
_TRANSLATED = {
    "expt-relaxed-constexpr": "-default-device",
    "Wno-deprecated-declarations": "-diag-suppress=1215,1444",
    "res-usage": "-Xptxas=-v",
    "resource-usage": "-Xptxas=-v",
}
_HAS_SIDE_EFFECT = r"-[\w-]*(?:pch|time\b(?!-opt))"
# NVRTC fails on a source's name that is not UTF-8 or, on Windows, not ASCII.
_UNFIT_FOR_A_NAME = "[^\0-\x7f]" if sys.platform == "win32" else "[\ud800-\udfff]"
_INT128 = "--device-int128"
_DEFINITIONS = "__dc_definitions.h"


class Nvrtc:
    """A `Backend`."""

    name = "NVRTC"

    def __init__(self, library: Library) -> None:
        if not isinstance(library, Library) or not library.has("nvrtcCompileProgram"):
            raise TypeError(f"nvrtc must come from dynacuda.sys.load('nvrtc'), not be {library!r}")
        self.version = library.version
        self._library = library
        self._cuda_dirs = library._include_dirs()
        self._appended = os.environ.get("NVRTC_APPEND_FLAGS", "")
        self._headers: dict[str, str] = {}
        self._standard_dirs: list[str] = []
        self._supplied: Sequence[str] = ()
        self._needs_default_device = False

    def identity(self) -> list[object]:
        return [*identity_of(self._library), self._cuda_dirs, self._appended]

    def architectures(self) -> list[int]:
        api = self._library.checked
        return list(api.nvrtcGetSupportedArchs(OUT(api.nvrtcGetNumSupportedArchs(OUT))))

    def preprocess(self, request: Request, scratch: Callable[[], str]) -> Reads:
        appended = read_options(self._appended.split())
        own_dirs = [*request.include_dirs, *appended.include_dirs]
        options = [*request.options, *appended.others]
        is_pure = not any(re.match(_HAS_SIDE_EFFECT, option) for option in options)
        is_pure &= not any(each.startswith("-X") and re.search(READS_A_FILE, each) for each in options)
        if "include" not in " ".join([request.source.replace("\\\n", ""), *options]):
            return Reads([], set(), [], is_pure)
        try:
            reads = self._find_reads(request, own_dirs, scratch())
        except unless_interrupt(OSError):
            # With nowhere to write, as in a read-only container, the compile goes ahead uncached.
            from ._standard_headers import BARE_HEADERS

            self._headers, self._standard_dirs = dict(BARE_HEADERS), []
            self._needs_default_device = "cuda.h" in request.source
            return Reads([], set(), [], is_complete=False)
        return reads._replace(is_complete=reads.is_complete and is_pure)

    def _find_reads(self, request: Request, own_dirs: list[str], scratch: str) -> Reads:
        from ._nvrtc_inputs import find_inputs

        plain = request._replace(options=[o for o in request.options if not re.match(_HAS_SIDE_EFFECT, o)])
        listing = os.path.join(scratch, "includes")

        def list_files(headers: dict[str, str]) -> tuple[list[str] | None, str]:
            # These make NVRTC's front end write a makefile's rules and stop, which counts as a failure.
            asking = ["-Xcudafe=--dependencies", f"-Xcudafe=--output={_for_nvrtc(listing)}"]
            try:
                log = self._compile(plain._replace(options=[*plain.options, *asking]), headers, "", ()).log
            except CompileError as error:
                log = error.log
            try:
                with open(listing, encoding=_PATH_ENCODING, errors="surrogateescape") as file:
                    return re.findall(r"(?m)^.*?\.o(?:bj)?: (.+)$", file.read()) or None, log
            except unless_interrupt(FileNotFoundError):
                return None, log

        os.mkdir(standard_dir := os.path.join(scratch, "standard"))
        self._standard_dirs = [_for_nvrtc(standard_dir)]
        own_dirs, cuda_dirs = list(map(_for_nvrtc, own_dirs)), list(map(_for_nvrtc, self._cuda_dirs))
        reads, self._headers, self._needs_default_device = find_inputs(
            request, own_dirs, self._standard_dirs[0], cuda_dirs, list_files
        )
        self._supplied = reads.supplied
        return reads

    def run(self, request: Request, suffix: str, expressions: Sequence[str]) -> Output:
        try:
            return self._compile(request, self._headers, suffix, expressions)
        except CompileError as error:
            from ._remedies import remedies
            from ._standard_headers import BARE_HEADERS, HEADERS

            if _INT128 in error.log and _INT128 not in request.options:
                return self.run(request._replace(options=[*request.options, _INT128]), suffix, expressions)
            defined = self._headers.get(_DEFINITIONS, "")
            if added := [*filterfalse(defined.__contains__, remedies(error.log))]:
                self._headers[_DEFINITIONS] = defined + "".join(added)
                try:
                    return self.run(request, suffix, expressions)
                except CompileError as later:
                    if not re.search(rf"(?m)^{_DEFINITIONS}\(\d+\): error", later.log):
                        raise later from None
                    # They do not fit, as under `-std=c++03`, so the source's own error stands.
                    self._headers[_DEFINITIONS] = defined
            names = filter(BARE_HEADERS.__contains__, self._supplied)
            if not (bare := {name: BARE_HEADERS[name] for name in names}):
                raise error from None
            from ._nvrtc_inputs import write_headers

            write_headers(self._standard_dirs[0], bare)
            try:
                return self._compile(request, self._headers, suffix, expressions)
            except CompileError:
                write_headers(self._standard_dirs[0], {name: HEADERS[name] for name in bare})
                raise error from None

    def _options(self, request: Request, headers: dict[str, str]) -> list[str]:
        given = [_TRANSLATED.get(option.lstrip("-"), option) for option in request.options]
        given = [option for option in given if not re.fullmatch(_IGNORED, option)]
        # <cuda.h> declares the driver's functions, and NVRTC refuses to see a host function.
        own = [option for option in given if not re.match("--?(?:default-device|device-as-default)", option)]
        own += ["-default-device"] * (own != given or self._needs_default_device)
        options = [f"--gpu-architecture={request.arch}"]
        folders = [*request.include_dirs, *self._standard_dirs, *self._cuda_dirs]
        options += (f"-I{_for_nvrtc(folder)}" for folder in folders)
        options += [f"-include={_DEFINITIONS}"] * (_DEFINITIONS in headers) + own
        options += ["-rdc=true"] * request.relocatable + ["-dlto"] * request.lto
        if self.version < (12, 0) and not any(option.startswith(("-std", "--std")) for option in options):
            options.append(
                "-std=c++17"
            )  # The default from CUDA 12. Before it, not even CUDA's headers compile.
        if self.version >= (12, 9):
            options.append("--no-cache")  # NVRTC's own cache calls cuInit, after which a process cannot fork.
        return options

    def _compile(
        self, request: Request, supplied: dict[str, str], suffix: str, expressions: Sequence[str]
    ) -> Output:
        api = self._library.checked
        headers = supplied | {name: _with_neighbours(name, request) for name in request.headers}
        options = [_encoded(option) for option in self._options(request, headers)]

        def fetch(what: str) -> bytes:
            buffer = bytearray(getattr(api, f"nvrtcGet{what}Size")(program, OUT))
            if buffer:
                getattr(api, f"nvrtcGet{what}")(program, buffer)
            return bytes(buffer)

        def text(what: str) -> str:
            return fetch(what).rstrip(b"\0").decode(errors="replace")

        name = re.sub(_UNFIT_FOR_A_NAME, "_", request.name)
        if name != request.name and (home := os.path.dirname(request.name)):
            options.insert(0, _encoded(f"-I{_for_nvrtc(home)}"))
        program = api.nvrtcCreateProgram(
            OUT, request.source + suffix, name, len(headers), list(headers.values()), list(headers)
        )
        try:
            for expression in expressions:
                api.nvrtcAddNameExpression(program, expression)
            try:
                api.nvrtcCompileProgram(program, len(options), options)
            except CudaError as error:
                from ._hints import explain_nvrtc

                log = text("ProgramLog").strip()
                summary = f"NVRTC {self.version} could not compile {request.name}:\n{log or error}"
                raise CompileError(
                    summary + explain_nvrtc(log, self._library.path, self.version), log
                ) from None
            lowered = {each: api.nvrtcGetLoweredName(program, each, OUT) for each in expressions}
            log = text("ProgramLog").strip()
            # Only the newest releases know this option themselves.
            if "-Werror=all-warnings" in request.options and re.search(r"\bwarning\b[^:\n]*:", log):
                raise CompileError(
                    f"NVRTC {self.version} warns of {request.name}, under -Werror:\n{log}", log
                )
            if request.lto:
                return Output(log, None, None, fetch("LTOIR"), lowered)
            return Output(log, text("PTX") or None, fetch("CUBIN") or None, None, lowered)
        finally:
            api.nvrtcDestroyProgram([program])


def _with_neighbours(name: str, request: Request) -> str:
    """A header in memory, with the others in its folder spelled as NVRTC knows them: by their whole names."""
    if "/" not in name:
        return request.headers[name]

    folders = posixpath.dirname(name), *request.include_dirs

    def in_full(found: re.Match[str]) -> str:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(name), found[2]))
        if beside == name or beside not in request.headers or found[2] in request.headers:
            return found[0]
        is_on_disk = any(os.path.isfile(os.path.join(folder, found[2])) for folder in folders)
        return found[0] if is_on_disk else f'{found[1]}"{beside}"'

    return re.sub(_QUOTED_INCLUDE, in_full, request.headers[name])


def identity_of(library: Library) -> list[str | None]:
    """Tells builds apart: two patch releases report the same version."""
    path = str(library.path)
    return [str(library.version), path, status_of(path)]


# On Windows NVRTC takes the names of files in the ANSI code page.
_PATH_ENCODING = "mbcs" if sys.platform == "win32" else sys.getfilesystemencoding()


def _encoded(option: str) -> bytes:
    if option.startswith(("-I", "-include", "-Xcudafe=--output")):
        return option.encode(_PATH_ENCODING, "replace" if sys.platform == "win32" else "surrogateescape")
    return option.encode(errors="surrogateescape")


def _for_nvrtc(path: str) -> str:
    """The path, with its folders' short names if it has characters that the ANSI code page lacks."""
    if sys.platform == "win32" and path.encode("mbcs", "replace").decode("mbcs") != path:
        import ctypes

        folder, name = (path, "") if os.path.isdir(path) else os.path.split(path)
        short = ctypes.create_unicode_buffer(32768)
        if ctypes.windll.kernel32.GetShortPathNameW(folder, short, len(short)):
            return os.path.join(short.value, name) if name else short.value
    return path
