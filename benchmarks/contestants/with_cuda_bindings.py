"""cuda.bindings. The timed calls skip even the status check: a failure shows in the result."""

from ctypes import c_float, c_int

import numpy as np
from cuda.bindings import driver, nvrtc

from benchmarks import jobs
from benchmarks.jobs import BLOCK, GRID, N
from benchmarks.trial import Trial


def _checked(returned):
    status, *values = returned
    if status:
        raise RuntimeError(status.name)
    return values[0] if values else None


def _compile(source):
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    _checked(nvrtc.nvrtcCompileProgram(program, 1, [arch]))
    cubin = b" " * _checked(nvrtc.nvrtcGetCUBINSize(program))
    _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    _checked(nvrtc.nvrtcDestroyProgram(program))
    return cubin


_checked(driver.cuInit(0))
_checked(driver.cuCtxSetCurrent(_checked(driver.cuDevicePrimaryCtxRetain(0))))
arch = b"--gpu-architecture=sm_%d%d" % tuple(
    _checked(driver.cuDeviceGetAttribute(attribute, 0))
    for attribute in (
        driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    )
)
stream = _checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
module = _checked(driver.cuModuleLoadData(_compile(jobs.SAXPY + jobs.WIDE)))
saxpy, wide = (_checked(driver.cuModuleGetFunction(module, name)) for name in (b"saxpy", b"wide"))


def _to_device(host):
    pointer = _checked(driver.cuMemAlloc(host.nbytes))
    _checked(driver.cuMemcpyHtoDAsync(pointer, host, host.nbytes, stream))
    return pointer


def _read(pointer, out=None):
    out = np.empty(N, np.float32) if out is None else out
    _checked(driver.cuMemcpyDtoHAsync(out, pointer, out.nbytes, stream))
    _checked(driver.cuStreamSynchronize(stream))
    return out


def launch(host):
    x, y = _to_device(host), _to_device(np.zeros_like(host))
    types = (c_float, None, None, c_int)

    def run(calls):
        for _ in calls:
            driver.cuLaunchKernel(saxpy, GRID, 1, 1, BLOCK, 1, 1, 0, stream, ((2.0, x, y, N), types), 0)

    return Trial(run, lambda: _read(y))


def launch_wide(hosts):
    p, q, r, s, t, u, v = map(_to_device, hosts)
    y = _to_device(np.zeros(N, np.float32))
    types = (c_float,) * 4 + (None,) * 8 + (c_int,) * 4

    def run(calls):
        for _ in calls:
            values = (1.0, 2.0, 3.0, 4.0, p, q, r, s, t, u, v, y, 5, 6, 7, N)
            driver.cuLaunchKernel(wide, GRID, 1, 1, BLOCK, 1, 1, 0, stream, (values, types), 0)

    return Trial(run, lambda: _read(y))


def launch_bound(host):
    x, y = _to_device(host), _to_device(np.zeros_like(host))
    values = [np.array(2.0, "f4"), np.array(int(x), "u8"), np.array(int(y), "u8"), np.array(N, "i4")]
    table = np.array([value.ctypes.data for value in values], "u8")
    address = table.ctypes.data
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = GRID, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = BLOCK, 1, 1
    config.hStream = stream

    def run(calls):
        for _ in calls:
            driver.cuLaunchKernelEx(config, saxpy, address, 0)

    # Only their addresses are passed, so they must be kept.
    return Trial(run, lambda keep=(values, table): _read(y))


def launch_graph(host, kernels=jobs.GRAPH_KERNELS):
    launches = launch(host)
    _checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    launches.run(range(kernels))
    graph = _checked(driver.cuGraphInstantiate(_checked(driver.cuStreamEndCapture(stream)), 0))

    def run(calls):
        for _ in calls:
            driver.cuGraphLaunch(graph, stream)

    return Trial(run, launches.result)


def raw_call():
    def run(calls):
        for _ in calls:
            driver.cuCtxGetDevice()

    return Trial(run, lambda: int(_checked(driver.cuCtxGetDevice())))


def allocate():
    nbytes = jobs.ALLOCATION
    # Else the pool gives its memory back at each synchronization.
    pool = _checked(driver.cuDeviceGetDefaultMemPool(0))
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    _checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(2**64 - 1)))

    def run(calls):
        for _ in calls:
            driver.cuMemFreeAsync(driver.cuMemAllocAsync(nbytes, stream)[1], stream)

    return Trial(run, lambda: (None, int(_checked(driver.cuMemAllocAsync(nbytes, stream)))))


def round_trip(source, out):
    x, nbytes = _to_device(np.zeros_like(source)), source.nbytes

    def run(calls):
        for _ in calls:
            driver.cuMemcpyHtoDAsync(x, source, nbytes, stream)
            driver.cuMemcpyDtoHAsync(out, x, nbytes, stream)

    return Trial(run, lambda: out)


def first_compile():
    cubins = []

    def run(calls):
        for _ in calls:
            cubins.append(_compile(jobs.unseen_source()))

    return Trial(run, lambda: cubins[-1])
