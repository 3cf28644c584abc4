"""dynacuda against itself: among few and many arrays or streams, and with staged copies turned off."""

import dataclasses
import itertools
import math
from contextlib import contextmanager
from unittest import mock

import numpy as np

from benchmarks import jobs
from benchmarks.contestants import with_dynacuda
from benchmarks.contestants.with_dynacuda import device, saxpy, stream
from benchmarks.jobs import BLOCK, GRID, N
from benchmarks.trial import Trial


def among_arrays(count, row, *inputs):
    @contextmanager
    def crowd():
        arrays = [stream.empty(16, "float32") for _ in range(count)]
        yield
        arrays.clear()

    return dataclasses.replace(getattr(with_dynacuda, row)(*inputs), setting=crowd)


def over_streams(count, row, *inputs):
    """Each call goes to the next of `count` streams."""
    return {"launch": _launch_over, "allocate": _allocate_over}[row](
        [device.create_stream() for _ in range(count)], *inputs
    )


def _launch_over(streams, host):
    lanes = [(each, each.to_device(host), each.zeros(N, "float32")) for each in streams]

    def run(calls):
        for _, (each, x, y) in zip(calls, itertools.cycle(lanes)):
            saxpy(2.0, x, y, N, grid=GRID, block=BLOCK, stream=each)

    return Trial(run, lambda: np.sum([y.to_numpy() for _, _, y in lanes], axis=0))


def _allocate_over(streams):
    length = jobs.ALLOCATION // 4

    def run(calls):
        for _, each in zip(calls, itertools.cycle(streams)):
            each.empty(length, "float32")

    return Trial(run, lambda: (array := streams[-1].empty(length, "float32"), array.ptr))


def unstaged(row, *inputs):
    from dynacuda.safe._copy import _staging  # Here, since `--against` runs the other rows on any release.

    trial = getattr(with_dynacuda, row)(*inputs)
    return dataclasses.replace(trial, setting=lambda: mock.patch.object(_staging, "MIN_BYTES", math.inf))
