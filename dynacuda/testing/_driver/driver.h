/* What the parts of the test driver share. One lock, taken by ENTER, guards all of it. */
#pragma once
#define _GNU_SOURCE
#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define NEW(type) ((type *)calloc(1, sizeof(type)))
#define APPEND(array, count) ((array) = grow(array, count, sizeof *(array)), &(array)[(count)++])
#define TRY(call) \
    do { \
        CUresult status_ = (call); \
        if (status_) return status_; \
    } while (0)
#define REQUIRE(condition, error) \
    do { \
        if (!(condition)) return CUDA_ERROR_##error; \
    } while (0)
#define VALID(condition) REQUIRE(condition, INVALID_VALUE)
#define GIVE(out, value) \
    do { \
        VALID(out); \
        *(out) = (value); \
        return CUDA_SUCCESS; \
    } while (0)
#define GIVE_OPTIONAL(out, value) \
    do { \
        if (out) *(out) = (value); \
    } while (0)

/* calls.c: entry points */

#define EXPORT __attribute__((visibility("default")))
/* Defines exactly this symbol, whatever the header in use makes of the name. */
#define API(symbol, ...) \
    EXPORT CUresult api_##symbol(__VA_ARGS__) __asm__(#symbol); \
    CUresult api_##symbol(__VA_ARGS__)

enum {
    ANY_TIME = 0,
    STARTED = 1,           /* after cuInit */
    HEALTHY = 2 | STARTED, /* and no kernel has faulted */
    CONTEXT = 4 | HEALTHY, /* and a context is current */
    UNSAFE = 8,            /* prohibited during a capture, as the capture modes say */
};
typedef struct Site {
    const char *symbol;
    char name[64]; /* without _v2 and the like */
    uint64_t count;
    struct Site *next;
} Site;

#define LOCK() __attribute__((cleanup(unlock), unused)) int locked_ = pthread_mutex_lock(&lock)
#define ENTER_SINCE(release, needs) \
    static Site site_ = {.symbol = &__func__[sizeof "api_" - 1]}; \
    LOCK(); \
    TRY(enter(&site_, release, needs))
#define ENTER(needs) ENTER_SINCE(0, needs)

extern pthread_mutex_t lock;
extern pthread_cond_t changed;
extern bool started;
extern __thread const char *calling;
void unlock(int *);
CUresult enter(Site *, int release, int needs);
CUresult report_fault(void);
uint64_t this_thread(void);
__attribute__((format(printf, 1, 2))) void violation(const char *format, ...);

/* objects.c: handles, which are never reused */

typedef struct Context Context;
typedef struct Kind {
    const char *name;
    void (*release)(void *); /* frees what the object holds, not the object */
    long live;
    bool listed;
    struct Kind *next;
} Kind;
typedef struct {
    Kind *kind;
    void *handle;
    Context *context; /* destroyed with it; may be NULL */
} Object;

#define CREATE(type, kind, context) ((type *)create(sizeof(type), &(kind), context))
#define FIND(type, variable, kind, handle) \
    type *variable = find(&(kind), handle); \
    REQUIRE(variable, INVALID_HANDLE)

void *create(size_t, Kind *, Context *);
void *peek(Kind *, const void *handle);
void *find(Kind *, const void *handle); /* as peek, but a stale handle is a violation */
void destroy(void *object);
void destroy_owned(Context *);
void *grow(void *array, size_t count, size_t size);
void *duplicate(const void *, size_t);

/* clocks.c: each stream counts its work in a lane of a vector clock */

typedef struct {
    uint64_t *ticks;
    size_t lanes;
} Clock;
typedef struct {
    size_t lane;
    uint64_t tick;
} Moment;

extern Clock completed; /* what the host knows to be finished */
bool includes(const Clock *, Moment);
bool covers(const Clock *, const Clock *);
void advance(Clock *, Moment);
void join(Clock *, const Clock *);
void clear(Clock *);
size_t open_lane(void);
void close_lane(size_t);
Moment tick(size_t lane);
CUresult synchronize(const Clock *); /* may release the lock: look objects up again afterwards */
CUresult query(const Clock *);

/* devices.c */

enum { MAX_DEVICES = 8, MAX_ATTRIBUTES = 256 };
typedef struct Pool Pool;
typedef struct {
    int attributes[MAX_ATTRIBUTES];
    size_t used;
    Context *primary;
    Pool *default_pool, *pool;
} Device;

#define ATTRIBUTE(device, name) (devices[device].attributes[CU_DEVICE_ATTRIBUTE_##name])
#define CHECK_DEVICE(device) REQUIRE((device) >= 0 && (device) < device_count, INVALID_DEVICE)

extern Device devices[MAX_DEVICES];
extern int device_count, driver_version;
extern size_t device_memory;
int architecture(CUdevice);
CUresult charge(CUdevice, size_t);

/* contexts.c */

typedef struct Stream Stream;
struct Context {
    Object object;
    CUdevice device;
    unsigned flags, references, peers, resets;
    bool primary;
    size_t limits[CU_LIMIT_MAX];
    Stream *implicit; /* the legacy stream and each thread's own */
    Clock all, blocking, legacy;
};

extern Kind contexts;
Context *current(void);

/* streams.c and events.c */

