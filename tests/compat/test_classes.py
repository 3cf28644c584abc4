"""Handles, structs and enums."""

import copy
import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest

from dynacuda.compat import driver as cu
from dynacuda.compat import runtime as rt


def test_a_handle_is_a_value_with_an_address():
    stream = cu.CUstream(0x1234)
    assert (int(stream), hex(stream), repr(stream)) == (0x1234, "0x1234", "<CUstream 0x1234>")
    assert ctypes.c_uint64.from_address(stream.getPtr()).value == 0x1234
    assert {stream: 1}[rt.cudaStream_t(0x1234)] and isinstance(rt.cudaStream_t(), cu.CUstream)
    assert stream != cu.CUevent(0x1234) and stream != cu.CUstream(1) and cu.CUstream(0)
    assert repr(cu.CUdevice(-1)) == "<CUdevice -1>"
    assert np.array([cu.CUdeviceptr(2**63), stream], np.uint64).tolist() == [2**63, 0x1234]
    with pytest.raises(OverflowError):
        cu.CUdeviceptr(-1)


def test_a_handle_can_view_other_memory():
    cell = ctypes.c_uint64(3)
    view = cu.CUhostFn(_ptr=ctypes.addressof(cell))
    cell.value = 4
    assert int(view) == 4


def test_handles_and_enums_pickle_and_structs_refuse():
    values = [cu.CUdeviceptr(7), rt.cudaStream_t(8), cu.CUresult(2), rt.cudaMemcpyKind(1)]
    assert [(type(each), each) for each in pickle.loads(pickle.dumps(values))] == [
        (type(v), v) for v in values
    ]
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(cu.CUlaunchConfig())


def test_a_nested_struct_is_a_view_that_keeps_its_parent():
    wanted = cu.CUmemAllocationProp()
    wanted.location.type, wanted.location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, 3
    assert np.frombuffer(ctypes.string_at(wanted.getPtr() + 8, 8), "i4").tolist() == [1, 3]
    assert cu.CUmemAllocationProp(_ptr=wanted.getPtr()).location.id == 3
    location = wanted.location
    del wanted
    others = [cu.CUmemAllocationProp() for _ in range(100)]
    assert (location.id, location.type.name) == (3, "CU_MEM_LOCATION_TYPE_DEVICE") and others


def test_a_field_keeps_its_buffer_until_it_is_set_again():
    array, copy = np.zeros(4), cu.CUDA_MEMCPY3D()
    alive, copy.srcHost = weakref.ref(array), array
    node = cu.CUgraphNodeParams()
    node.memcpy.copyParams = copy
    address = array.ctypes.data
    del array, copy
    gc.collect()
    assert alive() is not None and node.memcpy.copyParams.srcHost == address
    node.memcpy.copyParams = cu.CUDA_MEMCPY3D()
    assert alive() is None


def test_a_list_field_is_copied_in_and_viewed_out():
    config, attribute = cu.CUlaunchConfig(), cu.CUlaunchAttribute()
    assert config.attrs == []
    attribute.value.clusterDim.x = 2
    config.attrs = [attribute, attribute]
    config.attrs[1].value.clusterDim.x = 4
    assert [each.value.clusterDim.x for each in (*config.attrs, attribute)] == [2, 4, 2]


def test_array_fields():
    sampling, handle, properties = cu.CUDA_TEXTURE_DESC(), cu.CUipcMemHandle(), rt.cudaDeviceProp()
    sampling.addressMode, sampling.borderColor = [cu.CUaddress_mode(1)] * 3, (0.5, 1, 2, 3)
    handle.reserved, properties.name = bytes(range(192, 256)), b"GPU"
    assert (sampling.addressMode[2].name, sampling.borderColor[0]) == ("CU_TR_ADDRESS_MODE_CLAMP", 0.5)
    assert (handle.reserved, properties.name) == (bytes(range(192, 256)), b"GPU")


@pytest.mark.parametrize(
    ("cls", "field", "value", "kind"),
    [
        ("CUipcMemHandle", "reserved", b"short", ValueError),
        ("CUDA_TEXTURE_DESC", "borderColor", [1] * 5, ValueError),
        ("CUDA_MEMCPY2D", "Height", -1, OverflowError),
        ("CUDA_MEMCPY2D", "height", 1, AttributeError),
        ("CUmemAccessDesc", "location", 0, TypeError),
    ],
)
def test_a_wrong_field_is_named(cls, field, value, kind):
    with pytest.raises(kind, match=field):
        setattr(getattr(cu, cls)(), field, value)


def test_printing_a_union_follows_no_pointer():
    node = cu.CUgraphNodeParams()
    ctypes.memset(node.getPtr(), 1, cu.sizeof(cu.CUgraphNodeParams))
    assert "phGraph_out : 0x101010101010101" in repr(node)


def test_sizes_alignment_and_the_runtimes_makers():
    assert (cu.sizeof(cu.CUtensorMap), cu.sizeof(cu.CUdevice), cu.CUtensorMap().getPtr() % 128) == (128, 4, 0)
    assert repr(rt.make_cudaExtent(1, 2, 3)) == "width : 1\nheight : 2\ndepth : 3"
    assert (rt.dim3().z, rt.cudaKernelNodeParams().gridDim.y) == (1, 1)
