"""The parts of the standard library that NVRTC is given only after an error that they mend.

A source may have its own `byte` or `sqrt(int)`, so one that compiles without these never sees them.
"""

import re

from ._standard_headers import DEFINITIONS, MATH_FUNCTIONS, REAL_FUNCTIONS

_AMBIGUOUS = r'more than one instance of overloaded function "(?:std::)?(\w+)"((?:.*\n)*?.*argument types)'
_OF_A_LIST_OR_THREE = r'no instance of [a-z ]+ "(?:std::)?(min|max)".*\s+argument types are: \((?:\{|.*,.*,)'

_IF = """namespace __dc_std {
template <bool> struct only {};
template <> struct only<true> { typedef int type; };
template <class _T> __device__ decltype(void(_T() * 1.0), char()) number(int);
template <class _T> __device__ int number(...);
template <class _T> using real = typename only<!__is_class(_T) && sizeof(number<_T>(0)) == 1>::type;
}
"""
# Integers, and a float beside a double, count as doubles, but only in a call that NVRTC cannot resolve.
_PROMOTING = """namespace __dc_std {{
template <class... _A> __device__ auto has_{name}(int, _A... _a) -> decltype(void(::{name}(_a...)), char());
template <class... _A> __device__ int has_{name}(long, _A...);
}}
template <{types}, {reals},
          typename __dc_std::only<sizeof(__dc_std::has_{name}(0, {values})) != 1>::type = 0>
__device__ auto {name}({parameters}) -> decltype(::{name}({doubles})) {{ return ::{name}({doubles}); }}
"""
_BINARY = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder remquo"
_ARITIES = dict.fromkeys(_BINARY.split(), 2) | {"fma": 3}
_LAST_PARAMETERS = {"frexp": "int *", "ldexp": "int", "remquo": "int *", "scalbn": "int"}
# By the bits after the sign, which `-ftz` does not flush. The results are those of `FP_NAN` and the rest.
_CLASSIFY = """namespace __dc_std {
template <class _U> __device__ int classify(_U _bits, int _exponent_bits) {
  _U _fraction = ~_U(0) >> _exponent_bits;
  return _bits > ~_fraction ? 0 : _bits == ~_fraction ? 1 : !_bits ? 2 : _bits <= _fraction ? 3 : 4;
}
__device__ inline int classify(float _x) { return classify(__float_as_uint(_x) << 1, 8); }
template <class _T> __device__ int classify(_T _x) {
  return classify((unsigned long long)__double_as_longlong(_x) << 1, 11);
}
}
"""
_CLASSIFYING = """template <class _T, __dc_std::real<_T> = 0>
__device__ {1} {0}(_T _x) {{ return __dc_std::classify(_x){2}; }}
namespace std {{ using ::{0}; }}
"""
_EXTREME = """namespace std {{
template <class _T, class... _N>
#if __cplusplus >= 201402L
constexpr
#endif
__device__ _T {0}(initializer_list<_T> _all, _N... _less) {{
  const _T *_best = _all.begin();
  for (const _T *_each = _best; _each != _all.end(); ++_each)
    if (__dc_std::less({1}, _less...)) _best = _each;
  return *_best;
}}
template <class _T, class _L, class... _N>
__device__ constexpr const _T &{0}(const _T &_a, const _T &_b, _L _less, _N...) {{
  return _less({2}) ? _b : _a;
}}
}}
"""
_LESS = """namespace __dc_std {
template <class _T> __device__ constexpr bool less(const _T &_a, const _T &_b) { return _a < _b; }
template <class _T, class _L>
__device__ constexpr bool less(const _T &_a, const _T &_b, _L _less) { return _less(_a, _b); }
}
"""
_BYTE = """namespace std {
enum class byte : unsigned char {};
template <class _I> __device__ constexpr _I to_integer(byte _a) { return _I(_a); }
__device__ constexpr byte operator~(byte _a) { return byte((unsigned char)~unsigned(_a)); }
}
"""
_BYTE_OPERATOR = """namespace std {{
__device__ constexpr byte operator{0}(byte _a, {1} _b) {{
  return byte((unsigned char)(unsigned(_a) {0} unsigned(_b)));
}}
__device__ constexpr byte &operator{0}=(byte &_a, {1} _b) {{ return _a = _a {0} _b; }}
}}
"""
# The releases that have this macro look for their functions in its inline namespace.
_IN_LIBCUXX = """#ifdef _LIBCUDACXX_BEGIN_NAMESPACE_STD
_LIBCUDACXX_BEGIN_NAMESPACE_STD
{0}_LIBCUDACXX_END_NAMESPACE_STD
#else
namespace cuda {{ namespace std {{
{0}}} }}
#endif
"""
_FORWARDING = """template <class... _A>
__device__ constexpr auto {0}(_A... _a) -> decltype({1}(_a...)) {{ return {1}(_a...); }}
"""


