"""The run on a GPU, which gives the JSON."""

import json
import operator
import os
import platform
import statistics
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import dynacuda as dc
from benchmarks.rows import CPP, GROUPS, Row
from benchmarks.trial import compete, summary
from dynacuda.sys import driver

_SCALES = {"µs": 1e6, "ms": 1e3, "MiB": 2**-20}
_PEERS = ("cuda-core", "cuda-bindings", "cupy", "torch", "triton", "numpy", "cffi")


def run(groups: list[str], output: Path) -> dict[str, Any]:
    device = dc.Device(0)
    # The peers need a current context, and so does the raw call.
    driver.checked.cuCtxSetCurrent(device.primary_context.handle)
    results: dict[str, Any] = {"machine": _machine(device), "rows": []}
    for group in groups:
        start = time.perf_counter()
        for row in GROUPS[group]():
            samples, errors = compete(row.entrants, row.job(), row.schedule, driver.checked.cuCtxSynchronize)
            results["rows"].append({"group": group, **judge(row, samples), "errors": errors})
            # After each row, so that a crash loses only what follows it.
            output.write_text(_as_json(results), encoding="utf-8")
        print(f"{group}: {time.perf_counter() - start:.1f} s", file=sys.stderr)
    return results


def in_unit(row: Row, values: list[float]) -> list[float]:
    return [row.amount / value if row.amount else value * _SCALES[row.unit] for value in values]


def judge(row: Row, samples: dict[str, list[float]]) -> dict[str, Any]:
    """A row's figures, and how the first entrant's compare with its targets."""
    rounds = {name: in_unit(row, values) for name, values in samples.items()}
    figures = {name: summary(values) for name, values in rounds.items()}
    ours, *others = row.entrants
    peers = tuple(name for name in others if name != CPP)
    verdicts = []
    for rivals, target in filter(None, [(peers, row.target), row.also]):
        # With a rival missing there is no verdict, since it might have been the best.
        if {ours, *rivals} <= figures.keys():
            best = (max if row.amount else min)(rivals, key=lambda name: figures[name]["median"])
            # Round by round, so that a change in the machine's speed cancels out.
            compare = operator.sub if row.is_difference else operator.truediv
            value = statistics.median(map(compare, rounds[ours], rounds[best]))
            is_met = value >= target if row.amount else value <= target
            verdicts.append({"against": best, "value": value, "target": target, "is_met": is_met})
    return {
        "title": row.title,
        "nbytes": row.nbytes,
        "unit": row.unit,
        "kind": "difference" if row.is_difference else "rate" if row.amount else "cost",
        "rounds": row.schedule.rounds,
        "figures": figures,
        "verdicts": verdicts,
    }


def _as_json(results: dict[str, Any]) -> str:
    """One line for each row, with four significant digits."""
    short = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    rows = ",\n".join(map(json.dumps, short["rows"]))
    return f'{{"machine": {json.dumps(short["machine"])}, "rows": [\n{rows}\n]}}\n'


def _machine(device: dc.Device) -> dict[str, Any]:
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    installed = {package.name.replace("_", "-"): package.version for package in metadata.distributions()}
    versions = {
        name: version for name, version in installed.items() if name.partition("-cuda1")[0].lower() in _PEERS
    }
    return {
        "gpu": device.name,
        "driver": str(driver.version),
        "cpu": names[0].partition(": ")[2] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "versions": {"dynacuda": dc.__version__, **dict(sorted(versions.items()))},
    }
