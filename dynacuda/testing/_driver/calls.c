/* What every call passes through: counting, injected failures, holding, and the record of violations. */
#include "driver.h"
#include <fnmatch.h>
#include <stdarg.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
bool started;
__thread const char *calling = "the test";

static bool forked;
static Site *sites;
static const Site *history[1 << 16];
static uint64_t call_count;
static char violations[100][400];
static size_t violation_count;
static struct {
    char pattern[64];
    long skip, times;
    CUresult status;
    const char *hit;
} failures[16], *failure = failures; /* A stack, and its top. */
static struct {
    char pattern[64];
    bool armed, holding;
} hold;
static struct {
    CUresult status;
    bool reported;
} fault;

void unlock(int *unused) { pthread_mutex_unlock(&lock); }

uint64_t this_thread(void) {
    static uint64_t last;
    static __thread uint64_t id;
    return id ? id : (id = ++last);
}

void violation(const char *format, ...) {
    if (violation_count == COUNT(violations)) return;
    char *text = violations[violation_count++];
    int length = sprintf(text, "%s: ", calling);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, sizeof *violations - length, format, arguments);
    va_end(arguments);
}

static void count_call(Site *site) {
    if (!*site->name) {
        memcpy(site->name, site->symbol, strcspn(site->symbol, "_"));
        site->next = sites;
        sites = site;
    }
    site->count++;
    history[call_count++ % COUNT(history)] = site;
    calling = site->name;
}

CUresult enter(Site *site, int release, int needs) {
    count_call(site);
    if (forked) return needs || !strcmp(site->name, "cuInit") ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
    if (in_callback) {
        violation("called inside a host callback");
        return CUDA_ERROR_NOT_PERMITTED;
    }
    if (release > driver_version) {
        violation("a driver of version %d has no %s", driver_version, site->symbol);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (hold.armed && !fnmatch(hold.pattern, site->name, 0)) {
        hold.armed = false;
        hold.holding = true;
        while (hold.holding) pthread_cond_wait(&changed, &lock);
    }
    for (long level = failure - failures; level >= 0; level--) {
        typeof(failure) each = &failures[level];
        if (each->times && !fnmatch(each->pattern, site->name, 0) && each->skip-- <= 0) {
            each->times--;
            each->hit = site->name;
            return each->status;
        }
    }
    if (needs & STARTED) REQUIRE(started, NOT_INITIALIZED);
    if ((needs & CONTEXT) == CONTEXT) REQUIRE(current(), INVALID_CONTEXT);
    if ((needs & HEALTHY) == HEALTHY && fault.reported) return fault.status;
    return needs & UNSAFE ? check_unsafe_call() : CUDA_SUCCESS;
}

CUresult report_fault(void) {
    fault.reported = fault.status != CUDA_SUCCESS;
    return fault.status;
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }
static void in_child(void) {
    forked = started;
    pthread_mutex_unlock(&lock);
}
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

EXPORT const char *fake_violation(size_t index) {
    LOCK();
    return index < violation_count ? violations[index] : NULL;
}

EXPORT void fake_clear_violations(void) {
    LOCK();
    violation_count = 0;
}

EXPORT void fake_counts(void (*report)(const char *, uint64_t)) {
    Site *first;
    {
        LOCK();
        first = sites;
    }
    /* Unlocked, because `report` may run a finalizer that calls the driver. The list only grows at its head.
     */
    for (Site *site = first; site; site = site->next)
        if (site->count) report(site->name, site->count);
}

EXPORT size_t fake_history(const char **symbols, size_t room) {
    LOCK();
    size_t count = MIN(MIN(call_count, COUNT(history)), room);
    for (size_t i = 0; i < count; i++)
        symbols[i] = history[(call_count - count + i) % COUNT(history)]->symbol;
    return count;
}

EXPORT void fake_clear_calls(void) {
    LOCK();
    call_count = 0;
    for (Site *site = sites; site; site = site->next) site->count = 0;
}

EXPORT void fake_fail(const char *pattern, long nth, long times, CUresult status) {
    LOCK();
    *failure = (typeof(*failure)){.skip = nth - 1, .times = times, .status = status};
    snprintf(failure->pattern, sizeof failure->pattern, "%s", pattern);
}

EXPORT const char *fake_failed(void) {
    LOCK();
    return failure->hit;
}

/* After a step of 1, `fake_fail` leaves the earlier failures in force. A step of -1 goes back. */
EXPORT bool fake_nest_failures(int step) {
    LOCK();
    size_t level = failure - failures + step;
    if (level >= COUNT(failures)) return false;
    failure = &failures[level];
    return true;
}

EXPORT void fake_fault(CUresult status) {
    LOCK();
    fault = (typeof(fault)){.status = status};
}

/* A NULL pattern lets the held call go on. */
EXPORT void fake_hold(const char *pattern) {
    LOCK();
    hold = (typeof(hold)){.armed = pattern != NULL};
    if (pattern) snprintf(hold.pattern, sizeof hold.pattern, "%s", pattern);
    pthread_cond_broadcast(&changed);
}

EXPORT bool fake_holding(void) {
    LOCK();
    return hold.holding;
}
