/* CUDA arrays, textures, surfaces and tensor maps. An array is dense memory. A texture or a surface is an
   address inside its memory, so a launch that takes one counts as a use of that memory. */
#include "driver.h"

typedef struct {
    Object object;
    Allocation *memory;
    size_t row, height;
    unsigned flags;
} Array;
typedef struct View {
    Object object;
    uintptr_t address;
    struct View *next;
} View;

static Kind arrays = {"CUDA array"}, views = {"texture or surface"};
static View *all;

API(cuArray3DCreate_v2, void **out, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    ENTER(CONTEXT | UNSAFE);
    static const size_t sizes[] = {[1] = 1, 2, 4, [8] = 1, 2, 4, [16] = 2, [32] = 4};
    VALID(shape->Format < COUNT(sizes) && sizes[shape->Format] && shape->Width);
    VALID(shape->NumChannels && shape->NumChannels <= 4 && powerof2(shape->NumChannels));
    size_t row = shape->Width * shape->NumChannels * sizes[shape->Format], height = shape->Height ?: 1,
           size = row * height * (shape->Depth ?: 1);
    TRY(charge(current()->device, size));
    Allocation *memory = allocate(&device_allocations, NULL, current()->device, size, 0);
    Array *array = CREATE(Array, arrays, NULL);
    *array = (Array){array->object, memory, row, height, shape->Flags};
    GIVE(out, array->object.handle);
}

API(cuArrayDestroy, void *handle) {
    ENTER(CONTEXT | UNSAFE);
    FIND(Array, array, arrays, handle);
    check_idle(array->memory, NULL);
    destroy(array->memory);
    destroy(array);
    return CUDA_SUCCESS;
}

#define FLATTEN(copy, end) \
    if (copy->end##MemoryType == CU_MEMORYTYPE_ARRAY) { \
        FIND(Array, array, arrays, copy->end##Array); \
        copy->end##MemoryType = CU_MEMORYTYPE_DEVICE; \
        copy->end##Device = array->memory->start; \
        copy->end##Pitch = array->row; \
        copy->end##Height = array->height; \
    }

CUresult flatten_arrays(CUDA_MEMCPY3D *copy) {
    FLATTEN(copy, src)
    FLATTEN(copy, dst)
    return CUDA_SUCCESS;
}

static CUresult create_view(uint64_t *out, const CUDA_RESOURCE_DESC *source, unsigned array_flags) {
    uintptr_t address = source->res.linear.devPtr;
    if (source->resType == CU_RESOURCE_TYPE_ARRAY) {
        FIND(Array, array, arrays, source->res.array.hArray);
        VALID((array->flags & array_flags) == array_flags);
        address = array->memory->start;
    } else {
        VALID(!array_flags && address % ATTRIBUTE(current()->device, TEXTURE_ALIGNMENT) == 0);
        TRY(check_range(address, 1, true));
    }
    View *view = CREATE(View, views, NULL);
    *view = (View){view->object, address, all};
    all = view;
    GIVE(out, address);
}

static CUresult destroy_view(uintptr_t address) {
    View **link = &all;
    while (*link && (*link)->address != address) link = &(*link)->next;
    View *view = *link;
    if (!view) violation("texture or surface %#lx was destroyed, or never existed", address);
    VALID(view);
    *link = view->next;
    destroy(view);
    return CUDA_SUCCESS;
}

API(cuTexObjectCreate, uint64_t *out, const CUDA_RESOURCE_DESC *source, void *sampling, void *format) {
    ENTER(CONTEXT | UNSAFE);
    return create_view(out, source, 0);
}

API(cuSurfObjectCreate, uint64_t *out, const CUDA_RESOURCE_DESC *source) {
    ENTER(CONTEXT | UNSAFE);
    return create_view(out, source, CUDA_ARRAY3D_SURFACE_LDST);
}

API(cuTexObjectDestroy, uint64_t texture) {
    ENTER(CONTEXT | UNSAFE);
    return destroy_view(texture);
}

API(cuSurfObjectDestroy, uint64_t surface) {
    ENTER(CONTEXT | UNSAFE);
    return destroy_view(surface);
}

/* A map holds its address, its lengths and its strides, for tests to read. No other rule is checked. */
static CUresult encode(uint64_t *map, unsigned rank, uintptr_t address, uint64_t *lengths, uint64_t *strides) {
    VALID((uintptr_t)map % 64 == 0 && rank && rank <= 5);
    TRY(check_range(address, 1, true));
    map[0] = address;
    memcpy(map + 1, lengths, rank * sizeof *map);
    memcpy(map + 1 + rank, strides, (rank - 1) * sizeof *map);
    return CUDA_SUCCESS;
}

API(cuTensorMapEncodeTiled, void *map, int type, unsigned rank, uintptr_t address, void *lengths,
    void *strides) {
    ENTER_SINCE(12000, CONTEXT);
    return encode(map, rank, address, lengths, strides);
}

API(cuTensorMapEncodeIm2col, void *map, int type, unsigned rank, uintptr_t address, void *lengths,
    void *strides) {
    ENTER_SINCE(12000, CONTEXT);
    return encode(map, rank, address, lengths, strides);
}
