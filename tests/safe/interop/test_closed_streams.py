"""Another library may close a stream that it has passed, after which its handle must never be used."""

import gc

import pytest

import dynacuda as dc
from dynacuda.sys import OUT, driver
from tests.safe.kernels import SLOW, add


class Theirs:
    """As cuda.core's stream. Once closed, it either raises or gives the null stream."""

    def __init__(self, device, raises=False):
        with device.default_stream.enqueue():
            self.handle = driver.checked.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)
        self.raises = raises

    def __cuda_stream__(self):
        if self.raises and not self.handle:
            raise RuntimeError("closed")
        return 0, self.handle

    def close(self):
        driver.checked.cuStreamDestroy(self.handle)
        self.handle = 0


AFTERWARDS = {
    "synchronize": lambda device, arrays: device.synchronize(),
    "trim": lambda device, arrays: device.trim(),
    "read": lambda device, arrays: arrays[1].to_numpy(),
    "launch": lambda device, arrays: add(arrays[1], arrays[0]),
    "drop": lambda device, arrays: (arrays.pop(0), gc.collect()),
    "export": lambda device, arrays: arrays[1].__cuda_array_interface__,
}


@pytest.mark.any_driver
@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("call", AFTERWARDS)
def test_what_was_used_on_a_closed_stream_carries_on(device, stream, is_real, call, raises):
    for _ in range(3):  # A real driver gives each stream the handle of the last.
        theirs, arrays = Theirs(device, raises), [stream.zeros(64, "int32") for _ in range(2)]
        for pause in (0, 0, SLOW):
            add(*arrays, pause=pause, stream=theirs)
        add(arrays[1], arrays[1], stream=theirs)
        theirs.close()
        AFTERWARDS[call](device, arrays)
        assert (arrays[-1].to_numpy() == 2 * is_real).all()


@pytest.mark.any_driver
def test_a_stream_that_gets_a_closed_ones_handle_is_new(device, stream, is_real):
    first, x = Theirs(device), stream.zeros(64, "int32")
    add(x, x, stream=first)
    second = Theirs.__new__(Theirs)
    second.handle, second.raises, first.handle = first.handle, False, 0
    borrowed = dc.Stream.from_foreign(second)
    device.synchronize()
    add(x, x, stream=borrowed)
    assert (x.to_numpy(stream=borrowed) == 2 * is_real).all()
    second.close()


@pytest.mark.gpu
def test_cuda_core_may_close_its_stream(python):
    pytest.importorskip("cuda.core")
    result = python(
        """
        import gc
        from cuda.core import Device
        import dynacuda as dc
        from tests.safe.kernels import SLOW, add

        Device(0).set_current()
        arrays = [dc.Device(0).default_stream.zeros(64, "int32") for _ in range(8)]
        streams = [Device(0).create_stream() for _ in arrays]
        for x, stream in zip(arrays, streams):
            add(x, x, pause=SLOW, stream=stream)
        for stream in streams:
            stream.close()
        print(arrays.pop().to_numpy().sum())
        del arrays[:2], x
        gc.collect()
        dc.Device(0).synchronize()
        print(arrays[0].to_numpy().sum())
    """,
        env={"MALLOC_PERTURB_": 165},
    )
    assert (result.returncode, result.stdout) == (0, "64\n64\n"), result.stderr


@pytest.mark.any_driver
def test_closing_a_view_leaves_a_stream_that_was_borrowed_by_its_handle(device, stream):
    real, view = Theirs(device), Theirs.__new__(Theirs)
    view.handle, view.raises = real.handle, False
    stream.zeros(4, "int32").fill(1, stream=view)
    with dc.Stream.unsafe_from_handle(real.handle, device) as borrowed:
        x, view.handle = borrowed.zeros(4, "int32"), 0
        device.synchronize()
        x.fill(2, stream=borrowed)
        assert x.to_numpy().tolist() == [2] * 4


def test_a_closed_stream_is_waited_for_with_no_memory_left(fake, device, stream):
    theirs, x = Theirs(device), stream.zeros(64, "int32")
    x.fill(3, stream=theirs)
    theirs.close()
    fake.fail("cuMemAlloc", driver.CUDA_ERROR_OUT_OF_MEMORY, times=10_000)
    assert (x.to_numpy() == 3).all()
