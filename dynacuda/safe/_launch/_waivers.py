"""Marks that let an array past one of a launch's checks."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..._public_names import public


@dataclass(frozen=True, slots=True)
class Waived:
    """An array, for a kernel's pointer, with the checks that it need not pass."""

    array: object
    any_strides: bool = False
    any_dtype: bool = False


@public()
def strided(array: object) -> object:
    """Pass an array that is not contiguous to a kernel, which gets the address of its first element.

    The kernel must learn the strides from other arguments. All other checks, and the ordering, remain.
    """
    return replace(array, any_strides=True) if isinstance(array, Waived) else Waived(array, any_strides=True)


@public()
def reinterpret(array: object) -> object:
    """Pass an array to a kernel's pointer of another element type, as `reinterpret_cast` does.

    All other checks, that of the address's alignment too, and the ordering remain.
    """
    return replace(array, any_dtype=True) if isinstance(array, Waived) else Waived(array, any_dtype=True)
