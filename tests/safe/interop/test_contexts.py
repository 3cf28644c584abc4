"""Other people's contexts, devices and streams, and a reset of the device."""

import sys
import types

import pytest

import dynacuda as dc
from dynacuda.sys import OUT, driver
from tests.safe.kernels import program, store

cu = driver.checked


def stream_like(handle, **attributes):
    return types.SimpleNamespace(__cuda_stream__=lambda: (0, handle), **attributes)


def interface(ptr, length=64, **fields):
    fields = {"version": 3, "shape": (length,), "typestr": "<i4", "data": (ptr, False), **fields}
    return types.SimpleNamespace(shape=(length,), __cuda_array_interface__=fields)


@pytest.mark.any_driver
def test_what_belongs_to_an_unknown_context_is_refused_and_works_once_that_is_known(device, stream, is_real):
    x = stream.zeros(64, "int32")
    with device.create_context() as made:
        context = made.unsafe_detach()
    cu.cuCtxPushCurrent(context)
    try:
        theirs, ptr = cu.cuStreamCreate(OUT, 0), cu.cuMemAlloc(OUT, 256)
        for use in (
            lambda: store(x, 1, stream=stream_like(theirs)),
            lambda: store(x, 1, stream=stream_like(0)),
            lambda: stream.wait(stream_like(theirs)),
            lambda: dc.asarray(interface(ptr)),
            lambda: dc.asarray(interface(x.ptr, stream=theirs)),
        ):
            with pytest.raises(ValueError, match=f"context {context:#x}, not to device 0's primary"):
                use()
    finally:
        cu.cuCtxPopCurrent(OUT)
    with dc.Context.unsafe_from_handle(context, owned=True):
        store(x, 7, stream=stream_like(theirs))
        assert x.to_numpy()[0] == 7 * is_real


@pytest.mark.stand_in
def test_a_process_that_works_on_the_second_gpu_never_opens_the_first(python):
    result = python("""
        import types
        import dynacuda as dc
        from dynacuda.safe import memory
        from dynacuda.sys import OUT, driver

        def is_open(ordinal):
            return driver.checked.cuDevicePrimaryCtxGetState(ordinal, OUT, OUT)[1]

        program = dc.compile("__global__ void k(float *x, float *y) {}")
        assert not is_open(0) and not is_open(1)
        stream = dc.Device(1).create_stream()
        x, fields = stream.zeros(1, "f4"), {"shape": (0,), "typestr": "<f4", "data": (0, False)}
        empty = types.SimpleNamespace(__cuda_array_interface__=fields)
        for _ in range(2):
            program["k"](empty, x, grid=1, block=1)
            program["k"](empty, empty, grid=1, block=1, stream=stream)
        assert stream.to_device(empty).device.ordinal == 1
        assert dc.Array.unsafe_from_pointer(0, 0, "f4", stream=stream).device.ordinal == 1

        driver.checked.cuCtxSetCurrent(dc.Device(1).primary_context.handle)
        null = types.SimpleNamespace(device_id=-1, __cuda_stream__=lambda: (0, 0))
        program["k"](x, x, grid=1, block=1, stream=null)
        program["k"](None, None, grid=1, block=1)
        program["k"].attributes()
        assert dc.asarray(empty).to_numpy().shape == (0,) and memory.pinned(1, "f4").device.ordinal == 1
        assert not is_open(0)
    """)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.any_driver
@pytest.mark.parametrize("first", ["gc.collect()", "pass"])
def test_after_a_reset_new_objects_work_and_old_ones_go_quietly(python, first):
    result = python(f"""
        import gc
        import dynacuda as dc
        from dynacuda.safe import memory
        from dynacuda.sys import driver

        def use():
            device = dc.Device(0)
            kernel = dc.compile("__global__ void k(int *x) {{}}")["k"]
            streams = [device.default_stream, device.create_stream(), device.legacy_stream]
            x = streams[0].to_device([1, 2], "int32")
            for stream in streams * 2:
                kernel(x, grid=1, block=1, stream=stream)
            assert x[::-1].copy()[:0].size == 0 and x.to_numpy().tolist() == [1, 2]
            device.synchronize()
            return kernel, streams, x, memory.pinned(1, "f4"), streams[1].record()

        for _ in range(2):
            old = use()
            driver.checked.cuDevicePrimaryCtxReset(0)
            del old
            {first}
        use()
        dc.Device(0).trim()
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_streams_and_events_of_older_frameworks_are_known_by_their_class(fake, device, stream, monkeypatch):
    theirs, x = device.create_stream(), stream.zeros(64, "int32")
    event = theirs.record()
    for name, attributes in {"torch": ("cuda_stream", "cuda_event"), "cupy": ("ptr", "ptr")}.items():
        classes = {
            "Stream": type("Stream", (), {attributes[0]: theirs.handle}),
            "Event": type("Event", (), {attributes[1]: event.handle}),
        }
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, name, types.SimpleNamespace(cuda=types.SimpleNamespace(**classes)))
            program()["store"](x, 1, 64, grid=1, block=64, stream=classes["Stream"]())
            assert fake.launches()[-1].stream == theirs.handle
            for each in classes.values():
                fake.clear_calls()
                stream.wait(each())
                assert fake.calls()["cuStreamWaitEvent"] == 1
    with pytest.raises(TypeError, match="unlike this SimpleNamespace"):
        stream.wait(types.SimpleNamespace(ptr=event.handle))
