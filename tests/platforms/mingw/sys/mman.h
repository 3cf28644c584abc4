/* Anonymous mappings only: a file's bytes are not shared, as they would be on Linux. */
#pragma once

enum { PROT_NONE, PROT_READ, PROT_WRITE };
enum { MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_FIXED = 4, MAP_ANONYMOUS = 8, MAP_NORESERVE = 16, MFD_CLOEXEC = 1 };
#define MAP_FAILED ((void *)0)

void *mmap(void *address, size_t size, int access, int flags, int fd, int64_t offset);
int mprotect(void *address, size_t size, int access);
int memfd_create(const char *name, int flags);
