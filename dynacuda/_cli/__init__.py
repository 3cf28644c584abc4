"""The `dynacuda` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import Error, __version__

_COMMANDS = ("demo", "doctor", "compile", "cache", "bindgen")


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        # Redirected output on Windows is in the ANSI code page, which lacks most letters of a path or a log.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="dynacuda", description="Call CUDA from Python.")
    parser.add_argument("--version", action="version", version=f"dynacuda {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    arguments = sys.argv[1:] if arguments is None else arguments
    # Only the chosen command is imported, so that `doctor` works even where NumPy does not.
    for name in [name for name in _COMMANDS if name in arguments[:1]] or _COMMANDS:
        module = import_module(f"{__name__}._{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    parsed = parser.parse_args(arguments)
    try:
        return int(parsed.run(parsed))
    except (Error, OSError, ValueError) as error:
        print(f"dynacuda {parsed.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
