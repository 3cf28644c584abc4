"""The kernels of a compressed fatbin, which only the driver can read."""

from __future__ import annotations

from ..._errors import CudaError, UnsupportedError
from ...sys import OUT, driver
from .._compiler._binary import Binary, Entry
from .._compiler._signature import Parameter, Signature
from .._core._context_state import context_of
from ._module import Function, Loaded, Module


def ask_driver(module: Module, entry: Entry) -> tuple[str, Signature]:
    """The kernel's symbol and signature, asking the driver only for what the image did not tell."""
    if entry.signature is not None and not module.binary.is_opaque:
        return entry.symbol, entry.signature
    if not driver.has("cuFuncGetParamInfo"):
        if entry.signature is not None:
            return entry.symbol, entry.signature
        raise UnsupportedError(
            "checking the arguments of a compressed fatbin needs a driver for CUDA 12.4, or signatures="
        )
    from .._compiler._given import fitted
    from .._compiler._symbols import source_name, untyped, with_symbol_types

    context = context_of(None)
    loaded = module.load(context)
    layout: list[Parameter] = []
    offset, size = driver.new("size_t"), driver.new("size_t")
    with context.current():
        try:
            function = Function(context, loaded, symbol := entry.symbol)
        except CudaError as error:
            if error.name != "CUDA_ERROR_NOT_FOUND":
                raise
            function = Function(context, loaded, symbol := _mangled(loaded, entry.symbol))
        while True:
            if status := driver.cuFuncGetParamInfo(function.handle, len(layout), offset, size):
                break
            layout.append(untyped(size[0], 1))
    if status != driver.CUDA_ERROR_INVALID_VALUE:  # Which is how the driver says that there are no more.
        raise driver._error(status, "cuFuncGetParamInfo")
    found = Signature(source_name(symbol), with_symbol_types(symbol, tuple(layout)) or ())
    return symbol, found if entry.signature is None else fitted(entry.signature, found)


def _mangled(loaded: Loaded, name: str) -> str:
    """The symbol of the kernel that the source calls `name`."""
    from .._compiler._symbols import name_kernels

    calls = driver.checked
    count = calls.cuLibraryGetKernelCount(OUT, loaded.handle)
    kernels = calls.cuLibraryEnumerateKernels(OUT(count), count, loaded.handle) if count else []
    symbols = [str(calls.cuKernelGetName(OUT, kernel)) for kernel in kernels]
    return Binary("", kernels=name_kernels(dict.fromkeys(symbols), {})).find(name).symbol
