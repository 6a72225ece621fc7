/* What the loops over rows share. pipeline.h says how they are used. */
#ifndef NORMKIT_CPU_KERNELS_ROWS_H
#define NORMKIT_CPU_KERNELS_ROWS_H

#include "cpu/kernels/pipeline.h"

_Static_assert(!REG_HAS_BF16 || NORMKIT_STORED == NORMKIT_BF16,
               "the loops take that for bf16 data");

INLINE stored *row_of(struct strip strip, int64_t row) {
    return (stored *)strip.data + row * strip.stride;
}

INLINE stored *next_row(const stored *row, int64_t stride) {
    return moved_by(row, stride * (int64_t)sizeof(stored));
}

/* The sums of one row: the run so far, and those before it. */
struct row_total {
    struct run run;
    dreg earlier[2];
    bool ends_every_run; /* A constant, which spares the widening of an empty one. */
};

/* Adding to -0 is no step at all. */
INLINE struct row_total empty_row_total(void) {
    return (struct row_total){empty_run(), {dreg_splat(-0.0), dreg_splat(-0.0)}, false};
}

INLINE void end_run(struct row_total *total) {
    total->earlier[PRODUCTS] =
        dreg_add(total->earlier[PRODUCTS], run_total(&total->run, PRODUCTS, false));
    total->earlier[TERMS] = dreg_add(total->earlier[TERMS], run_total(&total->run, TERMS, false));
    total->run = empty_run();
}

INLINE dreg lanes_of(const struct row_total *total, int sum, bool exact) {
    if (total->ends_every_run) return total->earlier[sum];
    return dreg_add(total->earlier[sum], run_total(&total->run, sum, exact));
}

INLINE void keep_sum(struct pipeline *pipeline, int place, const struct row_total *total, int sum,
                     bool brief, bool exact) {
    if (brief)
        pipeline->lanes[sum].brief[place] =
            reg_add(total->run.sums[sum].low, total->run.sums[sum].high);
    else
        pipeline->lanes[sum].wide[place] = lanes_of(total, sum, exact);
}

INLINE vec parameter_from(const struct rows *rows, const void *values, enum row_form form,
                          bool alternately, int64_t column, int count) {
    if (STORED_16 && (form == ANY_ROWS ? rows->stored_parameters : form == STORED_PARAMETERS))
        return alternately ? vec_read_alternately((const stored *)values + column, count)
                           : vec_read((const stored *)values + column, count);
    const float *from = (const float *)values + column;
    if (!alternately) return vec_load(from, count);
    if (form != ANY_ROWS || rows->arranged) return vec_load(from, LANES);
    return vec_arranged(vec_load(from, count));
}

/* Settles the batch that was summed, and returns whether another follows. */
INLINE bool next_turn(struct pipeline *pipeline, struct turn_of_rows *turn, int64_t rows) {
    pipeline->settle(pipeline, turn->summed, turn->count);
    turn->written = turn->summed;
    turn->summed += turn->count;
    return turn->summed + turn->count <= rows && !pipeline->flags;
}

#define ROW_LOOP(name)                                                                             \
    static __attribute__((unused)) int64_t name(struct pipeline *pipeline,                         \
                                                const struct turn_of_rows *turn)
#define FORMS(name)                                                                                \
    { name, STORED_16 ? name##_stored : NULL, name##_any }

#endif
