"""dynacuda's own cost for each call, against a driver that does nothing. It needs no GPU."""

import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import dynacuda as dc
from benchmarks import rows
from dynacuda.sys import declarations

# The others need PyTorch or cuBLAS.
_SKIPPED = ("Launch, PyTorch tensors", "32x32 matmul")


def _build_null_driver(folder: str) -> Path:
    answers, library = Path(__file__).with_name("null_driver.c"), Path(folder, "libcuda.so.1")
    symbols = {function.symbol for function in declarations("driver", "13.0").functions.values()}
    rest = "int succeed(void) { return 0; }\n" + "".join(
        f'int {symbol}(void) __attribute__((weak, alias("succeed")));\n' for symbol in sorted(symbols)
    )
    command = ["cc", "-O2", "-shared", "-fPIC", "-o", library, answers, "-x", "c", "-"]
    subprocess.run(command, input=rest, text=True, check=True)
    return library


def measure() -> dict[str, float]:
    """Microseconds a call. No work is done, so there is no result to check, and the best batch counts."""
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        dc.configure(paths={"driver": _build_null_driver(folder)})
        for row in rows.calls():
            if row.title not in _SKIPPED:
                trial, calls = row.entrants[rows.OURS](*row.job().inputs), row.schedule.calls
                batches = timeit.repeat(partial(trial.run, range(calls)), number=1, repeat=100)
                costs[row.title] = min(batches) / calls * 1e6
    return costs
