"""Compares dynacuda.compat with the installed cuda.bindings, name by name. Run it to print the differences.

Both call a driver whose functions only succeed, so every function can be called, and its results' types seen.
"""

import ctypes
import enum
import inspect
import json
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import dynacuda
from dynacuda.compat._classes import Struct
from dynacuda.compat._types import Types
from dynacuda.sys import declarations

DRIVER = """
int succeed(void) { return 0; }
int cuDriverGetVersion(int *version) { return *version = %d, 0; }
static struct { const char *name; void *function; } all[] = {%s};
int cuGetProcAddress_v2(const char *name, void **function) {
    *function = succeed;
    for (int i = 0; i < sizeof all / sizeof *all; i++)
        if (!__builtin_strcmp(all[i].name, name)) *function = all[i].function;
    return 0;
}
"""
ZEROS = ctypes.create_string_buffer(256)
# Each would answer with memory that nobody has written, or needs real objects.
NOT_CALLED = "cuGetProcAddress|cuDeviceGetLuid|cuTexRefGetBorderColor|cu(Kernel|Func)GetName|nvrtc.*Headers.*"


def stand_in(function, api):
    """C for a function that only gives each enum that it should write a value which has a name."""
    body = ""
    for i, parameter in enumerate(function.parameters):
        if enum_name := re.fullmatch(r"(\w+) \*", parameter.type):
            for value in list(api._enumerators(enum_name[1]).values())[:1]:
                body += f"if (p{i}) *p{i} = {value};"
    parameters = ", ".join(f"int *p{i}" for i in range(len(function.parameters)))
    return f"int {function.symbol}({parameters}) {{ {body} return 0; }}\n"


def use_idle_driver(folder, api):
    functions = {function.symbol: function for function in api.functions.values()}
    del functions["cuDriverGetVersion"], functions["cuGetProcAddress_v2"]
    names = "".join(
        f'{{"{name}", {each.symbol}}},' for name, each in api.functions.items() if each.symbol in functions
    )
    source = "".join(stand_in(function, api) for function in functions.values())
    source += DRIVER % (api.constants["CUDA_VERSION"], names)
    library = Path(folder, "libcuda.so.1")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    dynacuda.configure(paths={"driver": library})


def is_enum(cls):
    return inspect.isclass(cls) and hasattr(cls, "__members__")


def shape(value):
    """A value without its numbers: types, lengths and fields."""
    if isinstance(value, list | tuple):
        return [shape(each) for each in value]
    if is_enum(type(value)):
        return "enum"
    if hasattr(value, "getPtr"):
        return re.sub(r"_v\d| .*", "", repr(value)) if hasattr(value, "__int__") else "struct"
    return type(value).__name__


def parameters(function):
    return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]


def argument(module, declared, real_parameter):
    """Something of the right type for a parameter. Every count is 1, and every list has one item."""
    name = real_parameter.name
    name = {"typename": "type", "length": "len", "pformat": "format", "numbytes": "bytes"}.get(name, name)
    text = next(each.type for each in declared.parameters if each.name == name.rstrip("_"))
    word = re.sub(r"\b(const|struct|enum)\b|\*", "", text).strip()
    cls = getattr(module, word, None)
    if name == "value" and text == "void *":
        return module.cuuint64_t(1) if "GraphMem" in declared.name and hasattr(module, "cuuint64_t") else 1
    if word == "char":
        item = bytes(bytearray(8))
    elif is_enum(cls):
        item = next(iter(cls.__members__.values()))
    elif cls:
        item = cls()
    else:
        item = 4 if name.startswith("dataSize") else 0 if word == "void" else 1
    return [item] if re.search(r"(?i)list\[", str(real_parameter.annotation)) else item


def outcome(module, name, declared, real_function):
    wanted = inspect.signature(real_function).parameters.values()
    try:
        return shape(getattr(module, name)(*(argument(module, declared, each) for each in wanted)))
    except dynacuda.UnsupportedError:
        return None  # The runtime here is older than the one that is linked into cuda.bindings.
    except (TypeError, AttributeError, RuntimeError, ValueError) as error:
        return f"raises {error!r}"


