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

/* The words of the column `options`, which README.md explains. */
typedef enum bench_option {
    BENCH_RESIDUAL_AND_SUM = 1 << 0,
    BENCH_TYPED_GAMMA = 1 << 1,
    BENCH_PLUS_ONE = 1 << 2,
    BENCH_MASKED = 1 << 3,
    BENCH_X_TRANSPOSED = 1 << 4,
    BENCH_DY_TRANSPOSED = 1 << 5,
    BENCH_DY_BROADCAST = 1 << 6,
    BENCH_OFFSET = 1 << 7,
    BENCH_AFTER_RELU = 1 << 8,
    BENCH_PADDED = 1 << 9,
    BENCH_FROM_MALLOC = 1 << 10
} bench_option;

typedef struct bench_case {
    char name[64];
    bench_layer layer;
    bench_phase phase;
    int32_t rank;
    int64_t shape[NORMKIT_MAX_RANK]; /* (N, C, spatial...); layer and RMS norm span C alone. */
    bool channels_last;
    int64_t runs; /* How many runs of channels have statistics of their own. */
    normkit_dtype dtype;
    normkit_activation_kind activation;
    unsigned options;
    int64_t misalignment; /* Elements from a page boundary to the data. */
} bench_case;

/* Returns NULL, or what is wrong with the row. */
const char *bench_parse_case(const char *row, bench_case *parsed);

/* Whether the name matches any of the shell patterns, or there are none. */
bool bench_matches(const char *name, char *const *patterns, int pattern_count);

typedef struct bench_table {
    bench_case *cases;
    size_t count;
} bench_table;

/* Reads the cases whose names match, into memory for the caller to free. False after saying what
 * went wrong. */
bool bench_read_cases(const char *path, char *const *patterns, int pattern_count,
                      bench_table *table);

/* Makes the same case at its easiest: f32 for integers, centred data, no mask, and one layout
 * throughout. False if the case is its own twin. */
bool bench_twin_of(const bench_case *spec, bench_case *twin);

/* The seconds that it takes just to read the case's data and write its results. */
double bench_floor_of(const bench_case *spec, int threads, double seconds);

static inline bool bench_is_quantized(normkit_dtype dtype) {
    return dtype == NORMKIT_S8 || dtype == NORMKIT_U8;
}

int64_t bench_elements(const bench_case *spec);
/* The size of x. */
size_t bench_bytes(const bench_case *spec);

#endif
