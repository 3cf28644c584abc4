"""Serves the modules under cuda-python's names."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from .._errors import StateError
from .._signals import unless_interrupt
from . import driver, nvrtc, runtime
from ._namespace import Namespace

_served: dict[str, ModuleType] = {}


def install() -> None:
    """Make `import cuda.bindings` give these modules, and `cuda.cuda`, `cuda.cudart` and `cuda.nvrtc` too.

    This is for applications, since it holds for the whole process. Calling it again does nothing. It raises
    `StateError`, and changes nothing, if the real modules have been imported.
    """
    if not _served:
        _served.update(_modules())
    for name, module in _served.items():
        if sys.modules.get(name, module) not in (module, None):
            raise StateError(
                f"install() comes too late: the real {name} is imported. Call it before that import."
            )
    try:
        top = importlib.import_module("cuda")  # Other distributions have packages in this namespace.
    except unless_interrupt(ModuleNotFoundError):
        top = sys.modules["cuda"] = _package("cuda")
    vars(top).setdefault("__getattr__", _version_of(top, _served["cuda.cuda"]))
    for name, module in _served.items():
        parent, _, child = name.rpartition(".")
        sys.modules[name] = module
        setattr(sys.modules[parent], child, module)


def _modules() -> dict[str, ModuleType]:
    bindings = _package("cuda.bindings")
    vars(bindings)["__getattr__"] = _version_of(bindings, driver)
    return {
        "cuda.bindings": bindings,
        "cuda.bindings.driver": driver,
        "cuda.bindings.runtime": runtime,
        "cuda.bindings.nvrtc": nvrtc,
        "cuda.cuda": _up_to_12("cuda.cuda", "driver", driver),
        "cuda.cudart": _up_to_12("cuda.cudart", "runtime", runtime),
        "cuda.nvrtc": nvrtc,
    }


def _package(name: str) -> ModuleType:
    return module_from_spec(ModuleSpec(name, None, is_package=True))


def _up_to_12(name: str, library: str, twin: ModuleType) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None))
    namespace = Namespace(library, vars(module), twin=twin)
    vars(module).update(_namespace=namespace, __getattr__=namespace.find, __dir__=namespace.names)
    return module


def _version_of(package: ModuleType, module: Any) -> Any:
    """Programs choose between signatures by `__version__`, so it is the release of the API that they get."""

    def find(name: str) -> str:
        if name != "__version__":
            raise AttributeError(
                f"module {package.__name__!r}, served by dynacuda, has no attribute {name!r}"
            )
        return f"{module._namespace.release()}.0"

    return find


class PathEntry(str):
    """An entry for `sys.path` that names no folder, and that installs the modules wherever it is rebuilt.

    `multiprocessing` sends `sys.path` to a new process before it imports the main script there: as a pickle,
    or to a fork server as source.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return install_with_children, ()

    def __repr__(self) -> str:
        if sys._getframe(1).f_globals.get("__name__") != "multiprocessing.forkserver":
            return super().__repr__()  # Programs pass `sys.path` as source too, and need a literal.
        return f"__import__('importlib').import_module({__name__!r}).{install_with_children.__name__}()"


def install_with_children() -> PathEntry:
    install()
    return PathEntry(f"<{__package__}>")
