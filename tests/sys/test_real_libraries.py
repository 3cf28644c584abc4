"""NVIDIA's own libraries: wheels of several releases without a GPU, and whatever a GPU machine has."""

import numpy as np
import pytest

from dynacuda._errors import LibraryNotFoundError
from dynacuda.sys import OUT, driver, load, runtime
from dynacuda.sys._libraries import KNOWN_LIBRARIES
from tests import wheels


def compile_with(nvrtc, source, *options):
    call = nvrtc.checked
    program = call.nvrtcCreateProgram(OUT, source, "k.cu", 0, None, None)
    call.nvrtcCompileProgram(program, len(options), options)
    ptx = call.nvrtcGetPTX(program, OUT(call.nvrtcGetPTXSize(program, OUT)))
    cubin = bytearray(call.nvrtcGetCUBINSize(program, OUT))
    call.nvrtcGetCUBIN(program, cubin)
    call.nvrtcDestroyProgram([program])
    return ptx, cubin


@pytest.mark.downloads
def test_three_majors_of_nvrtc_compile_in_one_process(monkeypatch):
    for requirement in wheels.NVRTC.values():
        monkeypatch.syspath_prepend(wheels.install(requirement))
    libraries = {release: load("nvrtc", version=release) for release in wheels.NVRTC}
    source = "__global__ void k(int *x) { *x = 7000000 + __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__; }"
    for release, nvrtc in libraries.items():
        ptx, cubin = compile_with(nvrtc, source, "-arch=sm_80")
        assert str(nvrtc.version) == str(nvrtc.declarations.version) == release
        assert str(7000000 + nvrtc.version.major * 100 + nvrtc.version.minor) in ptx
        assert cubin.startswith(b"\x7fELF")


@pytest.mark.downloads
@pytest.mark.parametrize("version", ["12.1.105", "12.9.86"])
def test_nvjitlink_links_two_units(version):
    nvrtc = load("nvrtc", root=wheels.install(wheels.NVRTC["11.8"]))
    linker = load("nvjitlink", root=wheels.install(f"nvidia-nvjitlink-cu12=={version}"))
    assert str(linker.version) == version[:4]
    call = linker.checked
    job = call.nvJitLinkCreate(OUT, 1, ["-arch=sm_80"])
    caller = 'extern __device__ int f(); extern "C" __global__ void linked(int *x) { *x = f(); }'
    for source in caller, "__device__ int f() { return 5; }":
        _, cubin = compile_with(nvrtc, source, "-arch=sm_80", "-rdc=true")
        call.nvJitLinkAddData(job, linker.NVJITLINK_INPUT_CUBIN, cubin, len(cubin), "unit")
    call.nvJitLinkComplete(job)
    result = call.nvJitLinkGetLinkedCubin(job, OUT(call.nvJitLinkGetLinkedCubinSize(job, OUT)))
    call.nvJitLinkDestroy([job])
    assert result.startswith(b"\x7fELF") and b".text.linked" in result and b".text._Z1fv" in result


@pytest.mark.downloads
def test_host_curand_gives_repeatable_uniform_numbers():
    curand = load("curand", root=wheels.install("nvidia-curand-cu12==10.3.5.147"))
    assert curand.version == (12, 4)
    draws = np.zeros((2, 20_000), "float32")
    for row in draws:
        generator = curand.checked.curandCreateGeneratorHost(OUT, curand.CURAND_RNG_PSEUDO_DEFAULT)
        curand.checked.curandSetPseudoRandomGeneratorSeed(generator, 7)
        curand.checked.curandGenerateUniform(generator, row, row.size)
        curand.checked.curandDestroyGenerator(generator)
    assert np.array_equal(*draws)
    assert (draws.mean(), draws.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.01)


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("name", "requirement", "release"),
    [
        ("runtime", "nvidia-cuda-runtime-cu11==11.8.89", "11.8"),
        ("runtime", "nvidia-cuda-runtime-cu12==12.4.127", "12.4"),
        ("cufile", "nvidia-cufile-cu12==1.13.1.3", "12.8"),
        ("nvtx", "nvidia-nvtx-cu12==12.4.127", "12.4"),
        ("cupti", "nvidia-cuda-cupti-cu12==12.1.105", "12.1"),
    ],
)
def test_a_wheel_reports_its_release(python, name, requirement, release):
    code = f"from dynacuda.sys import {name}; print({name}.version)"
    assert python(code, env={"DYNACUDA_CUDA_ROOT": wheels.install(requirement)}).stdout.strip() == release


