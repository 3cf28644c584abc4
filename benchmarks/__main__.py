"""The command line."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import dynacuda as dc
from benchmarks import overhead, run, table
from benchmarks.rows import GROUPS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure dynacuda's speed.")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; by default all")
    parser.add_argument("--output", type=Path, default=Path("performance.json"), help="the file to write")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--publish", type=Path, metavar="JSON", help="put a run's results into docs/ (no GPU)")
    modes.add_argument("--overhead", action="store_true", help="time dynacuda's own work (no GPU)")
    options = parser.parse_args()
    if unknown := set(options.groups) - GROUPS.keys():
        parser.error(f"there is no group {min(unknown)!r}; there are {', '.join(GROUPS)}")

    if options.publish:
        from benchmarks.publish import publish

        publish(options.publish, Path(__file__).parents[1] / "docs")
        return 0
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DYNACUDA_CACHE_DIR"] = cache
        if options.overhead:
            for title, microseconds in overhead.measure().items():
                print(f"{title:32}{microseconds:7.2f} µs")
            return 0
        if not dc.is_available():
            parser.error("there is no usable GPU; --overhead needs none, and `dynacuda doctor` says more")
        results = run.run(options.groups or list(GROUPS), options.output)
    print(table.markdown(results))
    return int(any(row["errors"] for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main())
