/* The loops that form dx = rstd (g - mean(g) - k xhat mean(g xhat)) + addend for rows, with their
 * sums and those of dgamma and dbeta.
 *
 * The bounds allow 32u. A saved rstd enters dx cubed, which takes up to 17u for f32 if its sums
 * were in f32. A run of 8 steps and the pair loses 9u; a brief row loses 13u, but its rstd at most
 * 15u. A mean of r deviations that is not subtracted costs 19r u of the other terms' share, so r^2
 * may be 1/2. Runs across rows have up to 24 terms. */
#ifndef NORMKIT_CPU_KERNELS_ROWS_BACKWARD_H
#define NORMKIT_CPU_KERNELS_ROWS_BACKWARD_H

#include "cpu/kernels/rows.h"
#include "plan/features.h"

/* Constant in each loop. */
struct backward_form {
    bool centered, pivoted;
    enum row_form form;
    bool dx_alone;
};

/* Only such a loop may have an addend, or lack a row to sum or one to write. */
INLINE bool asks_rows(struct backward_form form) { return form.form == ANY_ROWS && !form.dx_alone; }

/* One row to sum and one to write. */
struct backward_rows {
    bool sums, writes;
    const stored *next_x, *next_dy, *x, *dy, *addend;
    stored *dx;
    vec next_pivot, pivot, slope, offset, weight, dx_slope, bias;
};

INLINE vec less_pivot(vec x, vec pivot, struct backward_form form) {
    return form.pivoted ? vec_sub(x, pivot) : x;
}

INLINE void sum_gradient(struct run *run, const struct backward_rows *row,
                         struct backward_form form, vec x, vec dy, vec gamma) {
    vec g = vec_mul(dy, gamma);
    vec products = vec_fma(g, less_pivot(x, row->next_pivot, form), run->sums[PRODUCTS]);
    run->sums[PRODUCTS] = (vec){reg_formed_now(products.low), reg_formed_now(products.high)};
    if (!form.centered) return;
    /* The pair is added first, which rounds as often, and spares one of AVX2's 16 registers. */
    run->sums[TERMS].low = reg_formed_now(reg_add(run->sums[TERMS].low, reg_add(g.low, g.high)));
}

/* Returns dx, and adds the terms of dgamma and dbeta to `parts`. */
INLINE vec gradient_of(struct run *parts, const struct backward_rows *row,
                       struct backward_form form, vec x, vec dy, vec gamma) {
    vec d = less_pivot(x, row->pivot, form);
    vec dx = form.centered ? vec_fma(d, row->dx_slope, row->bias) : vec_mul(d, row->dx_slope);
    /* Finished first, it leaves AVX2 the registers for the rest. */
    dx = vec_held(vec_fma(vec_mul(dy, gamma), row->weight, dx));
    vec xhat = form.centered ? vec_fma(d, row->slope, row->offset) : vec_mul(d, row->slope);
    add_to_run(parts, dy, dy, xhat);
    return dx;
}

INLINE int part_arrays(const struct rows *rows, struct backward_form form) {
    return asks_rows(form) ? rows->totals.arrays : form.dx_alone ? 0 : 1 + form.centered;
}

INLINE void read_parts(struct run *parts, const struct rows *rows, int arrays, int64_t column) {
    *parts = (struct run){.sums = {vec_splat(0), vec_splat(0)}};
    if (arrays > PRODUCTS)
        parts->sums[PRODUCTS] = vec_load(part_at(rows, arrays, PRODUCTS, column), LANES);
    if (arrays > TERMS) parts->sums[TERMS] = vec_load(part_at(rows, arrays, TERMS, column), LANES);
}

INLINE void write_parts(const struct run *parts, const struct rows *rows, int arrays,
                        int64_t column, int count) {
    if (arrays > PRODUCTS)
        vec_store(part_at(rows, arrays, PRODUCTS, column), parts->sums[PRODUCTS], count, false);
    if (arrays > TERMS)
        vec_store(part_at(rows, arrays, TERMS, column), parts->sums[TERMS], count, false);
}

INLINE vec gamma_at(const struct rows *rows, struct backward_form form, int64_t column, int count) {
    if (form.form == ANY_ROWS && !rows->gamma) return vec_splat(1);
    vec gamma = parameter_from(rows, rows->gamma, form.form, ALTERNATES, column, count);
    return form.form == ANY_ROWS ? vec_add(gamma, vec_splat(rows->gamma_addend)) : gamma;
}

/* Without an addend, a subnormal dx is lost in the rounding of its row's other terms: see
 * LEAST_GAIN. Looking for one would cost a tenth. */
