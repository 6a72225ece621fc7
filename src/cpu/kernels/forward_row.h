/* Sums one row, and forms another's y = (x + addend - mean) * rstd * gamma + beta in the same loop.
 *
 * What f32 sums lose is bounded by the roundings that a term meets. y may be off by 8u, of which
 * rstd and its product with x take one each, and 1 + gamma another. So var may be off by 12u, or
 * 10u.
 *
 * - Squares alone cannot cancel. One meets at most 10 roundings: 8 steps and the pair, or in a
 * brief row fewer steps, the pair and those across the lanes. A root and a division in f32 cost as
 * much as 4 more.
 * - About a mean, runs are trees, in which a square meets 4 and a term 3. With r = |mean| /
 * deviation, var is then within (4 (1 + r^2) + 6 r sqrt(1 + r^2)) u. So r^2 may be 1/2, or 1/3.
 * - For 16-bit data u is 64 times as large, which leaves 1,000 roundings of var. A square meets at
 * most 32 in its run, or 16 and 5 across the lanes, which lose fewer while r^2 is below 9. A long
 * row adds its lanes in f64, so in bf16 it loses fewer at any r: see sums.h. */
#ifndef NORMKIT_CPU_KERNELS_FORWARD_ROW_H
#define NORMKIT_CPU_KERNELS_FORWARD_ROW_H

#include "cpu/kernels/rows.h"

enum {
    /* Without an addend, a loop covers more than a page while busy memory answers. But from so far
       ahead, lines would leave the smaller first cache of most AVX2 cores before their use. */
    FAR_BYTES = MANY_REGISTERS ? 2 * AHEAD_BYTES : AHEAD_BYTES * 3 / 4
};

/* The f32 whose halves are each 1 in bf16. */
#define BF16_ONES 0x1.007fp0F

/* Constant in each loop. */
struct forward_form {
    bool summing, writing;
    enum row_sums sums;
    enum row_form form;
    bool fetches; /* Data that is far, ahead of each step. */
};

INLINE bool is_any(struct forward_form form) { return form.form == ANY_ROWS; }
INLINE bool is_centered(struct forward_form form) { return form.sums != SQUARES_ALONE; }
INLINE bool is_exact_form(struct forward_form form) { return form.sums == EXACT_SUMS; }

INLINE bool goes_alternately(struct forward_form form) {
    return ALTERNATES && (form.form == STORED_PARAMETERS || (form.summing && !is_any(form)));
}

INLINE bool streams(const struct rows *rows, struct forward_form form) {
    return (is_any(form) || (STORED_16 && STREAMS_PLAIN_16_BITS && form.fetches)) && rows->stream;
}

INLINE vec forward_parameter(const struct rows *rows, const void *values, struct forward_form form,
                             int64_t column, int count) {
    return parameter_from(rows, values, form.form, goes_alternately(form), column, count);
}

/* Adds x and x^2 of a row's next step, in any order. A lane may take two terms in turn. */
INLINE void add_powers_along(struct run *run, const stored *from, int count) {
#if REG_HAS_BF16 && NORMKIT_STORED == 4
    reg x = is_masked(count) || count < LANES ? reg_load_bytes(from, 2 * count) : reg_load(from);
    run->sums[PRODUCTS].low = reg_dot_bf16(x, x, run->sums[PRODUCTS].low);
    run->sums[TERMS].low = reg_dot_bf16(x, reg_splat(BF16_ONES), run->sums[TERMS].low);
#elif STORED_16
    vec x = vec_load_16(from, count, NORMKIT_STORED, false);
    add_to_run(run, x, x, x);
#else
    vec x = vec_read_once(from, count);
    add_to_run(run, x, x, x);
#endif
}

/* One row to sum and one to write. */
struct forward_rows {
    vec pivot, slope, offset, gamma_addend;
    reg least; /* Of the sizes that were written in haste. */
    const stored *x, *addend, *written;
    stored *sum, *y;
    bool hasty;
    /* NULL, or two rows that are written in its place: half their columns, from `half` on. */
    const struct forward_rows *pair;
    int64_t half;
};

