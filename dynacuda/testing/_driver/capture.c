/* Stream capture: its modes, the calls that it prohibits, and forks and joins through events. */
#include "graphs.h"

struct Capture {
    uint64_t id, thread;
    CUstreamCaptureMode mode;
    bool invalidated;
    Graph *graph;      /* NULL once destroyed */
    size_t first_node; /* a graph that the caller supplies may have nodes already */
    bool supplied;
    Stream **members; /* the first began it */
    size_t member_count;
    Capture *next;
};

static Capture *captures;
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void add_nodes(Nodes *set, const CUgraphNode *nodes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < set->count && set->nodes[at] != nodes[i]) at++;
        if (at == set->count) *APPEND(set->nodes, set->count) = nodes[i];
    }
}

CUresult invalidate(Capture *capture, CUresult status) {
    capture->invalidated = true;
    return status;
}

CUresult capture_status(const Stream *stream) {
    return stream->capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

uint64_t capture_id(const Stream *stream) { return stream->capture ? stream->capture->id : 0; }

static Capture *find_capture(uint64_t id) {
    Capture *capture = captures;
    while (capture && capture->id != id) capture = capture->next;
    return capture;
}

CUresult check_unsafe_call(void) {
    CUresult status = CUDA_SUCCESS;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return status;
    for (Capture *capture = captures; capture; capture = capture->next) {
        bool own = capture->thread == this_thread() && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        bool global =
            capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (own || global) status = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return status;
}

static bool has_member(const Capture *capture, const Context *context, bool blocking_only) {
    for (size_t i = 0; i < capture->member_count; i++) {
        const Stream *member = capture->members[i];
        if (member->object.context == context && !(blocking_only && member->flags & CU_STREAM_NON_BLOCKING))
            return true;
    }
    return false;
}

CUresult check_not_capturing(Context *context, bool blocking_only, CUresult error) {
    CUresult status = CUDA_SUCCESS;
    for (Capture *capture = captures; capture; capture = capture->next)
        if (has_member(capture, context, blocking_only)) status = invalidate(capture, error);
    return status;
}

CUresult refuse_captured_event(uint64_t id) {
    Capture *capture = find_capture(id);
    return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

static void enrol(Capture *capture, Stream *stream) {
    stream->capture = capture;
    *APPEND(capture->members, capture->member_count) = stream;
}

static void dismiss(Stream *stream) {
    free(stream->tail.nodes);
    stream->tail = (Nodes){0};
    stream->capture = NULL;
}

static void end(Capture *capture, bool keep_graph) {
    for (size_t i = 0; i < capture->member_count; i++) dismiss(capture->members[i]);
    Capture **link = &captures;
    while (*link != capture) link = &(*link)->next;
    *link = capture->next;
    if (!keep_graph && capture->graph) destroy(capture->graph);
    free(capture->members);
    free(capture);
}

void leave_capture(Stream *stream) {
    Capture *capture = stream->capture;
    if (stream == capture->members[0]) {
        violation("stream %p is destroyed in the middle of its capture", stream->object.handle);
        end(capture, false);
        return;
    }
    for (size_t i = 1; i < capture->member_count; i++)
        if (capture->members[i] == stream) capture->members[i] = capture->members[--capture->member_count];
    dismiss(stream);
}

void abandon_captures_into(const Graph *graph) {
    for (Capture *capture = captures; capture; capture = capture->next)
        if (capture->graph == graph) {
            violation("graph %p is destroyed in the middle of its capture", graph->object.handle);
            capture->invalidated = true;
            capture->graph = NULL;
        }
}

CUresult capture_work(Stream *stream, const Work *work) {
    TRY(capture_status(stream));
    CUgraphNode node;
    TRY(add_node(stream->capture->graph, work, stream->tail.nodes, stream->tail.count, &node));
    stream->tail.count = 0;
    add_nodes(&stream->tail, &node, 1);
    return CUDA_SUCCESS;
}

CUresult capture_wait(Stream *stream, uint64_t id, const Nodes *nodes) {
    Capture *capture = find_capture(id);
    VALID(capture);
    if (stream->legacy) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture) enrol(capture, stream);
    if (stream->capture != capture)
        return invalidate(capture, invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    TRY(capture_status(stream));
    add_nodes(&stream->tail, nodes->nodes, nodes->count);
    return CUDA_SUCCESS;
}

API(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *mode) {
    ENTER(STARTED);
    VALID(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    GIVE(mode, previous);
}

EXPORT int fake_capture_mode(void) { return thread_mode; }

static CUresult begin(CUstream handle, CUstreamCaptureMode mode, Graph *supplied, const CUgraphNode *after,
                      size_t count) {
    STREAM(stream, handle);
    VALID(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    REQUIRE(!stream->legacy, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    static uint64_t last_id;
    Capture *capture = NEW(Capture);
    Graph *graph = supplied ?: create_graph();
    *capture = (Capture){++last_id, this_thread(), mode, .graph = graph, graph->node_count, supplied != NULL,
                         .next = captures};
    enrol(captures = capture, stream);
    add_nodes(&stream->tail, after, count);
    return CUDA_SUCCESS;
}

API(cuStreamBeginCapture_v2, CUstream stream, CUstreamCaptureMode mode) {
    ENTER(HEALTHY);
    return begin(stream, mode, NULL, NULL, 0);
}

API(cuStreamBeginCaptureToGraph, CUstream stream, CUgraph handle, const CUgraphNode *after, const void *edges,
    size_t count, CUstreamCaptureMode mode) {
    ENTER_SINCE(12030, CONTEXT);
    FIND(Graph, graph, graphs, handle);
    TRY(check_dependencies(graph, after, count));
    return begin(stream, mode, graph, after, count);
}

/* A capture that fails takes its graph with it, even a supplied one that a conditional node owns. */
API(cuStreamEndCapture, CUstream handle, CUgraph *graph) {
    ENTER(HEALTHY);
    STREAM(stream, handle);
    Capture *capture = stream->capture;
    GIVE_OPTIONAL(graph, NULL);
    REQUIRE(capture, ILLEGAL_STATE);
    if (stream != capture->members[0]) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult status = capture_status(stream);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread())
        status = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (!status && !all_lead_to(capture->graph, capture->first_node, &stream->tail))
        status = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    if (!status) GIVE_OPTIONAL(graph, capture->graph->object.handle);
    end(capture, !status && (graph || capture->supplied));
    return status;
}

static CUresult capture_info(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                             const CUgraphNode **nodes, size_t *count) {
    STREAM(stream, handle);
    for (Capture *capture = captures; capture && stream->legacy; capture = capture->next)
        REQUIRE(!has_member(capture, stream->object.context, true), STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture) GIVE(status, CU_STREAM_CAPTURE_STATUS_NONE);
    if (stream->capture->invalidated) GIVE(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    GIVE_OPTIONAL(id, stream->capture->id);
    GIVE_OPTIONAL(graph, stream->capture->graph->object.handle);
    GIVE_OPTIONAL(nodes, stream->tail.nodes);
    GIVE_OPTIONAL(count, stream->tail.count);
    GIVE(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

API(cuStreamIsCapturing, CUstream stream, CUstreamCaptureStatus *status) {
    ENTER(HEALTHY);
    return capture_info(stream, status, NULL, NULL, NULL, NULL);
}

API(cuStreamGetCaptureInfo, CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id) {
    ENTER(CONTEXT);
    return capture_info(stream, status, id, NULL, NULL, NULL);
}

API(cuStreamGetCaptureInfo_v2, CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
    const CUgraphNode **nodes, size_t *count) {
    ENTER(CONTEXT);
    return capture_info(stream, status, id, graph, nodes, count);
}

API(cuStreamGetCaptureInfo_v3, CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
    const CUgraphNode **nodes, const void **edges, size_t *count) {
    ENTER_SINCE(12030, CONTEXT);
    static const uint64_t plain_edges[1024];
    GIVE_OPTIONAL(edges, plain_edges);
    return capture_info(stream, status, id, graph, nodes, count);
}

static CUresult update_dependencies(CUstream handle, const CUgraphNode *nodes, size_t count, unsigned flags) {
    STREAM(stream, handle);
    VALID(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES && (nodes || !count));
    REQUIRE(stream->capture, ILLEGAL_STATE);
    TRY(capture_status(stream));
    Nodes tail = {0}; /* `nodes` may be the stream's own array */
    if (flags == CU_STREAM_ADD_CAPTURE_DEPENDENCIES) add_nodes(&tail, stream->tail.nodes, stream->tail.count);
    add_nodes(&tail, nodes, count);
    free(stream->tail.nodes);
    GIVE(&stream->tail, tail);
}

API(cuStreamUpdateCaptureDependencies, CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags) {
    ENTER(CONTEXT);
    return update_dependencies(stream, nodes, count, flags);
}

API(cuStreamUpdateCaptureDependencies_v2, CUstream stream, CUgraphNode *nodes, const void *edges,
    size_t count, unsigned flags) {
    ENTER_SINCE(12030, CONTEXT);
    return update_dependencies(stream, nodes, count, flags);
}
