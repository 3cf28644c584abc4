/* Graphs. Races between nodes are found as they are added; a launch is one step that does all their work. */
#include "driver.h"

/* Nodes are split into chains, which serve as the lanes of a vector clock. */
typedef struct {
    CUgraphNode handle;
    Work work;
    Moment moment;
    Clock clock;
    size_t previous; /* in its chain */
    Nodes after;
} Node;
typedef struct {
    Object object;
    Graph *graph;
    size_t index;
} NodeHandle;
struct Graph {
    Object object;
    Node *nodes;
    size_t *chain_ends, node_count, chain_count;
    Clock launched; /* of an executable graph, whose launches follow one another */
    bool unchecked; /* its arguments changed, which may have made a race */
};

static Kind node_handles = {"graph node"};

static Work copy_work(const Work *work) {
    Work copy = *work;
    copy.name = strdup(work->name);
    copy.accesses = duplicate(work->accesses, work->access_count * sizeof(Access));
    copy.data = duplicate(work->data, work->size);
    return copy;
}

static void free_copy(Work *work) {
    free((char *)work->name);
    free_work(work);
}

static void release(void *object) {
    Graph *graph = object;
    for (Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (graph->object.kind == &graphs) destroy(peek(&node_handles, node->handle));
        free_copy(&node->work);
        clear(&node->clock);
        free(node->after.nodes);
    }
    free(graph->nodes);
    free(graph->chain_ends);
    clear(&graph->launched);
}

Kind graphs = {"graph", release};
static Kind executables = {"executable graph", release};

Graph *create_graph(void) { return CREATE(Graph, graphs, NULL); }

static Node *find_node(const Graph *graph, CUgraphNode handle) {
    NodeHandle *found = find(&node_handles, handle);
    bool belongs = found && found->index < graph->node_count && graph->nodes[found->index].handle == handle;
    return belongs ? &graph->nodes[found->index] : NULL;
}

static void check_pair(const Work *a, const Work *b) {
    for (size_t i = 0; i < a->access_count; i++)
        for (size_t j = 0; j < b->access_count; j++)
            if (conflict(&a->accesses[i], &b->accesses[j])) {
                violation("race inside a graph: nothing orders %s and %s, which both use %#lx", a->name,
                          b->name, a->accesses[i].start);
                return;
            }
}

static void check_races(const Graph *graph, const Node *node) {
    for (size_t chain = 0; chain < graph->chain_count; chain++) {
        const Node *other = &graph->nodes[graph->chain_ends[chain]];
        for (; !includes(&node->clock, other->moment); other = &graph->nodes[other->previous]) {
            if (!includes(&other->clock, node->moment)) check_pair(&node->work, &other->work);
            if (other->moment.tick == 1) break;
        }
    }
}

CUresult add_node(Graph *graph, const Work *work, const CUgraphNode *after, size_t count,
                  CUgraphNode *handle) {
    for (size_t i = 0; i < count; i++) VALID(find_node(graph, after[i]));
    NodeHandle *created = CREATE(NodeHandle, node_handles, NULL);
    created->graph = graph;
    created->index = graph->node_count;
    Node *node = APPEND(graph->nodes, graph->node_count);
    *node = (Node){created->object.handle, copy_work(work)};
    add_nodes(&node->after, after, count);
    for (size_t i = 0; i < count; i++) join(&node->clock, &find_node(graph, after[i])->clock);
    size_t chain = 0;
    while (chain < graph->chain_count &&
           !includes(&node->clock, graph->nodes[graph->chain_ends[chain]].moment))
        chain++;
    if (chain == graph->chain_count) *APPEND(graph->chain_ends, graph->chain_count) = created->index;
    node->previous = graph->chain_ends[chain];
    node->moment = (Moment){chain, graph->nodes[node->previous].moment.tick + 1};
    graph->chain_ends[chain] = created->index;
    advance(&node->clock, node->moment);
    check_races(graph, node);
    GIVE(handle, node->handle);
}

bool all_lead_to(const Graph *graph, const Nodes *last) {
    Clock reached = {0};
    for (size_t i = 0; i < last->count; i++) {
        Node *node = find_node(graph, last->nodes[i]);
        if (node) join(&reached, &node->clock);
    }
    bool all = true;
    for (size_t chain = 0; chain < graph->chain_count; chain++)
        all &= includes(&reached, graph->nodes[graph->chain_ends[chain]].moment);
    clear(&reached);
    return all;
}

API(cuGraphCreate, CUgraph *handle, unsigned flags) {
    ENTER(CONTEXT);
    VALID(handle && !flags);
    GIVE(handle, create_graph()->object.handle);
}

