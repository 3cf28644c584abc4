"""Programs written for cuda.bindings. `python programs.py NAME...` runs them and prints what each observed.

Nothing here imports dynacuda. Addresses and times are left out, so two bindings must print the same.
"""

import ctypes
import json
import multiprocessing
import os
import sys

import numpy as np
from cuda.bindings import driver as cu
from cuda.bindings import nvrtc
from cuda.bindings import runtime as rt

SOURCE = b"""
struct Pair { float a; int b; };
__constant__ int bias = 5;
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
extern "C" __global__ void kinds(double *out, bool a, signed char b, unsigned short c, long long d, double e,
                                 Pair f, int g, const float *h) {
    out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = f.a; out[6] = f.b; out[7] = g + bias;
    out[8] = h[3];
}
extern "C" __global__ void sample(float *out, cudaTextureObject_t t) { *out = tex2D<float>(t, 2, 1); }
template <class T> __global__ void twice(T *x) { x[threadIdx.x] *= 2; }
"""
N = 8
SAXPY_TYPES = (ctypes.c_float, None, None, ctypes.c_int)


def ok(returned):
    status, *values = returned
    assert status == 0, status
    return values[0] if len(values) == 1 else values


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if hasattr(type(value), "__members__"):
        return f"{type(value).__name__}.{value.name}"
    if hasattr(value, "getPtr"):
        return type(value).__name__
    return repr(value)


def compiled(kind="CUBIN"):
    attribute = cu.CUdevice_attribute
    major = ok(cu.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0))
    minor = ok(cu.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0))
    program = ok(nvrtc.nvrtcCreateProgram(SOURCE, b"kernels.cu", 0, None, None))
    ok(nvrtc.nvrtcAddNameExpression(program, b"twice<int>"))
    ok(nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_%d%d" % (major, minor)]))
    image = b" " * ok(getattr(nvrtc, f"nvrtcGet{kind}Size")(program))
    ok(getattr(nvrtc, f"nvrtcGet{kind}")(program, image))
    assert ok(nvrtc.nvrtcGetLoweredName(program, b"twice<int>")) == b"_Z5twiceIiEvPT_"
    ok(nvrtc.nvrtcDestroyProgram(program))
    return image


def kernel(name):
    return ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(np.char.array(compiled()))), name))


def upload(host):
    pointer = ok(cu.cuMemAlloc(host.nbytes))
    ok(cu.cuMemcpyHtoD(pointer, host, host.nbytes))
    return pointer


def download(pointer, count=N, dtype="f4"):
    host = np.empty(count, dtype)
    ok(cu.cuCtxSynchronize())
    ok(cu.cuMemcpyDtoH(host.ctypes.data, pointer, host.nbytes))
    return host


def x_and_y():
    return upload(np.arange(N, dtype="f4")), upload(np.zeros(N, "f4"))


def devices():
    device = ok(cu.cuDeviceGet(0))
    yield repr(device), cu.cuDeviceGetName(64, device), cu.cuDeviceGetPCIBusId(20, device)
    yield ok(cu.cuDeviceGetUuid(device)).bytes, cu.cuDeviceTotalMem(device), cu.cuDriverGetVersion()
    yield cu.cuCtxGetCurrent(), cu.cuCtxGetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE), int(ok(cu.cuCtxGetDevice()))
    context = ok(cu.cuCtxCreate(None, 0, device))
    yield ok(cu.cuCtxGetCurrent()) == context, ok(cu.cuCtxPopCurrent()) == context, cu.cuCtxDestroy(context)


