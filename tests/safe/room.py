"""For tests that take gigabytes of a GPU which other tests' processes share."""

import time

import pytest


def require_free(device, gibibytes, patience=45):
    deadline = time.monotonic() + patience
    device.trim()
    while (info := device.memory_info()).free < gibibytes << 30:
        if info.total < gibibytes << 30 or time.monotonic() > deadline:
            pytest.skip(f"needs {gibibytes} GiB of free GPU memory")
        time.sleep(0.5)
