/* Included first in every file of the test driver, for what it takes from glibc and mingw lacks. */
#pragma once
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define powerof2(number) (!((number) & ((number) - 1)))
#define howmany(size, unit) (((size) + (unit) - 1) / (unit))
#define roundup(size, unit) (howmany(size, unit) * (unit))

char *strndup(const char *text, size_t length);
intptr_t pread(int fd, void *buffer, size_t size, int64_t offset);
