"""Source text to a `Binary`, from the cache if it can be."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ... import sys as cuda
from ..._errors import CompileError
from . import _cache
from ._backend import Backend, choose_arch
from ._binary import Binary, combine
from ._nvrtc import Nvrtc
from ._options import read_options, values_of
from ._request import Request, arch_number, full_path, lines, listed, read_source, source_text
from ._stamps import digests_since, is_untouched, take

BACKENDS = ("nvrtc", "nvcc")


class Recipe(NamedTuple):
    """A checked copy of a compile's arguments, to build again with more instances of templates."""

    request: Request
    archs: list[str]
    backend: str
    nvrtc: cuda.Library | None
    cache: bool

    def build(self, instances: Sequence[str] = ()) -> Binary:
        instances = [*self.request.instantiate, *map(str.strip, lines(instances, "a kernel's name"))]
        requests = [self.request._replace(arch=arch, instantiate=instances) for arch in self.archs]
        binaries = [_build(each, _compiler(self.backend, self.nvrtc, each), self.cache) for each in requests]
        # Where there are several, PTX is shipped only as asked for, or for the sake of debugging.
        return combine(binaries, keep_ptx=len(binaries) == 1 or "-lineinfo" in self.request.options)


def _compiler(backend: str, nvrtc: cuda.Library | None, request: Request) -> Backend:
    if backend == "nvrtc":
        return Nvrtc(cuda.nvrtc if nvrtc is None else nvrtc)
    from ._nvcc import Nvcc

    return Nvcc(request)


def recipe_of(
    source: str | os.PathLike[str],
    *,
    arch: str | Sequence[str] | None,
    default_arch: Callable[[], str] | None = None,
    lower: bool = False,
    backend: str = "nvrtc",
    name: str | None = None,
    options: Sequence[str] = (),
    include_dirs: Sequence[str | os.PathLike[str]] = (),
    headers: Mapping[str, str] | None = None,
    instantiate: Sequence[str] = (),
    relocatable: bool = False,
    lto: bool = False,
    nvrtc: cuda.Library | None = None,
    cache: bool = True,
) -> Recipe:
    """How to compile `source`, which diagnostics call `name`.

    With `lower`, an `arch` that is too new for the compiler gives PTX for the highest one that it knows.
    So does `default_arch`, which is called if neither `arch` nor an option names one.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'nvrtc' or 'nvcc', not {backend!r}")
    if backend != "nvrtc" and nvrtc is not None:
        raise TypeError(f"nvrtc= has no use with backend={backend!r}")
    if isinstance(source, os.PathLike):
        # The whole path, so that an instance that is asked for after `os.chdir` finds the same headers.
        source, name = read_source(source), name or full_path(source)
    elif isinstance(source, str) and source.endswith((".cu", ".cuh")) and not re.search("[\n;{#]|//", source):
        raise TypeError(f"a str is taken as the source itself; for the file, give pathlib.Path({source!r})")
    source = source_text(source, name or "the source")
    if not isinstance(headers, Mapping | None):
        raise TypeError(f"headers must map each header's name to its text, not be a {type(headers).__name__}")
    headers = headers or {}
    read = read_options(options)
    if arch is None and not read.archs and default_arch:
        arch, lower = default_arch(), True
    folders = map(full_path, [*listed(include_dirs, "include_dirs"), *read.include_dirs])
    request = Request(
        source=source,
        name=lines([name or "kernel.cu"], "name")[0],
        arch="",
        lower=bool(lower),
        options=read.others,
        include_dirs=lines(folders, "include_dirs"),
        headers={key: source_text(headers[key], f"the header {key}") for key in lines(headers, "headers")},
        instantiate=[expression.strip() for expression in lines(instantiate, "instantiate")],
        relocatable=bool(relocatable or lto or read.relocatable or read.lto),
        lto=bool(lto or read.lto),
    )
    request = request._replace(options=[_with_neighbour_in_full(each, request) for each in request.options])
    named = read.archs
    if named in (["all"], ["all-major"]):
        named = [] if arch else _all(_compiler(backend, nvrtc, request).architectures(), named != ["all"])
    archs = _architectures(arch, named)
    if request.relocatable and len(archs) > 1:
        raise ValueError("code that is to be linked is for one architecture; compile and link for each")
    return Recipe(request._replace(arch=archs[0]), archs, backend, nvrtc, cache)


def build(source: str | os.PathLike[str], **arguments: Any) -> Binary:
    """Compiles at once. The arguments are those of `recipe_of`."""
    return recipe_of(source, **arguments).build()


def _with_neighbour_in_full(option: str, request: Request) -> str:
    """The source's folder is the last place in which `-include` looks."""
    for name in values_of("-include", [option]):
        places = (os.path.join(folder, name) for folder in ("", *request.include_dirs))
        beside = os.path.join(os.path.dirname(request.name), name)
        if name not in request.headers and not any(map(os.path.isfile, places)) and os.path.isfile(beside):
            return f"-include={full_path(beside)}"
    return option


def _all(numbers: list[int], is_major: bool) -> list[str]:
    """nvcc's `-arch=all` and `-arch=all-major`: cubins from the oldest on, and PTX for the newest major."""
    majors = [number for number in numbers if number % 10 == 0]
    chosen = [min(numbers), *majors] if is_major else numbers
    return [*(f"sm_{number}" for number in chosen), f"compute_{max(majors)}"]


def _architectures(arch: str | Sequence[str] | None, in_options: list[str]) -> list[str]:
    is_list = isinstance(arch, Iterable) and not isinstance(arch, str | bytes)
    archs: list[Any] = in_options if arch is None else list(arch) if is_list else [arch]
    if not archs:
        raise ValueError("arch is empty; name an architecture, such as 'sm_90'")
    for each in archs:
        arch_number(each)
    if in_options and set(in_options) != set(archs):
        raise ValueError(f"the options name {', '.join(in_options)}, yet {', '.join(archs)} is given as arch")
    return list(dict.fromkeys(archs))


def _build(request: Request, compiler: Backend, cache: bool) -> Binary:
    key = None
    if cache:
        # Debug information records the working folder.
        here = os.getcwd() if {"-G", "-lineinfo"}.intersection(request.options) else None
        key = _cache.key_of(compiler.identity(), here, request)
        if binary := _cache.load(key):
            return binary

    # Imported only now, so that a cache hit does not pay for building their regular expressions.
    from ._includes import gather
    from ._passes import compile_with_signatures

    request = request._replace(arch=choose_arch(compiler, request))
    started = time.time_ns()
    with contextlib.ExitStack() as stack:

        def scratch() -> str:
            import tempfile

            folder = tempfile.TemporaryDirectory(prefix="dynacuda-", ignore_cleanup_errors=True)
            return stack.enter_context(folder)

        texts, stamps, files = gather(request, reads := compiler.preprocess(request, scratch))
        try:
            binary = compile_with_signatures(compiler, request, texts)
        except CompileError as error:
            for path in filter(_is_utf16, (path for path in reads.files if path not in reads.of_libraries)):
                raise CompileError(f"the header {path} is UTF-16; save it as UTF-8", error.log) from None
            raise
    binary = binary._replace(headers=digests_since(files, started))
    # A header that was saved during the compile may have been read either way.
    if key and stamps is not None and all(is_untouched(stamp, started) for stamp in stamps):
        _cache.store(key, binary, stamps)
    return binary


def _is_utf16(path: str) -> bool:
    """On Windows, the compilers read that."""
    return sys.platform != "win32" and take(path)[1].startswith((b"\xff\xfe", b"\xfe\xff"))
