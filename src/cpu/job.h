/* The state of one call, which its tasks share, and of the panels that they work on. */
#ifndef NORMKIT_CPU_JOB_H
#define NORMKIT_CPU_JOB_H

#include "cpu/geometry.h"
#include "cpu/kernels/table.h"

#include <string.h>

/* Which arithmetic is done in f64 rather than f32. WIDE_Z implies WIDE_GRADIENT in backward. */
enum precision { WIDE_Z = 1, WIDE_GRADIENT = 2 };

struct job {
    const struct plan *plan;
    const normkit_context *context;
    const struct kernels *kernels;
    struct geometry geometry;

    uint32_t of_type[NORMKIT_BOOL + 1]; /* The roles that have each type. */

    /* What is normalized: x, the stored sum, or x + residual formed anew in `adder`'s type. */
    enum role value;
    normkit_dtype value_type, adder;
    enum role gradient; /* DY, or the output that holds it once it is through the activation. */
    unsigned precision; /* The least that the types call for; extreme groups raise it. */
    bool compensated;   /* Totals are kept as pairs. */
    bool measures;
    bool sums_gradients;
    bool joins_panels; /* Its panels may be wider than they were cut. */
    bool overlaps;     /* A task measures its next panel while it normalizes this one. */
    bool stream;
    int threads;

    /* Workspace. Totals are laid out by TOTAL_INDEX: sets of dbeta's and dgamma's in backward, and
     * each group's contribution to the running statistics in forward. */
    double *totals;
    void *wave_memory;
};

struct panel {
    struct block corner; /* Only OWN, SHARED and KEPT are set. */
    int64_t band;
    struct groups groups;
    struct totals totals; /* Where tasks share the panel, those of its later chunks follow. */
    bool shifted;         /* Some group was measured with a pivot, or has a scale. */
    struct panel *next;   /* With `overlaps`, the task's next one if it is alike. */
    bool summed;          /* `totals` holds the first measuring pass already. */
    bool pivoted;         /* Some group's MEAN_HI is not 0. */
};

/* Moments come with a spread that their mean can be weighed against; a given mean does not. */
static inline bool has_given_mean(const struct plan *plan) {
    return plan->given && !has(plan, MOMENTS);
}

static inline normkit_dtype working_type(bool wide) { return wide ? NORMKIT_F64 : NORMKIT_F32; }

static inline bool can_fuse(const struct job *job, bool wide) {
    return job->kernels->typed[working_type(wide)]->fuses;
}

/* Whether those of the roles that the call has are all stored as the value is. */
static inline bool are_like_value(const struct job *job, uint32_t roles) {
    return !(roles & job->plan->present & ~job->of_type[job->value_type]);
}

static inline bool varies_between_lines(const struct job *job) {
    return job->plan->varies & job->geometry.spaces[LINES].dims;
}

/* Room for the totals of any panel. */
enum { TOTALS_DOUBLES = MAX_JOINED_LINES > MAX_LINES ? 3 * MAX_JOINED_LINES : 5 * MAX_LINES };

static inline int total_arrays(const struct job *job) { return job->compensated ? 5 : 3; }

/* Totals for `count` lines in `memory`, which has room for total_arrays times that. */
static inline struct totals totals_in(const struct job *job, double *memory, int64_t count) {
    struct totals totals = {{memory, memory + count, memory + 2 * count}, {NULL, NULL}};
    if (job->compensated) {
        totals.lo[FIRST] = memory + 3 * count;
        totals.lo[SECOND] = memory + 4 * count;
    }
    return totals;
}

static inline struct totals zeroed_totals(const struct job *job, double *memory, int64_t count) {
    memset(memory, 0, (size_t)(count * total_arrays(job)) * sizeof *memory);
    return totals_in(job, memory, count);
}

static inline struct totals totals_from(struct totals totals, int64_t first) {
    for (int which = FIRST; which <= THIRD; which++) {
        if (totals.hi[which]) totals.hi[which] += first;
        if (which != THIRD && totals.lo[which]) totals.lo[which] += first;
    }
    return totals;
}

/* Makes each hi the value of its pair. */
static inline void round_totals(const struct totals *totals, int64_t count) {
    for (int which = FIRST; which <= SECOND; which++)
        for (int64_t i = 0; totals->lo[which] && i < count; i++)
            totals->hi[which][i] = pair_value(totals->hi[which][i], totals->lo[which][i]);
}

static inline void add_to_total(const struct totals *totals, int which, int64_t index,
                                double term) {
    if (totals->lo[which])
        add_exactly(totals->hi[which] + index, totals->lo[which] + index, term);
    else
        totals->hi[which][index] += term;
}

static inline void fill(double *values, int64_t count, double value) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) values[i] = value;
}

#endif
