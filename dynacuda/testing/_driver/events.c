/* An event is a copy of its stream's clock or, during a capture, of its stream's last nodes. */
#include "driver.h"
#include <time.h>

typedef struct {
    Object object;
    unsigned flags;
    Clock clock;
    double milliseconds; /* 0 until recorded */
    uint64_t capture;
    Nodes nodes;
} Event;

static void forget(void *object) {
    Event *event = object;
    clear(&event->clock);
    free(event->nodes.nodes);
    event->nodes = (Nodes){0};
}

static Kind events = {"event", forget};

API(cuEventCreate, CUevent *handle, unsigned flags) {
    ENTER(CONTEXT);
    VALID(handle && flags < 8 && (!(flags & CU_EVENT_INTERPROCESS) || flags & CU_EVENT_DISABLE_TIMING));
    Event *event = CREATE(Event, events, current());
    event->flags = flags;
    GIVE(handle, event->object.handle);
}

API(cuEventDestroy_v2, CUevent handle) {
    ENTER(HEALTHY);
    FIND(Event, event, events, handle);
    destroy(event);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent handle, CUstream where) {
    FIND(Event, event, events, handle);
    STREAM(stream, where);
    if (event->object.context != stream->object.context) {
        violation("event %p and stream %p belong to different contexts", (void *)handle, (void *)where);
        return CUDA_ERROR_INVALID_HANDLE;
    }
    TRY(stream->capture ? capture_status(stream) : order(stream, NULL));
    forget(event);
    event->capture = capture_id(stream);
    if (event->capture) add_nodes(&event->nodes, stream->tail.nodes, stream->tail.count);
    else join(&event->clock, &stream->clock);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return CUDA_SUCCESS;
}

API(cuEventRecord, CUevent handle, CUstream stream) {
    ENTER(HEALTHY);
    return record(handle, stream);
}

API(cuEventRecordWithFlags, CUevent handle, CUstream stream, unsigned flags) {
    ENTER(HEALTHY);
    REQUIRE(!flags, NOT_SUPPORTED);
    return record(handle, stream);
}

API(cuStreamWaitEvent, CUstream where, CUevent handle, unsigned flags) {
    ENTER(HEALTHY);
    STREAM(stream, where);
    FIND(Event, event, events, handle);
    REQUIRE(!flags, NOT_SUPPORTED);
    if (event->capture) return capture_wait(stream, event->capture, &event->nodes);
    if (!stream->capture) return order(stream, &event->clock);
    TRY(capture_status(stream));
    return event->milliseconds ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
                               : CUDA_SUCCESS;
}

static CUresult await(CUevent handle, CUresult (*how)(const Clock *)) {
    FIND(Event, event, events, handle);
    if (event->capture) return refuse_captured_event(event->capture);
    TRY(check_unsafe_call());
    return how(&event->clock);
}
API(cuEventSynchronize, CUevent handle) {
    ENTER(HEALTHY);
    return await(handle, synchronize);
}
API(cuEventQuery, CUevent handle) {
    ENTER(HEALTHY);
    return await(handle, query);
}

static CUresult elapsed(float *milliseconds, CUevent first, CUevent last) {
    FIND(Event, start, events, first);
    FIND(Event, end, events, last);
    if (start->capture || end->capture) return refuse_captured_event(start->capture ?: end->capture);
    REQUIRE(start->milliseconds && end->milliseconds, INVALID_HANDLE);
    REQUIRE(!((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING), INVALID_HANDLE);
    REQUIRE(start->object.context == end->object.context, INVALID_HANDLE);
    TRY(query(&start->clock));
    TRY(query(&end->clock));
    GIVE(milliseconds, end->milliseconds - start->milliseconds);
}

API(cuEventElapsedTime, float *milliseconds, CUevent start, CUevent end) {
    ENTER(CONTEXT);
    return elapsed(milliseconds, start, end);
}

API(cuEventElapsedTime_v2, float *milliseconds, CUevent start, CUevent end) {
    ENTER_SINCE(12080, CONTEXT);
    return elapsed(milliseconds, start, end);
}
