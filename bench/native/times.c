/* Times cases beside the floor, their twins, and another build of the library. */
#include "modes.h"

#include "timing.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Below this, a call's fixed cost outweighs its bytes. */
enum { FLOOR_FROM_BYTES = 256 * 1024 };

/* Without it, the other build's calls of its own public functions would reach this build's. */
#ifndef RTLD_DEEPBIND
#define RTLD_DEEPBIND 0
#endif

static bool find(void *handle, const char *name, void *function_pointer) {
    void *address = dlsym(handle, name);
    memcpy(function_pointer, &address, sizeof address);
    return address;
}

static bool load_library(const char *path, bench_library *library) {
    /* dlopen would search for a bare name, and find this build. */
    char explicit_path[4096];
    snprintf(explicit_path, sizeof explicit_path, "%s%s", strchr(path, '/') ? "" : "./", path);
    void *handle = dlopen(explicit_path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    if (handle && find(handle, "normkit_forward", &library->forward) &&
        find(handle, "normkit_backward", &library->backward) &&
        find(handle, "normkit_version", &library->version) &&
        find(handle, "normkit_isa", &library->isa))
        return true;
    fprintf(stderr, "normkit_bench: --against: %s\n", dlerror());
    return false;
}

typedef struct timing_plan {
    int threads, rounds;
    double seconds;
    bool with_floor;
    const bench_library *other; /* Or NULL. */
} timing_plan;

typedef enum runner { THIS_BUILD, OTHER_BUILD, TWIN, FLOOR, RUNNERS } runner;

/* The other build works on the same memory, whose placement can matter more than the code. */
static bench_call *prepare_other(const timing_plan *run, const bench_problem *problem) {
    bench_clear_outputs(problem);
    bench_call *call = bench_prepare_call(run->other, problem, run->threads);
    if (call && bench_outputs_are_right(problem)) return call;
    fprintf(stderr, "%s: the other build %s\n", problem->spec.name,
            call ? "gave a wrong output" : "did not run");
    contender_release(call);
    return NULL;
}

/* Leaves NaN for what was not timed. */
static bool time_case(const timing_plan *run, const bench_case *spec, double best[RUNNERS]) {
    bench_trial trial, twin = {0};
    bench_case twin_spec;
    if (!bench_open_trial(&trial, spec, run->threads)) return false;
    if (bench_twin_of(spec, &twin_spec) && !bench_open_trial(&twin, &twin_spec, run->threads)) {
        bench_close_trial(&trial);
        return false;
    }
    bench_call *calls[RUNNERS] = {[THIS_BUILD] = trial.call,
                                  [OTHER_BUILD] =
                                      run->other ? prepare_other(run, trial.problem) : NULL,
                                  [TWIN] = twin.call};
    for (int who = 0; who < RUNNERS; who++) best[who] = NAN;
    for (int round = 0; round < run->rounds; round++) {
        for (int turn = 0; turn < RUNNERS; turn++) {
            int who = round % 2 ? RUNNERS - 1 - turn : turn;
            if (calls[who])
                best[who] =
                    fmin(best[who], timing_measure(contender_run, calls[who], run->seconds));
            else if (who == FLOOR && run->with_floor)
                best[who] = fmin(best[who], bench_floor_of(spec, run->threads, 2 * run->seconds));
        }
    }
    contender_release(calls[OTHER_BUILD]);
    bench_close_trial(&twin);
    bench_close_trial(&trial);
    return true;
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

static void print_beside(double seconds, double ratio) {
    if (isnan(seconds))
        printf(" %11s %10s", "-", "-");
    else
        printf(" %11.3f %10.2f", 1e6 * seconds, ratio);
}

static bool time_table(const bench_table *table, const char *name, void *state) {
    const timing_plan *run = state;
    printf("\nnormkit %s, %d threads", contender_version(), run->threads);
    if (run->other) printf("; the other is %s, %s", run->other->version(), run->other->isa());
    printf("\n%-22s %11s", name, "us");
    if (run->with_floor) printf(" %11s %10s", "floor us", "time/floor");
    if (run->other) printf(" %11s %10s", "other us", "speed-up");
    printf(" %11s %10s\n", "twin us", "time/twin");

    geometric_mean times = {0}, over_floor = {0}, speedups = {0};
    const bench_case *worst = NULL;
    double least_speedup = INFINITY;
    bool right = true;
    for (const bench_case *spec = table->cases; spec < table->cases + table->count; spec++) {
        double best[RUNNERS];
        if (!time_case(run, spec, best)) {
            right = false;
            continue;
        }
        const double time = best[THIS_BUILD], speedup = best[OTHER_BUILD] / time;
        printf("%-22s %11.3f", spec->name, 1e6 * time);
        if (run->with_floor) print_beside(best[FLOOR], time / best[FLOOR]);
        if (run->other) print_beside(best[OTHER_BUILD], speedup);
        if (!isnan(best[TWIN])) print_beside(best[TWIN], time / best[TWIN]);
        putchar('\n');
        include(&times, 1e6 * time);
        include(&speedups, speedup);
        if (speedup < least_speedup) {
            least_speedup = speedup;
            worst = spec;
        }
        if (bench_bytes(spec) >= FLOOR_FROM_BYTES) include(&over_floor, time / best[FLOOR]);
    }
    print_mean(&times, "us");
    print_mean(&over_floor, "time/floor from 256 KB up");
    print_mean(&speedups, "the speed-up over the other build");
    if (worst) printf("the least speed-up: %.3f (%s)\n", least_speedup, worst->name);
    return right;
}

bool bench_time_cases(const bench_options *options) {
    bench_library other;
    if (options->against && !load_library(options->against, &other)) return false;
    timing_plan run = {.threads = options->threads ? options->threads : normkit_default_threads(),
                       .rounds = options->rounds ? options->rounds : 2,
                       .seconds = options->seconds > 0 ? options->seconds : 0.025,
                       .with_floor = !options->skip_floor,
                       .other = options->against ? &other : NULL};
    return bench_visit_tables(options, time_table, &run);
}
