"""A kernel's C parameter types, as plain data."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ..._public_names import public

if TYPE_CHECKING:
    import numpy as np

Kind = Literal["scalar", "vector", "pointer", "struct", "tensor_map", "void", "unknown"]
MAX_PARAMETER_BYTES = 1 << 16
"""More than any GPU takes."""
MAX_DEPTH, MAX_PARTS = 48, 1 << 14
"""A struct that is nested deeper, or has more members at all levels together, is known only by its size."""


@public()
@dataclass(frozen=True)
class CType:
    """A C type, as far as a launch can check it."""

    spelling: str
    """As a message shows it, such as `const float *`."""
    kind: Kind
    """Enumerations count as scalars, and `__half2` and the like as vectors. An incomplete type is
    `unknown`, as is every parameter of a binary that tells only sizes."""
    size: int
    """In bytes; 0 for `void` and incomplete types."""
    alignment: int
    dtype: str | None = None
    """NumPy's or ml_dtypes' name for a scalar, or for one lane of a vector."""
    lanes: int = 1
    is_const: bool = False
    target: "CType | None" = None
    """What a pointer points to."""
    # Not compared, so that a signature still equals one that was stored before these were known.
    fields: "tuple[Field, ...] | None" = field(default=None, compare=False, repr=False)
    """The members of a struct or union, those of its bases first. `None` where they are not known."""
    is_inferred: bool = field(default=False, compare=False, repr=False)
    """True if it was read from a symbol in code that was compiled elsewhere."""

    @property
    def numpy_dtype(self) -> "np.dtype[Any]":
        """The dtype with this type's layout. A pointer is a `uint64`; for what it points to, ask `target`."""
        from ._numpy_dtype import dtype_of

        return dtype_of(self)


@public()
@dataclass(frozen=True)
class Field:
    """One member of a struct. The members of a union overlap."""

    name: str
    type: CType
    """For an array, the type of one element."""
    offset: int
    """In bytes, from the start of the struct."""
    shape: tuple[int, ...] = ()
    """An array's lengths."""
    bits: tuple[int, int] | None = None
    """For a bit-field, its lowest bit within the byte at `offset`, and its width."""

    @property
    def size(self) -> int:
        """The bytes that it touches."""
        return self.type.size * math.prod(self.shape) if self.bits is None else -(-sum(self.bits) // 8)

    @property
    def is_empty(self) -> bool:
        """Whether it holds no data, as a struct with no members does."""
        fields = self.type.fields
        return not self.size or (fields is not None and all(each.is_empty for each in fields))

    @property
    def is_optional(self) -> bool:
        """Whether a value may leave it out: it is empty, or named like `pad`, `_padding2` or `reserved`."""
        return self.is_empty or self.name.strip("_0123456789").lower() in ("pad", "padding", "reserved")


@public()
@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel. `name` is `None` where the source does not show it."""

    name: str | None
    type: CType

    def __str__(self) -> str:
        spelling = self.type.spelling
        if self.name is None:
            return spelling
        if spelling.endswith((")", "]")):  # The name of a pointer to an array or function stands inside.
            return spelling.replace("*)", f"*{self.name})", 1)
        return spelling + ("" if spelling.endswith(("*", "&")) else " ") + self.name


@public()
@dataclass(frozen=True)
class Signature:
    """A kernel's name and parameters. `str()` shows them as C does."""

    name: str
    parameters: tuple[Parameter, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"
