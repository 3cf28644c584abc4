/* Every allocation, with the pending uses of its bytes. Races and bad frees are found here. */
#include "driver.h"
#include <search.h>

enum { MAX_USES = 128, POISONED_UP_TO = 1024, POISON = 0xcd };
struct Use {
    Access access;
    Moment moment;
    void *stream;
    char name[48];
};

static void *tree;
static size_t live_bytes[2]; /* on devices, on the host */
static struct {
    uintptr_t start;
    size_t size;
    const char *kind, *by;
} freed[256];
static size_t freed_count;

static size_t extent(const Allocation *allocation) {
    return allocation->object.kind && in_arena(allocation->start) ? padded(allocation->size)
                                                                  : allocation->size;
}

static int compare(const void *left, const void *right) {
    const Allocation *a = left, *b = right;
    return a->start + extent(a) <= b->start ? -1 : b->start + extent(b) <= a->start;
}

static size_t *tally(const Allocation *allocation) {
    static size_t uncounted;
    Kind *kind = allocation->object.kind;
    return kind == &code || kind == &globals ? &uncounted : &live_bytes[on_host(allocation)];
}

static void release(void *object) {
    Allocation *allocation = object;
    Kind *kind = allocation->object.kind;
    tdelete(allocation, &tree, compare);
    *tally(allocation) -= allocation->size;
    freed[freed_count++ % COUNT(freed)] =
        (typeof(*freed)){allocation->start, allocation->size, kind->name, calling};
    if (allocation->pool) return_to_pool(allocation);
    else if (kind == &device_allocations) devices[allocation->device].used -= allocation->size;
    if (kind != &registrations) unreserve(allocation->start, allocation->size, allocation->dirty);
    free(allocation->uses);
}

Kind device_allocations = {"device memory", release}, managed_allocations = {"managed memory", release},
     pinned_allocations = {"pinned memory", release}, registrations = {"registered memory", release},
     globals = {"module global", release}, code = {"module code", release};

Allocation *allocate(Kind *kind, Context *context, CUdevice device, size_t size, uintptr_t existing) {
    uintptr_t start = existing ?: reserve(size);
    if (!start) return NULL;
    Allocation *allocation = CREATE(Allocation, *kind, context);
    allocation->start = start;
    allocation->size = size;
    allocation->device = device;
    allocation->preferred = allocation->prefetched = CU_DEVICE_INVALID;
    /* Fresh pages are zero, which would hide a missing fill. */
    bool poisoned = kind == &device_allocations && size <= POISONED_UP_TO;
    if (poisoned) memset((void *)start, POISON, size);
    allocation->dirty = poisoned || kind != &device_allocations;
    *tally(allocation) += size;
    tsearch(allocation, &tree, compare);
    return allocation;
}

Allocation *allocation_overlapping(uintptr_t start, size_t size) {
    Allocation **found = tfind(&(Allocation){.start = start, .size = size}, &tree, compare);
    return found ? *found : NULL;
}

Allocation *allocation_at(uintptr_t address) {
    Allocation *allocation = allocation_overlapping(address, 1);
    return allocation && address - allocation->start < allocation->size ? allocation : NULL;
}

bool on_host(const Allocation *allocation) {
    return allocation->object.kind == &pinned_allocations || allocation->object.kind == &registrations;
}

static void report_freed(const char *misuse, const char *user, uintptr_t address) {
    for (size_t age = 1; age <= MIN(freed_count, COUNT(freed)); age++) {
        typeof(*freed) *was = &freed[(freed_count - age) % COUNT(freed)];
        if (address - was->start >= was->size) continue;
        violation("%s: %s uses %#lx, in %zu bytes of %s released by %s", misuse, user, address, was->size,
                  was->kind, was->by);
        return;
    }
    violation("%s: %s uses %#lx, which was released long ago", misuse, user, address);
}

CUresult check_range(uintptr_t start, size_t size, bool must_be_known) {
    Allocation *allocation = allocation_overlapping(start, 1);
    if (allocation) {
        size_t offset = start - allocation->start;
        if (offset <= allocation->size && size <= allocation->size - offset) return CUDA_SUCCESS;
        violation("out of bounds: %zu bytes at offset %zu of %zu bytes of %s", size, offset, allocation->size,
                  allocation->object.kind->name);
    } else if (in_arena(start)) {
        report_freed("use after free", "it", start);
    } else if (start && !must_be_known) {
        return CUDA_SUCCESS;
    } else {
        violation("%#lx is not memory that the driver knows", start);
    }
    return CUDA_ERROR_INVALID_VALUE;
}

bool conflict(const Access *a, const Access *b) {
    if (!(a->write || b->write) || a->end <= b->start || b->end <= a->start) return false;
    if (!a->pitch || a->pitch != b->pitch) return true;
    if (a->start > b->start) return conflict(b, a);
    size_t column = (b->start - a->start) % a->pitch;
    return column < a->width || column + b->width > a->pitch;
}

