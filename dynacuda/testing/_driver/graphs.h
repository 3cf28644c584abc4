/* What the files that build, nest and launch graphs share. */
#pragma once
#include "driver.h"

typedef struct Graph Graph;

/* Nodes are split into chains, which serve as the lanes of a vector clock. */
typedef struct {
    CUgraphNode handle; /* in an executable graph, that of the node it was made from */
    Work work;
    Moment moment;
    Clock clock;
    size_t previous; /* in its chain */
    Nodes after;
    CUgraphNode original; /* of a node in a clone */
    CUgraph *bodies;      /* of a child graph node or a conditional node, which owns them */
    size_t body_count;
} Node;
typedef struct {
    Object object;
    Graph *graph;
    size_t index;
} NodeHandle;
typedef struct {
    Object object;
    Graph *graph;
    CUcontext context;
    bool used; /* by a node */
} Condition;
struct Graph {
    Object object;
    Node *nodes;
    size_t *chain_ends, node_count, chain_count;
    Graph *parent; /* of a body, with the positions of the node there and of this body in the node */
    size_t parent_node, position;
    Condition **conditions;
    size_t condition_count;
    CUgraphExec instance; /* the latest */
    Clock launched;       /* of an executable graph, whose launches follow one another */
    bool unchecked;       /* its arguments or bodies changed, which may have made a race */
};

/* graphs.c */

extern Kind graphs, executables, node_handles;
Graph *create_graph(void);
Graph *copy_graph(const Graph *, Kind *);
Node *find_node(const Graph *, CUgraphNode);
Graph *body_of(const Graph *, const Node *, size_t); /* NULL if a failed capture destroyed it */
void add_body(Graph *, Node *, Graph *body);
void replace_work(Node *, const Work *);
CUresult check_dependencies(const Graph *, const CUgraphNode *after, size_t count);
CUresult add_node(Graph *, const Work *, const CUgraphNode *after, size_t count, CUgraphNode *);
CUresult describe_kernel(const CUDA_KERNEL_NODE_PARAMS_v1 *, void *kernel, CUdevice, Work *);
CUresult add_kernel(Graph *, const CUDA_KERNEL_NODE_PARAMS_v1 *, void *kernel, const CUgraphNode *after,
                    size_t count, CUgraphNode *);
void check_races(const Graph *, const Node *);
bool all_lead_to(const Graph *, size_t first_node, const Nodes *last);

/* nesting.c */

bool has_conditionals(const Graph *);
CUresult check_bodies(const Graph *, bool inside_conditional);

/* capture.c */

void abandon_captures_into(const Graph *);
