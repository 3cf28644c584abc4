"""The process that times one checkout's side of `--against`. Requests and answers are lines of JSON."""

import dataclasses
import gc
import json
import os
import sys
import traceback
from contextlib import ExitStack, nullcontext

import dynacuda as dc
from benchmarks.rows import GROUPS, OURS
from benchmarks.trial import require_right_result, time_batch
from dynacuda.sys import OUT, driver


class Side:
    """dynacuda's entrant in one row after another."""

    def __init__(self, has_gpu: bool) -> None:
        self.has_gpu = has_gpu
        self.setting = ExitStack()
        driver.checked.cuCtxSetCurrent(dc.Device(0).primary_context.handle)
        self.word = driver.checked.cuMemAlloc(OUT, 4) if has_gpu else 0

    def enter(self, group: str, title: str, nbytes: int | None) -> None:
        (row,) = (row for row in GROUPS[group]() if (row.title, row.nbytes) == (title, nbytes))
        self.job, self.schedule, self.batches = row.job(), row.schedule, 0
        trial = row.entrants[OURS](*self.job.inputs)
        # Once for all batches, since no rival shares this process.
        self.setting.enter_context(trial.setting())
        self.trial = dataclasses.replace(trial, setting=nullcontext)
        gc.disable()

    def batch(self) -> float:
        # The GPU switches to this process's context now, and not while the clock runs.
        driver.checked.cuMemsetD32(self.word, 0, 1)
        self.batches += 1
        return time_batch(self.trial, self.schedule.calls, self.schedule, driver.checked.cuCtxSynchronize)

    def finish(self) -> None:
        gc.enable()
        if self.has_gpu:
            calls = self.batches * self.schedule.calls
            require_right_result(self.trial, self.job, calls, self.schedule, driver.checked.cuCtxSynchronize)
        self.setting.close()
        del self.trial, self.job


def serve(null_driver: str | None = None) -> None:
    answers = open(os.dup(1), "w", buffering=1)  # noqa: SIM115 (it lasts as long as the process)
    os.dup2(2, 1)  # What a library prints is no answer.
    if null_driver:
        dc.configure(paths={"driver": null_driver})
    side = Side(has_gpu=not null_driver)
    for request in sys.stdin:
        method, *arguments = json.loads(request)
        try:
            answer = getattr(side, method)(*arguments), None
        except Exception as error:
            traceback.print_exc(limit=-4)
            answer = None, f"{type(error).__name__}: {error}"
        print(json.dumps(answer), file=answers)
