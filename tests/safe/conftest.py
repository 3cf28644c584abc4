import gc

import pytest

from tests import libraries
from tests.conftest import FAKE
from tests.safe import kernels


@pytest.fixture(autouse=True)
def is_real(pytestconfig):
    """Whether kernels really run. The test driver is told which pointers the shared kernels only read."""
    fake = pytestconfig.stash.get(FAKE, None)
    for name, positions in kernels.READS.items() if fake else ():
        fake.declare_reads(name, positions)
    return fake is None


@pytest.fixture(autouse=True)
def _real_libraries_afterwards():
    yield
    libraries.restore()


@pytest.fixture
def saxpy(device):
    return kernels.program()["saxpy"]


@pytest.fixture
def census(fake, device):
    """Counts the driver's live objects, once everything that was dropped has been released."""
    import dynacuda as dc

    def count():
        for _ in range(3):  # One release can be what lets the next go ahead.
            gc.collect()
            fake.finish()
            for each in dc.devices():
                each.trim()
        return fake.live()

    # What a process makes once and keeps.
    for each in dc.devices():
        with each.create_stream() as first, each.create_stream() as second:
            x = first.zeros(64, "int32")
            x[::2].fill(1)
            x.reshape(8, 8).T.copy()
            kernels.add(x, second.empty(64, "int32"), stream=second)
            x.close()
    count()
    return count
