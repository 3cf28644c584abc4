"""What an export promises its consumer, and what happens when the view comes back."""

import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.safe import memory
from dynacuda.safe._interop import _dlpack, _exported
from tests.safe.kernels import add, store

pytestmark = pytest.mark.any_driver
needs_versions = pytest.mark.skipif(not _dlpack._HAS_VERSIONS, reason="needs NumPy 2.1")
CPU, CUDA, HOST, MANAGED = (1, 0), (2, 0), (3, 0), (13, 0)
SHARED_WITH = {"device": [CUDA], "pinned": [CPU, CUDA, HOST], "managed": [CPU, CUDA, MANAGED]}


def numbers(stream, kind):
    array = stream.empty(4, "int32") if kind == "device" else getattr(memory, kind)(4, "int32")
    array.copy_from([1, 2, 3, 4])
    return array


def bare(array):
    fields = {**array.__cuda_array_interface__, "version": 2}
    del fields["stream"]
    return types.SimpleNamespace(keep=array, shape=array.shape, __cuda_array_interface__=fields)


def producer(export, device=CUDA):
    return types.SimpleNamespace(shape=(4,), __dlpack__=export, __dlpack_device__=lambda: device)


@needs_versions
@pytest.mark.parametrize("copy", [None, False, True])
@pytest.mark.parametrize("place", [CPU, CUDA, HOST, MANAGED])
@pytest.mark.parametrize("kind", SHARED_WITH)
def test_dlpack_shares_where_it_can_and_copies_where_it_may(stream, kind, place, copy):
    array, can_share = numbers(stream, kind), place in SHARED_WITH[kind]
    if copy is False and not can_share:
        with pytest.raises(BufferError, match="only as a copy"):
            array.__dlpack__(max_version=(1, 0), dl_device=place, copy=copy)
        return
    capsule = array.__dlpack__(max_version=(1, 0), dl_device=place, copy=copy)
    tensor, flags = _dlpack._open(capsule)
    is_copy = bool(copy) or not can_share
    assert ((tensor.device_type, tensor.device_id), flags, tensor.data != array.ptr) == (
        place,
        2 * is_copy,
        is_copy,
    )
    assert stream.to_device(producer(lambda **_: capsule, place)).to_numpy().tolist() == [1, 2, 3, 4]


@needs_versions
def test_numpy_views_host_memory_and_copies_the_rest(stream):
    for kind in SHARED_WITH:
        array = numbers(stream, kind)
        for options in ({"device": "cpu"}, *([{}, {"copy": True}] if kind != "device" else [])):
            host = np.from_dlpack(array, **options)
            assert host.tolist() == [1, 2, 3, 4]
            assert (host.ctypes.data == array.ptr) == (kind != "device" and "copy" not in options)
    for place in ((4, 0), (2, 99)):
        with pytest.raises(BufferError, match="cannot be exported"):
            array.__dlpack__(dl_device=place)


@needs_versions
def test_a_copy_goes_to_another_gpu(fake, stream):
    capsule = numbers(stream, "device").__dlpack__(max_version=(1, 0), dl_device=(2, 1))
    view = dc.asarray(producer(lambda **_: capsule, (2, 1)))
    assert view.device.ordinal == 1 and view.to_numpy().tolist() == [1, 2, 3, 4]


@needs_versions
@pytest.mark.parametrize("way", ["flags it", "refuses to share"])
def test_what_a_producer_had_to_copy_is_read_only(stream, way):
    array = numbers(stream, "device")

    def export(copy=None, **options):
        if way == "refuses to share" and copy is False:
            raise BufferError
        return (
            array.__dlpack__(copy=True, **options)
            if way == "flags it"
            else array.copy().__dlpack__(**options)
        )

    assert dc.asarray(producer(export)).to_numpy().tolist() == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="read-only"):
        store(producer(export), 0)


@pytest.mark.parametrize(("kind", "place"), [("pinned", HOST), ("managed", MANAGED)])
def test_a_producers_host_visible_memory_goes_into_a_launch(stream, is_real, kind, place):
    array = numbers(stream, kind)
    view = dc.asarray(producer(array.__dlpack__, place))
    store(view, 9, stream=stream)
    assert view.kind == kind and view.as_numpy()[0] == (9 if is_real else 1)


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn", [("a", "i2"), ("b", "bfloat16", 2)]]
)
def test_the_interface_refuses_a_type_that_it_cannot_name(stream, dtype):
    pytest.importorskip("ml_dtypes")
    with pytest.raises(TypeError, match=r"no type for .*from_dlpack"):
        bare(stream.zeros(2, dtype))


def test_a_consumer_on_the_legacy_stream_is_ordered_both_ways(fake, device, stream):
    for reader in (stream, device.create_stream()):
        x = stream.zeros(64, "int32")
        store(x, 1)
        bare(x)
        with device.legacy_stream.enqueue() as legacy:
            fake.access(x.ptr, 256, write=True, stream=legacy)
        x.copy(stream=reader)
    assert not fake.violations()


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("way", ["interface", "dlpack"])
def test_a_view_that_comes_back_is_ordered_as_its_array(fake, device, stream, way, captured):
    x, other = stream.zeros(128, "int32"), device.create_stream()
    view = bare(x[64:]) if way == "interface" else dc.asarray(producer(x[64:].__dlpack__))
    with other.capture() as graph:
        store(view, 1, stream=other)
    for _ in range(2):
        store(x, 2)
        graph.launch() if captured else store(view, 1, stream=other)
        add(x, stream.empty(128, "int32"))
    assert not fake.violations()


def test_only_live_exported_addresses_are_known(fake, stream):
    arrays = [stream.empty(64, "uint8") for _ in range(4)]

    @given(
        st.lists(
            st.tuples(st.integers(0, 3), st.integers(0, 63), st.integers(1, 64), st.sampled_from([1, -1]))
        )
    )
    def check(exports):
        views = [(arrays[n], arrays[n][start : start + length][::step]) for n, start, length, step in exports]
        _exported.ranges.clear()
        for array in arrays:
            array._resource.usage.exported = None
        for _, view in views:
            view.__dlpack__(stream=-1)
        for array, view in views:
            assert _exported.memory_at(view[0].ptr) is _exported.memory_at(view[-1].ptr) is array._resource
            assert _exported.memory_at(array.ptr + 64) is None

    check()
    for _ in range(500):
        stream.empty(64, "uint8").__dlpack__(stream=1)
    assert len(_exported.ranges) < 100
