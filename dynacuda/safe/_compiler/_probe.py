"""Asks the compiler for kernels' parameter types, in the same pass that compiles them.

C++ appended to the source describes each kernel as template arguments, and the compiler hands those back as a
lowered name. The code that comes out is the same, byte for byte, as without it.
"""

import re
from collections.abc import Iterable, Sequence

from ._demangle import Node, demangle
from ._scan import Declaration, parameter_name
from ._signature import Parameter
from ._types import Leaf, describe

Answer = list[tuple[Node, Leaf]]

# C++11, with reserved names only (@ is their prefix), since the user's macros are still defined here. The
# first two newlines end a last line that is a comment or is continued.
_TEMPLATES = """

#line 1 "<dynacuda signatures>"
#pragma nv_diag_suppress 1215, 1444
namespace @ {
#ifdef __CUDACC_RTC__
template <bool, class...> __global__ void @probe();
#else
template <bool, class...> __device__ void @probe() {}
#endif
template <class...> struct @list {};
template <class, class, unsigned long long, unsigned long long> struct @facts;
template <class @T> struct @is { typedef @T @type; };
template <class @T, bool = __is_enum(@T)> struct @base : @is<@T> {};
template <class @T> struct @base<@T, true> : @is<__underlying_type(@T)> {};
template <class @P, class @T, class = void> struct @measure : @is<@facts<@P, void, 0, 0> > {};
template <class @P, class @T> struct @measure<@P, @T, decltype(void(sizeof(@T)))>
  : @is<@facts<@P, typename @base<@T>::@type, sizeof(@T), alignof(@T)> > {};
template <class @T> struct @bare : @is<@T> {};
template <class @T> struct @bare<const @T> : @is<@T> {};
template <class @T> struct @bare<volatile @T> : @is<@T> {};
template <class @T> struct @bare<const volatile @T> : @is<@T> {};
template <class @P, class @T> struct @leaf : @measure<@P, @T> {};
template <class @P, class @T> struct @under : @leaf<@P, typename @bare<@T>::@type> {};
template <class @P, class @T> struct @leaf<@P, @T *> : @under<@P, @T> {};
template <class @P, class @T> struct @leaf<@P, @T *__restrict__> : @under<@P, @T> {};
template <class @P, class @T> struct @leaf<@P, @T &> : @under<@P, @T> {};
template <class @P, class @T> struct @leaf<@P, @T[]> : @under<@P, @T> {};
template <class @P, class @T, decltype(sizeof 0) @N> struct @leaf<@P, @T[@N]> : @under<@P, @T> {};
template <class... @P> __device__ @list<typename @leaf<@P, @P>::@type...> @ask(@list<>, void (*)(@P...));
}
""".replace("@", "__dc")

# A qualified name reaches the decoy only if the source declares no such kernel, as under `#if 0`.
_DECOY = "namespace __dcdecoy {{ __device__ int {}(::__dc::__dclist<>); }} using namespace __dcdecoy;"
# The call depends on a template parameter so that an overloaded or absent kernel is no error.
_QUESTION = """namespace __dc {{
template <class __dcT> __device__ auto __dcq{0}(__dcT __dct) -> decltype(__dcask(__dct, {1}));
__device__ void __dcq{0}(...);
}}
"""
_EXPRESSION = "__dc::__dcprobe<((char)-1 < 0), decltype(__dc::__dcq{}(__dc::__dclist<>()))>"


class Probe:
    """Questions about `guesses`, qualified names that may not exist, and `kernels`, expressions that do."""

    def __init__(self, guesses: Iterable[str] = (), kernels: Iterable[str] = ()) -> None:
        guesses, kernels = list(guesses), list(kernels)
        # A macro with a kernel's name would turn the question to something else.
        in_use = {word for kernel in kernels for word in re.findall(r"\w+", kernel)}
        shadowed = {name.rpartition("::")[2] for name in guesses} - in_use
        subjects = {name: f"::{name}" for name in guesses} | {kernel: kernel for kernel in kernels}
        self.expressions = {subject: _EXPRESSION.format(index) for index, subject in enumerate(subjects)}
        """The name expression to give the compiler, for each guess and kernel."""
        lines = [_TEMPLATES, *(f"#undef {name}\n" for name in sorted(shadowed)), *map(_decoy, guesses)]
        lines += (_QUESTION.format(index, code) for index, code in enumerate(subjects.values()))
        self.code = "".join(lines) if subjects else ""
        """What to append to the source."""

    def answers(self, lowered: dict[str, str]) -> dict[str, Answer]:
        """The parameters of each subject that turned out to be one function."""
        found = {}
        for subject, expression in self.expressions.items():
            symbol = demangle(lowered[expression])
            if symbol is None:
                continue
            is_char_signed, pack = symbol.name.parts
            if pack.parts[0].form == "name":
                found[subject] = [
                    (node, Leaf(base.text, int(size.text), int(align.text), is_char_signed.text == "true"))
                    for node, base, size, align in (facts.parts for facts in pack.parts[0].parts[0].parts)
                ]
        return found


def _decoy(name: str) -> str:
    *scopes, function = name.split("::")
    opening = "".join(f"namespace {scope} {{ " for scope in scopes)
    return opening + _DECOY.format(function) + " }" * len(scopes) + "\n"


def parameters(answer: Answer, declarations: Sequence[Declaration]) -> tuple[Parameter, ...]:
    """Joins the compiler's types with the source's names, where all declarations that could be it agree."""
    fitting = [each.parameters for each in declarations if len(each.parameters) == len(answer)]
    joined = []
    for index, (node, leaf) in enumerate(answer):
        written = [each[index] for each in fitting]
        names = set(map(parameter_name, written)) - {None}
        words = set(written[0]).intersection(*written) if written else ()
        joined.append(Parameter(names.pop() if len(names) == 1 else None, describe(node, leaf, words)))
    return tuple(joined)
