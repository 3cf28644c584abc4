/* Graphs inside graphs: child graph nodes, which hold a clone, and conditional nodes. */
#include "graphs.h"

static bool is_conditional(const Node *node) {
    return node->body_count && node->work.type != CU_GRAPH_NODE_TYPE_GRAPH;
}

/* A child graph can hold none, so the top level tells. */
bool has_conditionals(const Graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (is_conditional(&graph->nodes[i])) return true;
    return false;
}

CUresult check_bodies(const Graph *graph, bool inside_conditional) {
    for (size_t i = 0; i < graph->condition_count; i++) VALID(graph->conditions[i]->used);
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        VALID(!inside_conditional || node->work.type != CU_GRAPH_NODE_TYPE_HOST);
        for (size_t i = 0; i < node->body_count; i++) {
            FIND(Graph, body, graphs, node->bodies[i]);
            TRY(check_bodies(body, inside_conditional || is_conditional(node)));
        }
    }
    return CUDA_SUCCESS;
}

static CUresult add_child(Graph *graph, CUgraph handle, const CUgraphNode *after, size_t count,
                          CUgraphNode *out) {
    FIND(Graph, child, graphs, handle);
    VALID(out);
    TRY(check_dependencies(graph, after, count));
    REQUIRE(!has_conditionals(child), NOT_SUPPORTED);
    TRY(check_bodies(child, false));
    Graph *clone = copy_graph(child, &graphs);
    add_node(graph, &(Work){CU_GRAPH_NODE_TYPE_GRAPH, "child graph"}, after, count, out);
    Node *node = find_node(graph, *out);
    add_body(graph, node, clone);
    check_races(graph, node);
    return CUDA_SUCCESS;
}

API(cuGraphAddChildGraphNode, CUgraphNode *node, CUgraph handle, const CUgraphNode *after, size_t count,
    CUgraph child) {
    ENTER(CONTEXT);
    FIND(Graph, graph, graphs, handle);
    return add_child(graph, child, after, count, node);
}

API(cuGraphChildGraphNodeGetGraph, CUgraphNode handle, CUgraph *child) {
    ENTER(CONTEXT);
    FIND(NodeHandle, found, node_handles, handle);
    const Node *node = &found->graph->nodes[found->index];
    VALID(node->work.type == CU_GRAPH_NODE_TYPE_GRAPH);
    GIVE(child, node->bodies[0]);
}

API(cuGraphNodeFindInClone, CUgraphNode *out, CUgraphNode handle, CUgraph cloned) {
    ENTER(CONTEXT);
    FIND(NodeHandle, original, node_handles, handle);
    FIND(Graph, clone, graphs, cloned);
    VALID(original->index < clone->node_count && clone->nodes[original->index].original == handle);
    GIVE(out, clone->nodes[original->index].handle);
}

#if CUDA_VERSION >= 12030
static Kind conditions = {"conditional handle"};

API(cuGraphConditionalHandleCreate, CUgraphConditionalHandle *out, CUgraph handle, CUcontext context,
    unsigned initial, unsigned flags) {
    ENTER_SINCE(12030, CONTEXT);
    FIND(Graph, graph, graphs, handle);
    VALID(out && context && flags <= CU_GRAPH_COND_ASSIGN_DEFAULT);
    Condition *condition = CREATE(Condition, conditions, NULL);
    condition->graph = graph;
    condition->context = context;
    *APPEND(graph->conditions, graph->condition_count) = condition;
    GIVE(out, (uintptr_t)condition->object.handle);
}

static bool is_within(const Graph *graph, const Graph *outer) {
    return graph && (graph == outer || is_within(graph->parent, outer));
}

/* CUDA 12.8 brought an `if` with two bodies, and the switch. */
static unsigned most_bodies(CUgraphConditionalNodeType type) {
    enum { SWITCH = 2 };
    if (type == CU_GRAPH_COND_TYPE_WHILE) return 1;
    if (type == CU_GRAPH_COND_TYPE_IF) return driver_version >= 12080 ? 2 : 1;
    return (int)type == SWITCH && driver_version >= 12080 ? UINT32_MAX : 0;
}

static CUresult add_conditional(Graph *graph, CUDA_CONDITIONAL_NODE_PARAMS *p, const CUgraphNode *after,
                                size_t count, CUgraphNode *out) {
    Condition *condition = find(&conditions, (void *)p->handle);
    VALID(condition && !condition->used && condition->context == p->ctx);
    VALID(is_within(graph, condition->graph) && p->size && p->size <= most_bodies(p->type));
    TRY(add_node(graph, &(Work){CU_GRAPH_NODE_TYPE_CONDITIONAL, "conditional"}, after, count, out));
    condition->used = true;
    Node *node = find_node(graph, *out);
    for (size_t i = 0; i < p->size; i++) add_body(graph, node, create_graph());
    GIVE(&p->phGraph_out, node->bodies);
}

API(cuGraphAddNode_v2, CUgraphNode *node, CUgraph handle, const CUgraphNode *after, const void *edges,
    size_t count, CUgraphNodeParams *p) {
    ENTER_SINCE(12030, CONTEXT);
    FIND(Graph, graph, graphs, handle);
    VALID(p);
    switch (p->type) {
    case CU_GRAPH_NODE_TYPE_CONDITIONAL: return add_conditional(graph, &p->conditional, after, count, node);
    case CU_GRAPH_NODE_TYPE_GRAPH: return add_child(graph, p->graph.graph, after, count, node);
    case CU_GRAPH_NODE_TYPE_EMPTY: return add_node(graph, &(Work){p->type, "empty"}, after, count, node);
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return add_kernel(graph, (void *)&p->kernel, p->kernel.kern, after, count, node);
    default: violation("a node of type %d is not modelled", p->type); return CUDA_ERROR_NOT_SUPPORTED;
    }
}
#endif
