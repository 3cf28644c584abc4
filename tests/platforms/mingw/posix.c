#include <fnmatch.h>
#include <io.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <windows.h>

static DWORD protection(int access) {
    return access & PROT_WRITE ? PAGE_READWRITE : access ? PAGE_READONLY : PAGE_NOACCESS;
}

void *mmap(void *address, size_t size, int access, int flags, int fd, int64_t offset) {
    if (!(flags & MAP_FIXED)) return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, protection(access));
    VirtualFree(address, size, MEM_DECOMMIT);
    return VirtualAlloc(address, size, MEM_COMMIT, protection(access));
}

int mprotect(void *address, size_t size, int access) {
    DWORD before;
    return !VirtualProtect(address, size, protection(access), &before);
}

int memfd_create(const char *name, int flags) {
    FILE *file = tmpfile();
    int fd = dup(fileno(file));
    fclose(file);
    return fd;
}

intptr_t pread(int fd, void *buffer, size_t size, int64_t offset) {
    return _lseeki64(fd, offset, SEEK_SET) < 0 ? -1 : read(fd, buffer, size);
}

char *strndup(const char *text, size_t length) { return strncpy(calloc(length + 1, 1), text, length); }

int fnmatch(const char *pattern, const char *text, int flags) {
    if (*pattern == '*') return fnmatch(pattern + 1, text, 0) && (!*text || fnmatch(pattern, text + 1, 0));
    if (!*pattern || !*text) return *pattern || *text;
    return (*pattern != '?' && *pattern != *text) || fnmatch(pattern + 1, text + 1, 0);
}
