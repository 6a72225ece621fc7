/* The modes that go through a table of cases: times beside the floor, and counts of tasks. */
#include "modes.h"

#include "timing.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Below this, a call's fixed cost outweighs its bytes. */
enum { FLOOR_FROM_BYTES = 256 * 1024 };

bool bench_open_trial(bench_trial *trial, const bench_case *spec, int threads) {
    trial->problem = bench_open_problem(spec);
    trial->call = trial->problem ? contender_prepare(trial->problem, threads) : NULL;
    if (trial->call && bench_outputs_are_right(trial->problem)) return true;
    fprintf(stderr, "%s: %s\n", spec->name,
            trial->call      ? "wrong output"
            : trial->problem ? "did not run"
                             : "out of memory");
    bench_close_trial(trial);
    return false;
}

void bench_close_trial(const bench_trial *trial) {
    contender_release(trial->call);
    bench_close_problem(trial->problem);
}

typedef struct geometric_mean {
    double logs;
    int count;
} geometric_mean;

static void include(geometric_mean *mean, double value) {
    if (isnan(value)) return;
    mean->logs += log(value);
    mean->count++;
}

static void print_mean(const geometric_mean *mean, const char *of_what) {
    if (mean->count)
        printf("geometric mean of %s: %.3f (%d cases)\n", of_what, exp(mean->logs / mean->count),
               mean->count);
}

bool bench_time_cases(const bench_options *options) {
    bench_case *cases;
    size_t count =
        bench_read_cases(options->table, options->patterns, options->pattern_count, &cases);
    int threads = options->threads ? options->threads : normkit_default_threads();
    double seconds = options->seconds > 0 ? options->seconds : 0.025;
    geometric_mean times = {0}, ratios = {0};
    bool right = count > 0;
    if (count)
        printf("normkit %s, %d threads\n%-22s %11s %11s %10s\n", contender_version(), threads,
               "case", "us", "floor us", "time/floor");
    for (size_t i = 0; i < count; i++) {
        const bench_case *spec = &cases[i];
        bench_trial trial;
        if (!bench_open_trial(&trial, spec, threads)) {
            right = false;
            continue;
        }
        double time = timing_measure(contender_run, trial.call, seconds), copy = NAN;
        for (int round = 0; round < (options->rounds ? options->rounds : 1); round++) {
            int reads = spec->phase == BENCH_BACKWARD ? 2 : 1;
            if (!options->skip_floor)
                copy = fmin(copy, timing_floor(bench_bytes(spec), reads, threads, 2 * seconds));
            time = fmin(time, timing_measure(contender_run, trial.call, seconds));
        }
        bench_close_trial(&trial);
        printf("%-22s %11.3f", spec->name, 1e6 * time);
        if (!isnan(copy)) printf(" %11.3f %10.2f", 1e6 * copy, time / copy);
        putchar('\n');
        include(&times, 1e6 * time);
        if (bench_bytes(spec) >= FLOOR_FROM_BYTES) include(&ratios, time / copy);
    }
    print_mean(&times, "us");
    print_mean(&ratios, "time/floor from 256 KB up");
    free(cases);
    return right;
}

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

bool bench_count_tasks(const bench_options *options) {
    bench_case *cases;
    size_t count =
        bench_read_cases(options->table, options->patterns, options->pattern_count, &cases);
    int threads = options->threads ? options->threads : 64;
    bool right = count > 0;
    if (count)
        printf("%d threads. The bound on the speed-up takes a pass's tasks as equal, and ignores "
               "memory.\n%-22s %9s %6s  %s\n",
               threads, "case", "KB", "bound", "tasks in each pass");
    for (size_t i = 0; i < count; i++) {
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
    free(cases);
    return right;
}
