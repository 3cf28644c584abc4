/* A stand-in for cuFile that moves bytes with the driver's copies, at most 1000 to a call. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

typedef struct { int err, cu_err; } Status;
typedef struct { int type; union { int fd; void *other; } handle; } Description;

int refusal, failure, registered;
int (*upload)(uintptr_t, const void *, size_t, void *), (*download)(void *, uintptr_t, size_t, void *);
int (*wait_for)(void *);
void *own_stream;

Status cuFileGetVersion(int *version) { return *version = 1150, (Status){0}; }
Status cuFileDriverOpen(void) { return (Status){0}; }

Status cuFileHandleRegister(intptr_t *handle, Description *description) {
    if (refusal || description->type != 1) return (Status){refusal ?: 5022};
    *handle = description->handle.fd;
    fcntl(*handle, F_SETFL, fcntl(*handle, F_GETFL) & ~O_DIRECT); /* The buffers below are not aligned. */
    return registered++, (Status){0};
}

void cuFileHandleDeregister(intptr_t handle) { registered--; }

ssize_t cuFileRead(intptr_t handle, uintptr_t base, size_t size, off_t position, off_t offset) {
    char buffer[1000];
    if (failure) return errno = EIO, failure;
    ssize_t count = pread(handle, buffer, size < sizeof buffer ? size : sizeof buffer, position);
    return upload(base + offset, buffer, count, own_stream) || wait_for(own_stream) ? -5011 : count;
}

ssize_t cuFileWrite(intptr_t handle, uintptr_t base, size_t size, off_t position, off_t offset) {
    char buffer[1000];
    if (failure) return errno = ENOSPC, failure;
    if (size > sizeof buffer) size = sizeof buffer;
    if (download(buffer, base + offset, size, own_stream) || wait_for(own_stream)) return -5011;
    return pwrite(handle, buffer, size, position);
}
