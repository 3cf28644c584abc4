"""The parts of the C and C++ libraries that device code uses, since NVRTC has neither.

Types agree with those that libcu++ declares under NVRTC, so that a source may include both.
"""

import math
import sys

_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_LONG_BITS = 32 if sys.platform == "win32" else 64


def _macros(**values: object) -> dict[str, str]:
    return {name: f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items()}


def _function_macro(name: str, rest: str) -> dict[str, str]:
    return {name: f"#ifndef {name}\n#define {name}{rest}\n#endif\n"}


def _suffix(bits: int) -> tuple[str, str]:
    """Of a signed and an unsigned constant. Narrow types are promoted to int."""
    return {32: ("", "U"), 64: ("LL", "ULL")}.get(bits, ("", ""))


def _range(name: str, bits: int, suffixes: tuple[str, str] | None = None) -> dict[str, str]:
    signed, unsigned = suffixes or _suffix(bits)
    largest = f"{2 ** (bits - 1) - 1}{signed}"
    top = f"{2**bits - 1}{unsigned}"
    return _macros(**{f"{name}_MIN": f"(-{largest} - 1)", f"{name}_MAX": largest, f"U{name}_MAX": top})


def _integers(stem: str, bits: int) -> dict[str, str]:
    """`int8_t`, `uint8_t` and their limits, for the stem `int8`."""
    signs = {f"{stem}_t": "signed", f"u{stem}_t": "unsigned"}
    types = {name: f"typedef {sign} {_WIDTHS[bits]} {name};\n" for name, sign in signs.items()}
    return types | _range(stem.upper(), bits)


def _stdint() -> dict[str, str]:
    found = _integers("intptr", 64) | _integers("intmax", 64) | _range("PTRDIFF", 64)
    del found["UPTRDIFF_MAX"]
    for bits in _WIDTHS:
        for kind in ("", "_least", "_fast"):
            found |= _integers(f"int{kind}{bits}", bits)
    for name, bits in (*((str(bits), bits) for bits in _WIDTHS), ("MAX", 64)):
        for sign, suffix in zip(("", "U"), _suffix(bits), strict=True):
            found |= _function_macro(f"{sign}INT{name}_C", f"(n) n##{suffix}" if suffix else "(n) n")
    return found | _macros(SIZE_MAX=f"{2**64 - 1}ULL")


def _limits() -> dict[str, str]:
    found = _range("SHRT", 16) | _range("INT", 32) | _range("LLONG", 64)
    found |= _range("LONG", _LONG_BITS, ("L", "UL"))
    found |= _macros(CHAR_BIT=8, SCHAR_MIN="(-128)", SCHAR_MAX=127, UCHAR_MAX=255)
    return found | _macros(CHAR_MIN="('\\xff' < 0 ? -128 : 0)", CHAR_MAX="('\\xff' < 0 ? 127 : 255)")


def _floats(name: str, suffix: str, digits: int, top: int) -> dict[str, str]:
    """The limits of a binary format with `digits` bits of precision, whose numbers are below `2 ** top`."""
    numbers = {
        "MAX": math.ldexp(1 - 2.0**-digits, top),
        "MIN": 2.0 ** (2 - top),
        "TRUE_MIN": 2.0 ** (3 - top - digits),
        "EPSILON": 2.0 ** (1 - digits),
    }
    counts = {"MANT_DIG": digits, "MAX_EXP": top, "MIN_EXP": 3 - top}
    in_decimal = {"DIG": digits - 1, "MAX_10_EXP": top, "MIN_10_EXP": 2 - top}
    counts |= {key: int(bits * math.log10(2)) for key, bits in in_decimal.items()}
    values = {key: f"{number!r}{suffix}" for key, number in numbers.items()}
    values |= {key: f"({count})" for key, count in counts.items()}
    return _macros(**{f"{name}_{key}": value for key, value in values.items()})


# NVRTC's front end has these two as keywords. They are constants, so they can initialize a constexpr.
_MATH = _macros(
    INFINITY="((float)__INFINITY__)",
    HUGE_VALF="((float)__INFINITY__)",
    HUGE_VAL="((double)__INFINITY__)",
    NAN="((float)__NAN__)",
    M_E=math.e,
    M_LOG2E=math.log2(math.e),
    M_LOG10E=math.log10(math.e),
    M_LN2=math.log(2),
    M_LN10=math.log(10),
    M_PI=math.pi,
    M_PI_2=math.pi / 2,
    M_PI_4=math.pi / 4,
    M_1_PI=1 / math.pi,
    M_2_PI=2 / math.pi,
    M_2_SQRTPI=2 / math.sqrt(math.pi),
    M_SQRT2=math.sqrt(2),
    M_SQRT1_2=math.sqrt(0.5),
)
_STDDEF = _function_macro("offsetof", "(type, member) ((size_t)__INTADDR__(&((type *)0)->member))")
_STDLIB = _macros(EXIT_SUCCESS=0, EXIT_FAILURE=1)
_STDINT = _stdint()
_FORMATS = _macros(
    **{f"PRI{kind}{bits}": f'"{"ll" * (bits == 64)}{kind}"' for kind in "diuxX" for bits in _WIDTHS}
)
_FLOAT = _floats("FLT", "F", 24, 128) | _floats("DBL", "", 53, 1024) | _macros(FLT_RADIX=2)
_LIMITS = _limits()

