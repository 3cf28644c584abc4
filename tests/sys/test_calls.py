"""Raw and checked calls, against the installed NVRTC and cuRAND and against stand-ins."""

import ctypes
import gc
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynacuda._errors import CudaError, LibraryNotFoundError, OutOfMemoryError, SymbolNotFoundError
from dynacuda.sys import OUT, declarations, load, versions
from dynacuda.sys._calls._checked import _specialise
from dynacuda.sys._calls._library import Library
from dynacuda.sys._libraries import KNOWN_LIBRARIES


def installed(name):
    try:
        return load(name)
    except LibraryNotFoundError:
        pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def nvrtc():
    return installed("nvrtc")


@pytest.fixture
def program(nvrtc):
    source = '#include "two.h"\nextern "C" __global__ void k(int *x) { *x = TWO * FACTOR; } // é'
    handle = nvrtc.checked.nvrtcCreateProgram(OUT, source, "k.cu", 1, ["#define TWO 2"], (b"two.h",))
    yield handle
    nvrtc.checked.nvrtcDestroyProgram(nvrtc.new("nvrtcProgram", handle))


def declared_only(name, version=None):
    """A library that has declarations and no file."""
    library = Library(KNOWN_LIBRARIES[name])
    library.declarations = declarations(name, version)
    library.has = lambda function: False
    return library


def echo(name, function):
    """The checked form of a function that records its arguments and succeeds."""
    library, seen = declared_only(name), []
    setattr(library, function, lambda *arguments: seen.extend(arguments))
    return getattr(library.checked, function), seen, library


def test_a_raw_function_is_cffis_own_and_is_stored_as_an_attribute(nvrtc):
    major, minor = nvrtc.new("int"), nvrtc.new("int")
    assert nvrtc.nvrtcVersion(major, minor) == nvrtc.NVRTC_SUCCESS
    assert (major[0], minor[0]) == nvrtc.version
    assert isinstance(vars(nvrtc)["nvrtcVersion"], nvrtc._ffi.CData)
    assert nvrtc.nvrtcVersion(nvrtc.NULL, nvrtc.NULL) == nvrtc.NVRTC_ERROR_INVALID_INPUT


def test_strings_lists_and_out_slots_carry_a_compilation(nvrtc, program):
    call = nvrtc.checked
    assert type(program) is int
    assert call.nvrtcAddNameExpression(program, "k") is None
    call.nvrtcCompileProgram(program, 1, ["-DFACTOR=4321"])
    size = call.nvrtcGetPTXSize(program, OUT)
    ptx = call.nvrtcGetPTX(program, OUT(size))
    assert "8642" in ptx and len(ptx) == size - 1
    assert call.nvrtcGetLoweredName(program, "k", OUT) == "k"
    archs = call.nvrtcGetSupportedArchs(OUT(call.nvrtcGetNumSupportedArchs(OUT)))
    assert type(archs) is list and 80 in archs


def test_a_pointer_takes_an_address_a_buffer_or_cffi_data(nvrtc):
    array, raw, cell, own = np.zeros(2, "int32"), bytearray(4), ctypes.c_int(), nvrtc.new("int[1]")
    nvrtc.checked.nvrtcVersion(array.ctypes.data, np.uint64(array.ctypes.data + 4))
    assert tuple(array) == nvrtc.version
    for buffer in raw, cell, own:
        assert nvrtc.checked.nvrtcVersion(buffer, OUT) == nvrtc.version.minor
    assert int.from_bytes(raw, sys.byteorder) == cell.value == own[0] == nvrtc.version.major


def test_a_function_without_a_status_returns_its_value(nvrtc, machine):
    assert nvrtc.checked.nvrtcGetErrorString(4) == nvrtc.string(nvrtc.nvrtcGetErrorString(4))
    machine.add("usr/lib", "nvtx", "13.0")
    assert machine.value("nvtx.checked.nvtxRangePushA('A'), nvtx.checked.nvtxMarkA('A')") == "65 None"


def test_a_failure_raises_with_its_code_name_and_function(nvrtc):
    with pytest.raises(CudaError) as caught:
        nvrtc.checked.nvrtcCompileProgram(None, 0, None)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.name, error.function) == (
        4,
        "NVRTC_ERROR_INVALID_PROGRAM",
        "nvrtcCompileProgram",
    )


