/* The one thing that the engine knows of threads: a blocking loop over independent tasks. */
#ifndef NORMKIT_CPU_THREADS_H
#define NORMKIT_CPU_THREADS_H

#include "cpu/space.h"

/* Task number `index` has the range from `first` to `end`. */
typedef void range_task(const void *work, int64_t index, int64_t first, int64_t end);

/* How many threads OpenMP would give a call from here; 1 where it cannot be used. */
int normkit_openmp_threads(void);

/* How many threads are worth waking for a pass over this many bytes. */
int normkit_threads_for(const normkit_context *context, int64_t bytes);

/* Those from `first` to `end` of so many even parts of a call. */
struct portion {
    int64_t first, end, parts;
    bool first_is_begun; /* That part is one row, whose sum with the residual is stored. */
};

/* Where one of those parts begins. Rounding up gives a single row to part 0, the host's caller. */
static inline int64_t portion_start(int64_t count, const struct portion *portion, int64_t part) {
    return count - part_start(count, portion->parts, portion->parts - part);
}

/* How a loop is shared. No two tasks with one index run at once. */
struct crew {
    int tasks;
    int pieces; /* Of each task's range. On OpenMP, one that is done takes over pieces of others. */
    const struct portion *only; /* Unless NULL, there is one task, and it does just this. */
};

/* The crew for a pass over this many bytes. */
struct crew normkit_crew_for(const normkit_context *context, int threads, int64_t bytes);

/* Covers 0 to `count`. Equal arguments give a thread the same range each time, unless it falls
 * behind, so that it meets data that is already in its cache. */
void normkit_parallel(const normkit_context *context, struct crew crew, int64_t count,
                      range_task *task, const void *work);

#endif
