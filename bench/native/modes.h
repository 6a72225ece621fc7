/* What normkit_bench can do. Each mode returns false if a call was refused or gave a wrong result;
 * a slow time is never a failure. */
#ifndef NORMKIT_BENCH_MODES_H
#define NORMKIT_BENCH_MODES_H

#include "with_normkit.h"

typedef struct bench_options {
    const char *table;
    char *const *patterns;
    int pattern_count;
    int threads, rounds; /* 0 asks for the mode's default, as does `seconds`. */
    double seconds;      /* Of one timing. */
    bool skip_floor, verbose;
} bench_options;

bool bench_time_cases(const bench_options *options);
bool bench_count_tasks(const bench_options *options);
bool bench_sweep(const bench_options *options);

/* A case that has run once with the right result. */
typedef struct bench_trial {
    bench_problem *problem;
    bench_call *call;
} bench_trial;

/* False, after saying why and with nothing left to close, if the case did not run rightly. */
bool bench_open_trial(bench_trial *trial, const bench_case *spec, int threads);
void bench_close_trial(const bench_trial *trial);

#endif
