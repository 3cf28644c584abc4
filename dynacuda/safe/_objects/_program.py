"""Compiled programs, and loading one."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ..._errors import CudaError, Error
from ..._public_names import public
from ..._signals import unless_interrupt
from ...sys import OUT, driver
from ...sys._settings._config import config
from .. import _compiler, _objects
from .._allocation._dtypes import as_dtype
from .._allocation._layout import Layout, ShapeLike
from .._allocation._span import Span
from .._compiler._signature import Signature
from .._core._context_state import context_of
from .._core._handle import Handle
from .._core._work import Work
from .._interop._foreign_arrays import require_aligned
from .._launch._compressed import ask_driver
from .._launch._module import Module
from ._array import Array, array_of
from ._as_c_values import stands_for_its_handle
from ._instances import Instances, NoSuchInstanceError

if TYPE_CHECKING:
    from ._device import Device

Path = str | os.PathLike[str]


@stands_for_its_handle
class Program(Handle):
    """Compiled code. `program[name]` is a kernel. The code is loaded onto a device on first use there."""

    __slots__ = ("_kernels", "_instances")
    _resource: Module | None
    _kernels: dict[str, _objects.Kernel]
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
        """What it was compiled for, such as `sm_90`. `None` for a fatbin, or for several."""
        return self._module().binary.arch

    @property
    def archs(self) -> list[str]:
        """Every architecture that it was compiled for. A fatbin lists none."""
        return self._module().binary.archs

    @property
    def cubin(self) -> bytes:
        """The machine code."""
        binary = self._module().binary
        if binary.members:
            raise ValueError(
                f"this program has code for {', '.join(binary.archs)}, not one cubin; use save()"
            )
        if binary.cubin is None:
            raise ValueError(f"this program has no cubin (it is for {binary.arch}, from {binary.producer})")
        return binary.cubin

    @property
    def ptx(self) -> str:
        """The PTX."""
        binary = self._module().binary
        if binary.ptx is None:
            archs = ", ".join(binary.archs) or "a fatbin's GPUs"
            raise ValueError(f"this program has no PTX (it is for {archs}, from {binary.producer})")
        return binary.ptx

    @property
    def log(self) -> str:
        """The compiler's warnings."""
        return self._module().binary.log

    @property
    def kernel_names(self) -> list[str]:
        """The names that `program[name]` takes."""
        return [*self._module().binary.kernels, *(self._instances.names_apart if self._instances else ())]

    def __getitem__(self, name: str) -> _objects.Kernel:
        module = self._module()
        kernel = self._kernels.get(name)
        if kernel is None:
            kernel = self._kernels.setdefault(name, self._find(module, name))
        return kernel

    def _find(self, module: Module, name: str) -> _objects.Kernel:
        try:
            entry = module.binary.find(name)
        except unless_interrupt(KeyError) as missing:
            # Only the compiler knows which namespaces are inline.
            if self._instances is None or not ("<" in name or module.binary.longer_names(name)):
                raise
            if name in self._instances.missing:
                raise
            try:
                module, entry = self._instances.find(name)
            except NoSuchInstanceError:
                if "<" in name:
                    raise
                self._instances.missing.add(name)
                raise missing from None
        symbol, signature = ask_driver(module, entry)
        for kernel in list(self._kernels.values()):
            if kernel._entry.symbol == symbol:
                return kernel
        return _objects.kernel_of(module, symbol, signature)

    def __contains__(self, name: object) -> bool:
        """Whether it has this kernel already. Nothing is compiled to find out."""
        module = self._module()
        if not isinstance(name, str):
            return False
        try:
            return name in self._kernels or bool(ask_driver(module, module.binary.find(name)))
        except unless_interrupt(KeyError):
            return False

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernel_names)

    def _ipython_key_completions_(self) -> list[str]:
        return self.kernel_names

    def save(self, path: Path) -> None:
        """Write the code and the signatures to one file, for `load_program`, which needs only the driver.

        The instances of templates that have been asked for so far are included. Variables' values are not.
        """
        data = self._saved()
        draft = f"{os.fspath(path)}.{os.urandom(4).hex()}"  # Readers never see half a file.
        try:
            with open(draft, "xb") as file:
                file.write(data)
            os.replace(draft, path)
        except unless_interrupt(OSError) as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        finally:
            if os.path.exists(draft):
                os.remove(draft)

    def _saved(self) -> bytes:
        module = self._module()
        return _compiler.dump(self._instances.whole() if self._instances else module.binary)

    def __reduce__(self) -> tuple[Any, ...]:  # type: ignore[override]
        load = functools.partial(load_program, debug=True) if self._module().binary.is_debug else load_program
        return load, (self._saved(),)

    def __copy__(self) -> Program:
        """Another handle to the same code and variables, which is closed by itself."""
        other = Program._wrap(self._module())
        other._kernels, other._instances = dict(self._kernels), self._instances
        return other

    def __deepcopy__(self, memo: object) -> Program:
        return self.__copy__()

    def __repr__(self) -> str:
        if (module := self._resource) is None:
            return super().__repr__()
        names = self.kernel_names
        shown = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
        absent = "compressed kernels" if module.binary.is_opaque else "no kernels"
        return f"<Program for {', '.join(module.binary.archs) or 'the GPUs of a fatbin'}: {shown or absent}>"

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
                symbol = loaded.binary.globals.get(name, name)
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


@public()
def load_program(
    image: bytes | Path, *, debug: bool | None = None, signatures: Iterable[str | Signature] = ()
) -> Program:
    """A program from what `Program.save` wrote, PTX, a cubin or a fatbin: as bytes, or a `pathlib.Path`.

    A `str` is PTX itself, or the name of a saved program's file. A saved program keeps every type. Other code
    is checked as far as it tells its types, or by `signatures`, such as `["scale(float *x, int n)"]`.
    `debug` is as in `compile`, and needs PTX.
    """
    binary = _compiler.read(image)
    if signatures:
        from .._compiler._given import with_signatures

        binary = with_signatures(binary, signatures)
    return program_of(binary._replace(is_debug=is_debug(debug)))


def is_debug(given: bool | None) -> bool:
    if not isinstance(given, bool | None):
        raise TypeError(f"debug takes True, False or None, not {given!r}")
    return config().debug if given is None else given


def program_of(binary: _compiler.Binary, build: Callable[..., _compiler.Binary] | None = None) -> Program:
    """`build` compiles the same source with more instances of templates."""
    module = Module(binary)
    return _holder_of(module, None if build is None else Instances(module, build))


def _program_of(module: Module, instances: Instances | None = None) -> Program:
    program = Program._wrap(module)
    program._kernels, program._instances = {}, instances
    return program


def _holder_of(module: Module, instances: Instances | None = None) -> Program:
    program = _program_of(module, instances)
    module.program = weakref.ref(program)
    return program


def program_holding(module: Module) -> Program:
    """One program for all of a module's kernels, so that in a pickle they still share code and variables."""
    program = module.program()
    return program if isinstance(program, Program) and not program.closed else _holder_of(module)


def program_to_pickle(module: Module) -> Program:
    """As `program_holding`. A kernel needs no instances, so it leaves them behind if they cannot be saved."""
    program = program_holding(module)
    if (instances := program._instances) is None:
        return program
    try:
        instances.whole()
    except unless_interrupt(Error):
        if instances.stand_in is None:
            instances.stand_in = _program_of(module)
        return instances.stand_in
    return program