DEFINITIONS = _STDINT | _LIMITS | _FLOAT | _MATH | _STDDEF | _STDLIB
"""By name, what a source may use with no include, as nvcc lets it with many. Each stands alone."""
DEFINITIONS |= {f"u{name}": f"typedef unsigned {name} u{name};\n" for name in ("short", "int", "long")}
DEFINITIONS |= {"ssize_t": f"typedef {'long' if _LONG_BITS == 64 else 'long long'} ssize_t;\n"}
DEFINITIONS |= _macros(FP_NAN=0, FP_INFINITE=1, FP_ZERO=2, FP_SUBNORMAL=3, FP_NORMAL=4)

if sys.platform == "win32":  # There, libcu++'s releases disagree on these.
    _STDINT = {name: text for name, text in _STDINT.items() if "fast16" not in name.lower()}

_WITH_FLOAT_FORM = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs "
    "fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p "
    "log2 logb lrint lround modf nearbyint nextafter pow remainder remquo rint round "
    "scalbn sin sinh sqrt tan tanh tgamma trunc"
)
REAL_FUNCTIONS = f"{_WITH_FLOAT_FORM} isfinite isinf isnan signbit"
MATH_FUNCTIONS = f"{_WITH_FLOAT_FORM.replace(' ', 'f ')}f {REAL_FUNCTIONS} abs"
# Each C header's definitions, and the names that its C++ form puts in std.
_C_HEADERS = {
    "assert": ({}, ""),
    "float": (_FLOAT, ""),
    "inttypes": (_STDINT | _FORMATS, " ".join(name for name in _STDINT if name.endswith("_t"))),
    "limits": (_LIMITS, ""),
    "math": (_MATH, MATH_FUNCTIONS),
    "stdbool": ({}, ""),
    "stddef": (_STDDEF, "size_t ptrdiff_t"),
    "stdint": (_STDINT, "size_t " + " ".join(name for name in _STDINT if name.endswith("_t"))),
    "stdio": ({}, "size_t printf"),
    "stdlib": (_STDLIB, "size_t abs labs llabs malloc free"),
    "string": ({}, "size_t memcpy memset"),
    "time": ({}, "clock clock_t"),
}
_FROM_LIBCUXX = (
    "array bit complex concepts functional limits numbers optional ratio span tuple type_traits utility"
)

# libcu++ defines many of the same macros, in other words and without asking.
_MAY_BE_REDEFINED = "#pragma nv_diag_suppress 47\n"
# `__DC_YIELD` keeps its arguments once these have tied with libcu++'s, and an empty pack loses a tie.
_ALGORITHM = """#ifndef __DC_YIELD
#define __DC_YIELD(...)
#endif
namespace std {
template <class _T __DC_YIELD(, class... _N)>
__device__ constexpr const _T &min(const _T &_a, const _T &_b __DC_YIELD(, _N...)) {
  return _b < _a ? _b : _a;
}
template <class _T __DC_YIELD(, class... _N)>
__device__ constexpr const _T &max(const _T &_a, const _T &_b __DC_YIELD(, _N...)) {
  return _a < _b ? _b : _a;
}
template <class _T __DC_YIELD(, class... _N)>
__device__ constexpr const _T &clamp(const _T &_v, const _T &_low, const _T &_high __DC_YIELD(, _N...)) {
  return _v < _low ? _low : _high < _v ? _high : _v;
}
}
#if __has_include(<cuda/std/utility>)
#include <utility>
#endif
"""
# <cmath>'s names in std would hide libcu++'s for complex numbers.
_OF_COMPLEX = """namespace std {{
template <class _Z, class = typename _Z::value_type, class... _R>
__device__ auto {0}(const _Z &_z, const _R &..._r) -> decltype(::cuda::std::{0}(_z, _r...)) {{
  return ::cuda::std::{0}(_z, _r...);
}}
}}
"""


def _headers() -> dict[str, str]:
    texts = {"new": "", "initializer_list": "", "algorithm": _ALGORITHM}
    for stem, (definitions, names) in _C_HEADERS.items():
        usings = "".join(f"using ::{name};\n" for name in names.split())
        texts[f"{stem}.h"] = _MAY_BE_REDEFINED * bool(definitions) + "".join(definitions.values())
        texts[f"c{stem}"] = f"{texts[f'{stem}.h']}namespace std {{\n{usings}}}\n"
    texts["cstddef"] += "namespace std { typedef decltype(nullptr) nullptr_t; }\n"
    for name in _FROM_LIBCUXX.split():
        texts[name] = f"#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
    functions = "abs acos acosh asin asinh atan atanh cos cosh exp log log10 pow sin sinh sqrt tan tanh"
    texts["complex"] += "".join(map(_OF_COMPLEX.format, functions.split()))
    return {name: f"#pragma once\n{text}" for name, text in texts.items()}


HEADERS = _headers()

BARE_HEADERS = {
    "stdlib.h": "\n",
    "stdint.h": "".join(_STDINT[f"{sign}int{bits}_t"] for bits in _WIDTHS for sign in ("", "u")),
}
"""All that <cuda.h> needs of the two that it includes, for a source that defines the rest in its own way."""