def remedies(log: str) -> list[str]:
    """Texts to put before a source, in order, for the errors in NVRTC's log."""
    undefined = re.findall(r'identifier "(\w+)" is undefined', log)
    texts = [DEFINITIONS[name] for name in undefined if name in DEFINITIONS]
    for name in (*undefined, *re.findall(r'namespace "std" has no member (?:class )?"(\w+)"', log)):
        if name in ("byte", "to_integer"):
            operands = dict.fromkeys("|&^", "byte") | dict.fromkeys(("<<", ">>"), "unsigned long long")
            texts += [_BYTE, *(_BYTE_OPERATOR.format(*each) for each in operands.items())]
        elif result := {"fpclassify": ("int", ""), "isnormal": ("bool", " == 4")}.get(name):
            texts += [_IF, _CLASSIFY, _CLASSIFYING.format(name, *result)]
    for name in re.findall(_OF_A_LIST_OR_THREE, log):
        order = ("*_each, *_best", "_b, _a") if name == "min" else ("*_best, *_each", "_a, _b")
        texts += [_LESS, _EXTREME.format(name, *order)]
    for name, candidates in re.findall(_AMBIGUOUS, log):
        is_twice = "cuda::std::" in candidates
        if is_twice and name in ("min", "max", "clamp"):
            texts.append("#define __DC_YIELD(...) __VA_ARGS__\n")
        elif is_twice and name in (functions := [*MATH_FUNCTIONS.split(), "labs", "llabs"]):
            texts.append(_libcuxx_yielding(functions))
        elif name in REAL_FUNCTIONS.split():
            texts += [_IF, _promoting(name)]
    return list(dict.fromkeys(texts))


def _promoting(name: str) -> str:
    numbers = range(_ARITIES.get(name, 1))
    last = [_LAST_PARAMETERS[name]] if name in _LAST_PARAMETERS else []
    return _PROMOTING.format(
        name=name,
        types=", ".join(f"class _T{n}" for n in numbers),
        reals=", ".join(f"__dc_std::real<_T{n}> = 0" for n in numbers),
        values=", ".join([*(f"_T{n}()" for n in numbers), *(f"({each})0" for each in last)]),
        parameters=", ".join([*(f"_T{n} _{n}" for n in numbers), *(f"{each} _last" for each in last)]),
        doubles=", ".join([*(f"double(_{n})" for n in numbers), *["_last"] * len(last)]),
    )


def _libcuxx_yielding(names: list[str]) -> str:
    """`using namespace std` also shows libcu++'s `sqrt(float)`, which ties with NVRTC's.

    So libcu++ declares its functions under other names, and templates, which lose a tie, take their place.
    """
    text = "".join(_FORWARDING.format(f"__dc_{name}", f"::{name}") for name in names)
    text += "".join(f"#define {name} __dc_{name}\n" for name in names)
    text += "#include <cuda/std/cmath>\n#include <cuda/std/cstdlib>\n"
    text += "".join(f"#undef {name}\n" for name in names)
    # These stand in for the ones that an older libcu++ lacks.
    inner = "".join(f"template <class> __device__ void __dc_{name}();\n" for name in names)
    inner += "".join(_FORWARDING.format(name, f"::cuda::std::__dc_{name}") for name in names)
    return text + _IN_LIBCUXX.format(inner)
