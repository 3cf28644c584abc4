/* Vector clocks. Work stays pending until the host learns otherwise, so a missing wait shows every time. */
#include "driver.h"

/* Past this many lanes, a destroyed stream's work is taken as finished, which bounds the size of a clock. */
enum { CROWDED = 256 };
typedef struct {
    uint64_t tick, closed_at;
} Lane;

Clock completed;
static Lane *lanes;
static size_t lane_count;

bool includes(const Clock *clock, Moment moment) {
    return moment.tick <= (moment.lane < clock->lanes ? clock->ticks[moment.lane] : 0);
}

bool covers(const Clock *clock, const Clock *other) {
    for (size_t lane = 0; lane < other->lanes; lane++)
        if (!includes(clock, (Moment){lane, other->ticks[lane]})) return false;
    return true;
}

static void widen(Clock *clock, size_t count) {
    if (count <= clock->lanes) return;
    clock->ticks = realloc(clock->ticks, count * sizeof *clock->ticks);
    while (clock->lanes < count) clock->ticks[clock->lanes++] = 0;
}

void advance(Clock *clock, Moment moment) {
    widen(clock, moment.lane + 1);
    clock->ticks[moment.lane] = MAX(clock->ticks[moment.lane], moment.tick);
}

void join(Clock *clock, const Clock *other) {
    widen(clock, other->lanes);
    for (size_t lane = 0; lane < other->lanes; lane++)
        clock->ticks[lane] = MAX(clock->ticks[lane], other->ticks[lane]);
}

void clear(Clock *clock) {
    free(clock->ticks);
    *clock = (Clock){0};
}

size_t open_lane(void) {
    Lane *chosen = NULL, *oldest = NULL;
    for (Lane *lane = lanes; lane < lanes + lane_count && !chosen; lane++) {
        if (!lane->closed_at) continue;
        if (includes(&completed, (Moment){lane - lanes, lane->tick})) chosen = lane;
        if (!oldest || lane->closed_at < oldest->closed_at) oldest = lane;
    }
    if (!chosen) chosen = oldest && lane_count >= CROWDED ? oldest : APPEND(lanes, lane_count);
    chosen->closed_at = 0;
    advance(&completed, (Moment){chosen - lanes, chosen->tick});
    return chosen - lanes;
}

void close_lane(size_t lane) {
    static uint64_t closings;
    lanes[lane].closed_at = ++closings;
}

Moment tick(size_t lane) { return (Moment){lane, ++lanes[lane].tick}; }

static void complete(const Clock *clock) {
    Clock target = {0}; /* the clock's owner may be destroyed while this thread waits */
    join(&target, clock);
    await_callbacks(&target);
    join(&completed, &target);
    clear(&target);
}

CUresult synchronize(const Clock *clock) {
    complete(clock);
    shrink_pools();
    return report_fault();
}

CUresult query(const Clock *clock) { return covers(&completed, clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }

EXPORT void fake_finish(void) {
    LOCK();
    Clock everything = {0};
    for (size_t lane = 0; lane < lane_count; lane++) advance(&everything, (Moment){lane, lanes[lane].tick});
    complete(&everything);
    clear(&everything);
}
