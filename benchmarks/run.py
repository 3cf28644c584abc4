"""The run on a GPU, which gives the JSON."""

import json
import os
import platform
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


def judge(row: Row, samples: dict[str, list[float]]) -> dict[str, Any]:
    """A row's figures, and how the first entrant's compare with its targets."""
    figures = {
        name: summary([row.amount / value if row.amount else value * _SCALES[row.unit] for value in values])
        for name, values in samples.items()
    }
    medians = {name: figure["median"] for name, figure in figures.items()}
    ours, *others = row.entrants
    peers = [name for name in others if name != CPP]
    verdicts = []
    for rivals, target in ((peers, row.target), ([CPP], row.floor_target)):
        # With a rival missing there is no verdict, since it might have been the best.
        if target is not None and {ours, *rivals} <= medians.keys():
            best = (max if row.amount else min)(rivals, key=medians.__getitem__)
            value = medians[ours] - medians[best] if row.is_difference else medians[ours] / medians[best]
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
