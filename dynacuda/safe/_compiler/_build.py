"""Source text to a `Binary`, from the cache if it can be."""

import os
from collections.abc import Mapping, Sequence

from ... import sys as cuda
from . import _cache
from ._binary import Binary
from ._request import Request, arch_number, lines, listed, refuse_arch_option, source_text
from ._stamps import is_current, status_of

_RELOCATABLE = {"-dc", "--device-c", "-rdc=true", "--relocatable-device-code=true"}
_LTO = {"-dlto", "--dlink-time-opt"}
_RECORDS_PATHS = {"-G", "--device-debug", "-lineinfo", "--generate-line-info"}


def build(
    source: str,
    *,
    arch: str,
    lower: bool = False,
    name: str | None = None,
    options: Sequence[str] = (),
    include_dirs: Sequence[str | os.PathLike[str]] = (),
    headers: Mapping[str, str] | None = None,
    instantiate: Sequence[str] = (),
    relocatable: bool = False,
    lto: bool = False,
    nvrtc: cuda.Library | None = None,
    cache: bool = True,
) -> Binary:
    """Compiles `source`, which diagnostics call `name`.

    With `lower`, an `arch` that is too new for this NVRTC gives PTX for the highest one that it knows.
    """
    source = source_text(source, name or "the source")
    arch_number(arch)
    options = [option.strip() for option in lines(options, "options")]
    refuse_arch_option(options)
    if not isinstance(headers, Mapping | None):
        raise TypeError(f"headers must map each header's name to its text, not be a {type(headers).__name__}")
    headers = headers or {}
    folders = [os.path.abspath(folder) for folder in listed(include_dirs, "include_dirs")]
    library = cuda.nvrtc if nvrtc is None else nvrtc
    if not isinstance(library, cuda.Library) or not library.has("nvrtcCompileProgram"):
        raise TypeError(f"nvrtc must come from dynacuda.sys.load('nvrtc'), not be {nvrtc!r}")
    request = Request(
        source=source,
        name=lines([name or "kernel.cu"], "name")[0],
        arch=arch,
        lower=bool(lower),
        options=[option for option in options if option not in _RELOCATABLE | _LTO],
        appended_options=os.environ.get("NVRTC_APPEND_FLAGS", ""),
        include_dirs=lines(folders, "include_dirs"),
        cuda_dirs=list(map(os.fspath, library._include_dirs())),
        headers={key: source_text(headers[key], f"the header {key}") for key in lines(headers, "headers")},
        instantiate=[expression.strip() for expression in lines(instantiate, "instantiate")],
        relocatable=bool(relocatable or _RELOCATABLE.intersection(options)),
        lto=bool(lto or _LTO.intersection(options)),
    )
    key = None
    if cache:
        here = os.getcwd() if _RECORDS_PATHS.intersection(options) else None
        key = _cache.key_of(identity(library), here, request)
        if binary := _cache.load(key):
            return binary

    # Imported only now, so that a cache hit does not pay for building their regular expressions.
    from ._includes import gather
    from ._passes import compile_with_signatures

    request, texts, stamps = gather(request)
    binary = compile_with_signatures(library, request, texts)
    # A header that was saved during the compile may have been read either way.
    if key and stamps is not None and all(map(is_current, stamps)):
        _cache.store(key, binary, stamps)
    return binary


def identity(library: cuda.Library) -> list[str | None]:
    """Tells builds apart: two patch releases report the same version."""
    path = str(library.path)
    return [str(library.version), path, status_of(path)]
