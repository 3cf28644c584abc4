"""dynacuda's own cost for each call, against a driver that does nothing. It needs no GPU."""

import subprocess
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dynacuda as dc
from benchmarks import rows
from dynacuda.sys import declarations

GROUPS = ("calls", "general")
# These need PyTorch or cuBLAS, or repeat another.
_SKIPPED = ("Launch, PyTorch tensors", "32x32 matmul", "Bound launch, against graphs of one kernel")
_ROUNDS = 100


def build_null_driver(folder: Path) -> Path:
    answers, library = Path(__file__).with_name("null_driver.c"), folder / "libcuda.so.1"
    symbols = {function.symbol for function in declarations("driver", "13.0").functions.values()}
    rest = "int succeed(void) { return 0; }\n" + "".join(
        f'int {symbol}(void) __attribute__((weak, alias("succeed")));\n' for symbol in sorted(symbols)
    )
    command = ["cc", "-O2", "-shared", "-fPIC", "-o", library, answers, "-x", "c", "-"]
    subprocess.run(command, input=rest, text=True, check=True)
    return library


def rows_of(group: str) -> list[rows.Row]:
    return [row for row in rows.GROUPS[group]() if row.title not in _SKIPPED]


def measure(groups: list[str], null_driver: Path) -> Iterator[str]:
    """A line for each row. No work is done, so there is no result to check, and the best batch counts."""
    dc.configure(paths={"driver": null_driver})
    for group in groups:
        for row in rows_of(group):
            # In the general group the rival is dynacuda too.
            names = list(row.entrants) if group == "general" else [rows.OURS]
            inputs, calls = row.job().inputs, row.schedule.calls
            batches = [partial(row.entrants[name](*inputs).run, range(calls)) for name in names]
            rounds = [[timeit.timeit(batch, number=1) for batch in batches] for _ in range(_ROUNDS)]
            ours, *rival = (min(seconds) / calls * 1e6 for seconds in zip(*rounds, strict=True))
            ratio = f"  {ours / rival[0]:.2f}x {names[1]} (target: at most {row.target:g})" if rival else ""
            yield f"{row.title:50}{ours:9.2f} µs{ratio}"
