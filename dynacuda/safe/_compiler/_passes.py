"""Compiles a source and learns its kernels' signatures, in one run of the compiler where it can.

The first run asks about the kernels that the text seems to declare. The PTX then shows the real ones,
and only those that were missed, such as the ones that macros make, cost a second run. If a question does
not compile, that run is made again without it.
"""

import functools
import re
from collections.abc import Collection

from ..._errors import CompileError, UnsupportedError
from ._backend import Backend, Output
from ._binary import Binary
from ._demangle import demangle, spell_list
from ._probe import Answer, Probe, parameters, without_failures
from ._ptx import read_ptx
from ._request import Request
from ._scan import Outline, outline
from ._stable_symbols import without_static_prefix
from ._symbols import Parameters, name_kernels, name_variables, source_name

# Each missed `extern "C"` kernel is looked for in each namespace, which must not outlast the compile.
_MAX_GUESSES = 2048


def compile_with_signatures(backend: Backend, request: Request, texts: list[str]) -> Binary:
    """`texts` are the source and the user's headers, without comments."""
    producer = f"{backend.name} {backend.version}"
    if request.lto and backend.version < (12, 0):
        raise UnsupportedError(f"link-time optimization needs CUDA 12.0 or later; this is {producer}")
    ptx_only = request._replace(arch=request.arch.replace("sm_", "compute_"), lto=False)
    seen = outline(texts)

    # LTO-IR does not show what is in it, so there a run to PTX comes first and the real one second.
    guesses = [name for name in seen.kernels if name not in request.instantiate]
    output, answers = _ask(backend, ptx_only if request.lto else request, Probe(guesses, request.instantiate))
    if output.ptx is None:
        raise CompileError(
            f"these options make {producer} give no code: {' '.join(request.options)}", output.log
        )
    symbols = read_ptx(output.ptx)
    chosen = {expression: output.lowered[expression] for expression in request.instantiate}
    subjects: dict[str, list[str]] = {symbol: [] for symbol in symbols.kernels}
    for expression, symbol in chosen.items():
        subjects.get(symbol, []).append(expression)
    by_last_name: dict[str, list[str]] = {}
    for guess in guesses:
        by_last_name.setdefault(guess.rpartition("::")[2], []).append(guess)
    for symbol, found in subjects.items():
        # An `extern "C"` symbol does not show its namespace.
        found += [source_name(symbol)] if _is_mangled(symbol) else by_last_name.get(symbol, [])

    typed = _match(subjects, answers, symbols.kernels, seen)
    missed = [symbol for symbol, layout in symbols.kernels.items() if symbol not in typed and layout != ()]
    namespaces = list(seen.namespaces)[: 1 + _MAX_GUESSES // (len(missed) or 1)]
    ways = {symbol: _ways_to_name(symbol, namespaces) for symbol in missed}
    guesses = [subject for symbol in missed if not _is_mangled(symbol) for subject in ways[symbol]]
    subjects = {
        symbol: ways[symbol] + [each for each in subjects[symbol] if each in chosen] for symbol in missed
    }
    questions = dict.fromkeys([*guesses, *(subject for found in subjects.values() for subject in found)])
    answers = {}
    if request.lto:
        output, answers = _ask(backend, request, _probe_of(questions, guesses))
    answers = (
        answers or without_failures(questions, functools.partial(_answers, backend, ptx_only, guesses)) or {}
    )
    typed |= _match(subjects, answers, symbols.kernels, seen)

    binary = Binary(
        producer,
        request.arch,
        cubin=output.cubin,
        ptx=output.ptx,
        ltoir=output.ltoir,
        log=output.log,
        is_loadable=not request.relocatable,
        kernels=name_kernels(symbols.kernels | typed, chosen),
        globals=name_variables(symbols.variables, chosen),
        exports=symbols.exports,
    )
    signatures = filter(None, (entry.signature for entry in binary.kernels.values()))
    types = (each.type.target or each.type for signature in signatures for each in signature.parameters)
    if all(ctype.kind != "struct" for ctype in types):
        return binary
    from ._dwarf import with_fields

    return with_fields(binary, functools.partial(_ptx, backend, ptx_only, binary))


def _ptx(backend: Backend, request: Request, binary: Binary, suffix: str, is_debug: bool) -> str:
    """With `is_debug`, it has every kernel, and the debug information that alone tells a struct's fields."""
    if "-G" in request.options and binary.ptx and not suffix:
        return binary.ptx
    plain = [
        option for option in request.options if not re.match("-G$|-lineinfo|--?(?:dopt|Of|Werror)", option)
    ]
    request = request._replace(options=plain + ["-G"] * is_debug)
    return backend.run(request, suffix, request.instantiate if is_debug else ()).ptx or ""


def _ask(backend: Backend, request: Request, probe: Probe) -> tuple[Output, dict[str, Answer]]:
    if probe.code:
        try:
            output = backend.run(request, probe.code, [*request.instantiate, *probe.expressions.values()])
            return output, probe.answers(output.lowered)
        except CompileError:
            pass  # An error in the source spills over into the probe, so show the log of a plain run.
    return backend.run(request, "", request.instantiate), {}


def _answers(
    backend: Backend, request: Request, guesses: list[str], questions: list[str]
) -> dict[str, Answer]:
    if not questions:
        return {}
    probe = _probe_of(questions, guesses)
    return probe.answers(backend.run(request, probe.code, list(probe.expressions.values())).lowered)


def _probe_of(questions: Collection[str], guesses: list[str]) -> Probe:
    """It numbers the questions in their order, provided that the guesses come first."""
    unsure = set(guesses)
    return Probe(filter(unsure.__contains__, questions), (each for each in questions if each not in unsure))


def _is_mangled(symbol: str) -> bool:
    return without_static_prefix(symbol).startswith("_Z")


def _ways_to_name(symbol: str, namespaces: list[str]) -> list[str]:
    """What to ask about a kernel that is known to exist."""
    if not _is_mangled(symbol):
        return [namespace + symbol for namespace in namespaces]
    if not (found := demangle(symbol)):
        return []
    if found.parameters is None:
        return [f"::{found.name.text}"]
    # The name may be overloaded, but the symbol spells the types, and only their layouts are left to learn.
    # The name still serves where a type is private or has none.
    return [f"(void (*)({spell_list(found.parameters)}))0", f"::{found.name.text}"]


def _match(
    subjects: dict[str, list[str]],
    answers: dict[str, Answer],
    layouts: dict[str, Parameters | None],
    seen: Outline,
) -> dict[str, Parameters]:
    """Accepts an answer only if it is unambiguous and has the sizes that the PTX gives."""
    typed = {}
    for symbol, candidates in subjects.items():
        layout = layouts[symbol]
        fitting = set()
        for subject in filter(answers.__contains__, candidates):
            name = source_name(symbol).partition("<")[0] if _is_mangled(symbol) else subject
            found = parameters(answers[subject], seen.kernels.get(name, []))
            if layout is None or [each.type.size for each in found] == [each.type.size for each in layout]:
                fitting.add(found)
        if len(fitting) == 1:
            typed[symbol] = fitting.pop()
    return typed
