/* The one thing that the engine knows of threads: a blocking loop over independent ranges. */
#ifndef NORMKIT_CPU_THREADS_H
#define NORMKIT_CPU_THREADS_H

#include <normkit/normkit.h>

typedef void range_task(const void *work, int64_t first, int64_t end);

/* How many threads OpenMP would give a call from here; 1 where it cannot be used. */
int normkit_openmp_threads(void);

/* How many threads are worth waking for a pass over this many bytes. */
int normkit_threads_for(const normkit_context *context, int64_t bytes);

/* Covers 0 to `count` with ranges. Equal arguments give a thread the same range each time, so that
 * it meets data that is already in its cache. */
void normkit_parallel(const normkit_context *context, int threads, int64_t count, range_task *task,
                      const void *work);

/* Where part `index` of `parts` even parts of `count` begins. */
static inline int64_t part_start(int64_t count, int64_t parts, int64_t index) {
    if (index == 0 || index == parts) return index ? count : 0;
    return count / parts * index + count % parts * index / parts;
}

#endif
