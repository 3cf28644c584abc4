import pytest

import dynacuda as dc
from dynacuda.safe._tuning import _autotune


@pytest.fixture
def timed(monkeypatch):
    """The test driver has no clock worth comparing, so later trials count as faster."""
    trials = []

    def measure(call, stream, reset):
        call()
        trials.append(call)
        return dc.Timing(1 / len(trials), 0, ())

    monkeypatch.setattr(_autotune, "measure", measure)
    return trials


@pytest.fixture
def emulate(monkeypatch, is_real):
    """Gives the test driver, which runs no kernel, a function of the launch that does the kernel's work."""
    build = _autotune._Job.build

    def install(function):
        def emulated(job, config):
            kernel = dc.Kernel(function)
            kernel._entry = build(job, config)._entry
            return kernel

        if not is_real:
            monkeypatch.setattr(_autotune._Job, "build", emulated)

    return install
