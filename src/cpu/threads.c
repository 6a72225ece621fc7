/* Runs ranges on the caller's executor, or else on OpenMP. */
#include "cpu/threads.h"

enum {
    /* Waking a spinning thread costs about what a core takes to move this much. */
    BYTES_PER_THREAD = 48 * 1024,
    ASSUMED_EXECUTOR_THREADS = 64,
    /* Cores are unequal, or share their time, so tasks' ranges are cut up if they are long. */
    BYTES_PER_PIECE = 512 * 1024,
    FEWEST_PIECES = 3, /* Of two, only a core that is twice as fast would get another's. */
    MOST_PIECES = 8,
    MOST_HELPED_TASKS = 64,
    MOST_HELPED_BY_ONE = 4 /* Each look at another task is a cache miss. */
};

#ifdef _OPENMP

#include <omp.h>
#include <stdatomic.h>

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

int normkit_openmp_threads(void) {
    if (forked || omp_in_parallel()) return 1;
    return (int)least(omp_get_max_threads(), omp_get_thread_limit());
}

#else

int normkit_openmp_threads(void) { return 1; }

#endif

static int pool_size(const normkit_context *context) {
    if (context->executor) return context->threads ? context->threads : ASSUMED_EXECUTOR_THREADS;
    int threads = normkit_openmp_threads();
    return context->threads && context->threads < threads ? context->threads : threads;
}

int normkit_threads_for(const normkit_context *context, int64_t bytes) {
    if (bytes < 2 * BYTES_PER_THREAD) return 1;
    int pool = pool_size(context);
    /* OpenMP wakes its whole pool, and waits for it. */
    if (!context->executor && bytes < (int64_t)pool * BYTES_PER_THREAD / 8) return 1;
    return (int)least(bytes / BYTES_PER_THREAD, pool);
}

struct crew normkit_crew_for(const normkit_context *context, int threads, int64_t bytes) {
    if (threads == 1 || threads >= 1 << 16) return (struct crew){.tasks = threads, .pieces = 1};
    /* A host's pool may be busy, and deals tasks out itself, so it gets some to spare. */
    if (context->executor) return (struct crew){.tasks = 4 * threads, .pieces = 1};
    int64_t pieces = threads > MOST_HELPED_TASKS ? 1 : bytes / threads / BYTES_PER_PIECE;
    return (struct crew){.tasks = threads, .pieces = (int)most(1, least(pieces, MOST_PIECES))};
}

struct ranges {
    range_task *task;
    const void *work;
    int64_t count, tasks, pieces;
};

static void run_pieces(const struct ranges *ranges, int64_t index, int64_t owner, int64_t first,
                       int64_t count) {
    int64_t all = ranges->tasks * ranges->pieces;
    first += owner * ranges->pieces;
    ranges->task(ranges->work, index, part_start(ranges->count, all, first),
                 part_start(ranges->count, all, first + count));
}

static void run_range(void *ranges, int64_t index) { run_pieces(ranges, index, index, 0, 1); }

#ifdef _OPENMP

/* For each task, the pieces that were taken from the front of its range, and in the high half those
 * from the back. They are as far apart as there is room for, to share few cache lines. */
struct claims {
    _Atomic uint32_t counts[4 * MOST_HELPED_TASKS];
    int64_t step;
};

/* A task keeps up to three quarters of its range, since each further piece starts its loops anew.
 * It takes its other pieces from the front, and then those of the others from the back. */
static void run_and_help(const struct ranges *ranges, struct claims *claims, int64_t index) {
    int64_t pieces = ranges->pieces, kept = pieces * 3 / 4;
    run_pieces(ranges, index, index, 0, kept);
    for (int64_t turn = 0; turn < ranges->tasks && turn <= MOST_HELPED_BY_ONE; turn++) {
        int64_t owner = (index + turn) % ranges->tasks;
        for (;;) {
            uint32_t before = atomic_fetch_add_explicit(claims->counts + owner * claims->step,
                                                        turn ? 1 << 16 : 1, memory_order_relaxed);
            int64_t front = kept + (before & 0xffff), back = pieces - 1 - (before >> 16);
            if (front > back) break;
            run_pieces(ranges, index, owner, turn ? back : front, 1);
        }
    }
}

static void run_on_openmp(struct ranges *ranges, int threads) {
    struct claims claims;
    claims.step = least(32, 4 * MOST_HELPED_TASKS / ranges->tasks);
    for (int64_t index = 0; ranges->pieces > 1 && index < ranges->tasks; index++)
        atomic_init(claims.counts + index * claims.step, 0);
        /* The whole pool, even for a few tasks: libgomp ends the threads that a team leaves out,
         * and the host's next large team would have to create them again. */
#pragma omp parallel for schedule(static) num_threads(threads)
    for (int64_t index = 0; index < ranges->tasks; index++) {
        if (ranges->pieces > 1)
            run_and_help(ranges, &claims, index);
        else
            run_range(ranges, index);
    }
}

#endif

void normkit_parallel(const normkit_context *context, struct crew crew, int64_t count,
                      range_task *task, const void *work) {
    if (crew.only) {
        int64_t first = portion_start(count, crew.only, crew.only->first);
        int64_t end = portion_start(count, crew.only, crew.only->end);
        if (first < end) task(work, 0, first, end);
        return;
    }
    if (crew.tasks < 2 || count < 2) {
        task(work, 0, 0, count);
        return;
    }
    int64_t tasks = least(crew.tasks, count), pieces = least(crew.pieces, count / tasks);
    struct ranges ranges = {task, work, count, tasks, pieces < FEWEST_PIECES ? 1 : pieces};
    if (context->executor) context->executor(context->pool, tasks, run_range, &ranges);
#ifdef _OPENMP
    if (!context->executor) run_on_openmp(&ranges, pool_size(context));
#endif
}
