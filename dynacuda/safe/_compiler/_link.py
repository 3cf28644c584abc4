"""Links relocatable code and LTO-IR with nvJitLink."""

import hashlib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ... import sys as cuda
from ..._errors import CompileError, CudaError
from ..._signals import unless_interrupt
from ...sys._discovery import _headers
from . import _cache
from ._binary import Binary
from ._cubin import ELF_MAGIC, is_cubin
from ._fatbin import has_ltoir
from ._nvrtc import identity_of
from ._read import image_bytes, parse
from ._request import arch_number, lines, listed, refuse_arch_option
from ._stamps import status_of
from ._symbols import name_kernels, name_variables, source_name

_UNDEFINED = re.compile(r"(?:Undefined reference to|Unresolved extern \w+) '([^']+)'")
_OF_DEVICE_RUNTIME = re.compile(r"_*cuda[A-Z]")


class _Input(NamedTuple):
    label: str
    """What messages call it."""
    kind: str
    """The end of its `nvJitLinkInputType`'s name."""
    data: bytes
    binary: Binary


def link(
    inputs: Sequence[Binary | bytes | str | os.PathLike[str]],
    *,
    arch: str,
    options: Sequence[str] = (),
    nvjitlink: cuda.Library | None = None,
    cache: bool = True,
) -> Binary:
    """Links the inputs, optimizing across them if any is LTO-IR. Kernels keep their names and signatures."""
    arch_number(arch)
    options = lines(options, "options")
    refuse_arch_option(options)
    if isinstance(inputs, Binary):  # Being a tuple, it would pass for a list.
        raise TypeError("inputs must be a list; put a single one in brackets")
    parts = [_input(each, index, arch) for index, each in enumerate(listed(inputs, "inputs"))]
    if not parts:
        raise ValueError("there is nothing to link: inputs is empty")
    _refuse_duplicates(parts)
    options = [f"-arch={arch}", *options]
    if any(part.kind == "LTOIR" or (part.kind == "FATBIN" and has_ltoir(part.data)) for part in parts):
        options += ["-lto"] * ("-lto" not in options)
    if arch.startswith("compute_"):
        if "-lto" not in options:
            raise ValueError(f"only LTO-IR links to PTX; give arch={arch.replace('compute', 'sm')!r}")
        options += ["-ptx"] * ("-ptx" not in options)
    library = cuda.nvjitlink if nvjitlink is None else nvjitlink
    if not isinstance(library, cuda.Library) or not library.has("nvJitLinkCreate"):
        raise TypeError(f"nvjitlink must come from dynacuda.sys.load('nvjitlink'), not be {nvjitlink!r}")

    runtime = _headers.device_runtime(library.path, library.version)
    digests = [hashlib.sha256(part.data).hexdigest() for part in parts]
    key = _cache.key_of(identity_of(library), options, digests, runtime, status_of(runtime))
    linked = _cache.load(key) if cache else None
    if linked is None:
        linked = _run_with_runtime(library, parts, options, runtime)._replace(arch=arch)
        if cache:
            _cache.store(key, linked)
    return _with_names(linked, [part.binary for part in parts])


def _input(given: Binary | bytes | str | os.PathLike[str], index: int, arch: str) -> _Input:
    label = f"inputs[{index}]" + (f" ({os.fspath(given)})" if isinstance(given, os.PathLike) else "")
    if isinstance(given, Binary):
        binary = given
    else:
        try:
            data = image_bytes(given)[0]
        except unless_interrupt(TypeError, ValueError) as error:
            raise type(error)(f"{label}: {error}") from None
        if data.startswith(b"!<arch>\n"):
            return _Input(label, "LIBRARY", data, Binary(label))
        if data.startswith(ELF_MAGIC) and not is_cubin(data):
            return _Input(label, "OBJECT", data, Binary(label))
        binary = parse(data, label)
    if binary.ltoir:
        return _Input(label, "LTOIR", binary.ltoir, binary)
    if binary.fatbin:
        return _Input(label, "FATBIN", binary.fatbin, binary)
    if binary.cubin and not binary.is_loadable and (binary.arch == arch or not binary.ptx):
        made, wanted = arch_number(binary.arch or arch), arch_number(arch)
        if made > wanted or made // 10 != wanted // 10:
            raise ValueError(f"{label} is a cubin for {binary.arch}, so it cannot link for {arch}")
        return _Input(label, "CUBIN", binary.cubin, binary)
    if not binary.ptx:
        # nvJitLink would leave it out without a word.
        raise ValueError(f"{label} is a finished cubin; to link it, compile it as relocatable")
    return _Input(label, "PTX", binary.ptx.encode() + b"\0", binary)


