/* A benchmark case: one row of a table such as bench/cases.tsv. */
#ifndef NORMKIT_BENCH_CASE_H
#define NORMKIT_BENCH_CASE_H

#include <normkit/normkit.h>
#include <stdbool.h>

typedef enum bench_layer {
    BENCH_BATCH,
    BENCH_INSTANCE,
    BENCH_GROUP,
    BENCH_MVN,
    BENCH_LAYER,
    BENCH_RMS
} bench_layer;

typedef enum bench_phase { BENCH_INFER, BENCH_FORWARD, BENCH_BACKWARD } bench_phase;

typedef struct bench_case {
    char name[64];
    bench_layer layer;
    bench_phase phase;
    int32_t rank;
    int64_t shape[NORMKIT_MAX_RANK]; /* (N, C, spatial...); a row of layer or RMS norm is C. */
    bool channels_last;
    int64_t runs; /* How many runs of channels have statistics of their own. */
    normkit_dtype dtype;
    normkit_activation_kind activation;
    int64_t misalignment; /* Elements from a page boundary to the data. */
} bench_case;

/* Returns NULL, or what is wrong with the row. */
const char *bench_parse_case(const char *row, bench_case *parsed);

/* Whether the name matches any of the shell patterns, or there are none. */
bool bench_matches(const char *name, char *const *patterns, int pattern_count);

/* Reads the cases whose names match, into memory for the caller to free. Returns how many, or 0
 * after saying what went wrong. */
size_t bench_read_cases(const char *path, char *const *patterns, int pattern_count,
                        bench_case **cases);

int64_t bench_elements(const bench_case *spec);
/* The size of x. */
size_t bench_bytes(const bench_case *spec);

#endif
