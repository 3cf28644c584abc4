/* Memory pools and stream-ordered allocation. Freed memory stays reserved until a synchronize or a trim. */
#include "driver.h"

struct Pool {
    Object object;
    CUdevice device;
    uint64_t used, used_high, reserved, reserved_high, threshold, limit;
    int reuse[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
    CUmemAccess_flags access[MAX_DEVICES];
    Pool *next;
};

static Kind pools = {"pool"}, default_pools = {"default pool"}, draining = {"destroyed pool"};
static Pool *all;

#define POOL(variable, handle) \
    Pool *variable = peek(&default_pools, handle) ?: find(&pools, handle); \
    VALID(variable)
#define CHECK_POOLS(device) \
    CHECK_DEVICE(device); \
    REQUIRE(ATTRIBUTE(device, MEMORY_POOLS_SUPPORTED), NOT_SUPPORTED)

static Pool *create_pool(Kind *kind, CUdevice device) {
    Pool *pool = CREATE(Pool, *kind, NULL);
    pool->device = device;
    pool->access[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    for (size_t i = 0; i < COUNT(pool->reuse); i++) pool->reuse[i] = 1;
    pool->next = all;
    return all = pool;
}

static Pool *default_pool(CUdevice device) {
    return devices[device].default_pool
               ?: (devices[device].default_pool = create_pool(&default_pools, device));
}

static Pool *current_pool(CUdevice device) { return devices[device].pool ?: default_pool(device); }

static void trim(Pool *pool, uint64_t keep) {
    uint64_t reserved = MAX(pool->used, MIN(pool->reserved, keep));
    devices[pool->device].used -= pool->reserved - reserved;
    pool->reserved = reserved;
}

void shrink_pools(void) {
    for (Pool *pool = all; pool; pool = pool->next) trim(pool, pool->threshold);
}

/* A destroyed pool lasts as long as its allocations. */
static void drain(Pool *pool) {
    trim(pool, 0);
    if (pool->used) return;
    Pool **link = &all;
    while (*link != pool) link = &(*link)->next;
    *link = pool->next;
    destroy(pool);
}

void return_to_pool(Allocation *allocation) {
    allocation->pool->used -= allocation->size;
    if (allocation->pool->object.kind == &draining) drain(allocation->pool);
}

bool pool_is_visible(const Pool *pool, CUdevice device) { return pool->access[device]; }

static CUresult allocate_async(CUdeviceptr *out, size_t size, Pool *pool, Stream *stream) {
    VALID(out);
    if (stream->capture) {
        violation("the stream is capturing, so the graph would own this memory, which is not modelled");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    TRY(check_unsafe_call());
    if (!size) GIVE(out, 0);
    REQUIRE(size <= device_memory && (!pool->limit || pool->used + size <= pool->limit), OUT_OF_MEMORY);
    uint64_t reserved = MAX(pool->reserved, pool->used + size);
    TRY(charge(pool->device, reserved - pool->reserved));
    pool->reserved = reserved;
    pool->reserved_high = MAX(pool->reserved_high, reserved);
    TRY(step(stream));
    Allocation *allocation = allocate(&device_allocations, NULL, pool->device, size, 0);
    REQUIRE(allocation, OUT_OF_MEMORY);
    allocation->pool = pool;
    allocation->born = stream->now;
    pool->used += size;
    pool->used_high = MAX(pool->used_high, pool->used);
    GIVE(out, allocation->start);
}

API(cuMemAllocAsync, CUdeviceptr *out, size_t size, CUstream handle) {
    ENTER(HEALTHY);
    STREAM(stream, handle);
    CHECK_POOLS(stream->object.context->device);
    return allocate_async(out, size, current_pool(stream->object.context->device), stream);
}

API(cuMemAllocFromPoolAsync, CUdeviceptr *out, size_t size, CUmemoryPool from, CUstream handle) {
    ENTER(HEALTHY);
    STREAM(stream, handle);
    POOL(pool, from);
    return allocate_async(out, size, pool, stream);
}

API(cuMemFreeAsync, CUdeviceptr address, CUstream handle) {
    ENTER(HEALTHY);
    STREAM(stream, handle);
    CHECK_POOLS(stream->object.context->device);
    if (!address) return CUDA_SUCCESS;
    Allocation *allocation;
    TRY(find_to_free(address, &allocation));
    if (stream->capture || allocation->object.kind != &device_allocations) {
        violation("cannot free %s%s", allocation->object.kind->name,
                  stream->capture ? " on a capturing stream" : "");
        return CUDA_ERROR_INVALID_VALUE;
    }
    TRY(check_unsafe_call());
    TRY(step(stream));
    check_idle(allocation, stream);
    destroy(allocation);
    return CUDA_SUCCESS;
}

API(cuDeviceGetDefaultMemPool, CUmemoryPool *handle, CUdevice device) {
    ENTER(STARTED);
    CHECK_POOLS(device);
    GIVE(handle, default_pool(device)->object.handle);
}

API(cuDeviceGetMemPool, CUmemoryPool *handle, CUdevice device) {
    ENTER(STARTED);
    CHECK_POOLS(device);
    GIVE(handle, current_pool(device)->object.handle);
}

API(cuDeviceSetMemPool, CUdevice device, CUmemoryPool handle) {
    ENTER(STARTED);
    POOL(pool, handle);
    VALID(pool->device == device);
    GIVE(&devices[device].pool, pool);
}

API(cuMemPoolCreate, CUmemoryPool *handle, const CUmemPoolProps *properties) {
    ENTER(HEALTHY | UNSAFE);
    VALID(handle && properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    VALID(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    CHECK_POOLS(properties->location.id);
    Pool *pool = create_pool(&pools, properties->location.id);
#if CUDA_VERSION >= 12020
    pool->limit = properties->maxSize;
#endif
    GIVE(handle, pool->object.handle);
}

API(cuMemPoolDestroy, CUmemoryPool handle) {
    ENTER(HEALTHY | UNSAFE);
    POOL(pool, handle);
    VALID(pool->object.kind == &pools);
    if (devices[pool->device].pool == pool) devices[pool->device].pool = NULL;
    pools.live--;
    draining.live++;
    pool->object.kind = &draining;
    drain(pool);
    return CUDA_SUCCESS;
}

API(cuMemPoolTrimTo, CUmemoryPool handle, size_t keep) {
    ENTER(HEALTHY | UNSAFE);
    POOL(pool, handle);
    trim(pool, keep);
    return CUDA_SUCCESS;
}

API(cuMemPoolGetAttribute, CUmemoryPool handle, CUmemPool_attribute attribute, uint64_t *value) {
    ENTER(HEALTHY);
    POOL(pool, handle);
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: GIVE(value, pool->threshold);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: GIVE(value, pool->reserved);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: GIVE(value, pool->reserved_high);
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: GIVE(value, pool->used);
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: GIVE(value, pool->used_high);
    default: VALID(attribute && attribute < COUNT(pool->reuse)); GIVE((int *)value, pool->reuse[attribute]);
    }
}

API(cuMemPoolSetAttribute, CUmemoryPool handle, CUmemPool_attribute attribute, uint64_t *value) {
    ENTER(HEALTHY);
    POOL(pool, handle);
    VALID(value);
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: GIVE(&pool->threshold, *value);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: VALID(!*value); GIVE(&pool->reserved_high, pool->reserved);
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: VALID(!*value); GIVE(&pool->used_high, pool->used);
    default: VALID(attribute && attribute < COUNT(pool->reuse)); GIVE(&pool->reuse[attribute], *(int *)value);
    }
}

API(cuMemPoolSetAccess, CUmemoryPool handle, const CUmemAccessDesc *grants, size_t count) {
    ENTER(HEALTHY);
    POOL(pool, handle);
    for (const CUmemAccessDesc *grant = grants; grant < grants + count; grant++) {
        VALID(grant->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
        CHECK_DEVICE(grant->location.id);
        REQUIRE(grant->location.id != pool->device || grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                INVALID_DEVICE);
        pool->access[grant->location.id] = grant->flags;
    }
    return CUDA_SUCCESS;
}

API(cuMemPoolGetAccess, CUmemAccess_flags *flags, CUmemoryPool handle, CUmemLocation *location) {
    ENTER(HEALTHY);
    POOL(pool, handle);
    VALID(location && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
    CHECK_DEVICE(location->id);
    GIVE(flags, pool->access[location->id]);
}
