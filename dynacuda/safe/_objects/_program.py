"""Compiled programs, and loading one."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from ..._errors import CudaError, UnsupportedError
from ...sys import OUT, driver
from ...sys._settings._config import config
from .. import _compiler
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout, ShapeLike
from .._allocation._span import Span
from .._compiler._signature import CType, Parameter, Signature
from .._core._context_state import context_of
from .._core._handle import Handle
from .._core._work import Work
from .._interop._foreign_arrays import require_aligned
from .._launch._entrypoint import Entrypoint
from .._launch._module import Function, Module
from ._array import Array, array_of
from ._instances import Instances
from ._kernel import Kernel, kernel_of

if TYPE_CHECKING:
    from ._device import Device

Path = str | os.PathLike[str]


class Program(Handle):
    """Compiled code. `program[name]` is a kernel. The code is loaded onto a device on first use there."""

    __slots__ = ("_kernels", "_instances")
    _resource: Module | None
    _kernels: dict[str, Kernel]
    _instances: Instances | None

    def __init__(self) -> None:
        raise TypeError("a Program is made by dynacuda.compile(), link() or load_program()")

    @property
    def handle(self) -> int:
        """The `CUmodule` in the current device's primary context."""
        context = context_of(None)
        loaded = self._module().load(context)
        with context.current():
            return loaded.module()

    @property
    def arch(self) -> str | None:
        """What it was compiled for, such as `sm_90`. `None` for a fatbin."""
        return self._module().binary.arch

    @property
    def cubin(self) -> bytes:
        """The machine code."""
        binary = self._module().binary
        if binary.cubin is None:
            raise ValueError(f"this program has no cubin (it is for {binary.arch}, from {binary.producer})")
        return binary.cubin

    @property
    def ptx(self) -> str:
        """The PTX."""
        binary = self._module().binary
        if binary.ptx is None:
            raise ValueError(f"this program has no PTX (it is for {binary.arch}, from {binary.producer})")
        return binary.ptx

    @property
    def log(self) -> str:
        """The compiler's warnings."""
        return self._module().binary.log

    @property
    def kernel_names(self) -> list[str]:
        """The names that `program[name]` takes."""
        return [*self._module().binary.kernels, *(self._instances.names_apart if self._instances else ())]

    def __getitem__(self, name: str) -> Kernel:
        module = self._module()
        kernel = self._kernels.get(name)
        if kernel is None:
            kernel = self._kernels.setdefault(name, self._find(module, name))
        return kernel

    def _find(self, module: Module, name: str) -> Kernel:
        try:
            entry = module.binary.find(name)
        except KeyError:
            if self._instances is None or "<" not in name:
                raise
            module, entry = self._instances.find(name)
        for kernel in list(self._kernels.values()):
            if kernel._entry.symbol == entry.symbol:
                return kernel
        signature = entry.signature or _ask_driver(module, entry.symbol)
        return kernel_of(Entrypoint(module, entry.symbol, signature))

    __iter__ = None  # Else Python would try program[0], program[1] ...

    def get_global(
        self, name: str, dtype: DTypeLike, shape: ShapeLike = -1, *, device: Device | None = None
    ) -> Array:
        """A view of a `__device__` or `__constant__` variable.

        Any kernel of the program may use the variable, so from now on its launches are ordered against
        the view's uses and against each other.
        """
        module, element = self._module(), as_dtype(dtype)
        if self._instances:
            self._instances.require_one_copy(name)
        context = context_of(device)
        loaded = module.load(context)
        try:
            with context.current():
                symbol = module.binary.globals.get(name, name)
                ptr, nbytes = driver.checked.cuModuleGetGlobal(OUT, OUT, loaded.module(), symbol)
        except CudaError as error:
            if error.name != "CUDA_ERROR_NOT_FOUND":
                raise
            known = ", ".join(map(repr, module.binary.globals)) or "none"
            raise KeyError(f"there is no variable {name!r}; the variables are: {known}") from None
        if nbytes % element.itemsize:
            raise ValueError(f"{name} has {nbytes} bytes, which is no whole number of {element}")
        layout = Layout((nbytes // element.itemsize,), element).reshape(shape)
        require_aligned(ptr, layout)
        if not loaded.is_exclusive:
            loaded.is_exclusive = True
            with Work(loaded.owner.queue, (), (loaded,), outside=True):
                pass
        return array_of(Span(loaded, ptr, layout))

    def close(self) -> None:
        self._kernels, self._instances = {}, None
        super().close()

    def _module(self) -> Module:
        module: Module = self._live()
        return module


def load_program(image: bytes | Path, *, debug: bool | None = None) -> Program:
    """A program from PTX text, from the bytes of a cubin or a fatbin, or from a `pathlib.Path` to one.

    These tell only their parameters' sizes, so numbers are passed as NumPy scalars. `debug` is as in
    `compile`, and needs PTX.
    """
    return program_of(replace(_compiler.read(image), is_debug=is_debug(debug)))


def is_debug(given: bool | None) -> bool:
    if not isinstance(given, bool | None):
        raise TypeError(f"debug takes True, False or None, not {given!r}")
    return config().debug if given is None else given


def program_of(binary: _compiler.Binary, build: Callable[..., _compiler.Binary] | None = None) -> Program:
    """`build` compiles the same source with more instances of templates."""
    module = Module(binary)
    program = Program._wrap(module)
    program._kernels, program._instances = {}, None if build is None else Instances(module, build)
    return program


def _ask_driver(module: Module, symbol: str) -> Signature:
    """The signature of a kernel whose image is compressed."""
    context = context_of(None)
    if not driver.has("cuFuncGetParamInfo"):
        raise UnsupportedError("checking the arguments of a compressed fatbin needs a driver for CUDA 12.4")
    loaded = module.load(context)
    parameters: list[Parameter] = []
    offset, size = driver.new("size_t"), driver.new("size_t")
    with context.current():
        try:
            function = Function(context, loaded, symbol)
        except CudaError as error:
            if error.name != "CUDA_ERROR_NOT_FOUND":
                raise
            raise KeyError(f"there is no kernel with the symbol {symbol!r}") from None
        while not (status := driver.cuFuncGetParamInfo(function.handle, len(parameters), offset, size)):
            parameters.append(Parameter(None, CType(f"<{size[0]} bytes>", "unknown", size[0], 1)))
    if status != driver.CUDA_ERROR_INVALID_VALUE:  # Which is how the driver says that there are no more.
        raise driver._error(status, "cuFuncGetParamInfo")
    return Signature(symbol, tuple(parameters))
