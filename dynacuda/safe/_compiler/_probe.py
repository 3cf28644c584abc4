"""Asks the compiler for kernels' parameter types, in the same pass that compiles them.

C++ appended to the source describes each kernel as template arguments, and the compiler hands those back as a
lowered name. The code that comes out is the same, byte for byte, as without it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from ..._errors import CompileError
from ..._signals import unless_interrupt
from ._demangle import Node, demangle
from ._scan import Declaration, parameter_name
from ._signature import Parameter
from ._types import Leaf, describe

Answer = list[tuple[Node, Leaf]]
_T = TypeVar("_T")

# C++11, with reserved names only (@ is their prefix), since the user's macros are still defined here. The
# first two newlines end a last line that is a comment or is continued.
# The probe takes the address of @answer, since a private or unnamed type may not be a kernel's template
# argument. Neither is defined, lest it add code, which for a type of an unnamed namespace is error 114.
_TEMPLATES = """

#line 1 "<dynacuda signatures>"
#pragma nv_diag_suppress 114, 1215, 1444
namespace @ {
#ifdef __CUDACC_RTC__
template <void (*)()> __global__ void @probe();
#else
template <void (*)()> __device__ void @probe() {}
#endif
template <bool, class...> __device__ void @answer();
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
typedef decltype(__dcq{0}(__dclist<>())) __dca{0};
}}
"""
_EXPRESSION = "__dc::__dcprobe<&__dc::__dcanswer<((char)-1 < 0), __dc::__dca{}> >"
_MARK = "<dynacuda question {}>"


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
        lines = [_TEMPLATES, *(f"#undef {name}\n" for name in sorted(shadowed))]
        lines += (marked(index, _decoy(name)) for index, name in enumerate(guesses))
        lines += (
            marked(index, _QUESTION.format(index, code)) for index, code in enumerate(subjects.values())
        )
        self.code = "".join(lines) if subjects else ""
        """What to append to the source."""

    def answers(self, lowered: dict[str, str]) -> dict[str, Answer]:
        """The parameters of each subject that turned out to be one function."""
        found = {}
        for subject, expression in self.expressions.items():
            # Without the mark of an address, the answer is read as a type, whose arguments are kept.
            symbol = demangle(lowered[expression].replace("XadL_Z", "", 1))
            if symbol is None:
                continue
            is_char_signed, pack = symbol.name.parts[0].parts
            if pack.parts[0].form == "name":
                found[subject] = [
                    (node, Leaf(base.text, int(size.text), int(align.text), is_char_signed.text == "true"))
                    for node, base, size, align in (facts.parts for facts in pack.parts[0].parts[0].parts)
                ]
        return found


def marked(index: int, code: str) -> str:
    """`code`, such that `without_failures` can tell from a log that question `index` is at fault."""
    return f'\n\n#line 1 "{_MARK.format(index)}"\n{code}'


def without_failures(questions: Iterable[str], ask: Callable[[list[str]], _T]) -> _T | None:
    """Asks until the questions that do not compile are left out. `None` if the fault is not theirs."""
    # A brace in a name would upset the parser for the questions that follow too.
    left = [question for question in questions if "{unnamed}" not in question]
    while True:
        try:
            return ask(left)
        except unless_interrupt(CompileError) as error:
            errors = "".join(re.findall(r"(?m)^\S.*: error\b.*(?:\n.+)*", error.log))  # To a blank line.
            blamed = set(map(int, re.findall(_MARK.format(r"(\d+)"), errors)))
        kept = [question for index, question in enumerate(left) if index not in blamed]
        if kept == left:
            return None
        left = kept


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