/* Writes one register of each plain f32 row. They share the loads of gamma and beta. Both are read
 * first, since rows that are whole pages apart would seem to wait for each other's stores. */
INLINE void write_pair(const struct rows *rows, const struct forward_rows *pair, bool centered,
                       int64_t column) {
    reg gamma = reg_held(reg_load((const float *)rows->gamma + column)), y[2];
    reg beta = centered ? reg_held(reg_load((const float *)rows->beta + column)) : gamma;
#pragma GCC unroll 2
    for (int i = 0; i < 2; i++) {
        reg x = reg_load(pair[i].written + column);
        y[i] = centered ? reg_fma(reg_fma(x, pair[i].slope.low, pair[i].offset.low), gamma, beta)
                        : reg_mul(reg_mul(x, pair[i].slope.low), gamma);
    }
    reg_store(pair[0].y + column, y[0]);
    reg_store(pair[1].y + column, y[1]);
}

INLINE void fetch_ahead(const struct rows *rows, const struct forward_rows *row,
                        struct forward_form form, int64_t column) {
    bool fetches_y = form.writing && !streams(rows, form);
    if (is_any(form) && row->addend) {
        seldom_read_ahead(row->x + column, AHEAD_BYTES);
        seldom_read_ahead(row->addend + column, AHEAD_BYTES);
        seldom_read_ahead(row->sum + column, HALF_AHEAD_BYTES);
        if (fetches_y) seldom_read_ahead(row->y + column, HALF_AHEAD_BYTES);
    } else {
        seldom_read_ahead(row->x + column, FAR_BYTES);
        if (fetches_y) seldom_read_ahead(row->y + column, FAR_BYTES);
    }
}

/* A loop that also sums has time for one question, so its parameters are plain or both absent. */
INLINE vec with_row_parameters(vec xhat, const struct rows *rows, const struct forward_rows *row,
                               struct forward_form form, int64_t column, int count) {
    bool asks = is_any(form) && !form.summing;
    vec gamma = vec_splat(1);
    if (!is_any(form) || __builtin_expect(rows->gamma != NULL, 1)) {
        gamma = forward_parameter(rows, rows->gamma, form, column, count);
        if (asks) gamma = vec_add(gamma, row->gamma_addend);
    } else if (!asks) {
        return xhat;
    }
    if (asks ? !rows->beta : !is_centered(form)) return vec_mul(xhat, gamma);
    return vec_fma(xhat, gamma, forward_parameter(rows, rows->beta, form, column, count));
}

INLINE void forward_step(struct run *run, const struct rows *rows, struct forward_rows *row,
                         struct forward_form form, int64_t column, int count) {
    if (form.fetches && __builtin_expect(rows->far, 0)) fetch_ahead(rows, row, form, column);
    if (form.fetches && !form.writing && (is_centered(form) || rows->far))
        read_ahead(row->y + column, 0);
    if (form.summing) {
        const stored *from = row->x + column;
        if (is_any(form) && row->addend) {
            vec sum = vec_add(vec_read_alternately(from, count),
                              vec_read_alternately(row->addend + column, count));
            vec_write_nonzero(row->sum + column, sum, count, true);
            from = row->sum + column;
        }
        if (is_exact_form(form))
            add_exact_powers(run, vec_read(from, count),
                             STORED_16 || is_masked(count) || count < LANES ? NULL : from, true);
        else
            add_powers_along(run, from, count);
    }
    if (row->pair) {
        int64_t written = row->half + (int64_t)((uint64_t)column / 2);
        read_ahead(row->x + column, HALF_AHEAD_BYTES);
        read_ahead(row->pair[0].y + written, HALF_AHEAD_BYTES / 2);
        read_ahead(row->pair[1].y + written, HALF_AHEAD_BYTES / 2);
        write_pair(rows, row->pair, is_centered(form), written);
    }
    if (!form.writing) return;

    vec y = goes_alternately(form) ? vec_read_alternately(row->written + column, count)
                                   : vec_read(row->written + column, count);
    if (is_centered(form) && is_any(form)) y = vec_sub(y, row->pivot);
    y = is_centered(form) ? vec_fma(y, row->slope, row->offset) : vec_mul(y, row->slope);
    y = with_row_parameters(y, rows, row, form, column, count);
#if REG_HAS_BF16
    if (__builtin_expect(row->hasty, 1) && !is_masked(count)) {
        reg bits = reg_pack_bf16_flushing(y.low, y.high);
        row->least = reg_least_bf16(row->least, bits);
        reg_store(row->y + column, goes_alternately(form) ? reg_interleave_bf16(bits) : bits);
        return;
    }
#endif
    if (goes_alternately(form))
        vec_write_alternately(row->y + column, y, count, streams(rows, form));
    else
        vec_write(row->y + column, y, count, streams(rows, form));
}

