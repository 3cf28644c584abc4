"""Every kind of memory is released after its work, whatever fails, and says what it needs."""

import gc
import itertools
import os
import tempfile
import threading

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe import memory, tma
from dynacuda.safe.texture import CudaArray, Surface, Texture

pytestmark = pytest.mark.stand_in


def grown():
    buffer = memory.GrowableMemory(1 << 24)
    buffer.array(1, "int32")
    return buffer.array(1 << 20, "int32")


def reopened():
    shared = memory.share(memory.shareable(64, "int32"))
    dc.Device(0).synchronize()
    return shared.open()


def imported():
    with tempfile.TemporaryFile() as file:
        file.truncate(256)
        return memory.unsafe_import_external(file.fileno(), 256)


MAKERS = {
    "pinned": lambda: memory.pinned(64, "int32"),
    "registered": lambda: memory.register(np.zeros(64, "int32")),
    "managed": lambda: memory.managed(64, "int32"),
    "pooled": lambda: memory.Pool().empty(64, "int32"),
    "grown": grown,
    "shareable": lambda: memory.shareable(64, "int32"),
    "reopened": reopened,
    "imported": imported,
    "texture": lambda: Texture(CudaArray.from_array(np.zeros(8, "int32"))),
    "texture of an Array": lambda: Texture(dc.Device(0).default_stream.zeros(8, "int32")),
    "surface": lambda: Surface(CudaArray((2, 2), "int32")),
    "tensor map": lambda: tma.tiled(memory.Pool().empty(64, "int32"), 4),
}
each_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def use(thing, stream, fake):
    """Queues a write, which the test driver sets against the release."""
    is_map = isinstance(thing, tma.TensorMap)
    address = int.from_bytes(bytes(thing)[:8], "little") if is_map else thing.handle
    with stream.enqueue(writes=[thing]) as handle:
        fake.access(address, 4, write=True, stream=handle)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@each_kind
def test_dropping_it_never_waits_and_the_release_follows_its_work(make, device, stream, fake, census):
    before = census(), descriptors()
    held = [make()]
    with device.create_stream() as other:
        use(held[0], stream, fake)
        use(held[0], other, fake)
    fake.clear_calls()
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    gc.collect()
    waits = ("Synchronize", "cuMemFree", "FreeHost", "Unregister", "Unmap", "ArrayDestroy")
    assert not [name for name in fake.calls() if name.endswith(waits)]
    device.trim()
    assert (census(), descriptors()) == before


@each_kind
def test_a_graph_keeps_it(make, device, stream, fake, census):
    before = census()
    with make() as thing, stream.capture() as graph:
        use(thing, stream, fake)
    census()
    graph.launch()
    graph.close()
    assert census() == before


@each_kind
def test_each_call_may_fail_without_a_leak(make, device, fake, census):
    before = census(), descriptors()
    for nth in itertools.count(1):
        fake.fail(nth)
        try:
            make().close()
            device.synchronize()
        except dc.CudaError:
            pass
        failed = fake.stop_failing()
        assert (census(), descriptors()) == before, failed
        if failed is None:
            break
    assert nth > 5


@pytest.mark.parametrize("call", ["cuMemCreate", "cuMemMap", "cuMemSetAccess"])
def test_growth_can_be_tried_again(call, fake):
    buffer = memory.GrowableMemory(1 << 24)
    buffer.array(4, "int32").fill(1)
    fake.fail(call)
    with pytest.raises(dc.CudaError):
        buffer.array(1 << 20, "int32")
    x = buffer.array(1 << 20, "int32")
    x[4:].fill(1)
    assert x.to_numpy().all()


def test_what_the_gpu_lacks_is_named(python):
    needs = {
        "memory.register(np.zeros(1))": "HOST_REGISTER_SUPPORTED",
        "memory.prefetch(memory.managed(1, 'i4'), 'host')": "CONCURRENT_MANAGED_ACCESS",
        "memory.Pool()": "MEMORY_POOLS_SUPPORTED",
        "memory.statistics()": "MEMORY_POOLS_SUPPORTED",
        "memory.GrowableMemory(1)": "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED",
        "memory.shareable(1, 'i4')": "HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED",
        "tma.tiled(memory.pinned(4, 'i4'), 4)": "TENSOR_MAP_ACCESS_SUPPORTED",
    }
    code = f"""
        import numpy as np, dynacuda as dc
        from dynacuda.safe import memory, tma
        for call in {list(needs)}:
            try:
                eval(call)
            except dc.UnsupportedError as error:
                print(error)
    """
    result = python(code, env={"TEST_DRIVER_ATTRIBUTES": ",".join(f"{name}=0" for name in needs.values())})
    assert result.stderr == ""
    for message, attribute in zip(result.stdout.splitlines(), needs.values(), strict=True):
        assert attribute in message
    assert "needs a driver for CUDA 12.0" in python(code, env={"TEST_DRIVER_VERSION": 11080}).stdout


def test_exit_with_everything_alive_is_quiet(python):
    result = python(
        "from tests.safe.memory.test_lifetimes import MAKERS; kept = [m() for m in MAKERS.values()]"
    )
    assert (result.returncode, result.stderr) == (0, "")