@pytest.mark.parametrize(
    ("function", "arguments", "kind", "words"),
    [
        ("cuDeviceGetName", (OUT, 8, 0), TypeError, r"argument 1 \(char \* ?name\).*OUT\(n\)"),
        ("cuMemcpyDtoH", (OUT, 0, 0), TypeError, r"OUT\(n\)"),
        ("cuMemcpyDtoH", (b"1234", 0, 4), TypeError, "read-only"),
        ("cuMemcpyDtoH", (np.broadcast_to(1, (1,)), 0, 4), TypeError, "read-only"),
        ("cuMemcpyHtoD", (0, np.zeros(8)[::2], 4), TypeError, "argument 2.*contiguous"),
        ("cuMemcpyHtoD", (0, OUT(4), 4), TypeError, "cannot be OUT"),
        ("cuMemcpyHtoD", (0, "text", 4), TypeError, "takes a str"),
        ("cuMemcpyHtoD", (0, [1, 2], 4), TypeError, "Pass a buffer"),
        ("cuMemcpyHtoD", (0, -1, 4), OverflowError, "not an address"),
        ("cuMemcpyHtoD", (0, 2**64, 4), OverflowError, "not an address"),
        ("cuMemcpyHtoD", (0, True, 4), TypeError, "bool"),
        ("cuMemcpyHtoD", (0, 1.5, 4), TypeError, "not float"),
        ("cuMemcpyHtoD", (0, ctypes.c_void_p(8), 4), TypeError, "Pass an int"),
        ("cuDeviceGetName", ("name", 8, 0), TypeError, "takes a str"),
        ("cuDeviceTotalMem", (bytearray(4), 0), ValueError, "4 bytes"),
        ("cuModuleLoad", (OUT, "a\0b"), ValueError, "null character"),
        ("cuLaunchHostFunc", (0, print, None), TypeError, "callback"),
    ],
)
def test_a_bad_pointer_is_refused_before_the_call(function, arguments, kind, words):
    checked, seen, _ = echo("driver", function)
    with pytest.raises(kind, match=f"{function}, .*{words}" if "argument" not in words else words):
        checked(*arguments)
    assert seen == []


@pytest.mark.parametrize(
    ("count", "kind", "words"),
    [(1.5, TypeError, ""), (2**31, OverflowError, ""), (OUT, TypeError, "cannot be OUT")],
)
def test_a_bad_number_is_named_by_position(nvrtc, count, kind, words):
    with pytest.raises(kind, match=rf"argument 2 \(int numOptions\): .*{words}"):
        nvrtc.checked.nvrtcCompileProgram(0, count, ["-G"])


def test_cffi_data_of_the_wrong_type_is_refused(nvrtc):
    with pytest.raises(TypeError, match="argument 2"):
        nvrtc.checked.nvrtcVersion(OUT, nvrtc.new("short"))


def test_out_slots_come_back_in_order_whatever_their_kinds():
    checked, _, library = echo("driver", "cuStreamGetCaptureInfo_v3")
    assert checked(None, OUT, OUT(2), OUT, None, None, OUT) == (0, [0, 0], 0, 0)
    checked, _, _ = echo("driver", "cuMemcpyDtoH")
    assert checked(OUT(3), 0, 3) == bytes(3)
    checked, _, _ = echo("driver", "cuMemAllocHost")
    assert type(checked(OUT, 8)) is int
    checked, _, _ = echo("runtime", "cudaGetDeviceProperties")
    properties = checked(OUT, 0)
    gc.collect()
    assert library.string(properties.name) == "" and properties.major == 0


@given(st.integers(0, 2**64 - 1))
def test_any_address_arrives_unchanged(address):
    checked, seen, library = echo("driver", "cuMemFreeHost")
    checked(address)
    assert int(library.cast("uintptr_t", seen[0])) == address


def test_over_aligned_types_are_allocated_aligned_and_zeroed():
    checked, seen, library = echo("driver", "cuTensorMapReplaceAddress")
    for _ in range(20):
        checked(OUT, None)
        seen += [library.new("CUtensorMap"), library.new("CUtensorMap[3]")]
    gc.collect()
    assert {int(library.cast("uintptr_t", pointer)) % 128 for pointer in seen} == {0}
    assert bytes(library._ffi.buffer(seen[-1])) == bytes(3 * 128)


def test_new_follows_the_releases_layout():
    sizes = [
        len(Library._ffi.buffer(declared_only("runtime", v).new("cudaDeviceProp")))
        for v in ("11", "12", "13.0")
    ]
    assert sizes == [728, 1032, 1008]


@pytest.mark.parametrize("name", KNOWN_LIBRARIES)
def test_every_function_has_a_checked_form(name):
    for release in versions(name)[0], versions(name)[-1]:
        library = declared_only(name, release)
        for function in library.declarations.functions.values():
            if not function.unsupported:
                setattr(library, function.name, None)
                checked = _specialise(library, function, function.name)
                assert checked.__code__.co_argcount == len(function.parameters)


@pytest.mark.parametrize(
    "row", [row for row in KNOWN_LIBRARIES.values() if row.status], ids=lambda row: row.name
)
def test_the_status_type_is_what_most_functions_return_and_the_text_function_exists(row):
    for release in versions(row.name):
        functions = declarations(row.name, release).functions
        assert row.asked == "nvjitlink" or row.marker in functions
    results = [function.result for function in functions.values()]
    assert results.count(row.status) > len(results) / 2
    assert {result for result in results if result.startswith(row.status.removesuffix("_t"))} == {row.status}
    assert not row.text or row.text in functions


