"""Show the driver, the GPUs, the settings and the libraries, and what is wrong with them.

The exit status is 1 if something that would be used cannot be. Being absent is no failure.
"""

import argparse
import json

from .._diagnosis._doctor import doctor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    report = doctor()
    print(json.dumps(report, indent=2) if args.json else report)
    return 0 if report.ok else 1
