"""Runs a program that was written for cuda-python."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from ._install import install_with_children


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("program", nargs=argparse.PARSER, help="the script or module, and its arguments")
    options = parser.parse_args()
    name, *arguments = options.program
    if not options.is_module and not os.path.exists(name):
        parser.error(f"cannot open {name}")
    sys.argv = [name, *arguments]
    sys.path.append(install_with_children())
    # runpy's public calls put the old `__main__` back on return, before threads and exit handlers have run.
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program)["__builtins__"] = builtins
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    own_entry = slice(0 if sys.flags.safe_path else 1)
    if options.is_module:
        run_as_main(name)
    elif pkgutil.get_importer(name):  # A folder or a zipapp.
        sys.path[own_entry] = [os.path.abspath(name)]
        run_as_main("__main__", alter_argv=False)
    else:
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(name))
        loader = SourceFileLoader("__main__", os.path.abspath(name))
        vars(program).update(__file__=loader.path, __loader__=loader, __cached__=None)
        exec(loader.source_to_code(loader.get_data(loader.path), loader.path), vars(program))


if __name__ == "__main__":
    main()