/* The usual case has loops of its own, which ask nothing. */
INLINE bool is_usual_step(const struct rows *rows, const struct forward_rows *row,
                          struct forward_form form) {
    return form.writing && !is_any(form) &&
           __builtin_expect(!(form.fetches && rows->far) && (!REG_HAS_BF16 || row->hasty), 1);
}

INLINE struct forward_form without_fetching(struct forward_form form) {
    form.fetches = false;
    return form;
}

INLINE void sum_as_chain(struct run *run, const struct rows *rows, struct forward_rows *row,
                         struct forward_form form, int64_t column, int64_t end) {
    if (is_usual_step(rows, row, form))
        for (; column < end; column += LANES)
            forward_step(run, rows, row, without_fetching(form), column, LANES);
    else
        for (; column < end; column += LANES) forward_step(run, rows, row, form, column, LANES);
}

/* Each pair of steps is added up at once, which leaves AVX2 the registers for the totals. */
INLINE void sum_as_trees(struct row_total *total, const struct rows *rows, struct forward_rows *row,
                         struct forward_form form, int64_t end) {
    for (int64_t column = 0; column < end;) {
        reg halves[2][2];
#pragma GCC unroll 2
        for (int half = 0; half < 2; half++, column += 2 * LANES) {
            struct run run = empty_run();
            forward_step(&run, rows, row, form, column, LANES);
            /* The terms are still x itself. A plain product spares a register of -0. */
            run.sums[PRODUCTS] = vec_mul(run.sums[TERMS], run.sums[TERMS]);
            forward_step(&run, rows, row, form, column + LANES, LANES);
            halves[PRODUCTS][half] =
                reg_held(reg_add(run.sums[PRODUCTS].low, run.sums[PRODUCTS].high));
            halves[TERMS][half] = reg_held(reg_add(run.sums[TERMS].low, run.sums[TERMS].high));
        }
        total->run.sums[PRODUCTS] = (vec){halves[PRODUCTS][0], halves[PRODUCTS][1]};
        total->run.sums[TERMS] = (vec){halves[TERMS][0], halves[TERMS][1]};
        end_run(total);
    }
}

/* Goes on from a `total` of whole runs. */
INLINE struct row_total forward_row(struct row_total total, const struct rows *rows,
                                    struct forward_rows *row, struct forward_form form,
                                    bool one_run) {
    int64_t length = rows->length, column = 0, run = forward_run_steps(!STORED_16) * LANES;
    if (STORED_16 && !REG_HAS_BF16) run *= 2;
    int rest = (int)((uint64_t)length % LANES);
    bool has_runs = form.summing && !one_run && !is_exact_form(form);
    bool has_trees = has_runs && is_centered(form) && !STORED_16;
    total.ends_every_run = has_trees;
    if (has_trees) {
        column = length & -(TREE_STEPS * LANES);
        if (is_usual_step(rows, row, form))
            sum_as_trees(&total, rows, row, without_fetching(form), column);
        else
            sum_as_trees(&total, rows, row, form, column);
        if (column == length) return total;
    }
    for (;; column += run, end_run(&total)) {
        bool last = !has_runs || has_trees || length - column <= run;
        sum_as_chain(&total.run, rows, row, form, column, last ? length - rest : column + run);
        if (last) break;
    }
    /* A chain of three steps is as deep as a tree. */
    if (rest && has_trees && length / LANES % TREE_STEPS == 3) end_run(&total);
    if (rest) forward_step(&total.run, rows, row, form, length - rest, rest);
    if (has_trees) end_run(&total);
    return total;
}

#endif
