"""Runs a program that was written for cuda-python."""

import argparse
import os
import runpy
import sys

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
    if not options.is_module and not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(name))
    sys.path.append(install_with_children())
    if options.is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(name, run_name="__main__")


if __name__ == "__main__":
    main()
