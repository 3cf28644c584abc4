// A driver that does nothing. These calls must give an answer; overhead.py adds all others, which only succeed.
#include <stdint.h>

static uint64_t last = 1 << 20;
static char pinned[1 << 20];

#define GIVES(name, type, value) \
    int name(type *out) { return *out = (value), 0; }
#define MAKES(name) GIVES(name, uint64_t, last += 1 << 20)

GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cuMemHostAlloc, void *, pinned)
MAKES(cuDevicePrimaryCtxRetain)
MAKES(cuStreamCreateWithPriority)
MAKES(cuEventCreate)
MAKES(cuMemPoolCreate)
MAKES(cuMemAllocFromPoolAsync)
MAKES(cuLibraryLoadData)
MAKES(cuLibraryGetModule)
MAKES(cuLibraryGetKernel)
MAKES(cuKernelGetFunction)
MAKES(cuGraphInstantiateWithFlags)
MAKES(cuGraphCreate)
MAKES(cuGraphConditionalHandleCreate)
MAKES(cuGraphAddKernelNode_v2)
MAKES(cuGraphAddChildGraphNode)
MAKES(cuGraphNodeFindInClone)

enum { COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76, USES_HOST_PAGE_TABLES = 100, MAX_THREADS_PER_BLOCK = 0 };
enum { CONDITIONAL_NODE = 13 };

// The start of CUgraphNodeParams, as a conditional node fills it.
typedef struct {
    int type, reserved[3];
    uint64_t condition;
    unsigned kind, size;
    uint64_t *bodies;
} NodeParameters;

int cuDeviceGetAttribute(int *out, int attribute) {
    if (attribute == USES_HOST_PAGE_TABLES) return *out = 0, 0;
    *out = attribute == COMPUTE_CAPABILITY_MAJOR ? 9 : attribute == COMPUTE_CAPABILITY_MINOR ? 0 : 1 << 16;
    return 0;
}

int cuFuncGetAttribute(int *out, int attribute) { return *out = attribute == MAX_THREADS_PER_BLOCK ? 1024 : 0, 0; }

int cuGraphChildGraphNodeGetGraph(void *node, uint64_t *graph) { return *graph = last, 0; }

int cuGraphAddNode_v2(uint64_t *node, void *graph, void *after, void *edges, uint64_t count, NodeParameters *p) {
    if (p->type == CONDITIONAL_NODE) p->bodies = &last;
    return *node = last += 1 << 20, 0;
}

int cuStreamGetCaptureInfo_v3(void *stream, int *status, void *id, void *graph, uint64_t **nodes, void *edges,
                              uint64_t *count) {
    *status = 1, *nodes = &last, *count = 1;
    return 0;
}
