"""Lists the public API, a line for each name. `python -m tests.project.public_api` rewrites the snapshot."""

import argparse
import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import dynacuda
from dynacuda import _cli
from dynacuda.safe._objects._kernel import LaunchOptions
from dynacuda.sys._settings import _config

SNAPSHOT = Path(__file__).with_name("public_api.txt")
MADE_BY_CALLS = {
    "Library",
    "Declarations",
    "Function",
    "Parameter",
    "Config",
    "Signature",
    "CType",
    "StreamLike",
    "TestDriver",
}
PROTOCOLS = (
    """await call getitem setitem len enter exit dlpack dlpack_device cuda_stream cuda_array_interface"""
)


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def is_public(name):
    return not name.startswith("_") or (name.startswith("__") and name.strip("_") in PROTOCOLS.split())


def describe(name, value):
    if inspect.isroutine(value):
        yield name + parameters(value)
        return
    if not inspect.isclass(value):
        yield name
        return
    ours = [cls for cls in value.__mro__ if cls.__module__.startswith("dynacuda")]
    bases = [cls.__name__ for cls in value.__mro__[1:]]
    bases = [base for base in bases if base in dynacuda.__all__ or base.endswith(("Error", "tuple"))]
    yield f"class {name}({', '.join(bases)})"
    makers = [vars(cls).get("__init__") for cls in ours if not dataclasses.is_dataclass(cls)]
    source = "".join(inspect.getsource(maker) for maker in makers if inspect.isfunction(maker))
    members = {member for cls in ours for member in (*vars(cls), *inspect.get_annotations(cls))}
    members |= set(re.findall(r"\bself\.(\w+)(?:: [^=\n]+)? = ", source))
    # What every handle inherits is listed once, under Handle.
    is_heir = issubclass(value, dynacuda.Handle) and value is not dynacuda.Handle
    for member in sorted(filter(is_public, members - (set(vars(dynacuda.Handle)) if is_heir else set()))):
        found = getattr(value, member, None)
        yield f"{name}.{member}" + (parameters(found) if inspect.isroutine(found) else "")
    if value.__name__ not in MADE_BY_CALLS and not issubclass(value, tuple):
        maker = value.__new__ if "__new__" in vars(value) else value.__init__
        if inspect.isfunction(maker) and len(inspect.signature(maker).parameters) > 1:
            yield name + parameters(maker)


def lines():
    safe = importlib.import_module("dynacuda.safe")
    modules = [f"dynacuda.safe.{each.name}" for each in pkgutil.iter_modules(safe.__path__)]
    for module_name in [
        "dynacuda",
        "dynacuda.sys",
        "dynacuda.compat",
        "dynacuda.testing",
        "dynacuda.safe",
        *filter(lambda n: "._" not in n, modules),
        *("dynacuda.torch", "dynacuda.jax"),
    ]:
        module = importlib.import_module(module_name)
        for name in sorted(module.__all__):
            is_repeat = module is safe and name in dynacuda.__all__
            yield from describe(f"{module_name}.{name}", None if is_repeat else getattr(module, name))
    for option in LaunchOptions.__annotations__:
        yield f"dynacuda.Kernel.__call__(self, /, *arguments, {option}=...)"
    for key in (*_config._FILE_KEYS, "defined"):
        yield f"[tool.dynacuda] {key}"
    for variable in (*_config._VARIABLES, _config._EXACT_ALLOCATIONS, "DYNACUDA_CONFIG"):
        yield f"${variable}"
    for command in _cli._COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"dynacuda._cli._{command}").add_arguments(parser)
        for action in parser._actions:
            for word in action.option_strings or action.choices or [action.dest.upper()]:
                yield f"$ dynacuda {command} {word}"


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in lines()), encoding="utf-8")
