/* A stand-in for NCCL that moves no data. Like NCCL, it enqueues at the end of a group, after a few polls:
 * then it tells the test driver what each operation reads and writes. */

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_ARGUMENT = 4, INVALID_USAGE = 5, IN_PROGRESS = 7 };
typedef struct { char bytes[128]; } Id;
typedef struct { size_t size; unsigned magic, version; int blocking, cluster, least, most; char *net; int share; } Config;
typedef struct { int size; } Comm;
typedef struct { uintptr_t start; size_t size; bool write; void *stream; } Access;

int status; /* What every communicator reports. */
int operations, created, aborted, destroyed;
int (*declare)(bool, void *, uintptr_t, size_t, bool);
static __thread int depth, polls, count;
static __thread Access accesses[256];
static const int WIDTHS[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

int ncclGetVersion(int *version) { return *version = VERSION, 0; }
const char *ncclGetErrorString(int code) { return "trouble"; }
const char *ncclGetLastError(Comm *comm) { return "the socket closed"; }
int ncclGetUniqueId(Id *id) { return memset(id, 0, sizeof *id), id->bytes[127] = 7, 0; }
int forget_last_group(void) { return polls = 0, depth; } /* Gives how many are open. */
int ncclGroupStart(void) { return polls ? INVALID_USAGE : (depth++, 0); }
int ncclGroupEnd(void) { return --depth ? 0 : (polls = 3, IN_PROGRESS); }
int ncclCommCount(Comm *comm, int *size) { return *size = comm->size, 0; }
int ncclCommFinalize(Comm *comm) { return 0; }
int ncclCommDestroy(Comm *comm) { return __sync_fetch_and_add(&destroyed, 1), 0; }
int ncclCommAbort(Comm *comm) { return __sync_fetch_and_add(&aborted, 1), 0; }

int ncclCommInitRankConfig(Comm **comm, int size, Id id, int rank, Config *config) {
    const int *last = (const int *)((char *)config + config->size) - 2; /* The very last may be padding. */
    if (id.bytes[127] != 7 || config->magic != 0xcafebeef || config->version / 100 > VERSION / 100 ||
        config->blocking || config->net || config->least != INT_MIN || *last != INT_MIN)
        return INVALID_ARGUMENT;
    *comm = calloc(1, sizeof(Comm));
    return (*comm)->size = size, created++, IN_PROGRESS;
}

int ncclCommGetAsyncError(Comm *comm, int *result) {
    if (status) return polls = count = 0, *result = status, 0;
    if (polls && !--polls) {
        for (Access *one = accesses; one < accesses + count; one++)
            if (declare(false, one->stream, one->start, one->size, one->write)) abort();
        count = 0;
    }
    return *result = polls ? IN_PROGRESS : 0, 0;
}

static int note(uintptr_t source, size_t read, uintptr_t target, size_t written, int type, void *stream) {
    if (source) accesses[count++] = (Access){source, read * WIDTHS[type], false, stream};
    if (target) accesses[count++] = (Access){target, written * WIDTHS[type], true, stream};
    return __sync_fetch_and_add(&operations, 1), depth ? 0 : INVALID_USAGE;
}

#define BUFFERS uintptr_t in, uintptr_t out, size_t n, int type
#define PLACE Comm *comm, void *stream
int ncclAllReduce(BUFFERS, int op, PLACE) { return note(in, n, out, n, type, stream); }
int ncclReduce(BUFFERS, int op, int root, PLACE) { return note(in, n, out, n, type, stream); }
int ncclBroadcast(BUFFERS, int root, PLACE) { return note(in, n, out, n, type, stream); }
int ncclAllGather(BUFFERS, PLACE) { return note(in, n, out, n * comm->size, type, stream); }
int ncclReduceScatter(BUFFERS, int op, PLACE) { return note(in, n * comm->size, out, n, type, stream); }
int ncclSend(uintptr_t in, size_t n, int type, int peer, PLACE) { return note(in, n, 0, 0, type, stream); }
int ncclRecv(uintptr_t out, size_t n, int type, int peer, PLACE) { return note(0, 0, out, n, type, stream); }
