/* Addresses come in rising order from one huge, lazily touched mapping, and repeat only after it wraps
   around. So an address inside it that belongs to no allocation was freed, and nothing need be kept to know
   that. */
#include "driver.h"
#include <sys/mman.h>

#ifndef ARENA
#define ARENA ((size_t)1 << 40)
#endif
#define CHUNK ((size_t)2 << 20)
#define LARGE ((size_t)64 << 10) /* a multiple of every page size */
#define ALIGNMENT 512

static uintptr_t base;
static size_t next, high_water;
static struct {
    uint16_t allocations : 15, dirty : 1;
} chunks[ARENA / CHUNK];

static void *map(uintptr_t address, size_t size, int flags) {
    flags |= MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap((void *)address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

/* At least one byte more, so that a pointer just past the end is not taken for a freed one. */
size_t padded(size_t size) { return roundup(size + 1, ALIGNMENT); }

bool in_arena(uintptr_t address) { return address - base < high_water; }

static void recycle(size_t chunk) {
    if (chunks[chunk].allocations || !chunks[chunk].dirty || chunk == next / CHUNK) return;
    map(base + chunk * CHUNK, CHUNK, MAP_FIXED);
    chunks[chunk].dirty = false;
}

/* Whether the range is free. If not, moves past the obstacle. */
static bool fits(size_t *start, size_t size) {
    for (size_t chunk = howmany(*start, CHUNK); chunk * CHUNK < *start + size; chunk++)
        if (chunks[chunk].allocations) {
            *start = (chunk + 1) * CHUNK;
            return false;
        }
    return true;
}

uintptr_t reserve(size_t size) {
    if (!base) {
        void *mapping = map(0, ARENA + CHUNK, 0);
        if (mapping == MAP_FAILED) return 0;
        base = roundup((uintptr_t)mapping, CHUNK);
    }
    if (size >= ARENA / 2) return 0;
    size = padded(size);
    size_t start = next, left = next / CHUNK;
    int laps = 0;
    do {
        if (start + size >= ARENA) {
            if (laps++) return 0;
            start = 0;
        }
    } while (!fits(&start, size));
    next = start + size;
    high_water = MAX(high_water, next);
    for (size_t chunk = start / CHUNK; chunk * CHUNK < next; chunk++) chunks[chunk].allocations++;
    recycle(left);
    return base + start;
}

void unreserve(uintptr_t address, size_t size, bool dirty) {
    size_t start = address - base, end = start + padded(size);
    size_t inner = roundup(start, LARGE), inner_end = end / LARGE * LARGE;
    if (dirty && inner < inner_end) map(base + inner, inner_end - inner, MAP_FIXED);
    for (size_t chunk = start / CHUNK; chunk * CHUNK < end; chunk++) {
        bool remapped = inner <= chunk * CHUNK && (chunk + 1) * CHUNK <= inner_end;
        chunks[chunk].allocations--;
        chunks[chunk].dirty |= dirty && !remapped;
        recycle(chunk);
    }
}
