/* Counts the tasks that many threads would get. */
#include "modes.h"

#include "timing.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* An executor that runs tasks in turn, and works out how long its many threads would take. */
typedef struct task_tally {
    int threads;
    bool printing;
    double in_tasks, in_parallel;
} task_tally;

static void tally_tasks(void *pool, int64_t count, normkit_task task, void *work) {
    task_tally *tally = pool;
    double start = timing_now();
    for (int64_t index = 0; index < count; index++) task(work, index);
    double seconds = timing_now() - start;
    int64_t waves = (count + tally->threads - 1) / tally->threads;
    tally->in_tasks += seconds;
    if (count) tally->in_parallel += seconds / (double)count * (double)waves;
    if (tally->printing) printf(" %" PRId64, count);
}

static bool count_table(const bench_table *table, const char *name, void *state) {
    const bench_options *options = state;
    const bench_case *cases = table->cases;
    int threads = options->threads ? options->threads : 64;
    bool right = true;
    printf("%d threads. The bound on the speed-up takes a pass's tasks as equal, and ignores "
           "memory.\n%-22s %9s %6s  %s\n",
           threads, name, "KB", "bound", "tasks in each pass");
    for (size_t i = 0; i < table->count; i++) {
        bench_trial trial;
        if (!bench_open_trial(&trial, &cases[i], 1)) {
            right = false;
            continue;
        }
        task_tally tally;
        trial.call->context.threads = threads;
        trial.call->context.executor = tally_tasks;
        trial.call->context.pool = &tally;
        double bound = 1;
        for (int round = 0; round < (options->rounds ? options->rounds : 3); round++) {
            tally = (task_tally){.threads = threads};
            double start = timing_now();
            contender_run(trial.call);
            double serial = timing_now() - start;
            bound = fmax(bound, serial / (serial - tally.in_tasks + tally.in_parallel));
        }
        printf("%-22s %9zu %6.1f ", cases[i].name, bench_bytes(&cases[i]) / 1024, bound);
        tally = (task_tally){.threads = threads, .printing = true};
        contender_run(trial.call);
        puts(tally.in_tasks > 0 ? "" : " none: it stays on the caller's thread");
        bench_close_trial(&trial);
    }
    return right;
}

bool bench_count_tasks(const bench_options *options) {
    return bench_visit_tables(options, count_table, (void *)options);
}
