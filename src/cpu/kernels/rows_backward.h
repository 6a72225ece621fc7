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

/* Constant in each loop. Only ANY_ROWS may lack a row to sum or one to write. */
struct backward_form {
    bool centered;
    enum row_form form;
};

INLINE bool asks_rows(struct backward_form form) { return form.form == ANY_ROWS; }

/* One row to sum and one to write. Either x may be NULL. */
struct backward_rows {
    const stored *next_x, *next_dy, *x, *dy, *addend;
    stored *dx;
    vec next_pivot, pivot, slope, offset, weight, dx_slope, bias, gamma_addend;
};

INLINE void backward_step(struct run *run, const struct rows *rows, const struct backward_rows *row,
                          struct backward_form form, int64_t column, int count) {
    vec gamma = vec_splat(1);
    if (!asks_rows(form) || rows->gamma) {
        gamma = parameter_from(rows, rows->gamma, form.form, column, count);
        if (asks_rows(form)) gamma = vec_add(gamma, row->gamma_addend);
    }
    bool pivots = form.centered && (asks_rows(form) || !STORED_16);
    if (!asks_rows(form) || row->next_x) {
        vec d = vec_read(row->next_x + column, count);
        vec g = vec_mul(vec_read(row->next_dy + column, count), gamma);
        add_to_run(run, g, g, pivots ? vec_sub(d, row->next_pivot) : d);
    }
    if (asks_rows(form) && !row->x) return;

    vec d = vec_read(row->x + column, count), dy = vec_read(row->dy + column, count);
    if (pivots) d = vec_sub(d, row->pivot);
    vec xhat = form.centered ? vec_fma(d, row->slope, row->offset) : vec_mul(d, row->slope);
    vec dx = form.centered ? vec_fma(d, row->dx_slope, row->bias) : vec_mul(d, row->dx_slope);
    dx = vec_fma(vec_mul(dy, gamma), row->weight, dx);
    if (asks_rows(form) && row->addend) dx = vec_add(dx, vec_read(row->addend + column, count));
    int arrays = asks_rows(form) ? rows->totals.arrays : 1 + form.centered;
    if (arrays > PRODUCTS) {
        float *part = part_at(rows, arrays, PRODUCTS, column);
        vec_store(part, vec_fma(dy, xhat, vec_load(part, LANES)), LANES, false);
    }
    if (arrays > TERMS) {
        float *part = part_at(rows, arrays, TERMS, column);
        vec_store(part, vec_add(dy, vec_load(part, LANES)), LANES, false);
    }
    if (rows->far) {
        if (!asks_rows(form) || row->next_x) read_ahead(row->next_x + column, HALF_AHEAD_BYTES);
        if (!asks_rows(form) || row->next_x) read_ahead(row->next_dy + column, HALF_AHEAD_BYTES);
        if (!(asks_rows(form) && rows->stream)) read_ahead(row->dx + column, HALF_AHEAD_BYTES);
    }
    if (asks_rows(form) && rows->stream)
        vec_write(row->dx + column, dx, count, true);
    else
        vec_write_nonzero(row->dx + column, dx, count);
}

INLINE struct row_total backward_row(const struct rows *rows, const struct backward_rows *row,
                                     struct backward_form form) {
    int64_t length = rows->length, column = 0, run = backward_run_steps(!STORED_16) * LANES;
    int rest = (int)((uint64_t)length % LANES);
    struct row_total total = empty_row_total();
    for (;; end_run(&total)) {
        bool last = length - column <= run;
        for (int64_t end = last ? length - rest : column + run; column < end; column += LANES)
            backward_step(&total.run, rows, row, form, column, LANES);
        if (last) break;
    }
    if (rest) backward_step(&total.run, rows, row, form, column, rest);
    return total;
}

/* `rows` is a private copy, which the compiler knows that no store can change. */
INLINE void sweep_backward(struct pipeline *pipeline, const struct rows *rows,
                           struct turn_of_rows turn, struct backward_form form) {
    struct backward_rows row = {.gamma_addend = vec_splat(rows->gamma_addend)};
    const bool brief = pipeline->brief;
    for (int i = 0; i < turn.count; i++) {
        int64_t summed = turn.summed + i, written = turn.written + i;
        if (!asks_rows(form) || turn.summed >= 0) {
            row.next_x = row_of(rows->x, summed);
            row.next_dy = row_of(rows->dy, summed);
            row.next_pivot = vec_splat((float)field_of(&rows->groups, MEAN_HI)[summed]);
        }
        if (!asks_rows(form) || turn.written >= 0) {
            row.x = row_of(rows->x, written);
            row.dy = row_of(rows->dy, written);
            row.dx = row_of(rows->out, written);
            if (asks_rows(form) && rows->addend.data) row.addend = row_of(rows->addend, written);
            row.pivot = vec_splat(pipeline->coefficients[PIVOT][turn.place + i]);
            row.slope = vec_splat(pipeline->coefficients[SLOPE][turn.place + i]);
            row.offset = vec_splat(pipeline->coefficients[OFFSET][turn.place + i]);
            row.weight = vec_splat(pipeline->coefficients[WEIGHT][turn.place + i]);
            row.dx_slope = vec_splat(pipeline->coefficients[DX_SLOPE][turn.place + i]);
            row.bias = vec_splat(pipeline->coefficients[BIAS][turn.place + i]);
        }
        struct row_total total = backward_row(rows, &row, form);
        if (asks_rows(form) && turn.summed < 0) continue;
        keep_sum(pipeline, i, &total, PRODUCTS, brief, false);
        if (form.centered) keep_sum(pipeline, i, &total, TERMS, brief, false);
    }
}

INLINE int64_t backward_loop(struct pipeline *pipeline, struct turn_of_rows turn,
                             struct backward_form form) {
    const struct rows rows = pipeline->rows;
    do {
        sweep_backward(pipeline, &rows, turn, form);
        if (asks_rows(form) && (turn.summed < 0 || turn.written < 0)) break;
        pipeline->settle(pipeline, turn.summed, turn.count);
        turn.written = turn.summed;
        turn.summed += turn.count;
    } while (turn.summed + turn.count <= rows.groups.count && !pipeline->flags);
    return turn.written;
}

#define BACKWARD(name, ...)                                                                        \
    ROW_LOOP(name) { return backward_loop(pipeline, *turn, (struct backward_form){__VA_ARGS__}); }

BACKWARD(rms_back, false, F32_PARAMETERS)
BACKWARD(rms_back_stored, false, STORED_PARAMETERS)
BACKWARD(rms_back_any, false, ANY_ROWS)
BACKWARD(centered_back, true, F32_PARAMETERS)
BACKWARD(centered_back_stored, true, STORED_PARAMETERS)
BACKWARD(centered_back_any, true, ANY_ROWS)

#if NORMKIT_WITH_BACKWARD
#define BACKWARD_LOOPS .backward = {FORMS(rms_back), FORMS(centered_back)}
#else
#define BACKWARD_LOOPS
#endif

#endif
