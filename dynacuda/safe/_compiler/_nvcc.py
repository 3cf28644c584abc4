"""The nvcc backend: a whole file, host code and all, to its device code.

nvcc starts its tools through a shell, and quotes their arguments badly. So it runs in a scratch folder on
files with fixed names, and the user's paths and macros go to the preprocessor in a file of arguments.
"""

import os
import re
import sys
from collections.abc import Callable, Sequence

from ..._errors import CompileError
from ..._signals import unless_interrupt
from ...sys._discovery import _headers
from ...sys._discovery._nvcc import find_nvcc, host_compiler
from ._backend import Output, Reads
from ._options import READS_A_FILE, values_of
from ._request import Request, full_path
from ._stamps import status_of

_IS_MSVC = sys.platform == "win32"
_SYSTEM_FOLDERS = "INCLUDE" if _IS_MSVC else "CPLUS_INCLUDE_PATH"
_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_FOLDERS = ("CPATH", _SYSTEM_FOLDERS)
_FOLDER_FLAG = (
    r'(?<![^\s=,"])(?:-I|-i(?:system|quote|dirafter)|--include-path|--system-include)[=,\s]*("[^"]+"|[^\s"]+)'
)
_SOURCE = "source/__dc_source.cu"
_PLAIN_OPTION = r"[\w=,.:+/%@ -]+"
_PLAIN_PATH = r"[^$`\"]+"
_OPENED = r'(?m)^#(?:line)? \d+ "((?:[^"\\\n]|\\.)*)"([ \d]*)$'
# A variable that holds an address makes the compiler instantiate its template and spell its symbol.
_ADDRESS = 'extern "C" {{ __device__ const volatile void *__dcaddress{} = (const volatile void *)({}); }}\n'
_KEPT = "static __device__ const volatile void *__dcaddress{} = (const volatile void *)({});\n"
_ADDRESS_IN_PTX = r"(?m)^.*\.global .* __dcaddress(\d+) = (?:generic\()?([\w$]+)\)?;\n"
_PROBE_IN_PTX = r"(?ms)^(?:\.\w+ )*\.func +_ZN4__dc9__dcprobe\w+\s*\(\s*\)\s*(?:;|\{.*?^\})\n"


