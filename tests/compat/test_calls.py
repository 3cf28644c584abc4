"""Arguments, results and errors of the generated functions."""

import ctypes
import gc
import inspect
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dynacuda.compat import driver, nvrtc, runtime
from dynacuda.compat._kernel_arguments import kernel_arguments, packers
from tests.compat.conftest import ok
from tests.driver.raw import PTX

pytestmark = pytest.mark.stand_in
ONE_THREAD = (1, 1, 1, 1, 1, 1, 0, 0)


@pytest.mark.parametrize(
    ("module", "name", "parameters"),
    [
        (driver, "cuDeviceGetName", "(length, dev)"),
        (driver, "cuGraphGetNodes", "(hGraph, numNodes=0)"),
        (driver, "cuPointerGetAttributes", "(numAttributes, attributes, ptr)"),
        (driver, "cuCoredumpSetAttribute", "(attrib, value)"),
        (runtime, "cudaPointerGetAttributes", "(ptr)"),
        (runtime, "cudaMemPoolSetAttribute", "(memPool, attr, value)"),
        (nvrtc, "nvrtcGetPTX", "(prog, ptx)"),
        (nvrtc, "nvrtcGetSupportedArchs", "()"),
    ],
)
def test_outputs_are_no_parameters(module, name, parameters):
    assert str(inspect.signature(getattr(module, name))) == parameters


def test_the_status_comes_first_and_a_failure_has_no_values(cu):
    assert cu.cuInit(Flags=0) == (cu.CUresult.CUDA_SUCCESS,)
    assert cu.cuDeviceGetCount() == (0, 2)
    assert cu.cuDeviceGet(9) == (cu.CUresult.CUDA_ERROR_INVALID_DEVICE, None)
    assert cu.cuDeviceGetName(20, 0) == (0, b"Test driver GPU 0\0  ")
    assert cu.cuGetErrorName(cu.CUresult(2)) == (0, b"CUDA_ERROR_OUT_OF_MEMORY")


def test_a_status_that_has_no_name_is_still_a_status(cu, fake):
    fake.fail("cuMemGetInfo*", 4321)
    status, *values = cu.cuMemGetInfo()
    assert (type(status), status, status.name, values) == (cu.CUresult, 4321, "UNKNOWN_4321", [None, None])


def test_sizes_and_addresses_keep_all_64_bits(cu, fake):
    pointer = ok(cu.cuMemAlloc(np.int64(2**32 + 8)))
    assert ok(cu.cuMemGetAddressRange(int(pointer) + 2**32)) == [pointer, 2**32 + 8]
    ok(cu.cuMemsetD32(pointer, 0xFFFFFFFE, 1))
    host = bytearray(4)
    ok(cu.cuMemcpyDtoH(host, pointer, 4))
    assert host == b"\xfe\xff\xff\xff"


@pytest.mark.parametrize(
    "form",
    [np.asarray, np.asfortranarray, np.ndarray.tobytes, memoryview, lambda array: array.ctypes.data],
)
def test_host_memory_is_a_buffer_or_an_address(cu, form):
    source, back = np.array([[1, 2], [2, 4]], "i4"), np.zeros((2, 2), "i4")
    pointer = ok(cu.cuMemAlloc(16))
    ok(cu.cuMemcpyHtoD(pointer, form(source), 16))
    ok(cu.cuMemcpyDtoH(back, pointer, 16))
    assert (back == source).all()


class Located:
    def __init__(self, address):
        self.address = address

    def __int__(self):
        return self.address


@pytest.mark.parametrize("form", [np.uint64, np.intp, Located])
def test_any_integer_is_the_address_of_a_destination(cu, form):
    pointer, back, copy = ok(cu.cuMemAlloc(64)), np.zeros(64, "u1"), cu.CUDA_MEMCPY2D()
    ok(cu.cuMemsetD8(pointer, 7, 64))
    ok(cu.cuMemcpyDtoH(form(back.ctypes.data), pointer, 64))
    copy.dstHost = form(4096)
    assert (back.tolist(), copy.dstHost) == ([7] * 64, 4096)


