"""What a matrix product's operands must be, and how they map onto cuBLASLt's. No library is called here."""

from __future__ import annotations

import math
from collections.abc import Hashable

from .._allocation._dtypes import DType, as_dtype
from .._allocation._layout import Layout
from .._wrapping._checks import require_dtype, require_output
from .._wrapping._view import FULL_ALIGNMENT, View
from ._geometry import Geometry, product_shape
from ._types import ELEMENTS, is_fp8, result_dtype

_FLOAT32 = as_dtype("float32")


class Product:
    """A product that has been checked. It has a `geometry` unless it is empty."""

    def __init__(
        self,
        a: View,
        b: View,
        out: View | None,
        *,
        bias: View | None = None,
        scale_a: View | None = None,
        scale_b: View | None = None,
        scale_out: View | None = None,
        activation: str | None = None,
        dtype: DType | None = None,
        tf32: bool = False,
    ) -> None:
        self.dtype = result_dtype(a.dtype, b.dtype, out.dtype if dtype is None and out is not None else dtype)
        self.shape = product_shape(a.shape, b.shape)
        if out is not None:
            require_output(out, self.shape, self.dtype)
        self.scalar_dtype = as_dtype(ELEMENTS[a.dtype.name].scale)
        self.tf32 = tf32
        self.is_narrowed = is_fp8(self.dtype)
        """Whether cuBLASLt writes float32, which is then rounded. Its own rounding hides infinities."""
        written = _FLOAT32 if self.is_narrowed else self.dtype
        _check_epilogue(a, b, bias, activation, written)
        for name, scale, scaled in (
            ("a", scale_a, a.dtype),
            ("b", scale_b, b.dtype),
            ("out", scale_out, self.dtype),
        ):
            _check_scale(name, scale, scaled)
        # From 16 bits into 32, some shapes have no epilogue. And some of cuBLASLt's ReLUs turn NaN into 0.
        can_fuse = not (a.dtype.itemsize == 2 and written == _FLOAT32)
        self.later_bias = None if can_fuse else bias
        self.later_activation = None if can_fuse and activation == "gelu" else activation
        steps = {"GELU": activation != self.later_activation, "BIAS": bias is not self.later_bias}
        self.epilogue = "_".join(name for name, is_fused in steps.items() if is_fused) or "DEFAULT"
        given = {"BIAS": bias if can_fuse else None, "A_SCALE": scale_a, "B_SCALE": scale_b}
        self.pointers = {name: view for name, view in given.items() if view is not None}
        """The arrays whose addresses go into the operation's descriptor, by its names for them."""
        self.geometry: Geometry | None = None
        if math.prod(self.shape):
            target = None if self.is_narrowed else out
            self.geometry = Geometry(
                a.layout,
                b.layout,
                target.layout if target else Layout(self.shape, written),
                alignments=(a.alignment, b.alignment, target.alignment if target else FULL_ALIGNMENT),
                has_epilogue=self.epilogue != "DEFAULT",
            )

    def key(self) -> Hashable:
        """All that an algorithm depends on, for given dtypes."""
        geometry = self.geometry
        return geometry and (
            *(geometry.matrices, geometry.count, *geometry.strides, geometry.alignment),
            *self.pointers,
        )


def _check_epilogue(a: View, b: View, bias: View | None, activation: str | None, written: DType) -> None:
    if activation not in (None, "relu", "gelu"):
        raise ValueError(f"activation must be 'relu', 'gelu' or None, not {activation!r}")
    if (activation or bias) and written.kind in "ci":
        raise TypeError(f"cuBLAS has no bias or activation for a product of {a.dtype} arrays")
    if bias is not None:
        columns = b.shape[-1] if b.ndim > 1 else 1
        if bias.shape != (columns,):
            raise ValueError(
                f"bias needs one value for each column: the shape {(columns,)}, not {bias.shape}"
            )
        wanted = "bfloat16" if is_fp8(a.dtype) and written == _FLOAT32 else written.name
        require_dtype(bias.dtype, [wanted], "bias")


def _check_scale(name: str, scale: View | None, scaled: DType) -> None:
    if scale is None:
        return
    if not is_fp8(scaled):
        raise TypeError(f"scale_{name} is for fp8, but {'the result' if name == 'out' else name} is {scaled}")
    require_dtype(scale.dtype, ["float32"], f"scale_{name}")
    if scale.size != 1:
        raise ValueError(
            f"scale_{name} must hold one number for the whole array, not the shape {scale.shape}"
        )