def memory():
    x, y = x_and_y()
    yield cu.cuMemcpyDtoD(y, int(x) + 4, 12), cu.cuMemsetD32(int(y) + 28, 0x3F800000, 1), download(y)
    yield cu.cuMemGetAddressRange(int(x) + 4)
    attribute = cu.CUpointer_attribute
    names = ["CONTEXT", "MEMORY_TYPE", "DEVICE_POINTER", "IS_MANAGED", "DEVICE_ORDINAL", "RANGE_SIZE"]
    wanted = [getattr(attribute, f"CU_POINTER_ATTRIBUTE_{name}") for name in names]
    yield [cu.cuPointerGetAttribute(each, x) for each in wanted], cu.cuPointerGetAttributes(6, wanted, x)
    pinned = ok(cu.cuMemAllocHost(32))
    yield cu.cuMemcpyDtoH(pinned, x, 32), ctypes.string_at(pinned, 32), cu.cuMemFreeHost(pinned)
    host, back = np.arange(12, dtype="f4").reshape(3, 4), np.zeros((3, 2), "f4")
    pitched, pitch = ok(cu.cuMemAllocPitch(16, 3, 4))
    copy = cu.CUDA_MEMCPY2D()
    copy.srcMemoryType, copy.srcHost, copy.srcPitch = cu.CUmemorytype.CU_MEMORYTYPE_HOST, host, 16
    copy.dstMemoryType, copy.dstDevice, copy.dstPitch = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, pitched, pitch
    copy.WidthInBytes, copy.Height = 16, 3
    ok(cu.cuMemcpy2D(copy))
    copy.srcMemoryType, copy.srcDevice, copy.srcPitch = copy.dstMemoryType, pitched, pitch
    copy.dstMemoryType, copy.dstHost, copy.dstPitch = cu.CUmemorytype.CU_MEMORYTYPE_HOST, back, 8
    copy.WidthInBytes = 8
    yield cu.cuMemcpy2D(copy), back
    managed = ok(cu.cuMemAllocManaged(4096, cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL))
    location = cu.CUmemLocation()
    location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    yield cu.cuMemAdvise(managed, 4096, cu.CUmem_advise.CU_MEM_ADVISE_SET_ACCESSED_BY, location)
    yield cu.cuMemRangeGetAttribute(
        12, cu.CUmem_range_attribute.CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, managed, 4096
    )
    pool = ok(cu.cuDeviceGetDefaultMemPool(0))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**63 + 1)))
    yield repr(ok(cu.cuMemPoolGetAttribute(pool, threshold))), cu.cuMemFree(x), cu.cuMemFree(managed)


def launches():
    saxpy, (x, y) = kernel(b"saxpy"), x_and_y()
    yield cu.cuLaunchKernel(saxpy, 1.0, 1, 1, N, 1, 1, 0, 0, ((2, x, y, N), SAXPY_TYPES), 0), download(y)
    values = [np.array(3, "f4"), np.array([int(x)], "u8"), np.array([int(y)], "u8"), np.array(4, "i4")]
    table = np.array([value.ctypes.data for value in values], "u8")
    for form in (table, table.ctypes.data):
        yield cu.cuLaunchKernel(saxpy, 1, 1, 1, N, 1, 1, 0, None, form, 0), download(y)
    config, attribute = cu.CUlaunchConfig(), cu.CUlaunchAttribute()
    config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    attribute.id, attribute.value.cooperative = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
    config.blockDimX, config.attrs, config.numAttrs = N, [attribute], 1
    yield cu.cuLaunchKernelEx(config, saxpy, table, 0), download(y), config.attrs[0].id

    class Pair(ctypes.Structure):
        _fields_ = (("a", ctypes.c_float), ("b", ctypes.c_int))

    out = upload(np.zeros(9))
    given = (
        out,
        True,
        -3,
        np.uint16(65535),
        -(2**40),
        ctypes.c_float(0.5),
        Pair(1.5, 7),
        cu.CUresult(2),
        int(x),
    )
    types = [getattr(ctypes, f"c_{name}") for name in ("bool", "byte", "ushort", "longlong", "double")]
    arguments = given, (None, *types, None, None, ctypes.c_void_p)
    yield cu.cuLaunchKernel(kernel(b"kinds"), 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0), download(out, 9, "f8")
    yield cu.cuOccupancyMaxPotentialBlockSize(saxpy, None, 0, 0), cu.cuFuncGetParamInfo(saxpy, 2)
    library = ok(cu.cuLibraryLoadData(compiled(), [], [], 0, [], [], 0))
    found = ok(cu.cuLibraryEnumerateKernels(ok(cu.cuLibraryGetKernelCount(library)), library))
    yield sorted(ok(cu.cuKernelGetName(each)) for each in found), cu.cuLibraryGetGlobal(library, b"bias")


def streams_and_events():
    first, second = ok(cu.cuStreamCreateWithPriority(1, -1)), ok(cu.cuStreamCreate(0))
    start, end = ok(cu.cuEventCreate(0)), ok(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC))
    yield cu.cuStreamGetPriority(first), cu.cuStreamGetFlags(first), first == cu.CUstream(int(first))
    x, seen = ok(cu.cuMemAllocAsync(4 * N, first)), []
    ok(cu.cuEventRecord(start, first))
    ok(cu.cuMemsetD32Async(x, 9, N, first))
    ok(cu.cuEventRecord(end, first))
    ok(cu.cuStreamWaitEvent(second, end, 0))
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(seen.append)
    ok(cu.cuLaunchHostFunc(second, cu.CUhostFn(_ptr=ctypes.addressof(callback)), 42))
    yield cu.cuStreamSynchronize(second), cu.cuEventQuery(end), seen, download(x, dtype="u4")
    yield ok(cu.cuEventElapsedTime(start, end)) >= 0, cu.cuEventDestroy(start), cu.cuStreamDestroy(first)


