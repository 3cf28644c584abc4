"""The command line."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import dynacuda as dc
from benchmarks import against, overhead, run, table
from benchmarks.rows import GROUPS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure dynacuda's speed.")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; by default all")
    parser.add_argument("--output", type=Path, default=Path("performance.json"), help="the file to write")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--publish", type=Path, metavar="JSON", help="put a run's results into docs/ (no GPU)")
    modes.add_argument("--overhead", action="store_true", help="time dynacuda's own work (no GPU)")
    parser.add_argument(
        "--against", type=Path, metavar="PATH", help="compare with another checkout's dynacuda"
    )
    options = parser.parse_args()
    known = list(overhead.GROUPS if options.overhead else GROUPS)
    if unknown := set(options.groups) - set(known):
        parser.error(f"there is no group {min(unknown)!r}; there are {', '.join(known)}")
    groups = options.groups or known
    if options.against and options.publish:
        parser.error("--against measures and --publish does not: give one of them")
    if options.against and not (options.against / "dynacuda" / "__init__.py").is_file():
        parser.error(f"{options.against} is no checkout of dynacuda: it has no dynacuda/__init__.py")

    if options.publish:
        from benchmarks.publish import publish

        publish(options.publish, Path(__file__).parents[1] / "docs")
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DYNACUDA_CACHE_DIR"] = os.path.join(scratch, "kernels")
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        null_driver = overhead.build_null_driver(Path(scratch)) if options.overhead else None
        if not null_driver and not dc.is_available():
            parser.error("there is no usable GPU; --overhead needs none, and `dynacuda doctor` says more")
        if options.against:
            rows = {group: overhead.rows_of(group) if null_driver else GROUPS[group]() for group in groups}
            has_failed = False
            for line in against.compare(options.against.resolve(), rows, Path(scratch), null_driver):
                print(line, flush=True)
                has_failed |= "**failed**" in line
            return int(has_failed)
        if null_driver:
            for line in overhead.measure(groups, null_driver):
                print(line, flush=True)
            return 0
        results = run.run(groups, options.output)
    print(table.markdown(results), "", *table.missed_targets(results), sep="\n")
    return int(any(row["errors"] for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main())
