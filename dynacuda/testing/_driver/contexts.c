/* Primary and created contexts, and each thread's stack of them. */
#include "driver.h"

static __thread CUcontext stack[64];
static __thread size_t depth;

static void empty(void *object) {
    Context *context = object;
    synchronize(&context->all);
    destroy_owned(context);
    context->implicit = NULL;
    context->peers = 0;
    clear(&context->all);
    clear(&context->blocking);
    clear(&context->legacy);
}

Kind contexts = {"context", empty};
/* A primary context keeps its handle for good, and is usable while it has references. */
static Kind primaries = {"primary context"};

static Context *lookup(CUcontext handle) {
    Context *context = peek(&contexts, handle) ?: peek(&primaries, handle);
    if (context && context->references) return context;
    if (handle) violation("context %p was destroyed, or never existed", (void *)handle);
    return NULL;
}

#define FIND_CONTEXT(variable, handle) \
    Context *variable = lookup(handle); \
    REQUIRE(variable, INVALID_CONTEXT)

Context *current(void) { return depth ? lookup(stack[depth - 1]) : NULL; }

static Context *create_context(Kind *kind, CUdevice device) {
    Context *context = CREATE(Context, *kind, NULL);
    context->device = device;
    context->primary = kind == &primaries;
    context->limits[CU_LIMIT_STACK_SIZE] = 1024;
    context->limits[CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20;
    context->limits[CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20;
    return context;
}

static Context *primary(CUdevice device) {
    return devices[device].primary ?: (devices[device].primary = create_context(&primaries, device));
}

API(cuDevicePrimaryCtxRetain, CUcontext *handle, CUdevice device) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    VALID(handle);
    contexts.live += !primary(device)->references++;
    GIVE(handle, primary(device)->object.handle);
}

API(cuDevicePrimaryCtxRelease_v2, CUdevice device) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    Context *context = primary(device);
    if (!context->references) {
        violation("the primary context of device %d was released more often than retained", device);
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (!--context->references) {
        contexts.live--;
        empty(context);
    }
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxReset_v2, CUdevice device) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    empty(primary(device));
    primary(device)->resets++;
    return CUDA_SUCCESS;
}

API(cuDevicePrimaryCtxGetState, CUdevice device, unsigned *flags, int *active) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    GIVE_OPTIONAL(flags, primary(device)->flags);
    GIVE(active, primary(device)->references > 0);
}

