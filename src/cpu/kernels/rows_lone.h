/* Forward for a few rows, each summed, settled and written before the next begins. A decoder's one
 * row takes less time so than the pipeline takes to start.
 *
 * A row gets the bits that settle_forward.h would give it in a batch, which tests/lone_rows.c holds
 * it to. One that needs a pivot or a closer look is left to the pipeline. */
#ifndef NORMKIT_CPU_KERNELS_ROWS_LONE_H
#define NORMKIT_CPU_KERNELS_ROWS_LONE_H

#include "cpu/kernels/forward_writers.h"

INLINE float first_lane(reg v) {
    float lanes[REG_LANES];
    reg_store(lanes, v);
    return lanes[0];
}

INLINE float fma_as_in_lanes(float a, float b, float c) {
    return first_lane(reg_fma(reg_splat(a), reg_splat(b), reg_splat(c)));
}

/* A batch of equal rows, of which the compiler keeps one step for each level of the tree. */
INLINE float brief_sum(const struct row_total *total, int sum) {
    reg batch[REG_LANES];
#pragma GCC unroll 16
    for (int i = 0; i < REG_LANES; i++)
        batch[i] = reg_add(total->run.sums[sum].low, total->run.sums[sum].high);
    return first_lane(reg_sums(batch));
}

/* As settle_centered. */
INLINE bool settle_short_centered(const struct lone_rows *lone, float mean, float var,
                                  float most_offset, struct row_line *line) {
    float root = sqrtf(var + lone->narrow_eps);
    if (__builtin_expect(!lone->is_usual, 0)) {
        root += (float)lone->eps.outside;
        root = root < (float)lone->eps.floor ? (float)lone->eps.floor : root;
    }
    line->slope = 1 / root;
    line->offset = (0 - mean) * line->slope;
    return var > (float)LEAST_VAR && var < (float)MOST_VAR && mean * mean < var * most_offset;
}

/* Returns whether the line can be used. */
INLINE bool settle_lone_row(const struct lone_rows *lone, const struct row_total *total,
                            enum row_sums sums, bool batched, struct row_line *line) {
    bool centered = sums != SQUARES_ALONE, exact = sums == EXACT_SUMS;
    double squares, sum = 0;
    if (batched && (STORED_16 || (!centered && lone->settling != BATCH_IN_F64))) {
        float narrow = brief_sum(total, PRODUCTS);
        if (!centered && lone->settling == BRIEF_IN_F32) {
            float var = narrow * lone->narrow_share;
            line->slope = 1 / sqrtf(fma_as_in_lanes(narrow, lone->narrow_share, lone->narrow_eps));
            return var > (float)LEAST_VAR && var < (float)MOST_VAR;
        }
        squares = narrow;
        if (centered) sum = brief_sum(total, TERMS);
    } else {
        squares = dreg_sum(lanes_of(total, PRODUCTS, exact));
        if (centered) sum = dreg_sum(lanes_of(total, TERMS, exact));
    }
    double mean = centered ? sum * lone->share : 0;
    double spread = centered ? squares - sum * mean : squares, var = spread * lone->share;
    double most_offset = exact ? slack_for(true, false) : lone->most_in_f32;
    if (centered && (batched || (exact && lone->settling != LONG_ROWS)))
        return settle_short_centered(lone, (float)mean, (float)var, (float)most_offset, line);
    if (!(var > LEAST_VAR && var < MOST_VAR)) return false;
    if (centered && !(mean * mean < most_offset * var)) return false;
    double root = sqrt(spread * lone->var_share + lone->eps.inside);
    if (__builtin_expect(!lone->is_usual, 0)) {
        root += lone->eps.outside;
        root = root < lone->eps.floor ? lone->eps.floor : root;
    }
    double rstd = 1 / root;
    line->slope = (float)rstd;
    if (centered) line->offset = (float)((0 - mean) * rstd);
    return true;
}

INLINE stored *sum_of(const normkit_forward_pointers *at) { return at->sum ? at->sum : at->y; }

INLINE bool lone_row(const struct lone_rows *lone, const normkit_forward_pointers *at,
                     enum row_sums sums, bool batched, bool adds) {
    const struct rows rows = {.length = lone->length};
    struct forward_rows row = {.x = at->x};
    if (adds) {
        row.addend = at->residual;
        row.sum = sum_of(at);
        if (!row.addend) __builtin_unreachable();
    }
    struct row_total total =
        forward_row(empty_row_total(), &rows, &row,
                    (struct forward_form){true, false, sums, ANY_ROWS, false}, batched && !adds);
    struct row_line line = {0};
    if (!settle_lone_row(lone, &total, sums, batched, &line)) return false;
    return row_writers[sums != SQUARES_ALONE][lone->form](
        adds ? row.sum : row.x, at->y, at->gamma, at->beta, rows.length,
        lone->stored_parameters ? WITH_STORED_PARAMETERS : 0, line.slope, line.offset, 0,
        lone->gamma_addend);
}

#define LONE(name, ...)                                                                            \
    static __attribute__((noinline, unused)) bool name(const struct lone_rows *lone,               \
                                                       const normkit_forward_pointers *at) {       \
        return lone_row(lone, at, __VA_ARGS__);                                                    \
    }

LONE(lone_short_rms, SQUARES_ALONE, true, false)
LONE(lone_long_rms, SQUARES_ALONE, false, false)
LONE(lone_added_rms, SQUARES_ALONE, lone->settling != LONG_ROWS, true)
LONE(lone_short_centered, CENTERED_SUMS, true, false)
LONE(lone_exactly, EXACT_SUMS, false, false)

static __attribute__((noinline)) bool lone_long_centered(const struct lone_rows *lone,
                                                         const normkit_forward_pointers *at) {
    return lone_row(lone, at, CENTERED_SUMS, false, false) ||
           (!STORED_16 && lone_exactly(lone, at));
}

#define LONE_SHORT_CENTERED (STORED_16 ? lone_short_centered : lone_exactly)

static elementwise add; /* typed.c's. */

/* Fused, this would be as much code again for a pass over the first cache. */
static bool lone_added_centered(const struct lone_rows *lone, const normkit_forward_pointers *at) {
    add(NULL, at->x, at->residual, sum_of(at), lone->length);
    normkit_forward_pointers added;
    added.x = sum_of(at);
    added.y = at->y;
    added.gamma = at->gamma;
    added.beta = at->beta;
    return (lone->settling == LONG_ROWS ? lone_long_centered : LONE_SHORT_CENTERED)(lone, &added);
}

#define LONE_LOOPS                                                                                 \
    .lone = {{lone_short_rms, lone_long_rms, lone_added_rms},                                      \
             {LONE_SHORT_CENTERED, lone_long_centered, lone_added_centered}}

#endif
