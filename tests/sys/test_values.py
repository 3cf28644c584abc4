"""Addresses, None, bytes and dynacuda's own objects as C values, and what lists and checks them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynacuda as dc
from dynacuda.sys import OUT, declarations, driver, versions
from dynacuda.sys._declared import _declarations
from dynacuda.sys._declared._types import ffi
from tests.sys.test_calls import declared_only, echo, installed

ADDRESS = 0x7F00_0000_0000


def address(value):
    return int(ffi.cast("uintptr_t", value))


@pytest.mark.parametrize("name", ["driver", "runtime", "nvjpeg", "cufile", "nccl"])
def test_every_pointer_and_handle_field_takes_an_address_and_none(name):
    library, tried = declared_only(name), 0
    api = library.declarations
    for record, (kind, *_) in api._table.all("type", api.version).items():
        for field, member in api._ctype(record).fields if kind in ("struct", "union") else ():
            if member.type.kind in ("pointer", "function") or member.type.cname == "uintptr_t":
                made = library.new(record, {field: ADDRESS})
                assert address(getattr(made, field)) == ADDRESS
                library.assign(made, {field: None})
                assert address(getattr(made, field)) == 0
                tried += 1
    assert tried > 5


def test_addresses_reach_nested_structs_arrays_and_positions():
    runtime, nvjpeg = declared_only("runtime"), declared_only("nvjpeg")
    copy = runtime.new("cudaMemcpy3DParms", {"srcPtr": [np.uint64(ADDRESS), 256], "dstArray": None})
    assert (address(copy.srcPtr.ptr), copy.srcPtr.pitch) == (ADDRESS, 256)
    images = nvjpeg.new("nvjpegImage_t[]", [{}, {"channel": [None, ADDRESS]}])
    assert [address(each) for each in images[1].channel] == [0, ADDRESS, 0, 0]
    assert [address(each) for each in runtime.new("void *[2]", [ADDRESS, None])] == [ADDRESS, 0]
    assert address(runtime.new("void *", ADDRESS)[0]) == ADDRESS


@pytest.mark.parametrize(
    ("fields", "kind", "words"),
    [
        ({"dst": -1}, OverflowError, r"cudaMemsetParams\.dst: -1 is not an address"),
        ({"dst": 2**64}, OverflowError, "not an address"),
        ({"dst": True}, TypeError, r"cudaMemsetParams\.dst"),
        ({"dst": bytearray(4)}, TypeError, r"cudaMemsetParams\.dst"),
        ({"pitch": None}, TypeError, r"cudaMemsetParams\.pitch"),
        ({"dest": 1}, KeyError, "no field 'dest'. It has: dst, "),
        (b"short", ValueError, "takes 40 bytes, not 5"),
    ],
)
def test_a_bad_field_is_named(fields, kind, words):
    with pytest.raises(kind, match=words):
        declared_only("runtime").new("cudaMemsetParams", fields)


def test_a_refused_assignment_changes_nothing():
    runtime = declared_only("runtime")
    made = runtime.new("cudaMemsetParams")
    with pytest.raises(TypeError):
        runtime.assign(made, {"dst": ADDRESS, "pitch": "wide"})
    assert not any(runtime.to_bytes(made))
    with pytest.raises(ValueError, match="null pointer"):
        runtime.assign(runtime.cast("cudaMemsetParams *", 0), {"pitch": 1})


@given(
    st.sampled_from(["CUipcMemHandle", "CUDA_MEMCPY3D", "CUtensorMap", "CUlaunchAttributeValue"]), st.data()
)
def test_a_struct_comes_back_from_its_bytes(record, data):
    library = declared_only("driver")
    size = library.declarations.sizeof(record)
    raw = data.draw(st.binary(min_size=size, max_size=size))
    made = library.new(record, raw)
    assert library.to_bytes(made) == library.to_bytes(made[0]) == raw
    assert address(made) % library.declarations.alignof(record) == 0
    assert library.to_bytes(library.new(f"{record}[]", raw * 2)) == raw * 2


def test_a_checked_call_takes_a_struct_as_a_dict_or_as_bytes():
    call, seen, library = echo("driver", "cuMemcpy2D")
    call({"srcHost": ADDRESS, "srcArray": None})
    assert address(library.new("CUDA_MEMCPY2D", seen[0][0]).srcHost) == ADDRESS
    call, seen, library = echo("driver", "cuIpcOpenEventHandle")
    call(OUT, bytes(range(64)))
    assert library.to_bytes(seen[1]) == bytes(range(64))
    with pytest.raises(TypeError, match="would be lost"):
        echo("driver", "cuDeviceGetUuid")[0]({}, 0)


def test_declarations_list_enums_fields_and_types():
    api = declarations("driver", "12.4")
    assert list(api.enumerators("CUmemorytype").items())[:2] == [
        ("CU_MEMORYTYPE_HOST", 1),
        ("CU_MEMORYTYPE_DEVICE", 2),
    ]
    assert api.fields("CUipcMemHandle") == {"reserved": "char[64]"}
    assert list(api.fields(api.fields("CUDA_RESOURCE_DESC")["res"]))[:2] == ["array", "mipmap"]
    assert "memcpy" in api.fields("CUgraphNodeParams")  # In an anonymous union.
    assert {"CUstream", "CUresult"} <= set(api.types)
    with pytest.raises(TypeError, match="not an enum"):
        api.enumerators("CUstream")
    with pytest.raises(TypeError, match="not a struct"):
        api.fields("CUresult")
    with pytest.raises(dc.SymbolNotFoundError):
        api.fields("CUnothing")


def test_check_raises_what_a_checked_call_would():
    nvrtc = installed("nvrtc")
    assert nvrtc.check(nvrtc.NVRTC_SUCCESS) is None
    with pytest.raises(dc.CudaError) as checked:
        nvrtc.checked.nvrtcVersion(None, None)
    with pytest.raises(dc.CudaError) as raw:
        nvrtc.check(nvrtc.nvrtcVersion(nvrtc.NULL, nvrtc.NULL), "nvrtcVersion")
    assert (str(raw.value), vars(raw.value)) == (str(checked.value), vars(checked.value))
    with pytest.raises(TypeError, match="no status"):
        declared_only("nvtx").check(1)
    with pytest.raises(TypeError, match="a raw call returned, not NoneType"):
        nvrtc.check(None)


def test_include_dirs_hold_the_librarys_header_and_cudas():
    from pathlib import Path

    folders = installed("nvrtc").include_dirs
    for header in ("nvrtc.h", "cuda_runtime_api.h"):
        assert any(Path(folder, header).is_file() for folder in folders)


@pytest.mark.parametrize(("is_windows", "expected"), [(False, (40, 16)), (True, (36, 12))])
def test_cupti_is_packed_only_on_windows(monkeypatch, is_windows, expected):
    monkeypatch.setattr(_declarations, "IS_WINDOWS", is_windows)
    api, record = _declarations.Declarations("cupti", dc.sys.Version(13, 5)), "CUpti_ActivityFieldLayoutEntry"
    assert (api.sizeof(record), api.offsetof(record, "offset")) == expected


def test_every_windows_layout_can_be_built(monkeypatch):
    monkeypatch.setattr(_declarations, "IS_WINDOWS", True)
    for version in (versions("cupti")[0], versions("cupti")[-1]):
        api = _declarations.Declarations("cupti", version)
        rows = api._table.all("windows-type", version)
        assert rows
        assert {name: api.sizeof(name) for name in rows} == {name: int(row[2]) for name, row in rows.items()}


def test_objects_stand_for_their_handles(stream):
    fill = dc.compile("__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }")["fill"]
    calls, x, device = driver.checked, stream.zeros(8, "int32"), stream.device
    with stream.enqueue(writes=[x]) as raw_stream:
        calls.cuMemsetD32Async(x[2:4], 7, 2, raw_stream)
        assert calls.cuFuncGetAttribute(OUT, driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, fill) > 0
    assert x.to_numpy().tolist() == [0, 0, 7, 7, 0, 0, 0, 0]
    assert calls.cuStreamGetCtx(stream, OUT) == device.primary_context.handle
    assert calls.cuDeviceGetName(OUT(256), 256, device) == device.name
    assert device.handle == calls.cuDeviceGet(OUT, device.ordinal)
    assert int(device.pci_bus_id.split(":")[1], 16) == device.attribute("pci_bus_id")
    assert bytes.fromhex(device.uuid[4:].replace("-", "")) == driver.to_bytes(
        calls.cuDeviceGetUuid(OUT, device)
    )
    launch = driver.new("CUDA_KERNEL_NODE_PARAMS", {"func": fill})
    assert launch.func == fill.handle == fill.handle_on(device)
    assert driver.new("CUDA_MEMCPY2D", {"dstDevice": x[1:], "srcDevice": None}).dstDevice == x.ptr + 4
    assert driver.new("CUstream[]", [stream, None])[0] == stream.handle


def test_a_kernel_stands_for_its_function_in_the_current_context(stream):
    kernel = dc.compile("__global__ void k() {}")["k"]
    with stream.device.create_context() as context:
        driver.checked.cuCtxPushCurrent(context)
        try:
            assert driver.new("CUfunction", kernel)[0] == kernel.handle_on(context) != kernel.handle
        finally:
            driver.checked.cuCtxPopCurrent(OUT)


def test_an_object_of_another_kind_or_a_closed_one_is_refused(stream):
    x = stream.zeros(1, "int32")
    with pytest.raises(TypeError, match=r"cuEventSynchronize, argument 1.*only for a CUstream"):
        driver.checked.cuEventSynchronize(stream)
    with pytest.raises(TypeError, match="only for a CUdeviceptr"):
        driver.checked.cuStreamSynchronize(x)
    with pytest.raises(TypeError, match="only for a CUstream"):
        driver.checked.cuMemcpyDtoH(stream, x, 4)
    x.close()
    with pytest.raises(dc.ClosedError):
        driver.checked.cuMemsetD32(x, 0, 1)


def test_another_librarys_pointer_takes_an_array(stream):
    call, seen, _ = echo("cublas", "cublasSswap")
    x = stream.zeros(4, "float32")
    call(dc.Handle(5, None, device=stream.device), 2, x, 1, x[2:], 1)
    assert (seen[0], address(seen[2]), address(seen[4])) == (5, x.ptr, x.ptr + 8)