API(cuDevicePrimaryCtxSetFlags_v2, CUdevice device, unsigned flags) {
    ENTER(STARTED);
    CHECK_DEVICE(device);
    primary(device)->flags = flags;
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext handle) {
    if (depth == COUNT(stack)) {
        violation("%zu contexts were pushed and not popped", depth);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    stack[depth++] = handle;
    return CUDA_SUCCESS;
}

static CUresult create_and_push(CUcontext *handle, unsigned flags, CUdevice device) {
    CHECK_DEVICE(device);
    VALID(handle && flags <= 0xff);
    Context *context = create_context(&contexts, device);
    context->flags = flags;
    context->references = 1;
    return push(*handle = context->object.handle);
}

API(cuCtxCreate_v2, CUcontext *handle, unsigned flags, CUdevice device) {
    ENTER(STARTED);
    return create_and_push(handle, flags, device);
}

API(cuCtxCreate_v3, CUcontext *handle, void *affinities, int count, unsigned flags, CUdevice device) {
    ENTER(STARTED);
    REQUIRE(!count, UNSUPPORTED_EXEC_AFFINITY);
    return create_and_push(handle, flags, device);
}

API(cuCtxCreate_v4, CUcontext *handle, void *parameters, unsigned flags, CUdevice device) {
    ENTER_SINCE(12050, STARTED);
    return create_and_push(handle, flags, device);
}

API(cuCtxDestroy_v2, CUcontext handle) {
    ENTER(STARTED);
    FIND_CONTEXT(context, handle);
    REQUIRE(!context->primary, INVALID_CONTEXT);
    if (depth && stack[depth - 1] == handle) depth--;
    destroy(context);
    return CUDA_SUCCESS;
}

API(cuCtxPushCurrent_v2, CUcontext handle) {
    ENTER(STARTED);
    VALID(handle);
    FIND_CONTEXT(context, handle);
    return push(handle);
}

API(cuCtxPopCurrent_v2, CUcontext *handle) {
    ENTER(STARTED);
    REQUIRE(depth, INVALID_CONTEXT);
    depth--;
    GIVE_OPTIONAL(handle, stack[depth]);
    return CUDA_SUCCESS;
}

API(cuCtxSetCurrent, CUcontext handle) {
    ENTER(STARTED);
    REQUIRE(!handle || lookup(handle), INVALID_CONTEXT);
    if (depth) depth--;
    return handle ? push(handle) : CUDA_SUCCESS;
}

API(cuCtxGetCurrent, CUcontext *handle) {
    ENTER(STARTED);
    GIVE(handle, depth ? stack[depth - 1] : NULL);
}

#define GIVEN_OR_CURRENT(variable, handle) \
    Context *variable = (handle) ? lookup(handle) : current(); \
    REQUIRE(variable, INVALID_CONTEXT)

API(cuCtxGetDevice, CUdevice *device) {
    ENTER(STARTED);
    GIVEN_OR_CURRENT(context, NULL);
    GIVE(device, context->device);
}

API(cuCtxGetDevice_v2, CUdevice *device, CUcontext handle) {
    ENTER_SINCE(13000, STARTED);
    GIVEN_OR_CURRENT(context, handle);
    GIVE(device, context->device);
}

API(cuCtxGetId, CUcontext handle, unsigned long long *id) {
    ENTER_SINCE(12000, STARTED);
    GIVEN_OR_CURRENT(context, handle);
    GIVE(id, (uintptr_t)context->object.handle + ((unsigned long long)context->resets << 48));
}

API(cuCtxGetApiVersion, CUcontext handle, unsigned *version) {
    ENTER(STARTED);
    GIVEN_OR_CURRENT(context, handle);
    GIVE(version, 3020);
}

API(cuCtxGetFlags, unsigned *flags) {
    ENTER(CONTEXT);
    GIVE(flags, current()->flags);
}

static CUresult synchronize_context(CUcontext handle) {
    GIVEN_OR_CURRENT(context, handle);
    TRY(check_not_capturing(context, false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    return synchronize(&context->all);
}
API(cuCtxSynchronize, void) {
    ENTER(HEALTHY);
    return synchronize_context(NULL);
}
API(cuCtxSynchronize_v2, CUcontext handle) {
    ENTER_SINCE(13000, HEALTHY);
    return synchronize_context(handle);
}

API(cuCtxGetLimit, size_t *value, CUlimit limit) {
    ENTER(CONTEXT);
    VALID(limit < CU_LIMIT_MAX);
    GIVE(value, current()->limits[limit]);
}

API(cuCtxSetLimit, CUlimit limit, size_t value) {
    ENTER(CONTEXT | UNSAFE);
    VALID(limit < CU_LIMIT_MAX);
    current()->limits[limit] = value;
    return CUDA_SUCCESS;
}

API(cuCtxEnablePeerAccess, CUcontext handle, unsigned flags) {
    ENTER(CONTEXT);
    FIND_CONTEXT(peer, handle);
    VALID(!flags);
    REQUIRE(peer->device != current()->device, PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!(current()->peers >> peer->device & 1), PEER_ACCESS_ALREADY_ENABLED);
    current()->peers |= 1u << peer->device;
    return CUDA_SUCCESS;
}

API(cuCtxDisablePeerAccess, CUcontext handle) {
    ENTER(CONTEXT);
    FIND_CONTEXT(peer, handle);
    REQUIRE(current()->peers >> peer->device & 1, PEER_ACCESS_NOT_ENABLED);
    current()->peers &= ~(1u << peer->device);
    return CUDA_SUCCESS;
}

EXPORT long fake_live_contexts(void) {
    LOCK();
    return contexts.live;
}

EXPORT int fake_context_depth(void) { return depth; }
