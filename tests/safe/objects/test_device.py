import contextlib
import pickle
import threading

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.sys import OUT, driver
from tests.safe import kernels

pytestmark = pytest.mark.any_driver


def test_a_device_describes_itself(device):
    assert dc.is_available() and dc.devices()[0] is device is pickle.loads(pickle.dumps(device))
    assert device.name and device.arch == "sm_{}{}".format(*device.compute_capability)
    assert device.attribute("warp_size") == device.attribute("CU_DEVICE_ATTRIBUTE_WARP_SIZE") == 32
    assert 0 < device.memory_info().free <= device.memory_info().total
    with pytest.raises(ValueError, match="nearest is 'warp_size'"):
        device.attribute("warpsize")
    with pytest.raises(ValueError, match="no device 99"):
        dc.Device(99)
    with pytest.raises(dc.UnsupportedError, match="peer access"):
        device.enable_peer_access(device)


@pytest.mark.stand_in
def test_a_program_is_compiled_for_the_device_that_is_named(python):
    result = python("""
        import pytest, dynacuda as dc
        from tests.driver.control import Fake
        Fake(dc.sys.driver.path).set_attribute("COMPUTE_CAPABILITY_MAJOR", 8, device=1)
        print(*(dc.compile("", device=device).arch for device in dc.devices()))
        with pytest.raises(TypeError, match="not both"):
            dc.compile("", arch="sm_80", device=dc.Device(1))
    """)
    assert (result.stdout, result.stderr) == ("sm_90 sm_80\n", "")


def test_a_limit_is_changed(device):
    before = device.get_limit("stack_size")
    device.set_limit("stack_size", 2 * before)
    assert device.get_limit("stack_size") == 2 * before
    device.set_limit("stack_size", before)


def test_closing_the_default_stream_harms_nobody(device):
    handle = device.default_stream.handle
    device.default_stream.close()
    assert device.default_stream.handle == handle


def workflow(device, is_real, stream=None):
    stream = stream or device.create_stream()
    x = stream.to_device(np.ones(64, "int32"))
    for target in (stream, stream, device.legacy_stream, device.legacy_stream):
        kernels.add(x, x, stream=target)
    with stream.capture() as graph:
        kernels.add(x, x, stream=stream)
    graph.launch()
    graph.launch()
    stream.record().synchronize()
    assert (x.to_numpy() == 1 + 6 * is_real).all()


@contextlib.contextmanager
def current(handle):
    driver.checked.cuCtxPushCurrent(handle)
    try:
        yield
    finally:
        assert driver.checked.cuCtxPopCurrent(OUT) == handle


def test_a_new_thread_needs_no_preparation_and_is_left_without_a_context(device, is_real):
    found = []

    def work():
        workflow(device, is_real)
        found.append(driver.checked.cuCtxGetCurrent(OUT))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert found == [0]


def test_a_foreign_context_stays_current(device, is_real):
    with device.create_context() as context, current(context.handle):
        workflow(device, is_real)


def test_a_launch_on_the_legacy_stream_never_lands_in_a_foreign_context(device):
    legacy = device.legacy_stream
    x = legacy.zeros(64, "int32")
    kernels.add(x, x)
    with device.create_context() as context, current(context.handle):
        legacy.synchronize()
        kernels.add(x, x, pause=10 * kernels.SLOW)
        assert driver.cuStreamQuery(driver.CU_STREAM_LEGACY) == driver.CUDA_SUCCESS
        assert not legacy.is_done


def test_two_devices_alternate_on_one_thread(fake):
    with current(dc.Device(1).primary_context.handle):
        for device in dc.devices() * 2:
            workflow(device, False)


def test_streams_of_another_context_share_arrays_with_the_primary_one(device, is_real):
    with device.create_context() as context:
        stream = context.create_stream()
        with stream.enqueue():
            assert driver.checked.cuCtxGetCurrent(OUT) == context.handle != device.primary_context.handle
        context.synchronize()
    workflow(device, is_real, stream)