INLINE void put_dx(const struct backward_rows *row, struct backward_form form, vec dx,
                   int64_t column, int count, bool stream) {
#if REG_HAS_BF16
    if (!asks_rows(form) || !row->addend) {
        put_packed(row->dx + column, reg_interleave_bf16(reg_pack_bf16_flushing(dx.low, dx.high)),
                   count, stream);
        return;
    }
#endif
    (void)form;
    vec_write_alternately(row->dx + column, dx, count, stream);
}

INLINE void write_dx(const struct rows *rows, const struct backward_rows *row,
                     struct backward_form form, vec dx, int64_t column, int count) {
    if (rows->far) {
        if (row->sums) read_ahead(row->next_x + column, HALF_AHEAD_BYTES);
        if (row->sums) read_ahead(row->next_dy + column, HALF_AHEAD_BYTES);
        if (rows->stream) {
            put_dx(row, form, dx, column, count, true);
            return;
        }
        read_ahead(row->dx + column, HALF_AHEAD_BYTES);
    }
    put_dx(row, form, dx, column, count, false);
}

/* The rows of so many `ways` share gamma and the parts. */
INLINE void backward_step(struct row_total *totals, const struct rows *rows,
                          const struct backward_rows *row, int ways, struct backward_form form,
                          int64_t column, int count) {
    vec gamma = gamma_at(rows, form, column, count);
    if (form.form == F32_PARAMETERS) gamma = vec_held(gamma);
    struct run parts;
#pragma GCC unroll 2
    for (int way = 0; way < ways; way++, row++) {
        if (row->sums)
            sum_gradient(&totals[way].run, row, form,
                         vec_read_alternately(row->next_x + column, count),
                         vec_read_alternately(row->next_dy + column, count), gamma);
        if (!row->writes) return;
        if (way == 0) read_parts(&parts, rows, part_arrays(rows, form), column);
        vec dx = gradient_of(&parts, row, form, vec_read_once(row->x + column, count),
                             vec_read_once(row->dy + column, count), gamma);
        if (asks_rows(form) && row->addend)
            dx = vec_add(dx, vec_read_alternately(row->addend + column, count));
        if (way == ways - 1) write_parts(&parts, rows, part_arrays(rows, form), column, LANES);
        write_dx(rows, row, form, dx, column, count);
    }
}

/* Only one way may have a step that is not whole. */
INLINE void backward_row(struct row_total *totals, const struct rows *rows,
                         const struct backward_rows *row, int ways, struct backward_form form) {
    int64_t length = rows->length, run = backward_run_steps(!STORED_16) * LANES;
    int rest = ways == 1 ? (int)((uint64_t)length % LANES) : 0;
    totals[0] = totals[ways - 1] = empty_row_total();
    for (int64_t column = 0; column < length - rest;) {
        backward_step(totals, rows, row, ways, form, column, LANES);
        column += LANES;
        if (__builtin_expect(column & (run - 1), 1) || column == length) continue;
        end_run(&totals[0]);
        if (ways == 2) end_run(&totals[1]);
    }
    if (__builtin_expect(rest, 0))
        backward_step(totals, rows, row, ways, form, length - rest, rest);
}

INLINE void use_coefficients(struct backward_rows *row, const struct pipeline *pipeline,
                             int place) {
    row->pivot = vec_splat(pipeline->coefficients[PIVOT][place]);
    row->slope = vec_splat(pipeline->coefficients[SLOPE][place]);
    row->offset = vec_splat(pipeline->coefficients[OFFSET][place]);
    row->weight = vec_splat(pipeline->coefficients[WEIGHT][place]);
    row->dx_slope = vec_splat(pipeline->coefficients[DX_SLOPE][place]);
    row->bias = vec_splat(pipeline->coefficients[BIAS][place]);
}

INLINE struct backward_rows backward_rows_at(const struct rows *rows, struct turn_of_rows turn) {
    return (struct backward_rows){.next_x = row_of(rows->x, turn.summed),
                                  .next_dy = row_of(rows->dy, turn.summed),
                                  .x = row_of(rows->x, turn.written),
                                  .dy = row_of(rows->dy, turn.written),
                                  .addend =
                                      rows->addend.data ? row_of(rows->addend, turn.written) : NULL,
                                  .dx = row_of(rows->out, turn.written)};
}

