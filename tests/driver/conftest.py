import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.driver.raw import OUT, Raw


@pytest.fixture
def cu():
    """The run's driver, with a new context current. What the test makes is destroyed with that context."""
    raw = Raw(os.environ.get("DYNACUDA_DRIVER_PATH", "libcuda.so.1"))
    raw.Init(0)
    raw.context = raw.CtxCreate_v2(OUT, 0, 0)
    yield raw
    raw.CtxDestroy_v2(raw.context)


@pytest.fixture
def caught(fake):
    """Asserts that there has been exactly one violation, and that it has these words."""

    def check(*words):
        (message,) = fake.violations(clear=True)
        assert all(word in message for word in words), message

    return check


@pytest.fixture
def other_thread():
    """Runs a function on a thread with no current context, and returns its result."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()
