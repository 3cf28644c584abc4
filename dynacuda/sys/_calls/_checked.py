"""Checked calls: Python values go in, `OUT` slots come back, and a failing status raises."""

from __future__ import annotations

from ..._signals import unless_interrupt
from .._declared._host_memory import allocator, array_of
from .._declared._types import ffi
from ._out import OUT, Out

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

    from .._declared._declarations import Function
    from ._library import Library


class Checked:
    """The checked form of each of a library's functions, as an attribute."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        if is_probe(name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        function = _specialise(self._library, self._library._function(name), name)
        setattr(self, name, function)
        return function

    def __dir__(self) -> list[str]:
        return list(self._library._api().functions)


def is_probe(name: str) -> bool:
    """Whether this is a name that Python's tools try on any object, which must not load a library."""
    return name.startswith("_") and (name.endswith("_") or not name.startswith(("__nv", "__cu")))


# The source of a checked function. A loop over the parameters at each call would cost several times the
# call itself, so the common cases are written out for each parameter and only the others call a converter.
_POINTER = """
    if _type({name}) is _int and 0 <= {name} <= 0xFFFFFFFFFFFFFFFF:
        {name} = _cast(_ctype{i}, {name}){out}
    elif _type({name}) is not _Usual{i} and _type({name}) is not _CData:
        {name} = _convert{i}({name}, _slots := _slots or [])"""
_BARE_OUT = """
    elif {name} is _OUT:
        {name} = _new{i}(_ctype{i})
        _slots = [*_slots, ({name}, _read{i})]"""
_HANDLE = """
    if _type({name}) is not _int:
        {name} = 0 if {name} is None else _adapt{i}({name})"""
_ADAPTED = """
    if _type({name}) is not _int:
        {name} = _adapt{i}({name})"""
_FUNCTION = """
def checked({parameters}):
    _slots = (){conversions}
    try:
        _result = _raw({arguments})
    except (TypeError, OverflowError) as _cause:
        raise _explain(_cause, ({arguments})) from None{check}{ending}
"""
# Compiling is most of what a first call costs, so a function gets the shortest ending that serves it.
_NO_SLOT = """
    return {value}"""
_ONE_SLOT = """
    if _slots:
        _slot, _read = _slots[0]
        return _read(_slot) if _read else _slot[0]"""
_ANY_SLOTS = """
    if not _slots:
        return {value}
    if {single}:
        _slot, _read = _slots[0]
        return _read(_slot) if _read else _slot[0]
    _values = ({first})
    for _slot, _read in _slots:
        _values += (_read(_slot) if _read else _slot[0],)
    return _values"""
_CHECK = """
    if {failed}:
        _recover(_library, _result, _name, ({arguments}))"""
# By its source, in which the parameters are only numbered, so that functions of one form share it.
_codes: dict[str, CodeType] = {}


def _specialise(library: Library, function: Function, name: str) -> Callable[..., Any]:
    from keyword import iskeyword
    from types import FunctionType

    from ._arguments import Argument, Pointer, reader
    from ._status import recover

    ctype, api = function._ctype, library.declarations
    scope = {
        "_raw": library._raw(name),
        "_library": library,
        "_recover": recover,
        "_name": name,
        "_OUT": OUT,
    }
    scope |= {"_type": type, "_int": int, "_cast": ffi.cast, "_CData": type(ffi.NULL)}
    scope["_explain"] = lambda cause, arguments: _explain(function, cause, arguments)
    names, conversions = [], ""
    numbered = [f"_argument{i}" for i in range(len(ctype.args))]
    for i, (parameter, argument) in enumerate(zip(function.parameters, ctype.args, strict=True)):
        given = parameter.name
        usable = given.isidentifier() and not iskeyword(given) and given[0] != "_" and given not in names
        names.append(given if usable else numbered[i])
        if argument.kind in ("pointer", "function"):
            pointer = Pointer(api, function, i)
            scope |= {f"_ctype{i}": argument, f"_convert{i}": pointer.convert}
            # What `new` gives needs no converting, unless it may be another library's twin of a struct.
            scope[f"_Usual{i}"] = type(ffi.NULL if pointer.is_record else ffi.new("char *"))
            out = ""
            if pointer.holds_one:
                scope |= {f"_read{i}": reader(argument.item), f"_new{i}": allocator(argument.item)}
                out = _BARE_OUT.format(name=numbered[i], i=i)
            conversions += _POINTER.format(name=numbered[i], i=i, out=out)
            continue
        scope[f"_adapt{i}"] = Argument(api, function, i).adapt
        if argument.cname == "uintptr_t" or parameter.type == "CUdeviceptr":
            conversions += _HANDLE.format(name=numbered[i], i=i)
        elif argument.kind in ("struct", "union") or parameter.type == "CUdevice":
            conversions += _ADAPTED.format(name=numbered[i], i=i)
    listed = "".join(f"{name}, " for name in numbered)
    rest = "*_rest," if ctype.cname.endswith("...)") else ""
    has_status = function.result in library._facts.statuses
    has_value = not has_status and ctype.result.kind != "void"
    scope["_value"] = reader(ctype.result)
    value = "None" if not has_value else "_value([_result])" if scope["_value"] else "_result"
    failed = "_result.err" if ctype.result.kind == "struct" else "_result"
    pointers = sum(argument.kind in ("pointer", "function") for argument in ctype.args)
    ending = _NO_SLOT if not pointers else _ONE_SLOT if pointers == 1 and not has_value else _ANY_SLOTS
    source = _FUNCTION.format(
        parameters=f"{listed}/, {rest}" if names else rest,
        arguments=listed + rest,
        conversions=conversions,
        check=_CHECK.format(failed=failed, arguments=listed + rest) if has_status else "",
        ending=ending.format(
            value=value,
            single="False" if has_value else "_slots[-1] is _slots[0]",
            first=f"{value}, " if has_value else "",
        ),
    )
    if source not in _codes:
        # Ctrl-C in an `exec` of text makes Python end by SIGINT at exit, even if the program caught it.
        exec(compile(source, "<checked>", "exec"), scope)
        _codes[source] = scope.pop("checked").__code__
    code, scope["__builtins__"] = _codes[source], __builtins__
    variables = *names, *code.co_varnames[len(names) :]
    checked = FunctionType(code.replace(co_varnames=variables, co_filename=f"<checked {name}>"), scope)
    checked.__name__ = checked.__qualname__ = name
    parameters = ", ".join(f"{parameter.type} {parameter.name}".strip() for parameter in function.parameters)
    checked.__doc__ = f"{function.result} {name}({parameters})"
    if has_status and ctype.result.kind != "struct":
        # For callers that can afford no Python between a step of their own and the C call.
        vars(checked).update(_raw=scope["_raw"], _error=library._error)
    return checked


def _explain(function: Function, cause: Exception, arguments: tuple[object, ...]) -> Exception:
    """cffi does not say which argument it refused, so try each one alone."""
    from ._arguments import describe

    for i, (ctype, value) in enumerate(zip(function._ctype.args, arguments, strict=False)):
        try:
            if isinstance(value, list) and ctype.kind == "pointer":
                ffi.new(array_of(ctype.item), value)
            elif not (isinstance(value, (str, bytes)) and ctype.kind == "pointer"):
                ffi.new(array_of(ctype), [value])
        except unless_interrupt(TypeError, OverflowError) as error:
            why = "it is not a pointer, so it cannot be OUT" if isinstance(value, Out) else error
            return type(error)(f"{describe(function, i)}: {why}")
    return type(cause)(f"{function.name}: {cause}")