static bool precedes(Moment moment, const Stream *stream) {
    return includes(&completed, moment) || (stream && includes(&stream->clock, moment));
}

/* Whether whatever races with `old` also races with `new`, which follows it. */
static bool supersedes(const Access *new, const Access *old) {
    bool inside = new->start <= old->start && old->end <= new->end;
    bool same_rows = new->start == old->start && new->pitch == old->pitch && new->width >= old->width;
    return (new->write || !old->write) && inside && (!new->pitch || same_rows);
}

static const char *verb(const Access *access) { return access->write ? "write" : "read"; }

static void check_born(const Allocation *allocation, const Stream *stream, const char *name) {
    if (!precedes(allocation->born, stream))
        violation("use before allocation: %s is not ordered after the stream-ordered allocation of %#lx",
                  name, allocation->start);
}

static void check_visible(const Allocation *allocation, const Context *context, const char *name) {
    if (allocation->object.kind != &device_allocations || allocation->device == context->device) return;
    if (allocation->pool ? pool_is_visible(allocation->pool, context->device)
                         : context->peers >> allocation->device & 1)
        return;
    violation("no peer access: %s runs on device %d and uses memory of device %d", name, context->device,
              allocation->device);
}

static void remember(Allocation *allocation, Stream *stream, const Access *access, const char *name) {
    size_t kept = 0;
    /* When full, forget this stream's oldest use. A free is still checked in full, against its newest. */
    bool full = allocation->use_count >= MAX_USES;
    for (Use *use = allocation->uses; use < allocation->uses + allocation->use_count; use++) {
        if (includes(&completed, use->moment)) continue;
        if (precedes(use->moment, stream) && supersedes(access, &use->access)) continue;
        if (full && use->moment.lane == stream->now.lane) full = false;
        else allocation->uses[kept++] = *use;
    }
    allocation->use_count = kept;
    Use *use = APPEND(allocation->uses, allocation->use_count);
    *use = (Use){*access, stream->now, stream->object.handle};
    strncpy(use->name, name, sizeof use->name - 1);
}

bool touch(Stream *stream, const Access *access, const char *name) {
    Allocation *allocation = allocation_at(access->start);
    if (!allocation) {
        report_freed("use after free", name, access->start);
        return false;
    }
    check_born(allocation, stream, name);
    if (access->by_kernel) check_visible(allocation, stream->object.context, name);
    else allocation->dirty |= access->write;
    for (Use *use = allocation->uses; use < allocation->uses + allocation->use_count; use++) {
        if (precedes(use->moment, stream) || !conflict(access, &use->access)) continue;
        violation(
            "race: the %s by %s on stream %p is not ordered after the %s by %s on stream %p (bytes %zu to "
            "%zu of %s at %#lx)",
            verb(access), name, stream ? stream->object.handle : NULL, verb(&use->access), use->name,
            use->stream, access->start - allocation->start, access->end - allocation->start,
            allocation->object.kind->name, allocation->start);
        break;
    }
    if (stream) remember(allocation, stream, access, name);
    return true;
}

void check_idle(Allocation *allocation, Stream *stream) {
    check_born(allocation, stream, "the free");
    for (Use *use = allocation->uses; use < allocation->uses + allocation->use_count; use++) {
        if (precedes(use->moment, stream)) continue;
        violation(
            "released while in use: the release of %s at %#lx is not ordered after the %s by %s on stream %p",
            allocation->object.kind->name, allocation->start, verb(&use->access), use->name, use->stream);
        return;
    }
}

CUresult find_to_free(uintptr_t address, Allocation **found) {
    *found = allocation_at(address);
    if (*found && (*found)->start == address) return CUDA_SUCCESS;
    if (!*found && in_arena(address)) report_freed("double free", "it", address);
    else violation("%#lx is not the start of an allocation", address);
    return CUDA_ERROR_INVALID_VALUE;
}

EXPORT size_t fake_live_bytes(bool host) {
    LOCK();
    return live_bytes[host];
}

/* An access that the driver cannot see: the host's own, or another library's on its stream. */
EXPORT bool fake_in_arena(uintptr_t address) { return in_arena(address); }

EXPORT CUresult fake_access(bool by_host, CUstream handle, uintptr_t start, size_t size, bool write) {
    LOCK();
    calling = "fake.access";
    TRY(check_range(start, size, true));
    Access access = {start, start + size, .write = write};
    if (by_host) return touch(NULL, &access, "the host"), CUDA_SUCCESS;
    STREAM(stream, handle);
    return submit(stream, &(Work){CU_GRAPH_NODE_TYPE_EMPTY, "foreign work", &access, 1});
}
