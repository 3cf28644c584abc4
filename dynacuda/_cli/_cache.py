"""Show or clear the cache of compiled kernels."""

import argparse
from pathlib import Path

from ..safe._compiler import _cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show", help="default: show")


def run(args: argparse.Namespace) -> int:
    entries = list(_cache.entries())
    held = f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}"
    held += f", {sum(status.st_size for _, status in entries) / 2**20:.2f} MiB"
    if args.action == "clear":
        for path, _ in entries:
            Path(path).unlink(missing_ok=True)
        print(f"Removed {held} from {_cache.directory()}")
    else:
        print(f"Folder: {_cache.directory()}")
        print(f"Holds:  {held}")
        print(f"Limit:  {_cache.MAX_ENTRIES} entries, {_cache.MAX_BYTES >> 20} MiB")
    return 0
