"""Running the contestants of one row in turns, and checking what they computed."""

import gc
import statistics
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Trial:
    """One contestant's way to do a row's work."""

    run: Callable[[range], float | None]
    """Does it once for each item. It holds its own loop, since a wrapper would add to every call.
    It returns nothing, or the figure if that is not the time that it took."""
    result: Callable[[], Any]
    """What the last call left, for the row to check."""
    setting: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered around each batch, outside the timing."""


@dataclass(frozen=True)
class Job:
    """A row's inputs, and the test of a result after so many calls."""

    inputs: tuple[Any, ...]
    is_right: Callable[[Any, int], bool] | None
    """`None` for work that has no result, such as a wait."""
    poison: Callable[[], object] | None = None
    """Spoils an output that the contestants share."""


@dataclass(frozen=True)
class Schedule:
    calls: int
    """In each batch."""
    rounds: int
    waits: bool = False
    """Whether the clock runs until the GPU is done. Otherwise it shows the host's cost."""
    warms_up: bool = True


def time_batch(trial: Trial, calls: int, schedule: Schedule, synchronize: Callable[[], object]) -> float:
    """Seconds a call, or the trial's own figure."""
    with trial.setting():
        synchronize()
        start = time.perf_counter()
        figure = trial.run(range(calls))
        if schedule.waits:
            synchronize()
        seconds = time.perf_counter() - start
        synchronize()
    return seconds / calls if figure is None else figure


def require_right_result(
    trial: Trial, job: Job, calls: int, schedule: Schedule, synchronize: Callable[[], object]
) -> None:
    if job.poison:
        job.poison()
        calls += 1
        time_batch(trial, 1, schedule, synchronize)
    if job.is_right and not job.is_right(trial.result(), calls):
        raise ValueError("the result is wrong")


def compete(
    entrants: dict[str, Callable[..., Trial]], job: Job, schedule: Schedule, synchronize: Callable[[], object]
) -> tuple[dict[str, list[float]], dict[str, str]]:
    """Each contestant's seconds a call in every round, and the errors of those that failed."""
    trials: dict[str, Trial] = {}
    samples: dict[str, list[float]] = {name: [] for name in entrants}
    errors: dict[str, str] = {}

    @contextmanager
    def turn_of(name: str) -> Any:
        try:
            yield
        except Exception as error:
            traceback.print_exc(limit=-4)
            errors[name] = f"{type(error).__name__}: {error}"
            trials.pop(name, None)

    for name, enter in entrants.items():
        with turn_of(name):
            trials[name] = enter(*job.inputs)
    batches = schedule.rounds + schedule.warms_up
    gc.disable()  # As timeit does: a collection would be charged to whoever happens to be running.
    try:
        for index in range(batches):
            # Both directions, from a moving start, so that nobody always follows the same rival.
            names = list(trials)[:: 1 if index % 2 else -1]
            first = index // 2 % (len(names) or 1)
            for name in names[first:] + names[:first]:
                with turn_of(name):
                    samples[name].append(time_batch(trials[name], schedule.calls, schedule, synchronize))
    finally:
        gc.enable()
    for name, trial in list(trials.items()):
        with turn_of(name):
            require_right_result(trial, job, batches * schedule.calls, schedule, synchronize)
    return {name: samples[name][schedule.warms_up :] for name in trials}, errors


def summary(figures: list[float]) -> dict[str, float]:
    """The median and the quartiles."""
    low, median, high = statistics.quantiles(figures, method="inclusive") if figures[1:] else figures * 3
    return {"median": median, "low": low, "high": high}


def repeat(work: Callable[[], Any], read: Callable[[Any], Any]) -> Trial:
    """For work so long that the wrapper does not count. `read` brings its result to the host."""

    def run(calls: range) -> None:
        for _ in calls:
            work()

    return Trial(run, lambda: read(work()))
