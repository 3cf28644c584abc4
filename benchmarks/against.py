"""This checkout's dynacuda against another's, in processes that take turns on the same rows."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.rows import Row
from benchmarks.run import in_unit
from benchmarks.table import number_text, size_text
from benchmarks.trial import summary

ROOT = Path(__file__).parents[1]
# One process can be a few percent faster than its twin for as long as it lives, so each side has two.
PAIRS = 2
MIN_ROUNDS = 4
_START = """
import sys
sys.path.insert(0, sys.argv[1])
import dynacuda
sys.path[0] = sys.argv[2]
from benchmarks.worker import serve
serve(*sys.argv[3:])
"""


class WorkerError(Exception):
    """A row raised in one checkout, gave a wrong result or ended its process."""


class Worker:
    """A process with one checkout's dynacuda and this checkout's benchmarks."""

    def __init__(self, checkout: Path, cache: Path, null_driver: Path | None) -> None:
        self.checkout = checkout
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, checkout, ROOT, *filter(None, [null_driver])],
            env=os.environ | {"DYNACUDA_CACHE_DIR": str(cache)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def send(self, *request: object) -> None:
        try:
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
        except BrokenPipeError:
            pass  # `receive` reports it.

    def receive(self) -> Any:
        line = self.process.stdout.readline()
        value, error = json.loads(line) if line else (None, f"exit status {self.process.wait()}")
        if error:
            raise WorkerError(f"{self.checkout}: {error}")
        return value

    def ask(self, *request: object) -> Any:
        self.send(*request)
        return self.receive()

    def close(self) -> None:
        self.process.communicate()


def _ask_all(workers: list[Worker], *request: object) -> None:
    for worker in workers:
        worker.send(*request)
    for worker in workers:
        worker.receive()


def _race(workers: list[Worker], group: str, row: Row) -> tuple[list[float], list[float]]:
    """Both sides' figures, round by round. Workers are ours and theirs in turn. Timed work runs alone."""
    schedule = row.schedule
    _ask_all(workers, "enter", group, row.title, row.nbytes)
    if schedule.warms_up and schedule.waits:  # It may autotune, so it needs the GPU to itself.
        for worker in workers:
            worker.ask("batch")
    elif schedule.warms_up:
        _ask_all(workers, "batch")
    figures: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for index in range(max(MIN_ROUNDS, math.ceil(schedule.rounds / PAIRS)) if schedule.rounds > 1 else 1):
        for worker in workers[:: -1 if index % 2 else 1]:
            figures[worker].append(worker.ask("batch"))
    _ask_all(workers, "finish")
    ours, theirs = ([value for each in workers[side::2] for value in figures[each]] for side in (0, 1))
    return ours, theirs


def line(row: Row, ours: list[float], theirs: list[float]) -> str:
    """The ratio is of costs, even where the figures are rates: above 1, this checkout is worse."""
    ratio = summary([first / second for first, second in zip(ours, theirs, strict=True)])
    spread, change = (ratio["high"] - ratio["low"]) / 2, ratio["median"] - 1
    verdict = "**worse**" if change > spread else "better" if -change > spread else "same"
    medians = [number_text(summary(in_unit(row, values))["median"]) for values in (ours, theirs)]
    cells = [_title(row), row.unit, *medians, f"{ratio['median']:.2f} ±{spread:.2f}", verdict]
    return f"| {' | '.join(cells)} |"


def _title(row: Row) -> str:
    return row.title + (f" {size_text(row.nbytes)}" if row.nbytes else "")


def compare(
    other: Path, groups: dict[str, list[Row]], scratch: Path, null_driver: Path | None = None
) -> Iterator[str]:
    """The lines of a Markdown table, each as soon as it is measured."""
    yield "| Work | Unit | This checkout | The other | Ratio of costs | |"
    yield "|---|---|---|---|---|---|"
    workers: list[Worker] = []
    with ExitStack() as running:
        for group, rows in groups.items():
            start = time.perf_counter()
            for row in rows:
                for index, checkout in enumerate([] if workers else [ROOT, other] * PAIRS):
                    workers.append(Worker(checkout, scratch / str(index), null_driver))
                    running.callback(workers[-1].close)
                try:
                    yield line(row, *_race(workers, group, row))
                except WorkerError as error:
                    yield f"| {_title(row)} | {row.unit} | | | | **failed** in {error} |"
                    running.close()  # A failure may have spoilt a context, so the next row starts afresh.
                    workers.clear()
            print(f"{group}: {time.perf_counter() - start:.1f} s", file=sys.stderr)
