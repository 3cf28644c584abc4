"""Takes in saved programs, and PTX, cubins and fatbins that were compiled elsewhere."""

import os
from pathlib import Path

from ..._signals import unless_interrupt
from . import _saved
from ._binary import Binary
from ._cubin import ELF_MAGIC, is_cubin, read_cubin
from ._fatbin import FATBIN_MAGIC, read_fatbin
from ._ptx import read_ptx
from ._symbols import Symbols, name_kernels, name_variables, with_symbol_types

LTOIR_MAGIC = b"\xedCN\x7f"
MAX_IMAGE_BYTES = 2 << 30


def read(image: bytes | str | os.PathLike[str]) -> Binary:
    """A saved program, PTX, a cubin or a fatbin. A `str` is PTX itself; a file is given as a path object.

    The driver is told no length, so an image that is not whole raises `ValueError` here.
    """
    return parse(*image_bytes(image))


def image_bytes(image: bytes | str | os.PathLike[str]) -> tuple[bytes, str]:
    """The image's bytes, and what messages call it."""
    if isinstance(image, str) and "\n" not in image and _is_saved_file(image):
        image = Path(image)  # As `save` takes it.
    if isinstance(image, os.PathLike):
        label = os.fspath(image)
        size = os.stat(image).st_size
        if size > MAX_IMAGE_BYTES:
            raise ValueError(f"{label} is larger than the limit of {MAX_IMAGE_BYTES >> 30} GiB")
        with open(image, "rb") as file:
            return file.read(size), label
    if isinstance(image, str):
        if "\n" not in image and ".version" not in image:
            raise ValueError(f"a str is taken as PTX, and {image[:80]!r} is not; give a file as pathlib.Path")
        return image.encode(), "the given PTX"
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image), "the given image"
    raise TypeError(f"an image is bytes, PTX as a str, or a pathlib.Path, not {type(image).__name__}")


def _is_saved_file(name: str) -> bool:
    if name.endswith(_saved.SUFFIX) or not os.path.isfile(name):
        return name.endswith(_saved.SUFFIX)
    with open(name, "rb") as file:
        return file.read(len(_saved.MAGIC)) == _saved.MAGIC


def parse(data: bytes, label: str) -> Binary:
    """Tells the image's format by its first bytes."""
    cubin = ptx = fatbin = None
    try:
        if data.startswith(_saved.MAGIC[:4]) or data[1:7] == _saved.MAGIC[1:7]:
            return _saved.load(data)
        if data.startswith(LTOIR_MAGIC):
            return Binary(label, ltoir=data, is_loadable=False)
        if data.startswith(FATBIN_MAGIC):
            symbols = read_fatbin(fatbin := data)
        elif is_cubin(data):
            symbols = read_cubin(cubin := data)
        elif data.startswith(ELF_MAGIC):
            raise ValueError("it is an ELF file, but no whole cubin; nvcc makes one with -cubin")
        else:
            symbols = read_ptx(ptx := data.rstrip(b"\0").decode("utf-8-sig", "replace").replace("\r\n", "\n"))
    except unless_interrupt(ValueError) as error:
        raise ValueError(f"cannot read {label}: {error}") from None
    return Binary(
        label,
        symbols.arch,
        cubin=cubin,
        ptx=ptx,
        fatbin=fatbin,
        is_loadable=symbols.is_loadable,
        kernels=name_kernels(
            {each: with_symbol_types(each, known) for each, known in symbols.kernels.items()}, {}
        ),
        globals=name_variables(symbols.variables, {}),
        exports=symbols.exports,
        is_opaque=symbols.is_opaque,
    )


def symbols_of(binary: Binary) -> Symbols:
    """What the code for one architecture says of itself."""
    if binary.fatbin is not None:
        return read_fatbin(binary.fatbin)
    return read_cubin(binary.cubin) if binary.cubin is not None else read_ptx(binary.ptx or "")
