// The driver API called from C++ with nothing around it. Each function returns its first failure.
#include <cuda.h>

#define TRY(call) \
    if (CUresult status = (call)) return status
#define REPEAT for (int i = 0; i < calls; ++i)

extern "C" {

CUresult launch(int calls, CUstream stream, CUfunction kernel, unsigned grid, unsigned block, void **values) {
    REPEAT TRY(cuLaunchKernel(kernel, grid, 1, 1, block, 1, 1, 0, stream, values, nullptr));
    return CUDA_SUCCESS;
}

CUresult launch_graph(int calls, CUstream stream, CUgraphExec graph) {
    REPEAT TRY(cuGraphLaunch(graph, stream));
    return CUDA_SUCCESS;
}

CUresult raw_call(int calls, CUstream, CUdevice *device) {
    REPEAT TRY(cuCtxGetDevice(device));
    return CUDA_SUCCESS;
}

CUresult allocate(int calls, CUstream stream, size_t size) {
    CUdeviceptr memory;
    REPEAT {
        TRY(cuMemAllocAsync(&memory, size, stream));
        TRY(cuMemFreeAsync(memory, stream));
    }
    return CUDA_SUCCESS;
}

CUresult copy(int calls, CUstream stream, CUdeviceptr memory, const void *source, void *out, size_t size) {
    REPEAT {
        if (source) TRY(cuMemcpyHtoDAsync(memory, source, size, stream));
        if (out) TRY(cuMemcpyDtoHAsync(out, memory, size, stream));
    }
    return cuStreamSynchronize(stream);
}
}
