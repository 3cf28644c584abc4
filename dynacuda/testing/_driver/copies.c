/* Copies and fills. The bytes move at once, while the work stays pending for the purpose of ordering. */
#include "driver.h"

typedef struct {
    uintptr_t start;
    size_t pitch, plane;
    CUmemorytype type;
} Side;
typedef struct {
    Side to, from;
    size_t width, height, depth;
    uint32_t value, value_size; /* of a fill, which has no `from` */
} Transfer;

static void run(const Work *work, Stream *stream) {
    const Transfer *t = work->data;
    for (size_t z = 0; z < t->depth; z++)
        for (size_t y = 0; y < t->height; y++) {
            char *row = (char *)t->to.start + z * t->to.plane + y * t->to.pitch;
            if (!t->value_size) {
                memmove(row, (char *)t->from.start + z * t->from.plane + y * t->from.pitch, t->width);
                continue;
            }
            memcpy(row, &t->value, t->value_size);
            for (size_t done = t->value_size; done < t->width; done *= 2)
                memcpy(row + done, row, MIN(done, t->width - done));
        }
}

/* Checks one side, and adds its access unless it is pageable memory. */
static CUresult add_side(Work *work, const Transfer *t, const Side *side, bool write) {
    VALID(t->height == 1 || (side->pitch >= t->width && side->pitch <= INT32_MAX));
    VALID(t->depth == 1 || side->plane >= side->pitch * t->height);
    size_t size = (t->depth - 1) * side->plane + (t->height - 1) * side->pitch + t->width;
    TRY(check_range(side->start, size, side->type == CU_MEMORYTYPE_DEVICE));
    Allocation *allocation = allocation_at(side->start);
    if (!allocation) return CUDA_SUCCESS;
    if (side->type == CU_MEMORYTYPE_HOST && allocation->object.kind == &device_allocations) {
        violation("%#lx is device memory, given as host memory", side->start);
        return CUDA_ERROR_INVALID_VALUE;
    }
    size_t pitch = size > t->width * t->height * t->depth ? side->pitch : 0;
    work->accesses[work->access_count++] = (Access){side->start, side->start + size, t->width, pitch, write};
    return CUDA_SUCCESS;
}

static CUresult enqueue(Transfer t, CUstream handle) {
    STREAM(stream, handle);
    if (!t.width || !t.height || !t.depth) return CUDA_SUCCESS;
    Access accesses[2];
    CUgraphNodeType type = t.value_size ? CU_GRAPH_NODE_TYPE_MEMSET : CU_GRAPH_NODE_TYPE_MEMCPY;
    Work work = {type, calling, accesses, 0, run, &t, sizeof t};
    if (t.value_size)
        VALID(t.to.start % t.value_size == 0 && (t.height == 1 || t.to.pitch % t.value_size == 0));
    else TRY(add_side(&work, &t, &t.from, false));
    TRY(add_side(&work, &t, &t.to, true));
    bool comparable = accesses[0].pitch == accesses[1].pitch;
    if (work.access_count == 2 && comparable && conflict(&accesses[0], &accesses[1]))
        violation("the source and the destination overlap");
    return submit(stream, &work);
}

/* A call without a stream runs on the legacy stream, and waits only as far as NVIDIA promises. */
static CUresult blocking(Transfer t) {
    STREAM(legacy, NULL);
    Allocation *to = allocation_at(t.to.start), *from = allocation_at(t.from.start);
    bool staged = !t.value_size && !from && to && !on_host(to);
    if (staged) {
        TRY(order(legacy, NULL));
        TRY(synchronize(&legacy->clock));
        return enqueue(t, NULL);
    }
    bool waits = !to || on_host(to) || (from && on_host(from));
    TRY(enqueue(t, NULL));
    return waits ? synchronize(&legacy->clock) : CUDA_SUCCESS;
}

#define LINEAR(to_type, from_type) \
    (Transfer){{to, .type = CU_MEMORYTYPE_##to_type}, {from, .type = CU_MEMORYTYPE_##from_type}, size, 1, 1}
#define COPIES(plain, async, to_type, from_type) \
    API(plain, uintptr_t to, uintptr_t from, size_t size) { \
        ENTER(CONTEXT); \
        return blocking(LINEAR(to_type, from_type)); \
    } \
    API(async, uintptr_t to, uintptr_t from, size_t size, CUstream stream) { \
        ENTER(HEALTHY); \
        return enqueue(LINEAR(to_type, from_type), stream); \
    }

COPIES(cuMemcpy, cuMemcpyAsync, UNIFIED, UNIFIED)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, DEVICE, HOST)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, HOST, DEVICE)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE, DEVICE)

