"""Memory from another API."""

import os

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import memory
from dynacuda.safe.memory._ipc import _uuid
from tests.safe.kernels import add
from tests.safe.memory import vulkan

pytestmark = pytest.mark.any_driver


@pytest.mark.gpu
def test_vulkan_and_a_kernel_see_each_others_writes(device, stream):
    try:
        graphics = vulkan.Vulkan(_uuid(device.ordinal))
    except (OSError, AssertionError, StopIteration) as error:
        pytest.skip(f"needs a Vulkan loader and driver for this GPU: {error!r}")
    size = 1 << 21
    buffer, allocation = graphics.allocate(size, vulkan.DEVICE_LOCAL, exported=True)
    graphics.run("vkCmdFillBuffer", buffer, 0, size, 40)
    fd = graphics.export(allocation)
    x = memory.unsafe_import_external(fd, size).view("int32")
    os.close(fd)
    assert (x.to_numpy() == 40).all()
    add(x, x, 2, stream=stream)
    x.close()
    device.trim()
    assert (np.frombuffer(graphics.read(buffer, size), "int32") == 42).all()


def test_the_caller_keeps_its_descriptor(fake, device, tmp_path):
    (tmp_path / "exported").write_bytes(bytes(range(100)))
    with open(tmp_path / "exported", "rb") as file:
        with memory.unsafe_import_external(file.fileno(), 100) as x:
            np.testing.assert_array_equal(x.to_numpy(), np.arange(100))
        device.trim()
        assert file.read(2) == b"\0\1"


def test_mistakes_are_named_and_leak_no_descriptor(device):
    device.default_stream.synchronize()
    with open(os.devnull) as file:
        fd, before = file.fileno(), os.listdir("/proc/self/fd")
        with pytest.raises(dc.CudaError, match="must be memory exported from device 0"):
            memory.unsafe_import_external(fd, 1 << 21)
        assert os.listdir("/proc/self/fd") == before
    with pytest.raises(ValueError, match="cannot use the file descriptor"):
        memory.unsafe_import_external(fd, 64)
    with pytest.raises(ValueError, match="must be positive"):
        memory.unsafe_import_external(fd, 0)
    with pytest.raises(ValueError, match="kind is one of"):
        memory.unsafe_import_external(fd, 64, kind="vulkan")
    with pytest.raises(dc.UnsupportedError, match="needs Windows"):
        memory.unsafe_import_external(fd, 64, kind="opaque_win32")