def test_a_numpy_scalar_is_the_data_of_a_source_and_warns_if_it_could_be_an_address(cu):
    pointer, back = ok(cu.cuMemAlloc(8)), np.zeros((), "i8")

    def through_the_device(source, size):
        ok(cu.cuMemcpyHtoD(pointer, source, size))
        ok(cu.cuMemcpyDtoH(back, pointer, 8))
        return back.item()

    with pytest.warns(RuntimeWarning, match="int64 scalar is read as data") as caught:
        assert through_the_device(np.int64(5), 8) == 5
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert through_the_device(np.int32(6), 4) == 6
        assert through_the_device(np.array(7, "i8"), 8) == 7
        assert through_the_device(np.float64(0), 8) == 0
        eight = np.array([8], "i8")
        assert through_the_device(Located(eight.ctypes.data), 8) == 8


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda cu: cu.cuMemAlloc(-1), OverflowError, "cuMemAlloc, argument bytesize: -1 is not between"),
        (lambda cu: cu.cuInit(2**32), OverflowError, "argument Flags"),
        (lambda cu: cu.cuMemFree("0"), TypeError, "argument dptr: expected an integer, not str"),
        (lambda cu: cu.cuMemcpyHtoD(0, [1], 1), TypeError, "a buffer or None, not list"),
        (lambda cu: cu.cuMemcpyHtoD(0, np.ones(4)[::2], 1), ValueError, "not contiguous"),
        (lambda cu: cu.cuModuleGetFunction(0, "f"), TypeError, "expected bytes, not str"),
        (lambda cu: cu.cuMemcpy2D(cu.CUDA_MEMCPY3D()), TypeError, "CUDA_MEMCPY2D, not CUDA_MEMCPY3D"),
        (lambda cu: cu.cuGraphAddEmptyNode(0, [0], 2), RuntimeError, "1 items, and numDependencies is 2"),
        (lambda cu: cu.cuGraphAddEmptyNode(0, None, 1), RuntimeError, "0 items"),
        (lambda cu: cu.cuGraphAddEmptyNode(0, cu.CUgraphNode(), 2), RuntimeError, "1 items"),
        (lambda cu: cu.cuMemSetAccess(0, 0, cu.CUmemAccessDesc(), 2), RuntimeError, "1 items"),
        (lambda cu: cu.cuDeviceGetName(-1, 0), OverflowError, "argument length"),
        (lambda cu: cu.cuLaunchKernel(0, *ONE_THREAD, ((1,), (None,)), 0), TypeError, "needs a ctypes type"),
        (lambda cu: cu.cuLaunchKernel(0, *ONE_THREAD, ((1,), ()), 0), TypeError, "1 values and 0 types"),
        (lambda cu: cu.cuLaunchKernel(0, *ONE_THREAD, ((1,), (int,)), 0), TypeError, "not a ctypes number"),
        (lambda cu: cu.cuLaunchKernel(0, *ONE_THREAD, (1, 2), 0), TypeError, "a pair of tuples"),
    ],
)
def test_a_wrong_argument_is_named_and_never_reaches_the_driver(cu, fake, call, kind, words):
    fake.clear_calls()
    with pytest.raises(kind, match=words):
        call(cu)
    assert not fake.calls()


def test_each_form_of_kernel_arguments_arrives(cu, fake):
    class Wide(ctypes.Structure):
        _fields_ = (("data", ctypes.c_char * 48),)

    module = ok(cu.cuModuleLoadData(PTX))
    copy, mixed = (ok(cu.cuModuleGetFunction(module, name)) for name in (b"copy", b"mixed"))
    x = ok(cu.cuMemAlloc(8))
    values = np.array([int(x), 7], "u8")
    table = np.array([values.ctypes.data, values.ctypes.data + 8], "u8")
    for form in (table, table.ctypes.data, ((x, 7), (None, ctypes.c_void_p))):
        ok(cu.cuLaunchKernel(copy, 2.0, 1, 1, 3, 1, 1, 0, None, form, 0))
    arguments = (200, Wide(b"abc"), ctypes.c_float(0.5)), (ctypes.c_ubyte, None, ctypes.c_double)
    ok(cu.cuLaunchKernel(mixed, *ONE_THREAD, arguments, 0))
    *copies, last = fake.launches()
    assert [(each.grid, each.block, each.unpack("PP")) for each in copies] == [
        ((2, 1, 1), (3, 1, 1), (int(x), 7))
    ] * 3
    assert last.arguments == [b"\xc8", b"abc".ljust(48, b"\0"), struct.pack("d", 0.5)]


TYPED_NUMBERS = st.one_of(
    st.tuples(st.booleans(), st.just(ctypes.c_bool)),
    st.tuples(st.integers(-128, 127), st.sampled_from([ctypes.c_byte, ctypes.c_short, ctypes.c_longlong])),
    st.tuples(st.integers(1, 2**64 - 1), st.sampled_from([ctypes.c_size_t, ctypes.c_void_p])),
    st.tuples(st.floats(width=32, allow_nan=False), st.sampled_from([ctypes.c_float, ctypes.c_double])),
)


@settings(max_examples=40)
@given(st.lists(TYPED_NUMBERS, min_size=1, max_size=20))
def test_typed_values_stay_where_their_addresses_point(typed):
    given = tuple(zip(*typed, strict=True))
    pointer, (table, _kept) = kernel_arguments(given), packers[given[1]](given)
    addresses = (ctypes.c_void_p * len(typed)).from_address(pointer.value)
    quick = struct.unpack(f"{len(typed)}P", table)
    assert [ctype.from_address(at).value for at, ctype in zip(quick, given[1], strict=True)] == [*given[0]]
    assert [
        (ctype.from_address(at).value, ctype) for at, (_, ctype) in zip(addresses, typed, strict=True)
    ] == typed


