/* Building graphs. Races between nodes are found as they are added. */
#include "graphs.h"

Kind node_handles = {"graph node"};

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

void replace_work(Node *node, const Work *work) {
    free_copy(&node->work);
    node->work = copy_work(work);
}

static void release(void *object) {
    Graph *graph = object;
    abandon_captures_into(graph);
    for (Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (graph->object.kind == &graphs) destroy(peek(&node_handles, node->handle));
        for (size_t i = 0; i < node->body_count; i++) {
            Graph *body = body_of(graph, node, i);
            if (body) destroy(body);
            else violation("double free of body %p, which its failed capture destroyed", node->bodies[i]);
        }
        free(node->bodies);
        free_copy(&node->work);
        clear(&node->clock);
        free(node->after.nodes);
    }
    for (size_t i = 0; i < graph->condition_count; i++) destroy(graph->conditions[i]);
    free(graph->conditions);
    free(graph->nodes);
    free(graph->chain_ends);
    clear(&graph->launched);
}

Kind graphs = {"graph", release};
Kind executables = {"executable graph", release};

Graph *create_graph(void) { return CREATE(Graph, graphs, NULL); }

static CUgraphNode create_node_handle(Graph *graph, size_t index) {
    NodeHandle *created = CREATE(NodeHandle, node_handles, NULL);
    created->graph = graph;
    created->index = index;
    return created->object.handle;
}

Graph *body_of(const Graph *graph, const Node *node, size_t position) {
    return peek(graph->object.kind, node->bodies[position]);
}

void add_body(Graph *graph, Node *node, Graph *body) {
    body->parent = graph;
    body->parent_node = node - graph->nodes;
    body->position = node->body_count;
    *APPEND(node->bodies, node->body_count) = body->object.handle;
}

/* A clone gets nodes of its own. An executable graph knows its nodes by their source's handles. */
Graph *copy_graph(const Graph *graph, Kind *kind) {
    Graph *copy = CREATE(Graph, *kind, NULL);
    for (size_t i = 0; i < graph->chain_count; i++)
        *APPEND(copy->chain_ends, copy->chain_count) = graph->chain_ends[i];
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        CUgraphNode handle = kind == &graphs ? create_node_handle(copy, copy->node_count) : node->handle;
        Node *twin = APPEND(copy->nodes, copy->node_count);
        *twin = (Node){handle, copy_work(&node->work), node->moment, .previous = node->previous,
                       .original = node->handle};
        join(&twin->clock, &node->clock);
        for (size_t i = 0; i < node->after.count; i++) {
            size_t index = find_node(graph, node->after.nodes[i]) - graph->nodes;
            add_nodes(&twin->after, &copy->nodes[index].handle, 1);
        }
        for (size_t i = 0; i < node->body_count; i++)
            add_body(copy, twin, copy_graph(body_of(graph, node, i), kind));
    }
    return copy;
}

