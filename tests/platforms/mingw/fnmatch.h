#pragma once

/* Knows `*` and `?`. Zero is a match. */
int fnmatch(const char *pattern, const char *text, int flags);
