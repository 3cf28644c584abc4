/* Streams, the implicit ordering of the legacy stream, and the way that work enters a stream. */
#include "driver.h"

enum { GREATEST_PRIORITY = -5 };

static void release(void *object) {
    Stream *stream = object;
    if (stream->capture) leave_capture(stream);
    if (stream->now.tick) close_lane(stream->now.lane);
    clear(&stream->clock);
}

Kind streams = {"stream", release};
static Kind implicit_streams = {"implicit stream", release};

CUresult find_stream(CUstream handle, Stream **found) {
    if (handle > CU_STREAM_PER_THREAD) {
        REQUIRE(*found = find(&streams, handle), INVALID_HANDLE);
        return CUDA_SUCCESS;
    }
    Context *context = current();
    REQUIRE(context, INVALID_CONTEXT);
    uint64_t thread = handle == CU_STREAM_PER_THREAD ? this_thread() : 0;
    for (Stream *stream = context->implicit; stream; stream = stream->next)
        if (stream->thread == thread) GIVE(found, stream);
    Stream *stream = CREATE(Stream, implicit_streams, context);
    stream->thread = thread;
    stream->legacy = !thread;
    stream->next = context->implicit;
    GIVE(found, context->implicit = stream);
}

static void publish(Stream *stream) {
    Context *context = stream->object.context;
    join(&context->all, &stream->clock);
    if (!(stream->flags & CU_STREAM_NON_BLOCKING)) join(&context->blocking, &stream->clock);
    if (stream->legacy) join(&context->legacy, &stream->clock);
}

static CUresult inherit(Stream *stream) {
    Context *context = stream->object.context;
    if (stream->legacy) TRY(check_not_capturing(context, true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
    if (!(stream->flags & CU_STREAM_NON_BLOCKING))
        join(&stream->clock, stream->legacy ? &context->blocking : &context->legacy);
    return CUDA_SUCCESS;
}

CUresult order(Stream *stream, const Clock *after) {
    TRY(inherit(stream));
    if (after) join(&stream->clock, after);
    publish(stream);
    return CUDA_SUCCESS;
}

CUresult step(Stream *stream) {
    TRY(inherit(stream));
    stream->now = tick(stream->now.tick ? stream->now.lane : open_lane());
    advance(&stream->clock, stream->now);
    publish(stream);
    return CUDA_SUCCESS;
}

void perform(Stream *stream, const Work *work) {
    bool intact = true;
    for (size_t i = 0; i < work->access_count; i++) intact &= touch(stream, &work->accesses[i], work->name);
    if (intact && work->run) work->run(work, stream);
}

CUresult submit(Stream *stream, const Work *work) {
    if (stream->capture) return capture_work(stream, work);
    TRY(step(stream));
    perform(stream, work);
    return CUDA_SUCCESS;
}

static CUresult create_stream(CUstream *handle, unsigned flags, int priority) {
    VALID(handle && flags <= CU_STREAM_NON_BLOCKING);
    Stream *stream = CREATE(Stream, streams, current());
    stream->flags = flags;
    stream->priority = MAX(GREATEST_PRIORITY, MIN(priority, 0));
    GIVE(handle, stream->object.handle);
}

API(cuStreamCreate, CUstream *handle, unsigned flags) {
    ENTER(CONTEXT);
    return create_stream(handle, flags, 0);
}

API(cuStreamCreateWithPriority, CUstream *handle, unsigned flags, int priority) {
    ENTER(CONTEXT);
    return create_stream(handle, flags, priority);
}

API(cuCtxGetStreamPriorityRange, int *least, int *greatest) {
    ENTER(CONTEXT);
    GIVE_OPTIONAL(least, 0);
    GIVE_OPTIONAL(greatest, GREATEST_PRIORITY);
    return CUDA_SUCCESS;
}

API(cuStreamDestroy_v2, CUstream handle) {
    ENTER(HEALTHY);
    FIND(Stream, stream, streams, handle);
    destroy(stream);
    return CUDA_SUCCESS;
}

static CUresult await(CUstream handle, CUresult (*how)(const Clock *)) {
    STREAM(stream, handle);
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (stream->legacy) TRY(inherit(stream));
    TRY(check_unsafe_call());
    return how(&stream->clock);
}
API(cuStreamSynchronize, CUstream handle) {
    ENTER(HEALTHY);
    return await(handle, synchronize);
}
API(cuStreamQuery, CUstream handle) {
    ENTER(HEALTHY);
    return await(handle, query);
}

API(cuStreamGetFlags, CUstream handle, unsigned *flags) {
    ENTER(CONTEXT);
    STREAM(stream, handle);
    GIVE(flags, stream->flags);
}

API(cuStreamGetPriority, CUstream handle, int *priority) {
    ENTER(CONTEXT);
    STREAM(stream, handle);
    GIVE(priority, stream->priority);
}

API(cuStreamGetId, CUstream handle, unsigned long long *id) {
    ENTER_SINCE(12000, CONTEXT);
    STREAM(stream, handle);
    GIVE(id, (uintptr_t)stream->object.handle);
}

API(cuStreamGetDevice, CUstream handle, CUdevice *device) {
    ENTER_SINCE(12080, HEALTHY);
    STREAM(stream, handle);
    GIVE(device, stream->object.context->device);
}

API(cuStreamGetCtx, CUstream handle, CUcontext *context) {
    ENTER(HEALTHY);
    STREAM(stream, handle);
    GIVE(context, stream->object.context->object.handle);
}

API(cuStreamGetCtx_v2, CUstream handle, CUcontext *context, void **green) {
    ENTER_SINCE(12050, HEALTHY);
    STREAM(stream, handle);
    GIVE_OPTIONAL(green, NULL);
    GIVE(context, stream->object.context->object.handle);
}