INLINE void step_down_backward(struct backward_rows *row, const struct rows *rows) {
    row->next_x = next_row(row->next_x, rows->x.stride);
    row->next_dy = next_row(row->next_dy, rows->dy.stride);
    row->x = next_row(row->x, rows->x.stride);
    row->dy = next_row(row->dy, rows->dy.stride);
    row->dx = next_row(row->dx, rows->out.stride);
    if (row->addend) row->addend = next_row(row->addend, rows->addend.stride);
}

/* `rows` is a private copy, which the compiler knows that no store can change. One loop over the
 * rows of all batches leaves it nothing to set up for each. */
INLINE int64_t sweep_backward(struct pipeline *pipeline, const struct rows *rows,
                              struct turn_of_rows turn, struct backward_form form) {
    const bool sums = !asks_rows(form) || turn.summed >= 0;
    const bool writes = !asks_rows(form) || turn.written >= 0, brief = pipeline->brief;
    struct backward_rows row = backward_rows_at(
        rows, (struct turn_of_rows){sums ? turn.summed : 0, writes ? turn.written : 0, 0, 0});
    row.sums = sums;
    row.writes = writes;
    for (int i = 0;; step_down_backward(&row, rows)) {
        if (sums)
            row.next_pivot = vec_splat((float)field_of(&rows->groups, MEAN_HI)[turn.summed + i]);
        if (writes) use_coefficients(&row, pipeline, asks_rows(form) ? turn.place + i : i);
        struct row_total total;
        backward_row(&total, rows, &row, 1, form);
        if (sums) keep_sum(pipeline, i, &total, PRODUCTS, brief, false);
        if (sums && form.centered) keep_sum(pipeline, i, &total, TERMS, brief, false);
        if (++i < turn.count) continue;
        if (!sums || !writes || !next_turn(pipeline, &turn, rows->groups.count))
            return turn.written;
        i = 0;
    }
}

/* Likewise for batches of two rows without a mean, side by side. */
INLINE int64_t sweep_pairs(struct pipeline *pipeline, const struct rows *rows,
                           struct turn_of_rows turn, struct backward_form form) {
    do {
        struct backward_rows pair[2];
#pragma GCC unroll 2
        for (int i = 0; i < 2; i++) {
            pair[i] = backward_rows_at(
                rows, (struct turn_of_rows){turn.summed + i, turn.written + i, 0, 0});
            pair[i].sums = pair[i].writes = true;
            use_coefficients(&pair[i], pipeline, i);
        }
        struct row_total totals[2];
        backward_row(totals, rows, pair, 2, form);
        keep_sum(pipeline, 0, &totals[0], PRODUCTS, false, false);
        keep_sum(pipeline, 1, &totals[1], PRODUCTS, false, false);
    } while (next_turn(pipeline, &turn, rows->groups.count));
    return turn.written;
}

INLINE int64_t backward_loop(struct pipeline *pipeline, struct turn_of_rows turn,
                             struct backward_form form) {
    const struct rows rows = pipeline->rows;
    if (HAS_PAIRS && !form.centered && form.form != ANY_ROWS && turn.count == 2 &&
        rows.length % LANES == 0)
        return sweep_pairs(pipeline, &rows, turn, form);
    return sweep_backward(pipeline, &rows, turn, form);
}

#define BACKWARD(name, ...)                                                                        \
    ROW_LOOP(name) { return backward_loop(pipeline, *turn, (struct backward_form){__VA_ARGS__}); }

BACKWARD(rms_back, false, false, F32_PARAMETERS, false)
BACKWARD(rms_back_stored, false, false, STORED_PARAMETERS, false)
BACKWARD(rms_back_any, false, false, ANY_ROWS, false)
BACKWARD(centered_back, true, false, F32_PARAMETERS, false)
BACKWARD(centered_back_stored, true, false, STORED_PARAMETERS, false)
BACKWARD(centered_back_any, true, true, ANY_ROWS, false)
BACKWARD(pivoted_back, true, true, F32_PARAMETERS, false)
BACKWARD(rms_dx, false, false, ANY_ROWS, true)
BACKWARD(centered_dx, true, true, ANY_ROWS, true)

#if NORMKIT_WITH_BACKWARD
/* 16-bit data seldom needs a pivot. */
#define PIVOTED_FORMS                                                                              \
    { STORED_16 ? centered_back_any : pivoted_back, centered_back_any, centered_back_any }
#define BACKWARD_LOOPS                                                                             \
    .backward = {FORMS(rms_back), FORMS(centered_back), PIVOTED_FORMS},                            \
    .dx_alone = {rms_dx, centered_dx}
#else
#define BACKWARD_LOOPS
#endif

#endif