def captures():
    saxpy, (x, y), stream = kernel(b"saxpy"), x_and_y(), ok(cu.cuStreamCreate(0))
    mode = cu.CUstreamCaptureMode
    yield cu.cuThreadExchangeStreamCaptureMode(mode.CU_STREAM_CAPTURE_MODE_RELAXED)
    ok(cu.cuStreamBeginCapture(stream, mode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    for _ in range(2):
        ok(cu.cuLaunchKernel(saxpy, 1, 1, 1, N, 1, 1, 0, stream, ((1.0, x, y, N), SAXPY_TYPES), 0))
    yield cu.cuStreamIsCapturing(stream)
    graph = ok(cu.cuStreamEndCapture(stream))
    yield cu.cuGraphGetNodes(graph), cu.cuGraphGetNodes(graph, numNodes=2)
    yield cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), stream), download(y)


def graphs():
    (x, y), graph, context = x_and_y(), ok(cu.cuGraphCreate(0)), ok(cu.cuCtxGetCurrent())
    fill = cu.CUDA_MEMSET_NODE_PARAMS()
    fill.dst, fill.value, fill.elementSize, fill.width, fill.height = y, 0x3F800000, 4, N, 1
    first = ok(cu.cuGraphAddMemsetNode(graph, None, 0, fill, context))
    launch = cu.CUDA_KERNEL_NODE_PARAMS()
    launch.func, launch.kernelParams = kernel(b"saxpy"), ((2.0, x, y, N), SAXPY_TYPES)
    launch.gridDimX = launch.gridDimY = launch.gridDimZ = launch.blockDimY = launch.blockDimZ = 1
    launch.blockDimX = N
    second = ok(cu.cuGraphAddKernelNode(graph, [first], 1, launch))
    conditional = cu.CUgraphNodeParams()
    conditional.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    handle = ok(cu.cuGraphConditionalHandleCreate(graph, context, 1, cu.CU_GRAPH_COND_ASSIGN_DEFAULT))
    body = conditional.conditional
    body.handle, body.size, body.ctx = handle, 1, context
    ok(cu.cuGraphAddNode(graph, (first, second), None, 2, conditional))
    ok(cu.cuGraphAddKernelNode(body.phGraph_out[0], [], 0, launch))
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    yield (
        cu.cuGraphLaunch(executable, 0),
        download(y),
        cu.cuGraphGetEdges(graph),
        cu.cuGraphGetEdges(graph, 3),
    )
    launch.kernelParams = (10.0, x, y, N), SAXPY_TYPES
    yield (
        cu.cuGraphExecKernelNodeSetParams(executable, second, launch),
        cu.cuGraphLaunch(executable, 0),
        download(y),
    )
    yield ok(cu.cuGraphKernelNodeGetParams(second)).blockDimX, cu.cuGraphNodeGetType(second)
    yield ok(cu.cuGraphNodeGetDependencies(second, 1))[0] == [first], cu.cuGraphGetRootNodes(graph, 1)
    stream = ok(cu.cuStreamCreate(0))
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    ok(cu.cuMemsetD8Async(y, 0, 4, stream))
    yield cu.cuStreamGetCaptureInfo(stream), cu.cuStreamEndCapture(stream)


def virtual_memory():
    wanted, descriptor = (
        cu.CUmemAllocationProp(),
        cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    )
    wanted.type, wanted.requestedHandleTypes = (
        cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED,
        descriptor,
    )
    wanted.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    size = ok(cu.cuMemGetAllocationGranularity(wanted, cu.CUmemAllocationGranularity_flags(0)))
    handle, start = ok(cu.cuMemCreate(size, wanted, 0)), ok(cu.cuMemAddressReserve(2 * size, 0, 0, 0))
    file = ok(cu.cuMemExportToShareableHandle(handle, descriptor, 0))
    twin = ok(cu.cuMemImportFromShareableHandle(file, descriptor))
    os.close(file)
    yield (
        size,
        handle,
        cu.cuMemMap(start, size, 0, handle, 0),
        cu.cuMemMap(int(start) + size, size, 0, twin, 0),
    )
    access = cu.CUmemAccessDesc()
    access.location, access.flags = wanted.location, cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    yield cu.cuMemSetAccess(start, 2 * size, [access], 1), cu.cuMemsetD32(start, 7, N)
    yield download(int(start) + size, dtype="u4"), cu.cuMemUnmap(start, 2 * size), cu.cuMemRelease(twin)
    yield cu.cuMemRelease(handle), cu.cuMemAddressFree(start, 2 * size)


