/* Virtual memory, and memory from other processes and APIs. Physical memory is a memfd, so its bytes really
   are shared, and touching an address that is not mapped or not opened for access is a segmentation fault. */
#include "driver.h"
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define GRANULARITY ((size_t)2 << 20)

typedef struct {
    Object object;
    int fd;
    size_t size, charged;
    CUdevice device;
    bool exportable;
} Physical;
typedef struct {
    uintptr_t start;
    size_t size, charged;
} Mapping;

static Mapping *mappings;
static size_t mapping_count;

static void close_physical(void *object) {
    Physical *physical = object;
    devices[physical->device].used -= physical->charged;
    close(physical->fd);
}

static void release_range(void *object) { device_allocations.release(object); }

static Kind physicals = {"physical memory", close_physical}, externals = {"external memory", close_physical},
            ranges = {"address range", release_range};

static CUresult adopt(Kind *kind, int fd, CUdevice device, Physical **out) {
    struct stat status;
    VALID(!fstat(fd, &status) && S_ISREG(status.st_mode));
    *out = CREATE(Physical, *kind, NULL);
    **out = (Physical){(*out)->object, fd, status.st_size, 0, device};
    return CUDA_SUCCESS;
}

static CUresult check_properties(const CUmemAllocationProp *properties) {
    VALID(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    VALID(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    CHECK_DEVICE(properties->location.id);
    return CUDA_SUCCESS;
}

API(cuMemGetAllocationGranularity, size_t *out, const CUmemAllocationProp *properties, int option) {
    ENTER(HEALTHY);
    TRY(check_properties(properties));
    GIVE(out, GRANULARITY);
}

API(cuMemAddressReserve, CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint, uint64_t flags) {
    ENTER(CONTEXT);
    VALID(out && size && size % GRANULARITY == 0 && !flags);
    Allocation *range = allocate(&ranges, NULL, current()->device, size + GRANULARITY, 0);
    REQUIRE(range, OUT_OF_MEMORY);
    *out = roundup(range->start, GRANULARITY);
    mprotect((void *)*out, size, PROT_NONE);
    return CUDA_SUCCESS;
}

#define RANGE(variable, address, size) \
    TRY(check_range(address, size, true)); \
    Allocation *variable = allocation_at(address); \
    VALID(size && variable->object.kind == &ranges)

static size_t mapped_bytes(uintptr_t start, size_t size) {
    size_t total = 0;
    for (Mapping *m = mappings; m < mappings + mapping_count; m++)
        if (m->start < start + size && start < m->start + m->size)
            total += MIN(start + size, m->start + m->size) - MAX(start, m->start);
    return total;
}

API(cuMemAddressFree, CUdeviceptr address, size_t size) {
    ENTER(HEALTHY);
    RANGE(range, address, size);
    VALID(size + GRANULARITY == range->size && !mapped_bytes(address, size));
    mprotect((void *)address, size, PROT_READ | PROT_WRITE);
    destroy(range);
    return CUDA_SUCCESS;
}

API(cuMemCreate, void **out, size_t size, const CUmemAllocationProp *properties, uint64_t flags) {
    ENTER(HEALTHY);
    TRY(check_properties(properties));
    VALID(out && size && size % GRANULARITY == 0 && !flags);
    int fd = memfd_create("physical memory", MFD_CLOEXEC);
    Physical *physical;
    REQUIRE(!ftruncate(fd, size), OUT_OF_MEMORY);
    TRY(adopt(&physicals, fd, properties->location.id, &physical));
    if (charge(physical->device, size)) return destroy(physical), CUDA_ERROR_OUT_OF_MEMORY;
    physical->charged = size;
    physical->exportable = properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    GIVE(out, physical->object.handle);
}

API(cuMemRelease, void *handle) {
    ENTER(HEALTHY);
    FIND(Physical, physical, physicals, handle);
    destroy(physical);
    return CUDA_SUCCESS;
}

API(cuMemMap, CUdeviceptr address, size_t size, size_t offset, void *handle, uint64_t flags) {
    ENTER(HEALTHY);
    FIND(Physical, physical, physicals, handle);
    RANGE(range, address, size);
    VALID(address % GRANULARITY == 0 && size == physical->size && !offset && !flags);
    VALID(!mapped_bytes(address, size));
    mmap((void *)address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, physical->fd, 0);
    *APPEND(mappings, mapping_count) = (Mapping){address, size, physical->charged};
    physical->charged = 0; /* The mapping outlives the handle. */
    return CUDA_SUCCESS;
}

API(cuMemSetAccess, CUdeviceptr address, size_t size, const CUmemAccessDesc *grants, size_t count) {
    ENTER(HEALTHY);
    RANGE(range, address, size);
    VALID(mapped_bytes(address, size) == size && count == 1 && grants->location.id == range->device);
    mprotect((void *)address, size, grants->flags); /* The flags have the values of PROT_*. */
    return CUDA_SUCCESS;
}

API(cuMemUnmap, CUdeviceptr address, size_t size) {
    ENTER(HEALTHY);
    RANGE(range, address, size);
    for (Mapping *m = mappings; m < mappings + mapping_count; m++) {
        if (m->start != address || m->size != size) continue;
        check_idle(range, NULL);
        mmap((void *)address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
        devices[range->device].used -= m->charged;
        *m = mappings[--mapping_count];
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

API(cuMemExportToShareableHandle, int *out, void *handle, CUmemAllocationHandleType type, uint64_t flags) {
    ENTER(HEALTHY);
    FIND(Physical, physical, physicals, handle);
    VALID(physical->exportable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags);
    GIVE(out, dup(physical->fd));
}

API(cuMemImportFromShareableHandle, void **out, intptr_t fd, CUmemAllocationHandleType type) {
    ENTER(CONTEXT);
    VALID(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    Physical *physical;
    TRY(adopt(&physicals, fd, current()->device, &physical));
    physical->fd = dup(fd);
    GIVE(out, physical->object.handle);
}

API(cuImportExternalMemory, void **out, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *source) {
    ENTER(CONTEXT);
    VALID(source->type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD);
    Physical *external;
    if (adopt(&externals, source->handle.fd, current()->device, &external))
        return close(source->handle.fd), CUDA_ERROR_UNKNOWN; /* as the real driver does */
    GIVE(out, external->object.handle);
}

/* The buffer is a copy, so the exporter sees no writes. */
API(cuExternalMemoryGetMappedBuffer, CUdeviceptr *out, void *handle,
    const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *part) {
    ENTER(CONTEXT);
    FIND(Physical, external, externals, handle);
    VALID(part->size && part->offset + part->size <= external->size);
    TRY(charge(external->device, part->size));
    Allocation *buffer = allocate(&device_allocations, current(), external->device, part->size, 0);
    buffer->dirty = true;
    VALID(pread(external->fd, (void *)buffer->start, part->size, part->offset) > 0);
    GIVE(out, buffer->start);
}

API(cuDestroyExternalMemory, void *handle) {
    ENTER(CONTEXT | UNSAFE);
    FIND(Physical, external, externals, handle);
    destroy(external);
    return CUDA_SUCCESS;
}
