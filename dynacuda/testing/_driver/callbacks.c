/* Host functions run in order on one thread, at once. That one runs tells the host that the work before it is
 * over. */
#include "driver.h"

typedef struct {
    CUhostFn function;
    void *argument;
} Call;
typedef struct Callback {
    Call call;
    Clock before;
    Moment moment;
    struct Callback *next;
} Callback;

__thread bool in_callback;
static Callback *first, **last = &first;

static void *serve(void *unused) {
    in_callback = true;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!first) pthread_cond_wait(&changed, &lock);
        Callback *callback = first;
        join(&completed, &callback->before);
        pthread_mutex_unlock(&lock);
        callback->call.function(callback->call.argument);
        pthread_mutex_lock(&lock);
        if (!(first = callback->next)) last = &first;
        clear(&callback->before);
        free(callback);
        pthread_cond_broadcast(&changed);
    }
    return NULL;
}

static void enqueue(const Work *work, Stream *stream) {
    static bool serving;
    pthread_t thread;
    if (!serving) serving = !pthread_create(&thread, NULL, serve, NULL);
    Callback *callback = NEW(Callback);
    callback->call = *(Call *)work->data;
    callback->moment = stream->now;
    join(&callback->before, &stream->clock);
    callback->before.ticks[stream->now.lane]--;
    *last = callback;
    last = &callback->next;
    pthread_cond_broadcast(&changed);
}

static bool any_within(const Clock *clock) {
    for (Callback *callback = first; callback; callback = callback->next)
        if (includes(clock, callback->moment)) return true;
    return false;
}

void await_callbacks(const Clock *clock) {
    while (!in_callback && any_within(clock)) pthread_cond_wait(&changed, &lock);
}

static CUresult launch(CUstream handle, CUhostFn function, void *argument) {
    STREAM(stream, handle);
    VALID(function);
    Call call = {function, argument};
    return submit(stream, &(Work){CU_GRAPH_NODE_TYPE_HOST, calling, .run = enqueue, &call, sizeof call});
}

API(cuLaunchHostFunc, CUstream stream, CUhostFn function, void *argument) {
    ENTER(CONTEXT);
    return launch(stream, function, argument);
}

API(cuLaunchHostFunc_v2, CUstream stream, CUhostFn function, void *argument, unsigned mode) {
    ENTER_SINCE(13020, CONTEXT);
    return launch(stream, function, argument);
}
