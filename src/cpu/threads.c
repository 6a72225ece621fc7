/* Runs ranges on the caller's executor, or else on OpenMP. */
#include "cpu/threads.h"

#include <stdbool.h>

enum {
    /* Waking a spinning thread costs about what a core takes to move this much. */
    BYTES_PER_THREAD = 48 * 1024,
    ASSUMED_EXECUTOR_THREADS = 64,
    /* A host's pool may be busy, or have unequal cores, so it gets tasks to spare. */
    EXECUTOR_TASKS_PER_THREAD = 4
};

#ifdef _OPENMP

#include <omp.h>

/* A forked child has none of the pool's threads, and would wait for them for ever. */
static bool forked;

#ifndef _WIN32
#include <pthread.h>

static void note_fork(void) { forked = true; }

/* At load time, since the host may start the pool and fork before its first call. */
__attribute__((constructor)) static void watch_forks(void) {
    if (pthread_atfork(NULL, NULL, note_fork)) forked = true;
}
#endif

static bool can_use_openmp(void) { return !forked && !omp_in_parallel(); }
int normkit_openmp_threads(void) { return can_use_openmp() ? omp_get_max_threads() : 1; }

#else

static bool can_use_openmp(void) { return false; }
int normkit_openmp_threads(void) { return 1; }

#endif

int normkit_threads_for(const normkit_context *context, int64_t bytes) {
    int64_t useful = bytes / BYTES_PER_THREAD;
    if (useful < 2 || !(context->executor || can_use_openmp())) return 1;
    int threads = context->threads;
    if (!context->executor && (!threads || threads > normkit_openmp_threads()))
        threads = normkit_openmp_threads();
    if (!threads) threads = ASSUMED_EXECUTOR_THREADS;
    return useful < threads ? (int)useful : threads;
}

struct ranges {
    range_task *task;
    const void *work;
    int64_t count, parts;
};

static void run_range(void *work, int64_t index) {
    const struct ranges *ranges = work;
    ranges->task(ranges->work, part_start(ranges->count, ranges->parts, index),
                 part_start(ranges->count, ranges->parts, index + 1));
}

void normkit_parallel(const normkit_context *context, int threads, int64_t count, range_task *task,
                      const void *work) {
    if (threads < 2 || count < 2) {
        task(work, 0, count);
        return;
    }
    int64_t parts = (int64_t)threads * (context->executor ? EXECUTOR_TASKS_PER_THREAD : 1);
    struct ranges ranges = {task, work, count, parts < count ? parts : count};
    if (context->executor) {
        context->executor(context->pool, ranges.parts, run_range, &ranges);
        return;
    }
#ifdef _OPENMP
#pragma omp parallel for schedule(static) num_threads(threads)
    for (int64_t index = 0; index < ranges.parts; index++) run_range(&ranges, index);
#endif
}
