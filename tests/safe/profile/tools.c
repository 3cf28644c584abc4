/* Stand-ins for NVTX, which prints its calls, and for CUPTI, which delivers the records that a test gives it. */

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static int print_push(const char *name) { return printf("push %s\n", name), 0; }
static int print_pop(void) { return puts("pop"), 0; }
static void print_mark(const char *name) { printf("mark %s\n", name); }

int nvtxRangePushA(const char *name) { return print_push(name); }
int nvtxRangePop(void) { return print_pop(); }
void nvtxMarkA(const char *name) { print_mark(name); }

/* As a tool for the real NVTX, which hands over its table of functions to fill in. */
int InitializeInjectionNvtx2(void *(*exports)(uint32_t)) {
    struct { size_t size; int (*functions)(int, void ****, unsigned *); } *callbacks = exports(1);
    void ***table;
    unsigned size;
    if (!callbacks->functions(1, &table, &size)) return 0;
    return *table[2] = print_mark, *table[9] = print_push, *table[11] = print_pop, 1;
}

enum { RECORD = 512, LIMIT_REACHED = 12 };
char records[8][RECORD];
int count, enabled, dropped, refusal, ticks_per_ns;
static void (*request)(char **, size_t *, size_t *), (*complete)(void *, uint32_t, char *, size_t, size_t);

int cuptiGetVersion(int *version) { return *version = VERSION, 0; }
int cuptiActivityRegisterCallbacks(void *first, void *last) { return request = first, complete = last, 0; }
int cuptiActivityEnable(int kind) { return enabled && refusal ? refusal : (enabled |= 1 << kind, 0); }
int cuptiActivityDisable(int kind) { return enabled &= ~(1 << kind), 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *lost) { return *lost = dropped, 0; }

int cuptiGetTimestamp(uint64_t *stamp) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return *stamp = (now.tv_sec * 1000000000ull + now.tv_nsec) * ticks_per_ns + 123456789, 0;
}

int cuptiActivityFlushAll(uint32_t flags) {
    char *buffer;
    size_t size, most;
    request(&buffer, &size, &most);
    memcpy(buffer, records, count * RECORD);
    complete(NULL, 0, buffer, size, count * RECORD);
    return count = 0;
}

int cuptiActivityGetNextRecord(char *buffer, size_t size, char **record) {
    *record = *record ? *record + RECORD : buffer;
    return *record < buffer + size ? 0 : LIMIT_REACHED;
}