@pytest.mark.parametrize(
    ("name", "version", "code", "spelled"),
    [
        ("driver", None, 2, "CUDA_ERROR_OUT_OF_MEMORY"),
        ("runtime", None, 2, "cudaErrorMemoryAllocation"),
        ("nvrtc", None, 1, "NVRTC_ERROR_OUT_OF_MEMORY"),
        ("cublaslt", None, 3, "CUBLAS_STATUS_ALLOC_FAILED"),
        ("curand", None, 102, "CURAND_STATUS_ALLOCATION_FAILED"),
        ("cufft", None, 2, "CUFFT_ALLOC_FAILED"),
        ("cusparse", None, 2, "CUSPARSE_STATUS_ALLOC_FAILED"),
        ("cusolvermg", None, 2, "CUSOLVER_STATUS_ALLOC_FAILED"),
        ("cupti", None, 8, "CUPTI_ERROR_OUT_OF_MEMORY"),
        ("nvml", None, 20, "NVML_ERROR_MEMORY"),
        ("cudnn", "8.9", 2, "CUDNN_STATUS_ALLOC_FAILED"),
        ("cudnn", "9.10", 4004, "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        ("cutensor", None, 3, "CUTENSOR_STATUS_ALLOC_FAILED"),
    ],
)
def test_each_librarys_allocation_failure_is_a_memory_error(name, version, code, spelled):
    library = declared_only(name, version)
    error = library._error(code, "f")
    assert (type(error), error.name) == (OutOfMemoryError, spelled)
    unknown = library._error(54321, "f")
    assert (type(unknown), str(unknown)) == (CudaError, "f failed with status 54321.")


def test_an_error_carries_the_librarys_own_words():
    with pytest.raises(
        CudaError, match=r"CUBLAS_STATUS_NOT_INITIALIZED \(1\): the library was not initialized"
    ):
        installed("cublas").checked.cublasSetStream(None, None)


def test_cufiles_status_is_a_struct_that_may_hold_the_drivers(machine):
    machine.add("usr/lib", "cufile", "1.15")
    assert machine.value("cufile.checked.cuFileGetVersion(OUT)") == "1150"
    message = machine.failure("cufile.checked.cuFileDriverOpen()")
    assert "CU_FILE_CUDA_DRIVER_ERROR (5011): driver status 100" in message


def test_c_calls_back_into_python_and_an_exception_stays_out_of_c(machine):
    machine.driver("13.0")
    code = """
        sys.unraisablehook = lambda report: print(report.exc_type.__name__)
        for function in lambda data: print(int(driver.cast("uintptr_t", data))), lambda data: 1 / 0:
            driver.checked.cuLaunchHostFunc(None, driver.callback("CUhostFn", function), 42)
    """
    assert machine.run(code).split() == ["42", "ZeroDivisionError"]


def test_a_mistyped_name_suggests_the_right_one(nvrtc):
    with pytest.raises(SymbolNotFoundError, match="Did you mean 'nvrtcGetCUBIN'"):
        _ = nvrtc.nvrtcGetCubin
    assert {"nvrtcVersion", "NVRTC_SUCCESS", "checked"} <= set(dir(nvrtc))


def test_ctypes_prototypes_and_addresses_reach_the_same_function(nvrtc):
    major, minor = ctypes.c_int(), ctypes.c_int()
    assert nvrtc.ctypes.nvrtcVersion(ctypes.byref(major), ctypes.addressof(minor)) == 0
    assert (major.value, minor.value) == nvrtc.version
    assert nvrtc.ctypes.nvrtcGetErrorString(0) == b"NVRTC_SUCCESS"
    assert ctypes.cast(nvrtc.ctypes.nvrtcVersion, ctypes.c_void_p).value == nvrtc.address("nvrtcVersion")


def test_ctypes_prototypes_lay_out_structs_passed_by_value(machine):
    machine.add("usr/lib", "cufile", "1.15")
    assert (
        machine.run("status = cufile.ctypes.cuFileDriverOpen(); print(status.err, status.cu_err)")
        == "5011 100"
    )


@pytest.mark.parametrize("name", KNOWN_LIBRARIES)
def test_every_function_has_a_ctypes_prototype_of_the_right_sizes(name):
    library = declared_only(name)
    library.address = lambda function: 1
    for function in library.declarations.functions.values():
        if not function.unsupported:
            sizes = map(ctypes.sizeof, getattr(library.ctypes, function.name).argtypes)
            assert list(sizes) == list(map(library._ffi.sizeof, function._ctype.args)), function
