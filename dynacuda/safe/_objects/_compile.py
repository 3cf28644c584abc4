"""Compiling and linking."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

from ..._errors import CudaError, LibraryNotFoundError
from .. import _compiler, _objects
from .._compiler._request import listed
from .._core._context_state import context_of, current_ordinal
from ._device import Device

if TYPE_CHECKING:
    from ...sys._calls._library import Library
    from ._program import Path, Program

_Arch = TypeVar("_Arch")
_LINE_OPTIONS = frozenset(("-G", "--device-debug", "-lineinfo", "--generate-line-info"))


def compile(
    source: str | os.PathLike[str],
    *,
    arch: str | Sequence[str] | None = None,
    device: Device | None = None,
    backend: Literal["nvrtc", "nvcc"] = "nvrtc",
    name: str | None = None,
    options: Sequence[str] = (),
    include_dirs: Sequence[Path] = (),
    headers: Mapping[str, str] | None = None,
    instantiate: Sequence[str] = (),
    relocatable: bool = False,
    lto: bool = False,
    nvrtc: Library | None = None,
    cache: bool = True,
    debug: bool | None = None,
) -> Program:
    """Compile CUDA C++, given as text or as a `pathlib.Path`.

    The code is for `device` (by default the current one) or, needing no GPU, for `arch`, which may be a list.
    NVRTC takes device code only, and `backend="nvcc"` a whole file. `name` is the file name in messages.
    `headers` maps names to text for `#include`. `instantiate` lists template kernels to compile now, such as
    `"k<float>"`. `relocatable` and `lto` make input for `link`. With `debug`, which defaults to the setting,
    a bad access raises `BoundsError`.
    """
    if is_checked := _objects.is_debug(debug):
        options = listed(options, "options")
        options += ["-lineinfo"] * _LINE_OPTIONS.isdisjoint(map(str, options))
    recipe = _compiler.recipe_of(
        source,
        arch=arch if arch is None else _target(arch, device),
        default_arch=lambda: _target(None, device),
        backend=backend,
        name=name,
        options=options,
        include_dirs=include_dirs,
        headers=headers,
        instantiate=instantiate,
        relocatable=relocatable,
        lto=lto,
        nvrtc=nvrtc,
        cache=cache,
    )

    def built(*instances: str) -> _compiler.Binary:
        return recipe.build(instances)._replace(is_debug=is_checked)

    return _objects.program_of(built(), built)


def link(
    inputs: Iterable[Program | bytes | Path],
    *,
    arch: str | None = None,
    device: Device | None = None,
    options: Sequence[str] = (),
    nvjitlink: Library | None = None,
    cache: bool = True,
) -> Program:
    """Link programs, PTX text, images and files with nvJitLink, by default for the first program's `arch`."""
    if isinstance(inputs, _objects.Program | bytes | str):
        raise TypeError("link() takes a list of inputs")
    parts = [part._module().binary if isinstance(part, _objects.Program) else part for part in inputs]
    if arch is None and device is None:
        archs = (part.arch for part in parts if isinstance(part, _compiler.Binary))
        arch = next((arch for arch in archs if arch and arch.startswith("sm_")), None)
    arch = _target(arch, device)
    linked = _compiler.link(parts, arch=arch, options=options, nvjitlink=nvjitlink, cache=cache)
    has_debug = any(isinstance(part, _compiler.Binary) and part.is_debug for part in parts)
    return _objects.program_of(linked._replace(is_debug=has_debug or _objects.is_debug(None)))


def _device_of(device: Device | None) -> Device:
    """Opens no context."""
    if device is None:
        return Device(current_ordinal())
    return device if isinstance(device, Device) else Device(context_of(device).ordinal)


def _target(arch: _Arch | None, device: Device | None) -> _Arch | str:
    if arch is not None:
        if device is not None:
            raise TypeError("give either arch= or device=, not both")
        return arch
    try:
        return _device_of(device).arch
    except (LibraryNotFoundError, CudaError) as error:
        error.args = (f"{error}\nTo compile without a GPU, name the target, as in arch='sm_90'.",)
        raise
