/* Executable graphs. A launch is one step that does the work of every node, and of every body once. */
#include "graphs.h"

static CUresult instantiate(CUgraphExec *out, CUgraph handle) {
    FIND(Graph, graph, graphs, handle);
    VALID(out);
    TRY(check_bodies(graph, false));
    bool conditional = has_conditionals(graph);
    REQUIRE(!conditional || !peek(&executables, graph->instance), NOT_SUPPORTED);
    Graph *copy = copy_graph(graph, &executables);
    copy->object.context = current();
    copy->unchecked = conditional; /* a body is filled after its node is added */
    GIVE(out, graph->instance = copy->object.handle);
}

API(cuGraphInstantiateWithFlags, CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    ENTER(CONTEXT | UNSAFE);
    return instantiate(out, graph);
}

API(cuGraphInstantiate_v2, CUgraphExec *out, CUgraph graph, CUgraphNode *culprit, char *log, size_t room) {
    ENTER(CONTEXT | UNSAFE);
    return instantiate(out, graph);
}

API(cuGraphExecDestroy, CUgraphExec handle) {
    ENTER(HEALTHY | UNSAFE);
    FIND(Graph, graph, executables, handle);
    destroy(graph);
    return CUDA_SUCCESS;
}

API(cuGraphUpload, CUgraphExec handle, CUstream where) {
    ENTER(CONTEXT);
    FIND(Graph, graph, executables, handle);
    STREAM(stream, where);
    return order(stream, &graph->launched);
}

static void run(const Graph *graph, Stream *stream, bool unchecked) {
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (unchecked) check_races(graph, node);
        perform(stream, &node->work);
        for (size_t i = 0; i < node->body_count; i++) run(body_of(graph, node, i), stream, unchecked);
    }
}

API(cuGraphLaunch, CUgraphExec handle, CUstream where) {
    ENTER(HEALTHY);
    FIND(Graph, graph, executables, handle);
    STREAM(stream, where);
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(order(stream, &graph->launched));
    TRY(step(stream));
    join(&graph->launched, &stream->clock);
    run(graph, stream, graph->unchecked);
    graph->unchecked = false;
    return CUDA_SUCCESS;
}

/* The part of an executable graph that lies where `source` lies in its own outermost graph. */
static Graph *counterpart(Graph *executable, const Graph *source) {
    if (!source->parent) return executable;
    Graph *parent = counterpart(executable, source->parent);
    Node *node = parent ? find_node(parent, source->parent->nodes[source->parent_node].handle) : NULL;
    return node ? body_of(parent, node, source->position) : NULL;
}

static CUresult set_kernel(CUgraphExec handle, CUgraphNode which, const CUDA_KERNEL_NODE_PARAMS_v1 *p,
                           void *kernel) {
    FIND(Graph, graph, executables, handle);
    NodeHandle *source = find(&node_handles, which);
    Graph *part = source ? counterpart(graph, source->graph) : NULL;
    Node *node = part ? find_node(part, which) : NULL;
    VALID(node && node->work.type == CU_GRAPH_NODE_TYPE_KERNEL);
    Work work;
    TRY(describe_kernel(p, kernel, graph->object.context->device, &work));
    replace_work(node, &work);
    free_work(&work);
    graph->unchecked = true;
    return CUDA_SUCCESS;
}

API(cuGraphExecKernelNodeSetParams, CUgraphExec graph, CUgraphNode node,
    const CUDA_KERNEL_NODE_PARAMS_v1 *p) {
    ENTER(CONTEXT);
    VALID(p);
    return set_kernel(graph, node, p, NULL);
}

API(cuGraphExecKernelNodeSetParams_v2, CUgraphExec graph, CUgraphNode node,
    const CUDA_KERNEL_NODE_PARAMS_v2 *p) {
    ENTER_SINCE(12000, CONTEXT);
    VALID(p);
    return set_kernel(graph, node, (const CUDA_KERNEL_NODE_PARAMS_v1 *)p, p->kern);
}
