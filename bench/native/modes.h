/* What normkit_bench can do. Each mode returns false if a call was refused or gave a wrong result;
 * a slow time is never a failure. */
#ifndef NORMKIT_BENCH_MODES_H
#define NORMKIT_BENCH_MODES_H

#include "with_normkit.h"

enum { BENCH_MOST_TABLES = 8 };

typedef struct bench_options {
    const char *tables[BENCH_MOST_TABLES];
    int table_count;
    const char *against; /* Another build's shared library, or NULL. */
    char *const *patterns;
    int pattern_count;
    int threads, rounds; /* 0 asks for the mode's default, as does `seconds`. */
    double seconds;      /* Of one timing. */
    bool skip_floor, verbose;
} bench_options;

bool bench_time_cases(const bench_options *options);
bool bench_count_tasks(const bench_options *options);
bool bench_call_once(const bench_options *options);
bool bench_sweep(const bench_options *options);

/* Hands `visit` the matching cases of each table that has some, with the table's name. False if it
 * ever says so, a table is wrong, or nothing matches. */
typedef bool bench_visitor(const bench_table *table, const char *name, void *state);
bool bench_visit_tables(const bench_options *options, bench_visitor *visit, void *state);

/* A case that has run once with the right result. */
typedef struct bench_trial {
    bench_problem *problem;
    bench_call *call;
} bench_trial;

/* False, after saying why and with nothing left to close, if the case did not run rightly. */
bool bench_open_trial(bench_trial *trial, const bench_case *spec, int threads);
void bench_close_trial(const bench_trial *trial);

#endif