def _fill_shared(reserved, answers):
    start_cuda()
    handle = cu.CUipcMemHandle()
    handle.reserved = reserved
    pointer = ok(cu.cuIpcOpenMemHandle(handle, cu.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
    before = download(pointer)
    ok(cu.cuMemsetD32(pointer, 0x40000000, 2))
    answers.put((cu.__name__, plain([before, cu.cuCtxSynchronize(), cu.cuIpcCloseMemHandle(pointer)])))


def ipc():
    x, _ = x_and_y()
    ok(cu.cuCtxSynchronize())
    spawn = multiprocessing.get_context("spawn")
    answers = spawn.Queue()
    handle = ok(cu.cuIpcGetMemHandle(x))
    data = ctypes.string_at(handle.getPtr(), 64)
    child = spawn.Process(target=_fill_shared, args=(data, answers))
    child.start()
    module, seen = answers.get(timeout=30)
    child.join()
    yield module == cu.__name__, seen, download(x)
    flags = cu.CUevent_flags.CU_EVENT_INTERPROCESS | cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
    yield cu.cuIpcGetEventHandle(ok(cu.cuEventCreate(flags)))[0]


def linking():
    option, log = cu.CUjit_option, bytearray(400)
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    yield (
        cu.cuModuleLoadDataEx(b".version 7.8\nnonsense\0", 2, options, [log, len(log)]),
        bytes(log).rstrip(b"\0"),
    )
    state, image = ok(cu.cuLinkCreate(2, options, [log, len(log)])), compiled("PTX")
    yield cu.cuLinkAddData(state, cu.CUjitInputType.CU_JIT_INPUT_PTX, image, len(image), b"a", 0, [], [])
    address, size = ok(cu.cuLinkComplete(state))
    yield size > 0, cu.cuModuleLoadData(address), cu.cuLinkDestroy(state)


def errors():
    status, pointer = cu.cuMemAlloc(2**60)
    yield (
        status,
        pointer,
        cu.cuGetErrorName(status),
        cu.cuGetErrorString(status),
        isinstance(status, cu.CUresult),
    )
    yield cu.cuDeviceGet(99), cu.cuModuleGetGlobal(ok(cu.cuModuleLoadData(compiled())), b"absent")
    yield cu.cuLaunchKernel(
        kernel(b"_Z5twiceIiEvPT_"), 1, 1, 1, 4096, 1, 1, 0, 0, ((0,), (ctypes.c_void_p,)), 0
    )
    program = ok(nvrtc.nvrtcCreateProgram(b'#include "a.h"', b"bad.cu", 1, [b"#error no"], [b"a.h"]))
    (status,) = nvrtc.nvrtcCompileProgram(program, 0, [])
    log = b" " * ok(nvrtc.nvrtcGetProgramLogSize(program))
    yield status, nvrtc.nvrtcGetErrorString(status), nvrtc.nvrtcGetProgramLog(program, log), log
    for call in (
        lambda: cu.cuMemAlloc(-1),
        lambda: cu.cuMemAlloc("1"),
        lambda: cu.cuMemAlloc(),
        lambda: cu.cuInit(2**32),
        lambda: cu.cuMemcpyHtoD(0, "text", 0),
        lambda: cu.cuModuleGetFunction(0, "text"),
        lambda: cu.cuMemcpy2D(cu.CUDA_MEMCPY3D()),
        lambda: cu.cuGraphAddEmptyNode(0, [], 1),
        lambda: cu.cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, ((1,), (None,)), 0),
        lambda: cu.cuLaunchKernel(0, 1, 1, 1, 1, 1, 1, 0, 0, ((1,), ()), 0),
        lambda: setattr(cu.CUDA_MEMCPY2D(), "height", 1),
    ):
        try:
            yield call()
        except Exception as error:
            yield type(error).__name__


def runtime():
    properties = ok(rt.cudaGetDeviceProperties(0))
    yield properties.name, properties.maxGridSize, properties.uuid.bytes, properties.totalGlobalMem
    yield (
        rt.cudaSetDevice(0),
        rt.cudaGetDevice(),
        rt.cudaDeviceGetAttribute(rt.cudaDeviceAttr.cudaDevAttrWarpSize, 0),
    )
    host, kind = np.arange(N, dtype="f4"), rt.cudaMemcpyKind
    x, stream = ok(rt.cudaMalloc(host.nbytes)), ok(rt.cudaStreamCreateWithFlags(rt.cudaStreamNonBlocking))
    yield isinstance(stream, cu.CUstream), type(x).__name__, cu.cuStreamQuery(stream)
    ok(rt.cudaStreamBeginCapture(stream, rt.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal))
    ok(rt.cudaMemcpyAsync(x, host, host.nbytes, kind.cudaMemcpyHostToDevice, stream))
    ok(rt.cudaMemsetAsync(x, 0, 8, stream))
    graph = ok(rt.cudaStreamEndCapture(stream))
    yield rt.cudaGraphGetNodes(graph, 2), rt.cudaGraphLaunch(ok(rt.cudaGraphInstantiate(graph, 0)), stream)
    yield download(x), ok(rt.cudaPointerGetAttributes(x)).type
    channel = ok(rt.cudaCreateChannelDesc(32, 0, 0, 0, rt.cudaChannelFormatKind.cudaChannelFormatKindFloat))
    array = ok(rt.cudaMalloc3DArray(channel, rt.make_cudaExtent(4, 2, 0), 0))
    yield repr(ok(rt.cudaArrayGetInfo(array))[1]), repr(channel.x), channel.f
    ok(rt.cudaMemcpy2DToArray(array, 0, 0, host, 16, 16, 2, kind.cudaMemcpyHostToDevice))
    resource, sampling = rt.cudaResourceDesc(), rt.cudaTextureDesc()
    resource.res.array.array = array
    sampling.addressMode = [rt.cudaTextureAddressMode.cudaAddressModeClamp] * 3
    texture = ok(rt.cudaCreateTextureObject(resource, sampling, None))
    ok(
        cu.cuLaunchKernel(
            kernel(b"sample"), 1, 1, 1, 1, 1, 1, 0, 0, ((x, texture), (ctypes.c_void_p, None)), 0
        )
    )
    yield download(x, 1), ok(rt.cudaMalloc3D(rt.make_cudaExtent(10, 2, 2))).xsize
    pool, threshold = (
        ok(rt.cudaDeviceGetDefaultMemPool(0)),
        rt.cudaMemPoolAttr.cudaMemPoolAttrReleaseThreshold,
    )
    yield (
        rt.cudaMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(9)),
        int(ok(rt.cudaMemPoolGetAttribute(pool, threshold))),
    )
    status, _ = failed = rt.cudaMalloc(2**60)
    yield failed, rt.cudaGetErrorName(status), rt.cudaGetLastError(), rt.cudaGetLastError(), rt.cudaFree(x)


