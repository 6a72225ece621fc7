/* The state of one call, which its tasks share, and of the blocks that they work on. */
#ifndef NORMKIT_CPU_JOB_H
#define NORMKIT_CPU_JOB_H

#include "cpu/route.h"
#include "cpu/threads.h"

#include <string.h>

/* The arrays of a task's *scratch*, which is on its stack unless blocks are wide. */
enum area {
    FIELDS,
    BLOCK_TOTALS,
    CHUNK_TOTALS,
    LINE_TOTALS, /* Forward's columns keep theirs in SPARE_PAIR, which begins at the same place. */
    SPARE_PAIR,  /* Two doubles for each line: folded parameters, or further totals. */
    Z_SET,
    GRADIENT_SET,
    NEEDS, /* For each group, the precision that it was found to need. */
    STAGE,
    AREA_COUNT
};

/* What each task takes. All three add the same numbers in the same order. */
enum dealing {
    WHOLE_BLOCKS,
    CHUNKS_OF_EVERY_BLOCK, /* Only where nothing is summed. */
    CHUNKS_OF_ONE_BLOCK    /* The calling thread does what lies between the passes. */
};

struct merging {
    uint8_t merged[MAX_PARTS]; /* For each slot, whether a task has added it to an earlier one. */
    /* For each task, its latest pieces that adjoin. It merges those while they are in its cache. */
    uint8_t first[MAX_PARTS], end[MAX_PARTS];
};

struct job {
    const struct plan *plan;
    const normkit_context *context;
    struct route route;

    struct crew crew;
    enum dealing dealing;
    bool stream, far, overlaps;
    bool fetches_next_block; /* While it writes this one, which is near by then. */
    bool fetches_bands;      /* Of adjoining rows, while it sums their columns. */
    bool fetches_planes;     /* Far planes may be fetched a whole slab or block early. */
    bool sum_is_stored;      /* For the rows loop: x + residual is where the route keeps it. */
    int64_t block_groups;
    int32_t areas[AREA_COUNT + 1]; /* Where each begins, in bytes. */

    struct merging *merging;

    /* Workspace; each is NULL if it is not needed. */
    double *totals;       /* The slots, or each group's share of the running statistics. */
    double *shared_block; /* For CHUNKS_OF_ONE_BLOCK: the fields, then each chunk's totals. */
    char *wide_scratch;   /* That of each task. */
    float *row_parts;     /* Likewise. */
};

struct block {
    const struct job *job;
    char *scratch; /* NULL while tasks share the block. */
    float *row_parts;
    /* Where backward overlaps: the block before, which keeps a scratch of its own until written. */
    struct block *earlier;
    int64_t at[SPACE_COUNT]; /* Its index in OWN, SHARED and KEPT; the others are 0. */
    int64_t slot;
    int64_t first_chunk, end_chunk;
    struct groups groups;
    struct totals totals;
    bool shifted;  /* Some group is measured with a pivot or a scale. */
    bool scaled;   /* Some group's GROUP_SCALE is not 1. */
    bool pivoted;  /* Some group's MEAN_HI is not 0. */
    bool has_z;    /* The quick way has formed its coefficients, which all fit f32. */
    bool followed; /* By a like block that it overlaps. In forward, that lies just after. */
    bool preceded; /* By a block that was `followed`. */
    bool wraps;    /* The task's next range of KEPT starts with a like block. */
    bool unscaled; /* y is formed only to find its largest magnitudes. */
    bool summed;   /* `totals` holds the first measuring pass already. */
};

/* Some of a block's groups, over a range of positions. */
struct part {
    const struct block *block;
    char *scratch;
    int64_t first, groups;
    int64_t start, end;
    int64_t chunk; /* That of `start`. */
    int64_t lines; /* For each group. */
    int64_t join;  /* The route's, but 1 where the block is split by precision. */
};

typedef void block_pass(struct block *block);

static inline void *area_of(const struct part *part, enum area area) {
    return part->scratch + part->block->job->areas[area];
}

static inline const struct common_kernels *common_of(const struct job *job) {
    return job->route.kernels->common;
}

/* As AVX-512 has. Loops over narrower ones wait more for arithmetic, and less for memory. */
static inline bool has_wide_registers(const struct job *job) {
    return common_of(job)->lanes == MAX_LANES;
}

