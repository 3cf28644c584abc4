"""Converting elements between dtypes, as the body of an `elementwise` kernel.

A number passes through %n0 if it is an integer, and else through %f0 or %d0, with %f1 or %d1 for an imaginary
part. bfloat16 and fp8 are converted by integer instructions, which every GPU has.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from .._allocation._allocator import allocate
from .._allocation._dtypes import DType
from .._allocation._layout import Layout
from .._allocation._span import Span
from .._core._stream_owner import StreamOwner
from .._core._work import Work
from ._elementwise import elementwise
from ._on_device import dense_copy
from ._ptx import launch_builtin


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    overflow: int
    """The code of infinity, or of NaN in a format that has no infinity."""
    nan: int


_FORMATS = {
    "bfloat16": _Format(7, 127, 0x7F80, 0x7FC0),
    "float8_e4m3fn": _Format(3, 7, 0x7F, 0x7F),
    "float8_e5m2": _Format(2, 15, 0x7C, 0x7E),
}
_INTEGERS = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
DTYPES = (*_INTEGERS, *_FORMATS, "float16", "float32", "float64", "complex64", "complex128")
_REGISTER = {"s64": "%n", "u64": "%n", "f32": "%f", "f64": "%d"}
_WIDEN = {
    "float16": "ld.b16 %h, [{}]; cvt.f32.f16 %f0, %h;",
    "bfloat16": "ld.u16 %r0, [{}]; shl.b32 %f0, %r0, 16;",
    "float8_e5m2": "ld.u8 %h, [{}]; shl.b16 %h, %h, 8; cvt.f32.f16 %f0, %h;",
    # Shifted into a float16's places, the bits stand for the value over 256.
    "float8_e4m3fn": "ld.s8 %r0, [{}]; shl.b32 %r1, %r0, 7; and.b32 %r1, %r1, 0xBF80; cvt.u16.u32 %h, %r1;"
    "cvt.f32.f16 %f0, %h; mul.f32 %f0, %f0, 256.0;"
    "and.b32 %r0, %r0, 0x7F; setp.eq.u32 %p0, %r0, 0x7F; @%p0 mov.b32 %f0, 0x7FC00000;",
}
# Into %f0 towards zero, with the last bit set if anything was lost. Narrowing that is rounding only once.
_STICKY = "@%p0 or.b32 %f0, %f0, 1;"
_TO_ODD = {
    "f32": "",
    "f64": f"cvt.rz.f32.f64 %f0, %d0; cvt.f64.f32 %d1, %f0; setp.ne.f64 %p0, %d0, %d1; {_STICKY}",
    "s64": f"cvt.rz.f32.s64 %f0, %n0; cvt.rzi.s64.f32 %n1, %f0; setp.ne.s64 %p0, %n0, %n1; {_STICKY}",
    "u64": f"cvt.rz.f32.u64 %f0, %n0; cvt.rzi.u64.f32 %n1, %f0; setp.ne.u64 %p0, %n0, %n1; {_STICKY}",
}


def converted(source: Span, dtype: DType, owner: StreamOwner) -> Span:
    """A contiguous array of `dtype` with the values of `source`, which must be reachable from the stream."""
    layout, queue = source.layout, owner.queue
    if dtype == layout.dtype:
        return dense_copy(source, owner)
    body = conversion(dtype, layout.dtype)
    target = allocate(owner, Layout(layout.shape, dtype))
    if layout.size:
        kernel, arguments = elementwise(
            "convert", body, layout.shape, (target.layout.strides, layout.strides)
        )
        with Work(queue, (source.memory,), (target.memory,)) as stream:
            launch_builtin(queue.context, stream, kernel, layout.size, [target.ptr, source.ptr, *arguments])
    return target


@functools.lru_cache(512)
def conversion(target: DType, source: DType) -> str:
    """Stores at %x0 the value at %x1."""
    if target == source and source.name in DTYPES:
        word, value = (
            ("v2.b64", "{%n0, %n1}") if source.itemsize == 16 else (f"u{8 * source.itemsize}", "%n0")
        )
        return f"ld.{word} {value}, [%x1]; st.{word} [%x0], {value};"
    for dtype in (source, target):
        if dtype.name not in DTYPES:
            raise TypeError(f"cannot convert {source} to {target}; the GPU converts {', '.join(DTYPES)}")
    if source.kind == "c" and target.kind not in "cb":
        raise TypeError(
            f"converting {source} to {target} would drop the imaginary parts; "
            f"the real ones are array[..., None].view('float{4 * source.itemsize}')[..., 0]"
        )
    return load(source, "%x1") + store(target, "%x0", carrier(source), is_complex=source.kind == "c")


def carrier(dtype: DType) -> str:
    """The PTX type in which `load` leaves a value."""
    if dtype.name in _INTEGERS:
        return "s64" if dtype.kind == "i" else "u64"
    return "f64" if dtype.name in ("float64", "complex128") else "f32"


def load(dtype: DType, address: str) -> str:
    kind = carrier(dtype)
    value = _REGISTER[kind]
    if dtype.name in _WIDEN:
        return _WIDEN[dtype.name].format(address)
    if dtype.kind == "c":
        return f"ld.v2.{kind} {{{value}0, {value}1}}, [{address}];"
    to_one = "min.u64 %n0, %n0, 1;" if dtype.kind == "b" else ""
    return f"ld.{kind[0]}{8 * dtype.itemsize} {value}0, [{address}]; {to_one}"


def store(dtype: DType, address: str, kind: str, *, is_complex: bool = False) -> str:
    """Rounds to the nearest float, or towards zero to an integer."""
    value, bits, wanted = _REGISTER[kind], 8 * dtype.itemsize, carrier(dtype)
    if dtype.kind == "b":
        test = f"setp.neu.{kind} %p0, {value}0, 0.0;" if kind[0] == "f" else "setp.ne.u64 %p0, %n0, 0;"
        imaginary = f"setp.neu.or.{kind} %p0, {value}1, 0.0, %p0;" if is_complex else ""
        return f"{test} {imaginary} selp.u32 %r0, 1, 0, %p0; st.u8 [{address}], %r0;"
    if dtype.name in _INTEGERS:
        whole = f"cvt.rzi.{'u64' if dtype.name == 'uint64' else 's64'}.{kind} %n0, {value}0;"
        return f"{whole if kind[0] == 'f' else ''} st.u{bits} [{address}], %n0;"
    if dtype.name == "float16" and kind == "f64":  # Through float32 it would be rounded twice.
        return f"cvt.rn.f16.f64 %h, %d0; st.b16 [{address}], %h;"
    if dtype.name in _FORMATS:
        return f"{_TO_ODD[kind]} {_narrow(_FORMATS[dtype.name], bits)} st.u{bits} [{address}], %r1;"
    result = _REGISTER[wanted]
    move = "mov" if kind == wanted else f"cvt.{wanted}" if kind == "f32" else f"cvt.rn.{wanted}"
    text = "".join(f"{move}.{kind} {result}{part}, {value}{part};" for part in range(1 + is_complex))
    if dtype.kind == "c":
        imaginary = "" if is_complex else f"mov.{wanted} {result}1, 0.0;"
        return f"{text} {imaginary} st.v2.{wanted} [{address}], {{{result}0, {result}1}};"
    if dtype.name == "float16":
        return f"{text} cvt.rn.f16.f32 %h, %f0; st.b16 [{address}], %h;"
    return f"{text} st.{wanted} [{address}], {result}0;"


def _narrow(to: _Format, bits: int) -> str:
    """Puts the code of %f0 into %r1, with ties to even. In C:

    size = bits_of(fabsf(f));
    code = (size - rebias + half - 1 + (size >> dropped & 1)) >> dropped;
    if (size < least_normal) code = bits_of(fabsf(f) + unit) - bits_of(unit);   // The sum rounds it.
    code = (isnan(f) ? nan : min(code, overflow)) | sign;
    """
    dropped, rebias = 23 - to.fraction_bits, (127 - to.bias) << 23
    least_normal, unit = rebias + (1 << 23), rebias + ((dropped + 1) << 23)
    return f"""
        and.b32 %r0, %f0, 0x7FFFFFFF; bfe.u32 %r1, %r0, {dropped}, 1; add.u32 %r1, %r1, %r0;
        add.s32 %r1, %r1, {(1 << (dropped - 1)) - 1 - rebias}; shr.u32 %r1, %r1, {dropped};
        add.rn.f32 %r2, %r0, 0f{unit:08X}; setp.lt.u32 %p0, %r0, {least_normal};
        @%p0 sub.u32 %r1, %r2, {unit};
        min.u32 %r1, %r1, {to.overflow}; setp.gt.u32 %p0, %r0, 0x7F800000; @%p0 mov.u32 %r1, {to.nan};
        shr.u32 %r2, %f0, 31; shl.b32 %r2, %r2, {bits - 1}; or.b32 %r1, %r1, %r2;
    """
