"""A kernel's C parameter types, as plain data."""

from dataclasses import dataclass
from typing import Literal

from ..._public_names import public

Kind = Literal["scalar", "vector", "pointer", "struct", "tensor_map", "void", "unknown"]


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
