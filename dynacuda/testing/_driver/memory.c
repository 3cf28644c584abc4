/* Plain, pinned, registered and managed memory, and what a pointer says about itself. */
#include "driver.h"

static CUresult allocate_here(Kind *kind, void *out, size_t size, unsigned flags, void *existing) {
    VALID(out && size);
    Context *context = current();
    if (kind == &device_allocations) TRY(charge(context->device, size));
    Allocation *allocation = allocate(kind, context, context->device, size, (uintptr_t)existing);
    if (!allocation && kind == &device_allocations) devices[context->device].used -= size;
    REQUIRE(allocation, OUT_OF_MEMORY);
    allocation->flags = flags;
    GIVE((uintptr_t *)out, allocation->start);
}

/* The real calls may wait for the device, but do not promise to, so pending uses are a violation. */
static CUresult free_now(uintptr_t address, Kind *kind, Kind *or_kind) {
    if (!address) return CUDA_SUCCESS;
    Allocation *allocation;
    TRY(find_to_free(address, &allocation));
    if (allocation->object.kind != kind && allocation->object.kind != or_kind) {
        violation("cannot free %s", allocation->object.kind->name);
        return CUDA_ERROR_INVALID_VALUE;
    }
    check_idle(allocation, NULL);
    destroy(allocation);
    return CUDA_SUCCESS;
}

API(cuMemAlloc_v2, CUdeviceptr *out, size_t size) {
    ENTER(CONTEXT | UNSAFE);
    return allocate_here(&device_allocations, out, size, 0, NULL);
}

API(cuMemAllocPitch_v2, CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element) {
    ENTER(CONTEXT | UNSAFE);
    VALID(pitch && (element == 4 || element == 8 || element == 16));
    *pitch = roundup(width, 512);
    return allocate_here(&device_allocations, out, *pitch * height, 0, NULL);
}

API(cuMemAllocManaged, CUdeviceptr *out, size_t size, unsigned flags) {
    ENTER(CONTEXT | UNSAFE);
    REQUIRE(ATTRIBUTE(current()->device, MANAGED_MEMORY), NOT_SUPPORTED);
    VALID(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    return allocate_here(&managed_allocations, out, size, flags, NULL);
}

API(cuMemFree_v2, CUdeviceptr address) {
    ENTER(HEALTHY | UNSAFE);
    /* dynacuda frees one byte in order to wait, as the real call does, without spoiling a capture. */
    Allocation *allocation = allocation_at(address);
    if (allocation && allocation->size == 1 && current()) TRY(synchronize(&current()->all));
    return free_now(address, &device_allocations, &managed_allocations);
}

API(cuMemAllocHost_v2, void **out, size_t size) {
    ENTER(CONTEXT | UNSAFE);
    return allocate_here(&pinned_allocations, out, size, 0, NULL);
}

API(cuMemHostAlloc, void **out, size_t size, unsigned flags) {
    ENTER(CONTEXT | UNSAFE);
    VALID(flags < 8);
    if (!size) GIVE(out, NULL);
    return allocate_here(&pinned_allocations, out, size, flags, NULL);
}

API(cuMemFreeHost, void *address) {
    ENTER(HEALTHY | UNSAFE);
    return free_now((uintptr_t)address, &pinned_allocations, NULL);
}

API(cuMemHostRegister_v2, void *address, size_t size, unsigned flags) {
    ENTER(CONTEXT | UNSAFE);
    REQUIRE(ATTRIBUTE(current()->device, HOST_REGISTER_SUPPORTED), NOT_SUPPORTED);
    VALID(address && size && flags < 16 && !in_arena((uintptr_t)address));
    REQUIRE(!allocation_overlapping((uintptr_t)address, size), HOST_MEMORY_ALREADY_REGISTERED);
    return allocate_here(&registrations, &address, size, flags, address);
}

API(cuMemHostUnregister, void *address) {
    ENTER(CONTEXT | UNSAFE);
    if (allocation_at((uintptr_t)address)) return free_now((uintptr_t)address, &registrations, NULL);
    violation("%p is not registered", address);
    return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

API(cuMemHostGetFlags, unsigned *flags, void *address) {
    ENTER(CONTEXT);
    Allocation *allocation = allocation_at((uintptr_t)address);
    VALID(allocation && on_host(allocation));
    GIVE(flags, allocation->flags | CU_MEMHOSTALLOC_DEVICEMAP);
}

API(cuMemHostGetDevicePointer_v2, CUdeviceptr *out, void *address, unsigned flags) {
    ENTER(CONTEXT);
    Allocation *allocation = allocation_at((uintptr_t)address);
    VALID(allocation && on_host(allocation) && !flags);
    GIVE(out, (uintptr_t)address);
}

API(cuMemGetInfo_v2, size_t *available, size_t *total) {
    ENTER(CONTEXT);
    GIVE_OPTIONAL(available, device_memory - MIN(devices[current()->device].used, device_memory));
    GIVE_OPTIONAL(total, device_memory);
    return CUDA_SUCCESS;
}

API(cuMemGetAddressRange_v2, CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    ENTER(CONTEXT);
    Allocation *allocation = allocation_at(address);
    REQUIRE(allocation, NOT_FOUND);
    GIVE_OPTIONAL(start, allocation->start);
    GIVE_OPTIONAL(size, allocation->size);
    return CUDA_SUCCESS;
}

static CUresult pointer_attribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    const Allocation *known = allocation_at(address),
                     *a = known ?: &(Allocation){.device = CU_DEVICE_INVALID};
    bool managed = a->object.kind == &managed_allocations;
    unsigned *number = out;
    uintptr_t *wide = out;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        GIVE((void **)out, a->object.context ? a->object.context->object.handle : NULL);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        GIVE(number, !known ? 0 : on_host(a) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: GIVE(wide, known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: GIVE(wide, !known || managed || on_host(a) ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: GIVE(wide, (uintptr_t)a->object.handle);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: GIVE(number, managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: GIVE(number, a->device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: GIVE(wide, a->start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: GIVE(wide, a->size);
    case CU_POINTER_ATTRIBUTE_MAPPED: GIVE(number, known != NULL);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        GIVE(number, a->object.kind == &device_allocations && !a->pool);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        GIVE((void **)out, a->pool ? ((Object *)a->pool)->handle : NULL);
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

API(cuPointerGetAttribute, void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER(STARTED);
    VALID(allocation_at(address));
    return pointer_attribute(out, attribute, address);
}

API(cuPointerGetAttributes, unsigned count, CUpointer_attribute *attributes, void **out,
    CUdeviceptr address) {
    ENTER(STARTED);
    for (unsigned i = 0; i < count; i++) TRY(pointer_attribute(out[i], attributes[i], address));
    return CUDA_SUCCESS;
}
