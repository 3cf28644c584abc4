/* Attributes, parameters and occupancy of functions and kernels. */
#include "driver.h"

Function *find_function(const void *handle) { return peek(&kernels, handle) ?: find(&functions, handle); }

int function_attribute(const Function *function, CUfunction_attribute attribute, CUdevice device) {
    const Entry *entry = function->entry;
    if (function->settings[device][attribute] >= 0) return function->settings[device][attribute];
    if (function->kernel) return function_attribute(function->kernel, attribute, device);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return entry->max_threads ?: ATTRIBUTE(device, MAX_THREADS_PER_BLOCK);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return entry->shared_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return entry->registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return function->module->image.architecture;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return ATTRIBUTE(device, MAX_SHARED_MEMORY_PER_BLOCK) - entry->shared_bytes;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return -1;
    default: return 0;
    }
}

static CUresult get_attribute(int *value, CUfunction_attribute attribute, Function *function,
                              CUdevice device) {
    CHECK_DEVICE(device);
    VALID(attribute < CU_FUNC_ATTRIBUTE_MAX);
    GIVE(value, function_attribute(function, attribute, device));
}

static CUresult set_attribute(int value, CUfunction_attribute attribute, Function *function,
                              CUdevice device) {
    CHECK_DEVICE(device);
    VALID(attribute >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && attribute < CU_FUNC_ATTRIBUTE_MAX);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        VALID(value >= 0 &&
              value <= ATTRIBUTE(device, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - function->entry->shared_bytes);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) VALID(value >= -1 && value <= 100);
    GIVE(&function->settings[device][attribute], value);
}

static CUresult parameter_info(Function *function, size_t index, size_t *offset, size_t *size) {
    VALID(index < function->entry->parameter_count);
    GIVE_OPTIONAL(size, function->entry->parameters[index].size);
    GIVE(offset, function->entry->parameters[index].offset);
}

/* The cuFunc calls take no CUkernel, which is an ordinary error. */
#define FUNCTION(variable, handle) \
    Function *variable = find_function(handle); \
    REQUIRE(variable && variable->object.kind == &functions, INVALID_HANDLE)
#define FUNCTION_OR_KERNEL(variable, handle) \
    Function *variable = find_function(handle); \
    REQUIRE(variable, INVALID_HANDLE)

API(cuFuncGetAttribute, int *value, CUfunction_attribute attribute, CUfunction handle) {
    ENTER(CONTEXT);
    FUNCTION(function, handle);
    return get_attribute(value, attribute, function, function->module->object.context->device);
}

API(cuFuncSetAttribute, CUfunction handle, CUfunction_attribute attribute, int value) {
    ENTER(CONTEXT);
    FUNCTION(function, handle);
    return set_attribute(value, attribute, function, function->module->object.context->device);
}

API(cuFuncGetParamInfo, CUfunction handle, size_t index, size_t *offset, size_t *size) {
    ENTER_SINCE(12040, CONTEXT);
    FUNCTION(function, handle);
    return parameter_info(function, index, offset, size);
}

API(cuFuncGetName, const char **name, CUfunction handle) {
    ENTER_SINCE(12030, CONTEXT);
    FUNCTION(function, handle);
    GIVE(name, function->entry->name);
}

API(cuFuncGetModule, CUmodule *module, CUfunction handle) {
    ENTER(CONTEXT);
    FUNCTION(function, handle);
    GIVE(module, function->module->object.handle);
}

API(cuKernelGetAttribute, int *value, CUfunction_attribute attribute, CUkernel handle, CUdevice device) {
    ENTER_SINCE(12000, HEALTHY);
    FIND(Function, kernel, kernels, handle);
    return get_attribute(value, attribute, kernel, device);
}

API(cuKernelSetAttribute, CUfunction_attribute attribute, int value, CUkernel handle, CUdevice device) {
    ENTER_SINCE(12000, HEALTHY);
    FIND(Function, kernel, kernels, handle);
    return set_attribute(value, attribute, kernel, device);
}