class Nvcc:
    """A `Backend`."""

    name = "nvcc"

    def __init__(self, request: Request) -> None:
        self._nvcc = find_nvcc()
        self.version = self._nvcc.version
        self._host = host_compiler(*values_of("-ccbin", request.options)[-1:])
        self._cuda_dirs = _headers.include_dirs(self._nvcc.library_path, self.version, _headers.FOR_HOST_CODE)
        self._home = os.path.dirname(full_path(request.name))
        self._scratch = ""
        for option in request.options:
            if not _is_for_preprocessor(option) and not re.fullmatch(_PLAIN_OPTION, option):
                raise ValueError(
                    f"nvcc would hand the option {option!r} to a shell; use only {_PLAIN_OPTION}"
                )
        if not re.fullmatch(_PLAIN_PATH, self._host):
            raise ValueError(f"nvcc would let a shell expand the host compiler's path, {self._host}")
        self._first = [
            full_path(name) if os.path.isfile(name) and name not in request.headers else name
            for name in values_of("-include", request.options)
        ]

    def identity(self) -> list[object]:
        tools = [[path, status_of(path)] for path in (self._nvcc.path, self._host)]
        environment = [os.environ.get(name) for name in (*_FLAGS, *_FOLDERS)]
        return [self._nvcc.build, tools, self._cuda_dirs, self._home, self._first, environment]

    def architectures(self) -> list[int]:
        return sorted(
            {int(number) for number in re.findall(r"compute_(\d+)", self._nvcc.ask("--list-gpu-arch"))}
        )

    def preprocess(self, request: Request, scratch: Callable[[], str]) -> Reads:
        self._scratch = scratch()
        for name, text in request.headers.items():
            if os.path.isabs(name) or os.pardir in name.replace(os.sep, "/").split("/"):
                raise ValueError(
                    f"with nvcc, the name of a header in memory must be relative and go down: {name}"
                )
            self._write(os.path.join("source", name), f"#line 1 {_literal(name)}\n{text}\n")
        arguments = ["-Isource", f"-I{self._home}" if _IS_MSVC else f"-iquote{self._home}"]
        arguments += (f"-I{folder}" for folder in request.include_dirs)
        arguments += (option for option in request.options if option.startswith(("-D", "-U")))
        self._write("preprocessor", "\n".join(map(_quoted, arguments)))
        self._write_source(request, "")
        self._call(request, "-E", _SOURCE, "-o", "source.ii")

        files: dict[str, None] = {}
        of_libraries = set()
        for literal, flags in dict.fromkeys(
            re.findall(_OPENED, self._read("source.ii").decode(errors="surrogateescape"))
        ):
            # Relative names are the scratch folder's. GCC flags an opened file with 1, and a system's with 3.
            if os.path.isabs(path := _unescaped(literal)) and (_IS_MSVC or "1" in flags):
                files[path] = None
                if "3" in flags:
                    of_libraries.add(path)
        runtime = [os.path.dirname(path) for path in files if os.path.basename(path) == "cuda_runtime.h"][:1]
        system = filter(None, os.environ.get("INCLUDE", "").split(os.pathsep) if _IS_MSVC else ())
        prefixes = tuple(os.path.join(folder, "") for folder in (*runtime, *self._cuda_dirs, *system))
        of_libraries.update(path for path in files if path.startswith(prefixes))
        passed_on = [option for option in request.options if option.startswith("-X")]
        flags = " ".join([*passed_on, *(os.environ.get(name, "") for name in _FLAGS)])
        folders = [self._home, *request.include_dirs, *_other_folders(flags), *runtime, *self._cuda_dirs]
        own = [path for path in files if not path.startswith(self._scratch)]
        return Reads(own, of_libraries, folders, not re.search(READS_A_FILE, flags))

    def run(self, request: Request, suffix: str, expressions: Sequence[str]) -> Output:
        addresses = "".join(_ADDRESS.format(*each) for each in enumerate(expressions))
        self._write_source(request, suffix + '\n\n#line 1 "<instantiate>"\n' + addresses)
        log = self._call(request, "-ptx", _SOURCE, "-o", "source.ptx")
        ptx = self._read("source.ptx").decode(errors="replace").replace("\r\n", "\n")
        symbols = {int(index): symbol for index, symbol in re.findall(_ADDRESS_IN_PTX, ptx)}
        if unnamed := [each for index, each in enumerate(expressions) if index not in symbols]:
            log = f"{unnamed[0]} is neither a kernel nor the address of a variable"
            raise CompileError(f"nvcc {self.version} could not compile {request.name}: {log}", log)
        lowered = {expression: symbols[index] for index, expression in enumerate(expressions)}
        if request.lto:
            # The addresses stay in LTO-IR, where two inputs must not both define them.
            kept = [each for each in enumerate(expressions) if each[1] in request.instantiate]
            statics = "".join(_KEPT.format(*each) for each in kept)
            self._write_source(request, "\n\n" + statics)
            self._call(request, "-ltoir", "-dlto", _SOURCE, "-o", "source.ltoir")
            return Output(log, None, None, self._read("source.ltoir"), lowered)
        if "-G" in request.options:  # Debug information refers to them, so they can only be made private.
            ptx = re.sub(_ADDRESS_IN_PTX, lambda found: found[0].removeprefix(".visible "), ptx)
        else:
            ptx = re.sub(_PROBE_IN_PTX, "", re.sub(_ADDRESS_IN_PTX, "", ptx))
        if request.arch.startswith("compute_"):
            return Output(log, ptx, None, None, lowered)
        self._write("source.ptx", ptx)
        assembled = self._call(request, "-cubin", "source.ptx", "-o", "source.cubin")
        return Output(f"{log}\n{assembled}".strip(), ptx, self._read("source.cubin"), None, lowered)

    def _call(self, request: Request, *arguments: str) -> str:
        """Runs nvcc, and gives its log."""
        import subprocess

        options = [option for option in request.options if not _is_for_preprocessor(option)]
        command = [
            self._nvcc.path,
            f"-ccbin={self._host}",
            f"-arch={request.arch}",
            "-Xcompiler=@preprocessor",
        ]
        command += [*options, *["-rdc=true"] * request.relocatable, "-Wno-deprecated-gpu-targets"]
        if self.version < (12, 0) and not any(option.startswith(("-std", "--std")) for option in options):
            command.append("-std=c++17")
        # Other installations' headers only fill the gaps in nvcc's own, so they are searched last.
        folders = filter(None, [os.environ.get(_SYSTEM_FOLDERS), *self._borrowed_dirs()])
        environment = os.environ | {_SYSTEM_FOLDERS: os.pathsep.join(folders), "TMPDIR": os.curdir}
        done = subprocess.run(
            [*command, *arguments],
            cwd=self._scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        log = done.stdout.decode(errors="replace").replace(_SOURCE, request.name).strip()
        if done.returncode:
            from ._hints import explain_nvcc

            summary = f"nvcc {self.version} could not compile {request.name}:\n"
            summary += log or f"it ended with status {done.returncode}"
            raise CompileError(summary + explain_nvcc(log, self._nvcc.library_path, self.version), log)
        return log

    def _borrowed_dirs(self) -> list[str]:
        """Naming the C library's folder again would break the C++ library's `#include_next`."""
        return [folder for folder in self._cuda_dirs if not os.path.isfile(os.path.join(folder, "stdio.h"))]

    def _write_source(self, request: Request, suffix: str) -> None:
        first = "".join(f'#include "{name}"\n' for name in self._first)
        self._write(_SOURCE, f"{first}#line 1 {_literal(request.name)}\n{request.source}{suffix}\n")

    def _write(self, name: str, text: str) -> None:
        path = os.path.join(self._scratch, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(text.encode(errors="surrogateescape"))

    def _read(self, name: str) -> bytes:
        try:
            with open(os.path.join(self._scratch, name), "rb") as file:
                return file.read()
        except unless_interrupt(FileNotFoundError):
            raise CompileError(f"the options make nvcc {self.version} give no code") from None


def _other_folders(flags: str) -> list[str]:
    """Those that the environment and the host compiler's own options add to the search."""
    folders = [each for name in _FOLDERS for each in os.environ.get(name, "").split(os.pathsep)]
    folders += (each for found in re.findall(_FOLDER_FLAG, flags) for each in found.strip('"').split(","))
    return [folder.rstrip("/" + os.sep) for folder in folders if os.path.isabs(folder)]


def _is_for_preprocessor(option: str) -> bool:
    return option.startswith(("-D", "-U", "-include=", "-ccbin="))


def _quoted(argument: str) -> str:
    """For the host compiler's file of arguments."""
    if _IS_MSVC:
        import subprocess

        return subprocess.list2cmdline([argument])
    return re.sub(r"""([\s"'\\])""", r"\\\1", argument)


def _literal(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _unescaped(literal: str) -> str:
    """Some compilers write the bytes outside ASCII in octal."""
    return os.fsdecode(literal.encode(errors="surrogateescape").decode("unicode_escape").encode("latin-1"))