Node *find_node(const Graph *graph, CUgraphNode handle) {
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

/* Compares everything in one node, at any depth, with everything in another. */
static void check_nodes(const Graph *a_graph, const Node *a, const Graph *b_graph, const Node *b) {
    if (!a->body_count && !b->body_count) return check_pair(&a->work, &b->work);
    if (!a->body_count) return check_nodes(b_graph, b, a_graph, a);
    for (size_t i = 0; i < a->body_count; i++) {
        const Graph *body = body_of(a_graph, a, i);
        for (size_t j = 0; body && j < body->node_count; j++) check_nodes(body, &body->nodes[j], b_graph, b);
    }
}

void check_races(const Graph *graph, const Node *node) {
    for (size_t chain = 0; chain < graph->chain_count; chain++) {
        const Node *other = &graph->nodes[graph->chain_ends[chain]];
        for (; !includes(&node->clock, other->moment); other = &graph->nodes[other->previous]) {
            if (!includes(&other->clock, node->moment)) check_nodes(graph, node, graph, other);
            if (other->moment.tick == 1) break;
        }
    }
}

CUresult check_dependencies(const Graph *graph, const CUgraphNode *after, size_t count) {
    VALID(after || !count);
    for (size_t i = 0; i < count; i++) {
        VALID(find_node(graph, after[i]));
        for (size_t j = 0; j < i; j++) VALID(after[j] != after[i]);
    }
    return CUDA_SUCCESS;
}

CUresult add_node(Graph *graph, const Work *work, const CUgraphNode *after, size_t count,
                  CUgraphNode *handle) {
    VALID(handle);
    TRY(check_dependencies(graph, after, count));
    size_t index = graph->node_count;
    Node *node = APPEND(graph->nodes, graph->node_count);
    *node = (Node){create_node_handle(graph, index), copy_work(work)};
    add_nodes(&node->after, after, count);
    for (size_t i = 0; i < count; i++) join(&node->clock, &find_node(graph, after[i])->clock);
    size_t chain = 0;
    while (chain < graph->chain_count &&
           !includes(&node->clock, graph->nodes[graph->chain_ends[chain]].moment))
        chain++;
    if (chain == graph->chain_count) *APPEND(graph->chain_ends, graph->chain_count) = index;
    node->previous = graph->chain_ends[chain];
    node->moment = (Moment){chain, graph->nodes[node->previous].moment.tick + 1};
    graph->chain_ends[chain] = index;
    advance(&node->clock, node->moment);
    check_races(graph, node);
    GIVE(handle, node->handle);
}

bool all_lead_to(const Graph *graph, size_t first_node, const Nodes *last) {
    Clock reached = {0};
    for (size_t i = 0; i < last->count; i++) {
        Node *node = find_node(graph, last->nodes[i]);
        if (node) join(&reached, &node->clock);
    }
    bool all = true;
    for (size_t chain = 0; chain < graph->chain_count; chain++)
        if (graph->chain_ends[chain] >= first_node)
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
    return add_node(graph, &(Work){CU_GRAPH_NODE_TYPE_EMPTY, "empty"}, after, count, node);
}

CUresult describe_kernel(const CUDA_KERNEL_NODE_PARAMS_v1 *p, void *kernel, CUdevice device, Work *work) {
    Function *function = find_function(p->func ?: kernel);
    REQUIRE(function, INVALID_HANDLE);
    CUlaunchConfig config = {p->gridDimX,  p->gridDimY,  p->gridDimZ,      p->blockDimX,
                             p->blockDimY, p->blockDimZ, p->sharedMemBytes};
    return describe_launch(&config, function, device, p->kernelParams, p->extra, work);
}

CUresult add_kernel(Graph *graph, const CUDA_KERNEL_NODE_PARAMS_v1 *p, void *kernel, const CUgraphNode *after,
                    size_t count, CUgraphNode *node) {
    Work work;
    TRY(describe_kernel(p, kernel, current()->device, &work));
    CUresult status = add_node(graph, &work, after, count, node);
    free_work(&work);
    return status;
}

API(cuGraphAddKernelNode, CUgraphNode *node, CUgraph handle, const CUgraphNode *after, size_t count,
    const CUDA_KERNEL_NODE_PARAMS_v1 *p) {
    ENTER(CONTEXT);
    FIND(Graph, graph, graphs, handle);
    VALID(p);
    return add_kernel(graph, p, NULL, after, count, node);
}

API(cuGraphAddKernelNode_v2, CUgraphNode *node, CUgraph handle, const CUgraphNode *after, size_t count,
    const CUDA_KERNEL_NODE_PARAMS_v2 *p) {
    ENTER_SINCE(12000, CONTEXT);
    FIND(Graph, graph, graphs, handle);
    VALID(p);
    return add_kernel(graph, (const CUDA_KERNEL_NODE_PARAMS_v1 *)p, p->kern, after, count, node);
}

API(cuGraphDestroy, CUgraph handle) {
    ENTER(CONTEXT);
    FIND(Graph, graph, graphs, handle);
    if (graph->parent) {
        violation("graph %p belongs to a node, which destroys it", (void *)handle);
        return CUDA_ERROR_INVALID_VALUE;
    }
    destroy(graph);
    return CUDA_SUCCESS;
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