def fields(struct):
    names = [name for name in dir(struct) if not re.match("_|getPtr|reserved|pad", name)]
    found = {}
    for name in names:
        try:
            found[name] = getattr(struct, name)
        except ValueError:  # An enum with no name for zero. Releases before 13.1 give None.
            found[name] = None
    return {
        name: fields(value) if shape(value) == "struct" else value if type(value) is int else shape(value)
        for name, value in found.items()
    }


def made(cls):
    """A struct that has no tag, or is declared inside a union, can only be a view."""
    is_view = any(re.match("CUstreamMemOp|anon_", base.__name__) for base in cls.__mro__)
    return cls(ctypes.addressof(ZEROS)) if is_view else cls()


def lacks(real, ours):
    """Describes what nested dictionaries have that `ours` does not."""
    if isinstance(real, dict) and isinstance(ours, dict):
        return [f" {name}{each}" for name in real for each in lacks(real[name], ours.get(name, "missing"))]
    return [] if real == ours else [f": {ours} for {real};"]


def compare(library, release, report):
    real, ours = import_module(f"cuda.bindings.{library}"), import_module(f"dynacuda.compat.{library}")
    api = declarations(library, release)
    # A struct has the layout of the library in use. If that is older, compare the one for the same release.
    is_older = getattr(dynacuda.sys, library).declarations.version < api.version
    same_release = Types(api, api, ours.__name__)
    for name, theirs in sorted(vars(real).items()):
        is_native = getattr(theirs, "__module__", real.__name__).startswith(
            "cuda.bindings."
        ) and not re.match("_|anon_|cudaBindings|FastEnum", name)
        if not is_native or inspect.ismodule(theirs):
            continue
        kind = "classes" if inspect.isclass(theirs) else "functions" if callable(theirs) else "constants"
        report["counts"][kind] += 1
        mine = getattr(ours, name, None)
        if is_older and isinstance(mine, type) and issubclass(mine, Struct):
            mine = same_release.class_named(name) or mine
        if mine is None:
            report[kind][name] = "is missing"
        elif kind == "constants":
            if mine != theirs and name != "CUDART_VERSION":
                report[kind][name] = f"{mine} for {theirs}"
        elif kind == "functions":
            if parameters(mine) != parameters(theirs):
                report[kind][name] = f"{inspect.signature(mine)} for {parameters(theirs)}"
            elif name in api.functions and library != "nvrtc" and not re.fullmatch(NOT_CALLED, name):
                wanted, got = (outcome(module, name, api.functions[name], theirs) for module in (real, ours))
                is_compared = got is not None and not str(wanted).startswith("raises")
                report["counts"]["results"] += is_compared
                if is_compared and got != wanted:
                    report["results"][name] = f"{got} for {wanted}"
        elif is_enum(theirs):
            wanted = {
                key: int(member)
                for key, member in theirs.__members__.items()
                if not key.endswith(("Max", "Count"))
            }
            if not issubclass(mine, enum.IntEnum) or lacks(wanted, dict(mine.__members__)):
                report[kind][name] = f"lacks {set(wanted.items()) - set(mine.__members__.items())}"
        elif shape(made(mine)) != shape(made(theirs)) or lacks(fields(made(theirs)), fields(made(mine))):
            report[kind][name] = f"{shape(made(mine))} for {shape(made(theirs))}"
            report[kind][name] += "".join(lacks(fields(made(theirs)), fields(made(mine))))


def survey():
    release = ".".join(import_module("cuda.bindings").__version__.split(".")[:2])
    kinds = ("functions", "results", "classes", "constants")
    report = {"release": release, "counts": dict.fromkeys(kinds, 0), **{kind: {} for kind in kinds}}
    with tempfile.TemporaryDirectory() as folder:
        use_idle_driver(folder, declarations("driver", release))
        for library in ("driver", "runtime", "nvrtc"):
            compare(library, release, report)
    return report


if __name__ == "__main__":
    json.dump(survey(), sys.stdout, indent=1)
