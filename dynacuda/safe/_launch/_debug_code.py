"""Debug mode: loading a program's rewritten PTX in place of its code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..._errors import CompileError, LibraryNotFoundError
from ..._signals import unless_interrupt
from ...sys import OUT, driver
from .. import _compiler
from .._bounds._rewrite import rewrite
from .._bounds._table import Checked
from .._compiler import Binary
from .._compiler._fatbin import ptx_members
from .._compiler._read import parse
from .._core._context_state import ContextState

if TYPE_CHECKING:
    from ._module import Loaded


@dataclass
class Checks:
    """How a program in debug mode is checked on one device."""

    code: Checked | None
    obstacle: str = ""
    """Why there is no `code`."""
    warned: set[str] = field(default_factory=set)
    """The kernels of which the user has been told what stays unchecked."""


def load_checked(
    program: Binary, plain: Loaded, context: ContextState, load: Callable[[Binary], Loaded]
) -> Loaded:
    """The checked twin of `plain`, or `plain` itself if there can be none. The context must be current."""
    major, minor = (context.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    members = program.members or (program,)
    if program.fatbin is not None:
        members = tuple(parse(ptx, program.producer) for ptx in ptx_members(program.fatbin))
    members = tuple(each._replace(cubin=None) for each in members if each.ptx is not None)
    source = Binary(program.producer, members=members).member_for(major, minor) if members else None
    if source is None or source.ptx is None:
        plain.checks = Checks(None, "its program has no PTX for this GPU")
        return plain
    try:
        limits = _register_limits(plain, source, context)
        code = rewrite(source.ptx, limits)
        loaded = _assemble(
            source._replace(ptx=code.ptx), f"sm_{major}{minor}", min(limits.values(), default=255), load
        )
    except unless_interrupt(ValueError, CompileError) as error:
        plain.checks = Checks(None, f"its PTX could not be rewritten: {error}")
        return plain
    loaded.binary, loaded.checks = plain.binary, Checks(code)
    return loaded


def _register_limits(plain: Loaded, source: Binary, context: ContextState) -> dict[str, int]:
    """The most registers with which each kernel's largest block still fits."""
    calls, module, limits = driver.checked, plain.module(), {}
    for entry in source.kernels.values():
        function = calls.cuModuleGetFunction(OUT, module, entry.symbol)
        threads = calls.cuFuncGetAttribute(OUT, driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)
        limits[entry.symbol] = min(context.attribute("MAX_REGISTERS_PER_BLOCK") // threads // 8 * 8, 255)
    return limits


def _assemble(binary: Binary, arch: str, registers: int, load: Callable[[Binary], Loaded]) -> Loaded:
    """By the driver or, if the PTX is too new for that, by nvJitLink."""
    try:
        return load(binary)
    except CompileError as error:
        variant = next((letter for letter in "af" if (binary.arch or "").endswith(letter)), "")
        try:
            # It assembles each device function on its own, unaware of its callers' limits.
            return load(_compiler.link([binary], arch=arch + variant, options=[f"-maxrregcount={registers}"]))
        except LibraryNotFoundError:
            raise error from None