API(cuGraphAddEmptyNode, CUgraphNode *node, CUgraph handle, const CUgraphNode *after, size_t count) {
    ENTER(CONTEXT);
    FIND(Graph, graph, graphs, handle);
    VALID(node);
    return add_node(graph, &(Work){CU_GRAPH_NODE_TYPE_EMPTY, "empty"}, after, count, node);
}

static CUresult destroy_graph(Kind *kind, void *handle) {
    FIND(Graph, graph, *kind, handle);
    destroy(graph);
    return CUDA_SUCCESS;
}
API(cuGraphDestroy, CUgraph handle) {
    ENTER(CONTEXT);
    return destroy_graph(&graphs, handle);
}
API(cuGraphExecDestroy, CUgraphExec handle) {
    ENTER(CONTEXT);
    return destroy_graph(&executables, handle);
}

API(cuGraphGetNodes, CUgraph handle, CUgraphNode *nodes, size_t *count) {
    ENTER(CONTEXT);
    FIND(Graph, graph, graphs, handle);
    VALID(count);
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = i < graph->node_count ? graph->nodes[i].handle : NULL;
    GIVE(count, nodes ? MIN(*count, graph->node_count) : graph->node_count);
}

API(cuGraphNodeGetType, CUgraphNode handle, CUgraphNodeType *type) {
    ENTER(CONTEXT);
    FIND(NodeHandle, node, node_handles, handle);
    GIVE(type, node->graph->nodes[node->index].work.type);
}

API(cuGraphDebugDotPrint, CUgraph handle, const char *path, unsigned flags) {
    ENTER(CONTEXT);
    FIND(Graph, graph, graphs, handle);
    FILE *file = fopen(path, "w");
    REQUIRE(file, OPERATING_SYSTEM);
    fprintf(file, "digraph dot {\n");
    for (Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        fprintf(file, "\"%p\"[label=\"%s\"];\n", (void *)node->handle, node->work.name);
        for (size_t i = 0; i < node->after.count; i++)
            fprintf(file, "\"%p\" -> \"%p\";\n", (void *)node->after.nodes[i], (void *)node->handle);
    }
    fprintf(file, "}\n");
    fclose(file);
    return CUDA_SUCCESS;
}

static CUresult instantiate(CUgraphExec *out, CUgraph handle) {
    FIND(Graph, graph, graphs, handle);
    VALID(out);
    Graph *copy = CREATE(Graph, executables, current());
    copy->chain_ends = duplicate(graph->chain_ends, graph->chain_count * sizeof *graph->chain_ends);
    copy->chain_count = graph->chain_count;
    for (Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        Node *twin = APPEND(copy->nodes, copy->node_count);
        *twin = (Node){node->handle, copy_work(&node->work), node->moment, .previous = node->previous};
        join(&twin->clock, &node->clock);
    }
    GIVE(out, copy->object.handle);
}

API(cuGraphInstantiateWithFlags, CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    ENTER(CONTEXT);
    return instantiate(out, graph);
}

API(cuGraphInstantiate_v2, CUgraphExec *out, CUgraph graph, CUgraphNode *culprit, char *log, size_t room) {
    ENTER(CONTEXT);
    return instantiate(out, graph);
}

API(cuGraphUpload, CUgraphExec handle, CUstream where) {
    ENTER(CONTEXT);
    FIND(Graph, graph, executables, handle);
    STREAM(stream, where);
    return order(stream, &graph->launched);
}

API(cuGraphLaunch, CUgraphExec handle, CUstream where) {
    ENTER(HEALTHY);
    FIND(Graph, graph, executables, handle);
    STREAM(stream, where);
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(order(stream, &graph->launched));
    TRY(step(stream));
    join(&graph->launched, &stream->clock);
    for (size_t i = 0; graph->unchecked && i < graph->node_count; i++) check_races(graph, &graph->nodes[i]);
    graph->unchecked = false;
    for (size_t i = 0; i < graph->node_count; i++) perform(stream, &graph->nodes[i].work);
    return CUDA_SUCCESS;
}

static CUresult set_kernel(CUgraphExec handle, CUgraphNode which, const CUDA_KERNEL_NODE_PARAMS_v1 *p,
                           void *kernel) {
    FIND(Graph, graph, executables, handle);
    Node *node = find_node(graph, which);
    VALID(node && node->work.type == CU_GRAPH_NODE_TYPE_KERNEL);
    Function *function = find_function(p->func ?: kernel);
    REQUIRE(function, INVALID_HANDLE);
    CUlaunchConfig config = {p->gridDimX,  p->gridDimY,  p->gridDimZ,      p->blockDimX,
                             p->blockDimY, p->blockDimZ, p->sharedMemBytes};
    Work work;
    TRY(describe_launch(&config, function, graph->object.context->device, p->kernelParams, p->extra, &work));
    free_copy(&node->work);
    node->work = copy_work(&work);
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
