/* Sees whether the first store to each page of some memory bypasses the cache. */
#ifndef NORMKIT_TESTS_STREAMING_WATCH_H
#define NORMKIT_TESTS_STREAMING_WATCH_H

#include <stddef.h>

typedef struct first_stores {
    int streamed, ordinary;
} first_stores;

/* The memory is whole pages, and only this thread may store to it meanwhile. */
void start_watching(void *memory, size_t bytes);
first_stores stop_watching(void);

#endif