def test_a_context_is_destroyed_after_its_streams(device, census):
    before = census()
    context = device.create_context()
    stream = context.create_stream()
    context.close()
    workflow(device, False, stream)
    assert census()["contexts"] == before["contexts"] + 1
    stream.close()
    assert census() == before


def test_a_context_is_given_up_borrowed_and_owned_again(device, census):
    before = census()["contexts"]
    handle = device.create_context().unsafe_detach()
    with dc.Context.unsafe_from_handle(handle) as borrowed:
        assert borrowed.device is device
    assert census()["contexts"] == before + 1
    dc.Context.unsafe_from_handle(handle, owned=True).close()
    assert census()["contexts"] == before


@pytest.mark.gpu
def test_green_contexts_run_on_disjoint_multiprocessors(device):
    if not driver.has("cuGreenCtxStreamCreate"):
        with pytest.raises(dc.UnsupportedError, match=r"green context needs a driver for CUDA 12\.5"):
            device.create_green_contexts(2, sm_count=16)
        return
    source = '__global__ void where(int *out) { asm("mov.u32 %0, %%smid;" : "=r"(out[blockIdx.x])); }'
    where, used = dc.compile(source)["where"], []
    for context in device.create_green_contexts(2, sm_count=16):
        out = device.default_stream.zeros(4096, "int32")
        stream = context.create_stream()
        for _ in range(2):
            where(out, grid=4096, block=256, stream=stream)
        used.append(set(out.to_numpy().tolist()))
        assert 1 < len(used[-1]) <= context.sm_count < device.primary_context.sm_count
    assert not used[0] & used[1]
    with pytest.raises(ValueError, match="cannot be had"):
        device.create_green_contexts(100, sm_count=16)


WORKFLOW = """
    import gc, dynacuda as dc
    from tests.safe.objects.test_device import workflow
    from tests.driver.control import Fake
    fake = Fake(dc.sys.driver.path)
    workflow(dc.Device(0), False)
    for _ in range(2):
        gc.collect()
        dc.Device(0).trim()
    assert (fake.violations(), fake.live()["allocations"]) == ([], 0)
    print(*fake.calls())
"""


@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("version", "launch"),
    [(11040, "cuLaunchKernel"), (11080, "cuLaunchKernelEx"), (12000, "cuLibraryGetKernel")],
)
def test_older_drivers_get_the_calls_that_they_have(python, version, launch):
    from dynacuda.sys import nvrtc

    result = python(WORKFLOW, env={"TEST_DRIVER_VERSION": version, "DYNACUDA_NVRTC_PATH": nvrtc.path})
    assert launch in result.stdout.split(), result.stderr


@pytest.mark.stand_in
def test_a_gpu_without_pools_gets_plain_allocations_and_matching_frees(python):
    result = python(WORKFLOW, env={"TEST_DRIVER_ATTRIBUTES": "MEMORY_POOLS_SUPPORTED=0"})
    assert {name for name in result.stdout.split() if "Alloc" in name or "Free" in name} == {
        "cuMemAlloc",
        "cuMemFree",
    }, result.stderr


@pytest.mark.parametrize(
    "misuse",
    [
        lambda device: dc.compile(kernels.SOURCE, device=0),
        lambda device: kernels.program().get_global("x", "int32", device=0),
        lambda device: kernels.program()["nothing"].attributes(device=0),
        lambda device: dc.Handle(1, None, device=0),
        lambda device: dc.Stream.unsafe_from_handle(0, 0),
        lambda device: device.can_access_peer(1),
        lambda device: device.enable_peer_access(1),
    ],
)
def test_a_number_in_place_of_a_device_is_explained(device, misuse):
    with pytest.raises(TypeError, match=r"dynacuda\.Device\(0\), not int"):
        misuse(device)


def test_attributes_and_limits_go_by_name(device):
    for ask in (device.attribute, device.get_limit):
        with pytest.raises(TypeError, match="a name, such as"):
            ask(1)