typedef struct Capture Capture;
typedef struct {
    CUgraphNode *nodes;
    size_t count;
} Nodes;
struct Stream {
    Object object;
    unsigned flags;
    int priority;
    bool legacy;
    uint64_t thread;
    Stream *next;
    Clock clock;
    Moment now; /* its latest work; tick 0 before any */
    Capture *capture;
    Nodes tail; /* what the next captured node depends on */
};

typedef struct {
    uintptr_t start, end;
    size_t width, pitch; /* pitch 0: every byte between start and end */
    bool write, by_kernel;
} Access;

/* Anything that a stream runs, now or in each launch of a graph. */
typedef struct Work {
    CUgraphNodeType type;
    const char *name;
    Access *accesses;
    size_t access_count;
    void (*run)(const struct Work *, Stream *);
    void *data; /* copied byte for byte into a graph */
    size_t size;
} Work;

#define STREAM(variable, handle) \
    Stream *variable; \
    TRY(find_stream(handle, &variable))

extern Kind streams;
CUresult find_stream(CUstream, Stream **);
CUresult order(Stream *, const Clock *after); /* applies implicit ordering, and waits for `after` */
CUresult step(Stream *);                      /* order, then one tick */
void perform(Stream *, const Work *);
CUresult submit(Stream *, const Work *);

/* callbacks.c */

extern __thread bool in_callback;
void await_callbacks(const Clock *);

/* arena.c: addresses */

uintptr_t reserve(size_t);
void unreserve(uintptr_t, size_t, bool dirty);
size_t padded(size_t);
bool in_arena(uintptr_t);

/* allocations.c: who used which bytes, and when */

typedef struct Use Use;
typedef struct {
    Object object;
    uintptr_t start;
    size_t size;
    CUdevice device;
    unsigned flags;
    bool dirty;
    Pool *pool;
    Moment born; /* of a stream-ordered allocation */
    Use *uses;
    size_t use_count;
    int read_mostly, preferred, prefetched; /* advice for managed memory */
    unsigned accessed_by;
} Allocation;

extern Kind device_allocations, managed_allocations, pinned_allocations, registrations, globals, code;
Allocation *allocate(Kind *, Context *, CUdevice, size_t, uintptr_t existing);
Allocation *allocation_at(uintptr_t);
Allocation *allocation_overlapping(uintptr_t, size_t);
bool on_host(const Allocation *);
bool conflict(const Access *, const Access *);
CUresult check_range(uintptr_t, size_t, bool must_be_known);
bool touch(Stream *, const Access *, const char *name); /* false if the memory is gone */
void check_idle(Allocation *, Stream *);                /* a NULL stream is the host */
CUresult find_to_free(uintptr_t, Allocation **);

/* pools.c */

void return_to_pool(Allocation *);
bool pool_is_visible(const Pool *, CUdevice);
void shrink_pools(void);

/* textures.c */

CUresult flatten_arrays(CUDA_MEMCPY3D *); /* puts each CUDA array's memory in its place */

/* image.c, cubin.c and ptx.c: what a compiled image holds */

typedef struct {
    size_t offset, size;
} Parameter;
typedef struct {
    char *name;
    Parameter *parameters;
    size_t parameter_count;
    int max_threads, shared_bytes, registers;
} Entry;
typedef struct {
    char *name;
    size_t size;
    void *initial;
    bool managed;
} Variable;
typedef struct {
    Entry *entries;
    Variable *variables;
    size_t entry_count, variable_count;
    int architecture;
    char log[200];
} Image;

CUresult read_image(const void *, CUdevice, Image *, unsigned options, CUjit_option *, void **values);
CUresult read_cubin(const char *, CUdevice, Image *);
CUresult read_ptx(const char *, CUdevice, Image *);
void free_image(Image *);

/* modules.c and functions.c. A library is a Module with no context, and a kernel is its Function. */

typedef struct Module Module;
typedef struct Function {
    Object object;
    Module *module;
    Entry *entry;
    struct Function *kernel; /* that this is one context's copy of */
    int settings[MAX_DEVICES][CU_FUNC_ATTRIBUTE_MAX];
} Function;
struct Module {
    Object object;
    Image image;
    Function **functions;
    Allocation *code, **variables; /* a launch reads `code`, so unloading is checked as a free is */
    Module *library, *instances, *next;
};

extern Kind functions, kernels;
Function *find_function(const void *function_or_kernel);
int function_attribute(const Function *, CUfunction_attribute, CUdevice);
int resident_blocks(const Function *, CUdevice, int threads, size_t shared);

/* launches.c */

CUresult describe_launch(const CUlaunchConfig *, Function *, CUdevice, void **arguments, void **extra,
                         Work *);
void free_work(Work *);

/* capture.c. Graphs are in graphs.h. */

CUresult capture_work(Stream *, const Work *);
CUresult capture_status(const Stream *);
CUresult capture_wait(Stream *, uint64_t capture, const Nodes *);
uint64_t capture_id(const Stream *);
CUresult refuse_captured_event(uint64_t capture);
CUresult invalidate(Capture *, CUresult);
CUresult check_unsafe_call(void);
CUresult check_not_capturing(Context *, bool blocking_only, CUresult);
void leave_capture(Stream *);
void add_nodes(Nodes *, const CUgraphNode *, size_t);
