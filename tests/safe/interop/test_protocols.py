"""DLPack and `__cuda_array_interface__`, with producers made here."""

import gc
import sys
import types
import weakref

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.safe._interop import _dlpack
from dynacuda.sys import OUT, driver
from tests.safe.kernels import SLOW, add, store

pytestmark = pytest.mark.any_driver


class Producer:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Interface:
    def __init__(self, array, **fields):
        self.array, self.shape = array, array.shape
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (array.ptr, False),
            **fields,
        }


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "float8_e5m2", "complex64"]
)
def test_dlpack_keeps_address_shape_strides_and_dtype(stream, producer, dtype):
    for array in (
        stream.zeros((4, 6), dtype)[1:, ::2].T,
        stream.zeros((), dtype),
        stream.zeros((0, 2), dtype),
    ):
        view = dc.asarray(producer(array))
        assert (view.ptr, view.shape, view.strides) == (array.ptr, array.shape, array.strides)
        assert view.dtype == array.dtype


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
def test_a_dlpack_array_goes_into_a_launch_behind_its_producers_work(device, stream, is_real, producer):
    x, y = stream.zeros(64, "int32"), device.create_stream().zeros(64, "int32")
    add(x, x, pause=SLOW)
    add(producer(x), y)
    assert (y.to_numpy() == 2 * is_real).all()


@pytest.mark.parametrize("producer", [Producer, LegacyProducer])
def test_a_producer_on_the_cpu_is_the_source_of_a_copy(stream, producer):
    host = producer(np.arange(8, dtype="int32")[::2])
    x = stream.to_device(host)
    x.copy_from(host)
    assert x.to_numpy().tolist() == [0, 2, 4, 6]
    with pytest.raises(TypeError, match="not a GPU array"):
        dc.asarray(host)


def test_read_only_survives_both_protocols(stream):
    array = stream.zeros(4, "int32").broadcast_to(4)
    assert array.__cuda_array_interface__["data"][1]
    with pytest.raises(ValueError, match="read-only"):
        store(Interface(array, data=(array.ptr, True)), 1)
    with pytest.raises(BufferError, match="read-only"):
        array.__dlpack__()
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert dc.asarray(Producer(array)).is_readonly


def test_the_producers_deleter_runs_once_after_the_last_view_and_its_work(device, stream):
    memory, owner = stream.zeros(64, "int32"), np.zeros(64, "int32")

    class Counted:
        """NumPy's deleter drops one reference to `owner`."""

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream=None):
            capsule = owner.__dlpack__()
            tensor, _ = _dlpack._open(capsule)
            tensor.data, tensor.device_type = memory.ptr, 2
            return capsule

    stream.synchronize()
    before = sys.getrefcount(owner)
    view = dc.asarray(Counted())[32:]
    gc.collect()
    assert sys.getrefcount(owner) == before + 1
    add(view, view, pause=10 * SLOW, stream=stream)
    del view
    gc.collect()  # On a busy machine this can outlast the kernel. The test driver's work stays pending.
    assert sys.getrefcount(owner) == before + 1 or stream.is_done
    stream.synchronize()
    assert sys.getrefcount(owner) == before


@pytest.mark.parametrize("kind", ["absent", None, 1, 2, "handle"])
def test_every_interface_stream_is_waited_for_both_ways_and_not_on_the_host(
    device, stream, is_real, request, kind
):
    x, theirs = stream.zeros(64, "int32"), device.create_stream()
    add(x, x, 0)
    stream.synchronize()
    handle = theirs.handle if kind == "handle" else kind
    foreign = Interface(x) if kind == "absent" else Interface(x, stream=handle)
    has_stream, out = isinstance(handle, int), stream.empty(64, "int32")
    out_ptr, ptr = out.ptr, x.ptr
    stream.synchronize()
    fake = None if is_real else request.getfixturevalue("fake")
    if fake:
        fake.clear_calls()
    if has_stream:
        with device.default_stream.enqueue():
            driver.checked.cuMemsetD32Async(ptr, 5, 64, handle)
    add(foreign, foreign, pause=5 * SLOW, stream=stream)
    assert not stream.is_done
    assert not fake or not [name for name in fake.calls() if "Synchronize" in name]
    if has_stream:
        with device.default_stream.enqueue():
            driver.checked.cuMemcpyAsync(out_ptr, ptr, 256, handle)
            driver.checked.cuStreamSynchronize(handle)
        assert (out.to_numpy() == 5 + is_real).all()
    assert (dc.asarray(foreign).to_numpy() == 5 * has_stream + is_real).all()


def test_the_interface_describes_strides_and_structures(stream):
    dtype = np.dtype([("a", "i1"), ("b", "f8")], align=True)
    array = stream.zeros((3, 4), dtype).T
    view = dc.asarray(Interface(array, **array.__cuda_array_interface__))
    assert (view.ptr, view.strides, view.dtype) == (array.ptr, array.strides, dtype)
    assert array.__cuda_array_interface__["stream"] == stream.handle


def test_a_foreign_array_is_held_until_its_work_is_done_and_holds_stay_few(stream):
    references = []
    for _ in range(300):
        foreign = Interface(stream.zeros(64, "int32"), stream=stream.handle)
        references.append(weakref.ref(foreign))
        add(foreign, foreign, stream=stream)
    del foreign
    assert references[-1]() is not None
    stream.synchronize()
    assert not any(reference() for reference in references)


def test_exported_memory_skips_the_free_list_and_is_freed_after_its_consumer(fake, device, stream, census):
    with stream.enqueue():
        unknown = driver.checked.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)
    with device.create_stream() as known:
        before = census()["allocations"]
        for consumer in (known.handle, unknown):
            x = stream.zeros(64, "int32")
            capsule, address = x.__dlpack__(stream=consumer), x.ptr
            x.copy()
            fake.access(address, 256, write=False, stream=consumer)
            del x, capsule
            assert stream.zeros(64, "int32").ptr != address
            stream.synchronize()
        assert census()["allocations"] == before
    with stream.enqueue():
        driver.checked.cuStreamDestroy(unknown)


def test_a_loop_that_never_waits_lets_go_of_finished_foreign_arrays(fake, stream):
    x, alive = stream.zeros(64, "int32"), weakref.WeakSet()
    stream.device.trim()  # Earlier tests' releases would take turns with these.
    for _ in range(400):
        alive.add(foreign := Interface(x, stream=stream.handle))
        store(foreign, 1, stream=stream)
        fake.finish()
    assert 0 < len(alive) <= 128
    for _ in range(400):
        alive.add(foreign := Interface(x, stream=stream.handle))
        store(foreign, 1, stream=stream)
    assert len(alive) >= 400  # Their work is unfinished.


def test_gpu_memory_is_never_read_as_host_data(stream):
    x = stream.zeros(64, "int32")
    # It does not say where it lies, and so does not pass for a GPU array.
    source = types.SimpleNamespace(__dlpack__=x.__dlpack__)
    with pytest.raises(TypeError, match="not on the host"):
        stream.to_device(source)


@pytest.mark.any_driver
def test_malformed_requests_and_interfaces_name_their_fault(stream):
    x = stream.zeros((2, 4), "int32")
    with pytest.raises(TypeError, match=r"Stream.* cannot be interpreted as an integer"):
        x.__dlpack__(stream=stream)
    interface = x.__cuda_array_interface__ | {"strides": (4,)}
    with pytest.raises(ValueError, match=r"the strides \(4,\) for the shape \(2, 4\)"):
        dc.asarray(type("Theirs", (), {"__cuda_array_interface__": interface})())
