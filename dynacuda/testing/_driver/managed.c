/* Advice and prefetches. They move nothing, and are remembered for a whole allocation at a time. */
#include "driver.h"

#define MANAGED(variable, address, size) \
    TRY(check_range(address, size, false)); \
    Allocation *variable = allocation_at(address); \
    VALID(size && variable && variable->object.kind == &managed_allocations)

static CUdevice device_of(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id
           : location.type                              ? CU_DEVICE_CPU
                                                        : CU_DEVICE_INVALID;
}

static CUresult check_place(CUdevice place) {
    if (place == CU_DEVICE_CPU) return CUDA_SUCCESS;
    CHECK_DEVICE(place);
    REQUIRE(ATTRIBUTE(place, CONCURRENT_MANAGED_ACCESS), INVALID_DEVICE);
    return CUDA_SUCCESS;
}

static CUresult prefetch(CUdeviceptr address, size_t size, CUdevice place, CUstream handle) {
    STREAM(stream, handle);
    MANAGED(allocation, address, size);
    TRY(check_place(place));
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    allocation->prefetched = place;
    /* No bytes, so it races with nothing, but the free must still follow it. */
    return submit(stream, &(Work){CU_GRAPH_NODE_TYPE_EMPTY, calling, &(Access){address, address}, 1});
}

API(cuMemPrefetchAsync, CUdeviceptr address, size_t size, CUdevice place, CUstream stream) {
    ENTER(CONTEXT);
    return prefetch(address, size, place, stream);
}

API(cuMemPrefetchAsync_v2, CUdeviceptr address, size_t size, CUmemLocation place, unsigned flags,
    CUstream stream) {
    ENTER_SINCE(12020, CONTEXT);
    VALID(!flags);
    return prefetch(address, size, device_of(place), stream);
}

static CUresult advise(CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice place) {
    MANAGED(allocation, address, size);
    if (advice >= CU_MEM_ADVISE_SET_ACCESSED_BY || advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION)
        TRY(check_place(place));
    switch (advice) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY: GIVE(&allocation->read_mostly, 1);
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY: GIVE(&allocation->read_mostly, 0);
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION: GIVE(&allocation->preferred, place);
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: GIVE(&allocation->preferred, CU_DEVICE_INVALID);
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
        GIVE(&allocation->accessed_by, allocation->accessed_by | 1u << (place + 1));
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY:
        GIVE(&allocation->accessed_by, allocation->accessed_by & ~(1u << (place + 1)));
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

API(cuMemAdvise, CUdeviceptr address, size_t size, CUmem_advise advice, CUdevice place) {
    ENTER(CONTEXT);
    return advise(address, size, advice, place);
}

API(cuMemAdvise_v2, CUdeviceptr address, size_t size, CUmem_advise advice, CUmemLocation place) {
    ENTER_SINCE(12020, CONTEXT);
    return advise(address, size, advice, device_of(place));
}

API(cuMemRangeGetAttribute, int *out, size_t room, CUmem_range_attribute attribute, CUdeviceptr address,
    size_t size) {
    ENTER(CONTEXT);
    MANAGED(allocation, address, size);
    VALID(out && room && room % sizeof *out == 0);
    switch (attribute) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY: GIVE(out, allocation->read_mostly);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION: GIVE(out, allocation->preferred);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION: GIVE(out, allocation->prefetched);
    case CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY:
        for (unsigned left = allocation->accessed_by; room; room -= sizeof *out, left &= left - 1)
            *out++ = left ? __builtin_ctz(left) - 1 : CU_DEVICE_INVALID;
        return CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}