def cuda_12():
    """Written for CUDA Python 12. Its names exist only where dynacuda serves them."""
    from cuda import cuda, cudart

    context = ok(cuda.cuCtxCreate(0, 0))
    yield cuda.cuCtxDestroy(context), ok(cudart.cudaGetDeviceProperties(0)).clockRate > 0
    assert ok(cudart.cudaGetDeviceProperties(0)).cooperativeMultiDeviceLaunch in (0, 1)
    managed = ok(cudart.cudaMallocManaged(4096, cudart.cudaMemAttachGlobal))
    last = cudart.cudaMemRangeAttribute.cudaMemRangeAttributeLastPrefetchLocation
    for device in (0, cudart.cudaCpuDeviceId):
        ok(cudart.cudaMemPrefetchAsync(managed, 4096, device, 0))
        yield cudart.cudaDeviceSynchronize(), ok(cudart.cudaMemRangeGetAttribute(4, last, managed, 4096))
    graph = ok(cudart.cudaGraphCreate(0))
    nodes = [ok(cudart.cudaGraphAddEmptyNode(graph, None, 0)) for _ in range(2)]
    ok(cudart.cudaGraphAddDependencies(graph, nodes[:1], nodes[1:], 1))
    of_both = cudart.cudaGraphGetEdges(graph, 1), cuda.cuGraphGetEdges(graph, 1)
    yield [ok(edges) == [nodes[:1], nodes[1:], 1] for edges in of_both]


def start_cuda():
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))


if __name__ == "__main__":
    start_cuda()
    observed = {name: [plain(each) for each in globals()[name]()] for name in sys.argv[1:]}
    json.dump({"module": cu.__name__, **observed}, sys.stdout)