API(cuKernelGetParamInfo, CUkernel handle, size_t index, size_t *offset, size_t *size) {
    ENTER_SINCE(12040, HEALTHY);
    FIND(Function, kernel, kernels, handle);
    return parameter_info(kernel, index, offset, size);
}

API(cuKernelGetName, const char **name, CUkernel handle) {
    ENTER_SINCE(12030, HEALTHY);
    FIND(Function, kernel, kernels, handle);
    GIVE(name, kernel->entry->name);
}

/* On one multiprocessor, as limited by threads and shared memory. Registers are left out. */
int resident_blocks(const Function *function, CUdevice device, int threads, size_t shared) {
    if (threads > function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, device)) return 0;
    if (shared >
        (size_t)function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device))
        return 0;
    shared += function->entry->shared_bytes + ATTRIBUTE(device, RESERVED_SHARED_MEMORY_PER_BLOCK);
    int by_threads = ATTRIBUTE(device, MAX_THREADS_PER_MULTIPROCESSOR) / roundup(threads, 32);
    int by_memory = ATTRIBUTE(device, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / MAX(shared, 1);
    return MIN(MIN(by_threads, by_memory), ATTRIBUTE(device, MAX_BLOCKS_PER_MULTIPROCESSOR));
}

API(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, CUfunction handle, int threads, size_t shared) {
    ENTER(CONTEXT);
    FUNCTION_OR_KERNEL(function, handle);
    VALID(threads > 0);
    GIVE(blocks, resident_blocks(function, current()->device, threads, shared));
}

API(cuOccupancyMaxPotentialBlockSize, int *grid, int *block, CUfunction handle, CUoccupancyB2DSize shared_for,
    size_t shared, int limit) {
    ENTER(CONTEXT);
    FUNCTION_OR_KERNEL(function, handle);
    VALID(grid && block && limit >= 0);
    REQUIRE(!shared_for, NOT_SUPPORTED);
    CUdevice device = current()->device;
    int most = function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, device), best = 0;
    *grid = *block = 0;
    for (int threads = MIN(limit ?: most, most); threads > 0; threads = (threads - 1) / 32 * 32) {
        int blocks = resident_blocks(function, device, threads, shared);
        if (blocks * threads <= best) continue;
        best = blocks * threads;
        *block = threads;
        *grid = blocks * ATTRIBUTE(device, MULTIPROCESSOR_COUNT);
    }
    return CUDA_SUCCESS;
}

API(cuOccupancyAvailableDynamicSMemPerBlock, size_t *shared, CUfunction handle, int blocks, int threads) {
    ENTER(CONTEXT);
    FUNCTION_OR_KERNEL(function, handle);
    CUdevice device = current()->device;
    VALID(blocks > 0 && threads > 0 && blocks <= resident_blocks(function, device, threads, 0));
    int share = ATTRIBUTE(device, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / blocks -
                function->entry->shared_bytes - ATTRIBUTE(device, RESERVED_SHARED_MEMORY_PER_BLOCK);
    GIVE(shared,
         MIN(share, function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device)));
}

API(cuOccupancyMaxPotentialClusterSize, int *size, CUfunction handle, const CUlaunchConfig *config) {
    ENTER_SINCE(11080, CONTEXT);
    FUNCTION_OR_KERNEL(function, handle);
    GIVE(size,
         function_attribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, current()->device)
             ? 16
             : 8);
}

API(cuOccupancyMaxActiveClusters, int *clusters, CUfunction handle, const CUlaunchConfig *config) {
    ENTER_SINCE(11080, CONTEXT);
    FUNCTION_OR_KERNEL(function, handle);
    VALID(config);
    unsigned size = 0, threads = config->blockDimX * config->blockDimY * config->blockDimZ;
    for (const CUlaunchAttribute *a = config->attrs; a < config->attrs + config->numAttrs; a++)
        if (a->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            size = a->value.clusterDim.x * a->value.clusterDim.y * a->value.clusterDim.z;
    VALID(size && threads);
    CUdevice device = current()->device;
    GIVE(clusters, resident_blocks(function, device, threads, config->sharedMemBytes) *
                       ATTRIBUTE(device, MULTIPROCESSOR_COUNT) / size);
}