API(cuMemcpyPeer, uintptr_t to, CUcontext to_context, uintptr_t from, CUcontext from_context, size_t size) {
    ENTER(CONTEXT);
    return blocking(LINEAR(DEVICE, DEVICE));
}

API(cuMemcpyPeerAsync, uintptr_t to, CUcontext to_context, uintptr_t from, CUcontext from_context,
    size_t size, CUstream stream) {
    ENTER(HEALTHY);
    return enqueue(LINEAR(DEVICE, DEVICE), stream);
}

#define SIDE(p, end, z, rows) \
    (Side) { \
        ((p)->end##MemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)(p)->end##Host : (p)->end##Device) + \
            (p)->end##XInBytes + ((p)->end##Y + (z) * (rows)) * (p)->end##Pitch, \
            (p)->end##Pitch, (p)->end##Pitch *(rows), (p)->end##MemoryType \
    }
#define PLANE(p) (Transfer){SIDE(p, dst, 0, 0), SIDE(p, src, 0, 0), (p)->WidthInBytes, (p)->Height, 1}
#define BOX(p) \
    (Transfer) { \
        SIDE(p, dst, (p)->dstZ, (p)->dstHeight), SIDE(p, src, (p)->srcZ, (p)->srcHeight), (p)->WidthInBytes, \
            (p)->Height, (p)->Depth \
    }
#define CHECK_LINEAR(p) \
    VALID(p && p->srcMemoryType && p->dstMemoryType); \
    REQUIRE(p->srcMemoryType != CU_MEMORYTYPE_ARRAY && p->dstMemoryType != CU_MEMORYTYPE_ARRAY, NOT_SUPPORTED)

API(cuMemcpy2D_v2, const CUDA_MEMCPY2D *p) {
    ENTER(CONTEXT);
    CHECK_LINEAR(p);
    return blocking(PLANE(p));
}
API(cuMemcpy2DUnaligned_v2, const CUDA_MEMCPY2D *p) {
    ENTER(CONTEXT);
    CHECK_LINEAR(p);
    return blocking(PLANE(p));
}
API(cuMemcpy3D_v2, const CUDA_MEMCPY3D *p) {
    ENTER(CONTEXT);
    CHECK_LINEAR(p);
    return blocking(BOX(p));
}
API(cuMemcpy3DPeer, const CUDA_MEMCPY3D_PEER *p) {
    ENTER(CONTEXT);
    CHECK_LINEAR(p);
    return blocking(BOX(p));
}

API(cuMemcpy2DAsync_v2, const CUDA_MEMCPY2D *p, CUstream stream) {
    ENTER(HEALTHY);
    CHECK_LINEAR(p);
    return enqueue(PLANE(p), stream);
}

API(cuMemcpy3DAsync_v2, const CUDA_MEMCPY3D *given, CUstream stream) {
    ENTER(HEALTHY);
    VALID(given);
    CUDA_MEMCPY3D flat = *given, *p = &flat;
    TRY(flatten_arrays(p));
    CHECK_LINEAR(p);
    return enqueue(BOX(p), stream);
}

API(cuMemcpy3DPeerAsync, const CUDA_MEMCPY3D_PEER *p, CUstream stream) {
    ENTER(HEALTHY);
    CHECK_LINEAR(p);
    return enqueue(BOX(p), stream);
}

#define FILL(pitch, height) \
    (Transfer) { \
        {to, pitch, 0, CU_MEMORYTYPE_DEVICE}, {0}, count * sizeof value, height, 1, value, sizeof value \
    }
#define FILLS(bits) \
    API(cuMemsetD##bits##_v2, uintptr_t to, uint##bits##_t value, size_t count) { \
        ENTER(CONTEXT); \
        return blocking(FILL(0, 1)); \
    } \
    API(cuMemsetD##bits##Async, uintptr_t to, uint##bits##_t value, size_t count, CUstream stream) { \
        ENTER(HEALTHY); \
        return enqueue(FILL(0, 1), stream); \
    } \
    API(cuMemsetD2D##bits##_v2, uintptr_t to, size_t pitch, uint##bits##_t value, size_t count, \
        size_t height) { \
        ENTER(CONTEXT); \
        return blocking(FILL(pitch, height)); \
    } \
    API(cuMemsetD2D##bits##Async, uintptr_t to, size_t pitch, uint##bits##_t value, size_t count, \
        size_t height, CUstream stream) { \
        ENTER(HEALTHY); \
        return enqueue(FILL(pitch, height), stream); \
    }

FILLS(8)
FILLS(16)
FILLS(32)
