"""The floor: loops in C++ over the driver API. Python only sets them up."""

import ctypes
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import dynacuda as dc
from benchmarks import jobs
from benchmarks.jobs import BLOCK, GRID, N
from benchmarks.trial import Trial
from dynacuda.sys import OUT, driver, nvrtc

cuda = driver.checked
ctypes.CDLL(driver.path, ctypes.RTLD_GLOBAL)
with tempfile.TemporaryDirectory() as folder:
    includes = [f"-I{path}" for path in nvrtc._include_dirs()]
    source, built = Path(__file__).with_name("floor.cpp"), Path(folder, "floor.so")
    subprocess.run(["c++", "-O2", "-shared", "-fPIC", *includes, source, "-o", built], check=True)
    floor = ctypes.CDLL(built)
stream = cuda.cuStreamCreate(OUT, driver.CU_STREAM_NON_BLOCKING)
module = cuda.cuModuleLoadData(OUT, dc.compile(jobs.SAXPY + jobs.WIDE).cubin)


def _loop(function, *arguments):
    """`arguments` are integers, or NumPy arrays that stand for their addresses."""

    def run(calls):
        words = (item.ctypes.data if isinstance(item, np.ndarray) else item for item in (stream, *arguments))
        if status := function(len(calls), *map(ctypes.c_void_p, words)):
            raise RuntimeError(f"CUDA error {status}")

    return run


def _to_device(host):
    pointer = cuda.cuMemAlloc(OUT, host.nbytes)
    cuda.cuMemcpyHtoD(pointer, host, host.nbytes)
    return np.uint64(pointer)


def _read(pointer, out):
    cuda.cuMemcpyDtoH(out, int(pointer), out.nbytes)
    return out


def _launches(name, arguments, y):
    values = [np.array(argument) for argument in arguments]
    table = np.array([value.ctypes.data for value in values], "u8")
    run = _loop(floor.launch, cuda.cuModuleGetFunction(OUT, module, name), GRID, BLOCK, table)
    return Trial(run, lambda keep=values: _read(y, np.empty(N, "f4")))


def launch(host):
    y = _to_device(np.zeros_like(host))
    return _launches("saxpy", [np.float32(2), _to_device(host), y, np.int32(N)], y)


launch_bound = launch


def launch_wide(hosts):
    y = _to_device(np.zeros(N, "f4"))
    return _launches(
        "wide", [*np.float32([1, 2, 3, 4]), *map(_to_device, hosts), y, *np.int32([5, 6, 7, N])], y
    )


def launch_graph(host):
    launches = launch(host)
    cuda.cuStreamBeginCapture(stream, driver.CU_STREAM_CAPTURE_MODE_RELAXED)
    launches.run(range(jobs.GRAPH_KERNELS))
    graph = cuda.cuGraphInstantiateWithFlags(OUT, cuda.cuStreamEndCapture(stream, OUT), 0)
    return Trial(_loop(floor.launch_graph, graph), launches.result)


def raw_call():
    ordinal = np.array(-1, "i4")
    return Trial(_loop(floor.raw_call, ordinal), ordinal.item)


def allocate():
    # Else the pool gives its memory back at each synchronization.
    pool, everything = cuda.cuDeviceGetDefaultMemPool(OUT, 0), np.array([2**64 - 1], "u8")
    cuda.cuMemPoolSetAttribute(pool, driver.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, everything)
    run = _loop(floor.allocate, jobs.ALLOCATION)
    return Trial(run, lambda: (None, cuda.cuMemAllocAsync(OUT, jobs.ALLOCATION, stream)))


def round_trip(source, out):
    x = int(_to_device(np.zeros_like(source)))
    return Trial(_loop(floor.copy, x, source, out, source.nbytes), lambda: out)


@contextmanager
def _pinned(host):
    """The floor of a large copy is the bus, which only pinned memory reaches."""
    cuda.cuMemHostRegister(host, host.nbytes, 0)
    try:
        yield
    finally:
        cuda.cuMemHostUnregister(host)


def upload(source, out):
    x = cuda.cuMemAlloc(OUT, source.nbytes)
    return Trial(
        _loop(floor.copy, x, source, 0, source.nbytes), lambda: _read(x, out), lambda: _pinned(source)
    )


def download(source, out):
    x = int(_to_device(source))
    return Trial(_loop(floor.copy, x, 0, out, out.nbytes), lambda: out, lambda: _pinned(out))
