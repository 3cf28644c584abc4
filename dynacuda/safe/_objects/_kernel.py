"""Kernels that know their C signature."""

from __future__ import annotations

import functools
import keyword
import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from ...sys import driver
from .. import _objects
from .._compiler._signature import Signature
from .._core._context_state import ContextState, context_of
from .._launch import _geometry
from .._launch._entrypoint import Entrypoint
from .._launch._fast_path import Launcher
from .._launch._geometry import Dimensions
from .._launch._module import Function, Module
from ._as_c_values import stands_for_its_handle

if TYPE_CHECKING:
    import inspect

    from .._interop._stream_choice import StreamLike
    from ._device import Device


class LaunchOptions(TypedDict, total=False):
    """The keywords of a launch, for annotating code that passes them on. `Kernel` describes them."""

    grid: Dimensions
    block: Dimensions
    total_threads: Dimensions
    shared_memory: int
    stream: StreamLike | None
    cluster: Dimensions | None
    cooperative: bool
    unsafe_overlap: bool
    reads: Iterable[object]
    writes: Iterable[object]


class _InstanceSignature:
    """For `inspect.signature`. A property would answer for the class too, with itself."""

    def __get__(self, kernel: Kernel | None, owner: type | None = None) -> inspect.Signature | None:
        return None if kernel is None else _python_signature(kernel.signature)


# `partial` forwards a call in C. A `__call__` method would add 0.3 us to every launch.
@stands_for_its_handle
class Kernel(functools.partial[None]):
    """A `__global__` function, from `program[name]`. Calling it checks the arguments and launches.

    The arguments go by position. The options are keywords:

    - `grid` and `block`, each an integer or a tuple of up to 3; or `total_threads`, for which the grid is
      rounded up and the block, unless given, is chosen by occupancy. Zero launches nothing.
    - `shared_memory`: bytes of dynamic shared memory.
    - `stream`: by default a PyTorch or CuPy argument's current stream, else the first array's own.
    - `cluster`: blocks in a cluster. `cooperative`: lets the whole grid synchronize.
    - `unsafe_overlap`: a programmatic dependent launch. The kernel may start before the one ahead of it
      ends, and must call `cudaGridDependencySynchronize()` before it touches memory that they share.
    - `reads`, `writes`: arrays that the kernel reaches other than through its arguments.
    """

    _entry: Entrypoint

    if TYPE_CHECKING:

        def __call__(self, /, *arguments: object, **options: Unpack[LaunchOptions]) -> None: ...

    @property
    def signature(self) -> Signature:
        """Its name and parameters."""
        return self._entry.signature

    @property
    def handle(self) -> int:
        """The `CUfunction` on device 0. What is done with it lies outside the safety promise."""
        return self._on(None)[1].handle

    def handle_on(self, device: Device) -> int:
        """The `CUfunction` on another device, or in a context of one."""
        return self._on(device)[1].handle

    @property
    def sass(self) -> str:
        """Its machine code, from nvdisasm. A program of several architectures shows that of the first GPU."""
        from .._compiler._disassembly import disassemble

        binary = self._entry.module.binary
        if binary.members:
            context = context_of(None)
            capability = (context.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
            binary = binary.member_for(*capability) or binary
        if binary.cubin is None:
            raise ValueError("this kernel has no cubin to show; compile it for an architecture such as sm_90")
        return disassemble(binary.cubin, self._entry.symbol)

    def bind(self, /, *arguments: object, **options: Unpack[LaunchOptions]) -> _objects.BoundLaunch:
        """Check and pack a launch once. Each call of the result launches it."""
        return _objects.BoundLaunch._wrap(_objects.Binding(self._entry, arguments, options))

    def attributes(self, *, device: Device | None = None) -> dict[str, int]:
        """The function attributes, such as `num_regs` and `max_threads_per_block`."""
        context, function = self._on(device)
        value = driver.new("int")

        def read() -> dict[str, int]:
            return {
                name: value[0]
                for name, code in _attribute_codes().items()
                if not driver.cuFuncGetAttribute(value, code, function.handle)
            }

        with context.current():
            return read()

    def set_attribute(self, name: str, value: int, *, device: Device | None = None) -> None:
        """Set a function attribute, such as `preferred_shared_memory_carveout`."""
        if name not in _attribute_codes():
            raise ValueError(f"there is no attribute {name!r}; there are {', '.join(_attribute_codes())}")
        context, function = self._on(device)
        with context.current():
            function.set_attribute(name.upper(), value)

    def best_block_size(self, *, shared_memory: int = 0, device: Device | None = None) -> int:
        """The block size with the highest occupancy."""
        context, function = self._on(device)
        _geometry.allow_shared_memory(context, function, _geometry.count(shared_memory, "shared_memory"))
        return _geometry.best_block_size(context, function, shared_memory)

    def max_active_blocks(
        self, block: Dimensions, *, shared_memory: int = 0, device: Device | None = None
    ) -> int:
        """How many such blocks fit on one multiprocessor at a time."""
        context, function = self._on(device)
        _geometry.allow_shared_memory(context, function, _geometry.count(shared_memory, "shared_memory"))
        return _geometry.active_blocks(
            context, function, math.prod(_geometry.triple(block, "block")), shared_memory
        )

    def __get__(self, instance: object, owner: type | None = None) -> Kernel:
        # From Python 3.14 a `partial` that is a class attribute would take the instance as an argument.
        return self

    def __repr__(self) -> str:
        return f"<Kernel {self.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from ._program import program_to_pickle

        module, symbol = self._entry.module, self._entry.symbol
        names = (name for name, entry in module.binary.kernels.items() if entry.symbol == symbol)
        return operator.getitem, (program_to_pickle(module), next(names, symbol))

    def __copy__(self) -> Kernel:
        return self  # As for a function.

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    __signature__ = _InstanceSignature()

    def _on(self, device: Device | None) -> tuple[ContextState, Function]:
        context = context_of(device)
        return context, self._entry.function(context)


def kernel_of(module: Module, symbol: str, signature: Signature) -> Kernel:
    entry = Entrypoint(module, symbol, signature)
    kernel = Kernel(Launcher(entry).make())
    kernel._entry = entry
    kernel.__doc__ = f"__global__ void {entry.signature}\n\n    {Kernel.__doc__}"
    return kernel


def _python_signature(signature: Signature) -> inspect.Signature:
    from inspect import Parameter, Signature

    defaults = {"shared_memory": 0, "cooperative": False, "unsafe_overlap": False, "reads": (), "writes": ()}
    options = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name))
        for name in LaunchOptions.__annotations__
    ]
    taken, arguments = set(LaunchOptions.__annotations__), []
    for position, each in enumerate(signature.parameters, 1):
        name = each.name if each.name and each.name.isidentifier() else f"argument{position}"
        while name in taken or keyword.iskeyword(name):
            name += "_"
        taken.add(name)
        arguments.append(Parameter(name, Parameter.POSITIONAL_ONLY, annotation=each.type.spelling))
    return Signature([*arguments, *options], return_annotation=None)


def _attribute_codes() -> dict[str, int]:
    codes = driver.declarations._enumerators("CUfunction_attribute")
    prefix = "CU_FUNC_ATTRIBUTE_"
    return {name.removeprefix(prefix).lower(): code for name, code in codes.items() if name != prefix + "MAX"}