@pytest.mark.gpu
def test_the_runtime_api_queries_the_device_and_copies():
    call = runtime.checked
    driver.checked.cuInit(0)
    properties = call.cudaGetDeviceProperties(OUT, 0)
    assert runtime.string(properties.name) == driver.checked.cuDeviceGetName(OUT(256), 256, 0)
    assert properties.totalGlobalMem == driver.checked.cuDeviceTotalMem(OUT, 0)
    assert properties.multiProcessorCount == call.cudaDeviceGetAttribute(
        OUT, runtime.cudaDevAttrMultiProcessorCount, 0
    )
    sent, received = np.arange(1000), np.zeros(1000, int)
    memory = call.cudaMalloc(OUT, sent.nbytes)
    call.cudaMemcpy(memory, sent, sent.nbytes, runtime.cudaMemcpyHostToDevice)
    call.cudaMemcpy(received, memory, sent.nbytes, runtime.cudaMemcpyDeviceToHost)
    call.cudaFree(memory)
    assert np.array_equal(sent, received)


@pytest.mark.gpu
@pytest.mark.parametrize("release", ["12.2", "13.2"])
def test_cumemlocation_passes_by_value(python, release):
    # From 13.2 the struct holds a union. Its bytes are the same, so any driver that has the call can take it.
    code = f"""
        from dynacuda.sys import OUT, declarations, load
        driver = load("driver")
        driver.declarations = declarations("driver", {release!r})
        call = driver.checked
        call.cuInit(0)
        call.cuCtxSetCurrent(call.cuDevicePrimaryCtxRetain(OUT, 0))
        memory = call.cuMemAllocManaged(OUT, 65536, driver.CU_MEM_ATTACH_GLOBAL)
        place, preferred = driver.new("CUmemLocation"), driver.new("int")
        advice = driver.CU_MEM_ADVISE_SET_PREFERRED_LOCATION
        attribute = driver.CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION
        for place.type in driver.CU_MEM_LOCATION_TYPE_HOST, driver.CU_MEM_LOCATION_TYPE_DEVICE:
            call.cuMemAdvise_v2(memory, 65536, advice, place[0])
            call.cuMemRangeGetAttribute(preferred, 4, attribute, memory, 65536)
            print(preferred[0])
        place.id = 1000
        print(driver.cuMemAdvise_v2(memory, 65536, advice, place[0]) != 0)
    """
    result = python(code)
    assert (result.stdout.split(), result.stderr) == (["-1", "0", "True"], "")


@pytest.mark.gpu
def test_every_installed_library_loads_and_a_fork_can_still_start_cuda(python):
    code = f"""
        import os
        import dynacuda.sys
        from dynacuda import LibraryNotFoundError
        for name in {list(KNOWN_LIBRARIES)}:
            library = getattr(dynacuda.sys, name)
            try:
                print(name, library.version, library.declarations.version <= library.version, flush=True)
            except LibraryNotFoundError as error:
                assert "\\n  /" not in str(error), error  # A copy was there, and did not load.
        if os.fork() == 0:
            os._exit(dynacuda.sys.driver.cuInit(0))
        print("fork", os.wait()[1])
    """
    result = python(code)
    *reports, fork = result.stdout.splitlines()
    assert (result.returncode, fork) == (0, "fork 0"), result.stderr
    assert len(reports) >= 3 and all(line.endswith("True") for line in reports)


@pytest.mark.gpu
def test_a_child_forked_after_cuda_started_is_told_to_use_spawn(python):
    code = """
        import os
        from dynacuda.sys import OUT, driver
        driver.checked.cuInit(0)
        if os.fork() == 0:
            driver.checked.cuDeviceGetCount(OUT)
        os.wait()
    """
    assert "'spawn'" in python(code).stderr


@pytest.mark.gpu
def test_nvml_reports_the_drivers_release():
    try:
        assert load("nvml").version == driver.version
    except LibraryNotFoundError:
        pytest.skip("NVML is not installed")