def test_a_launch_leaves_alone_the_arguments_of_one_that_is_under_way(cu, fake):
    copy = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(PTX)), b"copy"))
    types = ctypes.c_void_p, ctypes.c_size_t
    table, _kept = packers[types](((1, 2), types))
    ok(cu.cuLaunchKernel(copy, *ONE_THREAD, ((3, 4), types), 0))
    assert [ctypes.c_size_t.from_address(at).value for at in struct.unpack("2P", table)] == [1, 2]
    del _kept
    ok(cu.cuLaunchKernel(copy, *ONE_THREAD, ((5, -1), types), 0))
    ok(cu.cuLaunchKernel(copy, *ONE_THREAD, ((7, 8), types), 0))
    assert [each.unpack("PP") for each in fake.launches()] == [(3, 4), (5, 2**64 - 1), (7, 8)]


def test_a_struct_keeps_its_kernel_arguments_alive(cu, fake):
    node = cu.CUDA_KERNEL_NODE_PARAMS()
    node.func = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(PTX)), b"copy"))
    node.gridDimX = node.gridDimY = node.gridDimZ = node.blockDimX = node.blockDimY = node.blockDimZ = 1
    node.kernelParams = (cu.CUdeviceptr(5), 6), (None, ctypes.c_void_p)
    gc.collect()
    overwriting = [ctypes.c_void_p(-1) for _ in range(1000)]
    graph = ok(cu.cuGraphCreate(0))
    added = ok(cu.cuGraphAddKernelNode(graph, None, 0, node))
    assert (cu.cuGraphGetNodes(graph), cu.cuGraphGetNodes(graph, 1)) == ((0, [], 1), (0, [added], 1))
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    ok(cu.cuGraphLaunch(executable, 0))
    assert fake.launches()[0].unpack("PP") == (5, 6) and overwriting
    cu.cuGraphExecDestroy(executable), cu.cuGraphDestroy(graph)


def test_an_attribute_has_the_type_that_goes_with_it(cu):
    pointer, names = ok(cu.cuMemAlloc(24)), ("CONTEXT", "IS_MANAGED", "RANGE_START_ADDR", "RANGE_SIZE")
    wanted = [cu.CUpointer_attribute[f"CU_POINTER_ATTRIBUTE_{name}"] for name in names]
    expected = [ok(cu.cuCtxGetCurrent()), False, pointer, 24]
    assert [ok(cu.cuPointerGetAttribute(each, pointer)) for each in wanted] == expected
    assert ok(cu.cuPointerGetAttributes(4, wanted, pointer)) == expected


def test_a_device_goes_by_value_in_each_form(cu):
    for device in (ok(cu.cuDeviceGet(1)), cu.CUdevice(1), np.int8(1), 1):
        assert ok(cu.cuDeviceGetName(18, device)) == b"Test driver GPU 1\0"


def test_threads_get_their_own_results(cu):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: ok(cu.cuDeviceGet(i % 2)), range(400)))
    assert list(map(int, found)) == [0, 1] * 200


def test_nvrtc_writes_into_bytes_but_not_past_them_or_into_a_shared_one():
    _, program = nvrtc.nvrtcCreateProgram(
        b'#include "k.h"', b"k.cu", 1, [b"__global__ void k() {}"], [b"k.h"]
    )
    assert nvrtc.nvrtcCompileProgram(program, 1, [b"--std=c++17"]) == (0,)
    ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    assert nvrtc.nvrtcGetPTX(program, ptx) == (0,) and b".entry _Z1kv" in ptx
    with pytest.raises(ValueError, match=f"has 9 bytes, and {len(ptx)} will be written"):
        nvrtc.nvrtcGetPTX(program, b" " * 9)
    assert nvrtc.nvrtcGetProgramLog(program, b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]) == (0,)
    assert bytes([32])[0] == 32
    assert nvrtc.nvrtcDestroyProgram(program) == (0,) and int(program) == 0
    assert 80 in nvrtc.nvrtcGetSupportedArchs()[1]


def test_a_function_with_no_status_reports_success():
    assert runtime.cudaGetErrorName(runtime.cudaError_t(2)) == (0, b"cudaErrorMemoryAllocation")
    status, channel = runtime.cudaCreateChannelDesc(8, 16, 0, 32, runtime.cudaChannelFormatKind(2))
    assert (status, channel.x, channel.y, channel.w, channel.f.name) == (
        0,
        8,
        16,
        32,
        "cudaChannelFormatKindFloat",
    )
