"""What follows a product in a kernel of dynacuda's, where cuBLASLt's own epilogue will not do."""

from __future__ import annotations

import math

from .._copy._convert import carrier, load, store
from .._wrapping._routine import Routine
from .._wrapping._view import View, counting

# The tanh form of GELU is x / (1 + 2**t), with t = x * (_LINEAR + _CUBIC * x * x).
_LINEAR = -2 * math.sqrt(2 / math.pi) / math.log(2)
_CUBIC = 0.044715 * _LINEAR
_GELU = f"""
    mul.f32 %f1, %f0, %f0; fma.rn.f32 %f1, %f1, {_CUBIC}, {_LINEAR}; mul.f32 %f1, %f1, %f0;
    ex2.approx.f32 %f1, %f1; add.f32 %f1, %f1, 1.0; div.full.f32 %f0, %f0, %f1;
"""


def finish(
    routine: Routine,
    result: View,
    written: View,
    bias: View | None,
    activation: str | None,
    scale: View | None,
) -> None:
    """`result = scale * activation(written + bias)`, perhaps in place. All but ReLU need float32."""
    kind = carrier(written.dtype)
    body, value = load(written.dtype, "%x1"), "%f0" if kind == "f32" else "%d0"
    if bias is not None:
        body += "ld.f32 %f1, [%x2]; add.f32 %f0, %f0, %f1;"
    if activation == "relu":
        body += f"setp.lt.{kind} %p0, {value}, 0.0; @%p0 mov.{kind} {value}, 0.0;"
    elif activation:
        body += _GELU
    if scale is not None:
        body += "ld.f32 %f1, [%x3]; mul.f32 %f0, %f0, %f1;"
    others = bias or counting(0), scale.reshape() if scale else counting(0)
    routine.for_each("epilogue", body + store(result.dtype, "%x0", kind), result, written, *others)
