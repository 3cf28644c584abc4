"""What a kernel's launches share: its functions, its converters, and memory to pack a launch into."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable
from typing import Any

from ...sys import driver
from ...sys._calls._bare import word
from .._compiler._signature import Signature
from .._core._context_state import ContextState
from ._arguments import converter
from ._module import Function, Module

CONFIG_BYTES = 56
pack_geometry = struct.Struct("<7I28x").pack_into
"""Writes a `CUlaunchConfig` with no stream and no attributes."""


class Frame:
    """One launch as C reads it: a `CUlaunchConfig` and the arguments, with a table of pointers to those."""

    __slots__ = ("buffer", "view", "config", "table")

    def __init__(self, offsets: list[int]) -> None:
        self.buffer = bytearray(CONFIG_BYTES + offsets[-1])
        self.view = view = driver._ffi.from_buffer(self.buffer)
        self.config: Any = driver.cast("CUlaunchConfig *", view) if driver.has("cuLaunchKernelEx") else None
        self.table = driver.new(f"void *[{len(offsets)}]", [view + CONFIG_BYTES + at for at in offsets])

    def words(self, function: int) -> tuple[object, ...]:
        """The arguments of a bare `cuLaunchKernelEx`, for as long as this lives."""
        return word(self.config), word(function), word(self.table), None


class Entrypoint:
    """A kernel of a module, in whichever context it is asked for."""

    def __init__(self, module: Module, symbol: str, signature: Signature) -> None:
        self.module = module
        self._symbol = symbol
        self.signature = signature
        types = [parameter.type for parameter in signature.parameters]
        self.converters = [converter(ctype) for ctype in types]
        self.offsets = list(itertools.accumulate([ctype.size for ctype in types], initial=0))
        self.spare_frames: list[Frame] = []
        self._functions: dict[Callable[[], ContextState | None], Function] = {}
        """Not a `WeakKeyDictionary`, whose callback could swallow an interrupt."""

    @property
    def symbol(self) -> str:
        """It is final once the module is loaded."""
        return self.module.renamed.get(self._symbol, self._symbol)

    def function(self, context: ContextState) -> Function:
        function = self._functions.get(context.reference)
        if function is None:
            loaded = self.module.load(context)
            for reference in [reference for reference in list(self._functions) if reference() is None]:
                self._functions.pop(reference, None)
            with context.current():
                function = self._functions.setdefault(
                    context.reference, Function(context, loaded, self.module.symbol_in(loaded, self.symbol))
                )
        return function

    def take_frame(self) -> Frame:
        spare, self.spare_frames = self.spare_frames, []
        return spare[0] if spare and not self.module.binary.is_debug else Frame(self.offsets)