static inline const struct typed_kernels *typed_of(const struct job *job, normkit_dtype type) {
    return job->route.kernels->typed[type];
}

/* Whole cache lines of floats. Long arrays get one more, to keep them out of one cache set. */
static inline int64_t pitch_for(int64_t count) {
    _Static_assert(16 % MAX_BATCH == 0, "the rows kernels pad the last batch");
    _Static_assert(QUICK_GROUPS <= 16, "a small block is padded to that");
    return (count + (count >= 256 ? 31 : 15)) & ~INT64_C(15);
}

static inline int64_t row_part_floats(const struct route *route) {
    return 2 * row_pitch(route->spaces[ALONG].extent);
}

/* Without a gap, one core's prefetcher keeps taking the next task's parts away from it. */
static inline int64_t row_parts_before(const struct route *route, int64_t task) {
    return task * (row_part_floats(route) + AHEAD_BYTES / (int64_t)sizeof(float));
}

/* Whether y or dx lies where other data does. */
static inline bool is_in_place(const struct plan *plan) {
    if (!has(plan, OUT)) return false;
    for (uint32_t roles = plan->present & DATA_ROLES & ~BIT(OUT); roles; roles &= roles - 1)
        if (plan->operands[__builtin_ctz(roles)].data == plan->operands[OUT].data) return true;
    return false;
}

static inline int field_count(const struct plan *plan) {
    return plan->backward ? BACKWARD_FIELDS : FORWARD_FIELDS;
}

/* The arrays that a group's totals have. Backward tallies the chunks that needed f64. */
static inline int group_arrays(const struct plan *plan) {
    return plan->backward || has(plan, MASK) ? 3 : 2;
}

/* With those that hold what rounding dropped. */
static inline int stored_arrays(const struct route *route, int arrays) {
    return is_paired(route) ? arrays + (arrays < 2 ? arrays : 2) : arrays;
}

static inline struct totals totals_in(const struct job *job, void *memory, int64_t count,
                                      int arrays) {
    return (struct totals){memory, pitch_for(count), arrays, is_paired(&job->route)};
}

static inline struct totals zeroed_totals(const struct job *job, void *memory, int64_t count,
                                          int arrays) {
    struct totals totals = totals_in(job, memory, count, arrays);
    memset(memory, 0, (size_t)(totals.pitch * stored_arrays(&job->route, arrays)) * sizeof(double));
    return totals;
}

static inline struct totals totals_from(struct totals totals, int64_t first) {
    totals.data += first;
    return totals;
}

/* Makes each sum the value of its pair. */
static inline void round_totals(const struct totals *totals, int64_t count) {
    for (int sum = PRODUCTS; totals->paired && sum <= TERMS && sum < totals->arrays; sum++) {
        double *hi = total_of(totals, sum), *lo = dropped_from(totals, sum);
        for (int64_t i = 0; i < count; i++) hi[i] = pair_value(hi[i], lo[i]);
    }
}

static inline void fill(double *values, int64_t count, double value) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) values[i] = value;
}

static inline int64_t outer_offset(const struct job *job, enum role role, const int64_t *at) {
    const struct space *spaces = job->route.spaces;
    if (job->route.scattered & BIT(role))
        return normkit_offset_in_spaces(job->plan, spaces, SLABS + 1, role, at);
    int64_t offset = 0;
    for (int name = OWN; name <= SLABS; name++)
        offset += at[name] * step_of(job->plan, &spaces[name], role);
    return offset;
}

/* Where a block's first group lies in an operand, and the step to the next. */
static inline struct strip rows_of(const struct block *block, enum role role) {
    const struct job *job = block->job;
    if (!has(job->plan, role)) return (struct strip){NULL, 0};
    const struct operand *operand = &job->plan->operands[role];
    int64_t stride = step_of(job->plan, &job->route.spaces[KEPT], role);
    int64_t offset = block->at[KEPT] * stride;
    if (block->at[OWN] | block->at[SHARED]) offset += outer_offset(job, role, block->at);
    return (struct strip){operand->data + offset * size_of(operand->dtype), stride};
}

#endif
