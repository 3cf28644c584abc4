"""Images are really read, and launches are checked and logged."""

import ctypes
import struct

import pytest

import dynacuda
from tests.driver.raw import OUT, PTX, DriverError, LaunchConfig, pointers_to

SOURCE = """
struct __align__(16) Wide { char bytes[40]; };
__device__ int table[2] = {1, 2};
__constant__ float half = 0.5f;
extern "C" __global__ void __launch_bounds__(128) mixed(char a, Wide b, double c) {
    __shared__ volatile int tile[64];
    tile[threadIdx.x] = a;
    table[a] = tile[3] + b.bytes[2] + c + half;
}
"""


@pytest.mark.any_driver
@pytest.mark.parametrize("form", ["cubin", "ptx"])
def test_parameters_attributes_and_globals_come_from_the_image(cu, form):
    major, minor = (
        cu.DeviceGetAttribute(OUT, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}", 0)
        for part in ("MAJOR", "MINOR")
    )
    program = dynacuda.compile(SOURCE, arch=f"sm_{major}{minor}")
    module = cu.ModuleLoadData(OUT, program.cubin if form == "cubin" else program.ptx.encode())
    mixed = cu.ModuleGetFunction(OUT, module, b"mixed")
    assert [cu.FuncGetParamInfo(mixed, i, OUT, OUT) for i in range(3)] == [(0, 1), (16, 48), (64, 8)]
    assert cu.status("FuncGetParamInfo", mixed, 3, OUT, OUT) == "INVALID_VALUE"
    assert cu.FuncGetAttribute(OUT, "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK", mixed) == 128
    assert cu.FuncGetAttribute(OUT, "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES", mixed) == 256
    for name, value in [(b"table", struct.pack("2i", 1, 2)), (b"half", struct.pack("f", 0.5))]:
        address, size = cu.ModuleGetGlobal_v2(OUT, OUT, module, name)
        assert cu.fetch(address, 0, size) == value
    assert cu.status("ModuleGetFunction", OUT, module, b"table") == "NOT_FOUND"


def test_a_cubin_for_another_architecture_is_refused(cu, fake):
    cubin = dynacuda.compile(SOURCE, arch="sm_80").cubin
    assert cu.status("ModuleLoadData", OUT, cubin) == "NO_BINARY_FOR_GPU"


@pytest.mark.any_driver
def test_a_library_lists_its_kernels(cu):
    library = cu.load_library()
    kernels = (ctypes.c_void_p * cu.LibraryGetKernelCount(OUT, library))()
    cu.LibraryEnumerateKernels(kernels, len(kernels), library)
    assert sorted(ctypes.string_at(cu.KernelGetName(OUT, k)) for k in kernels) == [b"copy", b"mixed"]
    function = cu.ModuleGetFunction(OUT, cu.LibraryGetModule(OUT, library), b"copy")
    assert cu.KernelGetFunction(OUT, cu.LibraryGetKernel(OUT, library, b"copy")) == function
    cu.LibraryUnload(library)


@pytest.mark.any_driver
def test_ptx_that_is_too_new_fails_with_a_log(cu):
    log = ctypes.create_string_buffer(500)
    options, values = struct.pack("2i", 5, 6), (ctypes.c_uint64 * 2)(ctypes.addressof(log), len(log))
    status = cu.status("ModuleLoadDataEx", OUT, PTX.replace(b"7.8", b"99.0"), 2, options, values)
    assert status == "UNSUPPORTED_PTX_VERSION"
    assert b"99.0" in log.value


@pytest.mark.parametrize(("version", "newest"), [(11080, 7.8), (12040, 8.4), (12090, 8.8), (13000, 9.0)])
def test_the_newest_ptx_follows_the_reported_version(cu, fake, version, newest):
    fake.configure(version=version)
    images = [PTX.replace(b"7.8", b"%.1f" % number) for number in (newest, newest + 0.1)]
    assert [cu.status("ModuleLoadData", OUT, image) for image in images] == [
        "SUCCESS",
        "UNSUPPORTED_PTX_VERSION",
    ]


@pytest.mark.any_driver
@pytest.mark.parametrize(
    "shape",
    [{"grid": (0, 1, 1)}, {"grid": (1, 65536, 1)}, {"block": (64, 32, 1)}, {"block": (1, 1, 65)}],
    ids=str,
)
def test_a_bad_shape_is_refused(cu, shape):
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        cu.launch(cu.function(), cu.stream(), 0, 0, **shape)


@pytest.mark.any_driver
def test_large_shared_memory_needs_the_opt_in(cu):
    copy, stream = cu.function(), cu.stream()
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        cu.launch(copy, stream, 0, 0, shared=60_000)
    cu.FuncSetAttribute(copy, "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES", 60_000)
    cu.launch(copy, stream, 0, 0, shared=60_000)


@pytest.mark.any_driver
def test_a_cooperative_grid_must_fit_at_once(cu):
    copy = cu.function()
    grid, block = cu.OccupancyMaxPotentialBlockSize(OUT, OUT, copy, None, 0, 0)
    rest = (1, 1, block, 1, 1, 0, cu.stream(), pointers_to(0, 0))
    cu.LaunchCooperativeKernel(copy, grid, *rest)
    assert cu.status("LaunchCooperativeKernel", copy, grid + 1, *rest) == "COOPERATIVE_LAUNCH_TOO_LARGE"


def test_launches_are_logged(cu, fake):
    stream, cluster = cu.stream(), ctypes.create_string_buffer(struct.pack("i4x3I52x", 4, 2, 1, 1))
    config = LaunchConfig((4, 3, 2, 32, 2, 1, 100), stream, ctypes.addressof(cluster), 1)
    cu.LaunchKernelEx(ctypes.byref(config), cu.function(), pointers_to(5, 6), None)
    (launch,) = fake.launches()
    assert (launch.name, launch.grid, launch.block) == ("copy", (4, 3, 2), (32, 2, 1))
    assert (launch.shared_memory, launch.stream, launch.attributes) == (100, stream, {4: (2, 1, 1)})
    assert launch.unpack("PP") == (5, 6)
    fake.clear_launches()
    assert fake.launches() == []


def test_a_pointer_argument_is_a_write_unless_declared_a_read(cu, fake, caught):
    copy, shared = cu.function(), cu.alloc()
    fake.declare_reads("copy", [1])
    for _ in range(2):
        cu.launch(copy, cu.stream(), cu.alloc(), shared + 8)
    cu.launch(copy, cu.stream(), shared, 0)
    caught("race", "write by copy", "read by copy")


def test_unloading_with_a_pending_launch(cu, caught):
    stream, module, library = cu.stream(), cu.ModuleLoadData(OUT, PTX), cu.load_library()
    for function, unload in [
        (cu.ModuleGetFunction(OUT, module, b"copy"), lambda: cu.ModuleUnload(module)),
        (cu.LibraryGetKernel(OUT, library, b"copy"), lambda: cu.LibraryUnload(library)),
    ]:
        cu.launch(function, stream, 0, 0)
        unload()
        caught("released while in use", "module code", "copy")
        with pytest.raises(DriverError, match="INVALID_HANDLE"):
            cu.launch(function, stream, 0, 0)
        caught("destroyed")