def _refuse_duplicates(parts: list[_Input]) -> None:
    """nvJitLink only prints this error and reports success, and after an earlier failure it crashes on it."""
    first: dict[str, str] = {}
    for part in parts:
        for symbol in part.binary.exports:
            if first.setdefault(symbol, part.label) != part.label:
                log = f"{source_name(symbol)} is defined in both {first[symbol]} and {part.label}"
                raise CompileError(f"could not link: {log}; make it static or inline, or drop one", log)


def _run_with_runtime(library: cuda.Library, parts: list[_Input], options: list[str], runtime: str) -> Binary:
    """Adds CUDA's device runtime, the archive at `runtime`, if the inputs turn out to call it."""
    try:
        return _run(library, parts, options)
    except CompileError as error:
        if not any(map(_OF_DEVICE_RUNTIME.match, _UNDEFINED.findall(error.log))):
            raise
        if not runtime:
            command = _headers.how_to_install(_headers.DEVICE_RUNTIME, library.path, library.version)
            message = f"{error}\nThat is CUDA's libcudadevrt.a, which was not found. To get it: {command}"
            raise CompileError(message, error.log) from None
    with open(runtime, "rb") as file:
        return _run(library, [*parts, _Input(runtime, "LIBRARY", file.read(), Binary(runtime))], options)


def _explain_undefined(symbol: str, parts: list[_Input]) -> str:
    users = [part.label for part in parts if symbol.encode() in part.data and part.kind != "LIBRARY"]
    # LTO-IR and fatbins may be compressed.
    hidden = [part.label for part in parts if part.kind in ("LTOIR", "FATBIN", "OBJECT", "LIBRARY")]
    named = " and ".join(users) or " or ".join(hidden)
    return f"\n{source_name(symbol)} is used by {named}, and defined nowhere."


def _run(library: cuda.Library, parts: list[_Input], options: list[str]) -> Binary:
    api = library.checked
    producer = f"nvJitLink {library.version}"
    handle = library.new("nvJitLinkHandle")

    def fetch(what: str) -> bytes:
        # Some releases write a terminator that the size does not count.
        buffer = bytearray((size := getattr(api, f"nvJitLinkGet{what}Size")(handle[0], cuda.OUT)) + 1)
        if size:
            getattr(api, f"nvJitLinkGet{what}")(handle[0], buffer)
        return bytes(buffer[:size])

    def log(*kinds: str) -> str:
        return "".join(fetch(kind).rstrip(b"\0").decode(errors="replace") for kind in kinds).strip()

    if library.version >= (12, 5):
        options = [*options, "-no-cache"]  # Its own cache calls cuInit, after which a process cannot fork.
    try:
        api.nvJitLinkCreate(handle, len(options), options)
        for part in parts:
            kind = getattr(library, f"NVJITLINK_INPUT_{part.kind}")
            api.nvJitLinkAddData(handle[0], kind, part.data, len(part.data), part.label)
        api.nvJitLinkComplete(handle[0])
        image = fetch("LinkedPtx" if "-ptx" in options else "LinkedCubin")
        return parse(image, producer)._replace(log=log("InfoLog", "ErrorLog"))
    except CudaError as error:
        errors = log("ErrorLog") if handle[0] else ""
        message = f"{producer} could not link with {' '.join(options)}: {error}\n{errors}".rstrip()
        if undefined := dict.fromkeys(_UNDEFINED.findall(errors)):
            message += "".join(_explain_undefined(symbol, parts) for symbol in undefined)
            message += "\nSome input must define it, and be compiled with relocatable=True or lto=True."
        raise CompileError(message.replace(" in '\x01'", ""), errors) from None
    finally:
        if handle[0]:
            api.nvJitLinkDestroy(handle)


def _with_names(linked: Binary, inputs: list[Binary]) -> Binary:
    """The linked image tells only symbols and sizes; the inputs knew types and the users' names."""
    # libcudadevrt.a brings dozens of kernels that are not for users.
    own = [entry for entry in linked.kernels.values() if "_cuda_device_runtime_cu_" not in entry.symbol]
    kernels = {entry.symbol: entry.signature for entry in own}
    chosen = {}
    for binary in inputs:
        for name, entry in binary.kernels.items():
            if entry.symbol in kernels and entry.signature is not None:
                kernels[entry.symbol] = entry.signature
                if name.endswith(">") and name != source_name(entry.symbol):
                    chosen[name] = entry.symbol
    layouts = {symbol: signature.parameters if signature else None for symbol, signature in kernels.items()}
    variables = {name: symbol for binary in inputs for name, symbol in binary.globals.items()}
    return linked._replace(
        kernels=name_kernels(layouts, chosen),
        globals=name_variables(linked.globals.values(), variables),
    )
