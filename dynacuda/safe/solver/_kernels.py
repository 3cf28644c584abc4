"""The small steps around cuSOLVER's routines: triangles, identities, and NaN."""

from __future__ import annotations

from .._allocation._dtypes import DType, as_dtype
from .._copy._convert import carrier, load, store
from .._wrapping._ptx import bits_of
from .._wrapping._routine import Routine
from .._wrapping._view import View, below_diagonal, counting

_NAN = {"f32": "0f7FC00000", "f64": "0d7FF8000000000000"}


def _parts(dtype: DType) -> list[str]:
    """The registers in which `load` leaves an element."""
    letter = "f" if carrier(dtype) == "f32" else "d"
    return [f"%{letter}{part}" for part in range(1 + (dtype.kind == "c"))]


def _set(dtype: DType, value: str, predicate: str) -> str:
    return "".join(f"@{predicate} mov.{carrier(dtype)} {part}, {value};" for part in _parts(dtype))


def _test(dtype: DType, quality: str, *, joined_by: str) -> str:
    """Sets %p0 from the element's parts."""
    tests = [f"testp.{quality}.{carrier(dtype)} %p{i}, {part};" for i, part in enumerate(_parts(dtype))]
    return "".join(tests) + f"{joined_by}.pred %p0, %p0, %p{len(tests) - 1};"


def _store(dtype: DType, address: str = "%x0") -> str:
    return store(dtype, address, carrier(dtype), is_complex=dtype.kind == "c")


def set_identity(routine: Routine, target: View) -> None:
    body = "setp.eq.u64 %p0, %x1, 0; selp.u64 %n0, 1, 0, %p0;" + store(target.dtype, "%x0", "u64")
    routine.for_each("identity", body, target, below_diagonal(target.shape))


def copy_upper(routine: Routine, target: View, source: View) -> None:
    dtype = target.dtype
    body = load(dtype, "%x1") + "setp.gt.s64 %p0, %x2, 0;" + _set(dtype, "0.0", "%p0") + _store(dtype)
    routine.for_each("upper", body, target, source, below_diagonal(target.shape))


def copy_conjugate(routine: Routine, target: View, source: View) -> None:
    dtype = target.dtype
    negate = "".join(f"neg.{carrier(dtype)} {part}, {part};" for part in _parts(dtype)[1:])
    routine.for_each("conjugate", load(dtype, "%x1") + negate + _store(dtype), target, source)


def copy_finite(routine: Routine, target: View, source: View, flags: View, *, lower: bool = False) -> None:
    """Copy with 0 for NaN and infinity, on which iterations go on for long. Their matrices' flags get -1."""
    dtype = target.dtype
    body = load(dtype, "%x1") + "setp.lt.s64 %p0, %x3, 0;" + _set(dtype, "0.0", "%p0")
    body += _test(dtype, "finite", joined_by="and") + _set(dtype, "0.0", "!%p0") + "@!%p0 st.s32 [%x2], -1;"
    below = below_diagonal(target.shape) if lower else counting(0)
    routine.for_each("finite", body + _store(dtype), target, source, flags[..., None, None], below)


def restore_nan(routine: Routine, factors: View, a: View, info: View) -> None:
    """If a matrix holds NaN, make its last pivot NaN, from where it reaches all of a solution.

    Before CUDA 13.4, cuSOLVER's LU factorization can replace NaN with numbers.
    """
    dtype = a.dtype
    body = load(dtype, "%x0") + _test(dtype, "notanumber", joined_by="or") + "@!%p0 bra NEXT;"
    body += _set(dtype, _NAN[carrier(dtype)], "%p0") + _store(dtype, "%x1") + "st.u32 [%x2], 0;"
    routine.for_each("restore_nan", body, a, factors[..., -1:, -1:], info[..., None, None])


def copy_cholesky_factor(routine: Routine, target: View, source: View, info: View, *, check: bool) -> None:
    """The lower triangle, with NaN if the factorization failed. With `check`, NaN counts as a failure."""
    dtype = target.dtype
    body = load(dtype, "%x1") + "ld.u32 %r0, [%x2];"
    if check:
        body += _test(dtype, "notanumber", joined_by="or") + "setp.eq.and.u64 %p0, %x3, 0, %p0;"
        body += "cvt.u32.u64 %r1, %x4; @%p0 atom.cas.b32 %r1, [%x2], 0, %r1;"
    body += "setp.ne.u32 %p0, %r0, 0;" + _set(dtype, _NAN[carrier(dtype)], "%p0")
    body += "setp.lt.s64 %p0, %x3, 0;" + _set(dtype, "0.0", "%p0") + _store(dtype)
    places = below_diagonal(target.shape), counting(1, target.shape[-1:], (1,))
    routine.for_each("cholesky_factor", body, target, source, info[..., None, None], *places)


def _bits(number: float) -> View:
    """As an argument, since each number in a kernel's text would load another module."""
    return counting(bits_of(as_dtype("float64"), number)[0])


def _above_cutoff(real: DType, value: str, largest: str) -> str:
    """Loads a singular value into %d2, and sets %p0 if it counts. %x3 has the bits of `rcond`."""
    widen = "ld.f64 %d{0}, [{1}];" if real.itemsize == 8 else "ld.f32 %f{0}, [{1}]; cvt.f64.f32 %d{0}, %f{0};"
    test = "mov.b64 %d4, %x3; mul.f64 %d3, %d3, %d4; setp.gt.f64 %p0, %d2, %d3;"
    return widen.format(2, value) + widen.format(3, largest) + test


def divide_rows(routine: Routine, y: View, s: View, rcond: float) -> None:
    """Divide each row by its singular value, or multiply it by 0 if that does not count."""
    dtype, kind = y.dtype, carrier(y.dtype)
    body = _above_cutoff(s.dtype, "%x1", "%x2") + load(dtype, "%x0")
    for part in _parts(dtype):
        body += f"@%p0 div.rn.{kind} {part}, {part}, {part[:2]}2; @!%p0 mul.{kind} {part}, {part}, 0.0;"
    routine.for_each("divide_rows", body + _store(dtype), y, s[..., None], s[..., :1, None], _bits(rcond))


def count_rank(routine: Routine, rank: View, s: View, rcond: float) -> None:
    routine.clear(rank)
    body = _above_cutoff(s.dtype, "%x0", "%x1") + "@%p0 red.add.u32 [%x2], 1;"
    routine.for_each("rank", body, s, s[..., :1], rank[..., None], _bits(rcond))
