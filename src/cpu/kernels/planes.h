/* The loops along a tile's rows: batch, instance and group norm in NCHW. */
#ifndef NORMKIT_CPU_KERNELS_PLANES_H
#define NORMKIT_CPU_KERNELS_PLANES_H

#include "cpu/kernels/lender.h"
#include "cpu/kernels/short_planes.h"

/* Moments have a tighter bound than gradients, and in f64 there is no room for the data's own
 * rounding to hide it. The sums of 8-bit steps and their squares are exact. */
INLINE int64_t run_columns(struct variant how) {
    if (is_exact(how)) return INT64_MAX / 2;
    return (NORMKIT_WIDE && how.formula == POWERS ? 4 : STORED_8 ? 64 : RUN_STEPS) * LANES;
}

INLINE void sweep_step(struct run *run, struct sweep how, const struct line *lines,
                       struct place at) {
    /* Lines that cross the sum change at each step. */
    struct line line = how.sum.by_row ? lines[0] : line_at(how.summed, how.sum, at);
    if (!how.written && is_far(how.summed))
        fetch_inputs(how.summed, how.sum, at, how.summed->ahead);
    sum_step(run, how.summed, how.sum, &line, at);
    if (!how.written || (how.sum.formula == ACROSS_LINES && !how.written->out.data)) return;
    line = how.write.by_row ? lines[1] : line_at(how.written, how.write, at);
    write_step(how.written, how.write, &line, at);
}

/* A row's sums, lane by lane. */
struct lane_sums {
    dreg sums[2], dropped[2];
};

INLINE void add_run(struct lane_sums *total, const struct run *run, struct variant how) {
#pragma GCC unroll 2
    for (int sum = PRODUCTS; sum <= TERMS; sum++) {
        dreg lanes = run_total(run, sum, is_exact(how));
#if NORMKIT_WIDE
        add_lanes_exactly(&total->sums[sum], &total->dropped[sum], lanes);
#else
        total->sums[sum] = dreg_add(total->sums[sum], lanes);
#endif
    }
}

/* A loop over so few steps takes longer than they do. */
INLINE bool unrolls_runs(struct variant how) {
    return NORMKIT_TUNED && how.form != ANY && run_columns(how) == 4 * LANES;
}

INLINE struct lane_sums sweep_row(struct sweep how, int64_t row) {
    int64_t columns = how.summed->columns;
    int rest = (int)((uint64_t)columns % LANES);
    struct place at = {row, 0, LANES};
    struct line lines[2];
    if (how.sum.by_row) lines[0] = line_at(how.summed, how.sum, at);
    if (how.written && how.write.by_row) lines[1] = line_at(how.written, how.write, at);
    struct sweep whole = {how.summed, how.written, for_whole_steps(how.sum),
                          for_whole_steps(how.write), false};
    dreg zero = dreg_splat(0);
    struct lane_sums total = {{zero, zero}, {zero, zero}};
    while (unrolls_runs(how.sum) && at.column + run_columns(how.sum) <= columns) {
        struct run run = empty_run();
#pragma GCC unroll 4
        for (int step = 0; step < 4; step++, at.column += LANES) sweep_step(&run, whole, lines, at);
        add_run(&total, &run, how.sum);
    }
    while (at.column < columns) {
        int64_t end = at.column + run_columns(how.sum);
        bool has_tail = rest && end > columns;
        if (end > columns) end = columns - rest;
        struct run run = empty_run();
        if (how.written && takes_far_copy(how.written, how.write)) // NOLINT(bugprone-branch-clone)
            for (; at.column < end; at.column += LANES) sweep_step(&run, whole, lines, at);
        else
            for (; at.column < end; at.column += LANES) sweep_step(&run, whole, lines, at);
        if (has_tail) {
            sweep_step(&run, how, lines, (struct place){row, at.column, rest});
            at.column = columns;
        }
        add_run(&total, &run, how.sum);
    }
    return total;
}

#if NORMKIT_WIDE

INLINE void sweep_rows(struct sweep how, const struct totals *totals) {
    for (int64_t row = 0; row < how.summed->rows; row++) {
        struct lane_sums total = sweep_row(how, row);
#pragma GCC unroll 2
        for (int sum = PRODUCTS; sum <= TERMS; sum++) {
            if (sum >= totals->arrays) continue;
            double *hi = total_of(totals, sum) + row;
            double lanes = dreg_sum(total.sums[sum]), dropped = dreg_sum(total.dropped[sum]);
            if (totals->paired) {
                double *lo = dropped_from(totals, sum) + row;
                *lo += dropped;
                add_exactly(hi, lo, lanes);
            } else {
                *hi += pair_value(lanes, dropped);
            }
        }
    }
}

#else

enum { WAITING_ROWS = SMALL_STACK ? DREG_LANES : 16 };

INLINE void sweep_rows(struct sweep how, const struct totals *totals) {
    const struct tile *tile = how.summed;
    const struct coefficients xhat = tile->gradient;
    dreg products[WAITING_ROWS], terms[WAITING_ROWS];
    for (int64_t first = 0; first < tile->rows; first += WAITING_ROWS) {
        int64_t count = tile->rows - first < WAITING_ROWS ? tile->rows - first : WAITING_ROWS;
        if (how.is_short) sweep_short_planes(how, first, count, products, terms);
        for (int64_t i = 0; !how.is_short && i < count; i++) {
            struct lane_sums row = sweep_row(how, first + i);
            products[i] = row.sums[PRODUCTS];
            terms[i] = row.sums[TERMS];
        }
        COMMON.end_rows(totals, first, count, products, terms,
                        defers_xhat(tile, how.sum) ? &xhat : NULL);
    }
}

#endif

INLINE void sum_planes(const struct tile *shared, const struct totals *totals, struct variant how) {
    const struct tile tile = own_copy(shared);
    sweep_rows((struct sweep){.summed = &tile, .sum = how}, totals);
}

INLINE void sum_short_planes(const struct tile *shared, const struct totals *totals,
                             struct variant how) {
    const struct tile tile = own_copy(shared);
    sweep_rows((struct sweep){.summed = &tile, .sum = how, .is_short = true}, totals);
}

INLINE void write_and_sum_planes(const struct tile *shared, int64_t distance,
                                 const struct totals *totals, enum form form, bool is_short) {
    const struct tile tile = own_copy(shared);
    struct tile next = tile;
    next.x.data = (stored *)tile.x.data + distance;
    sweep_rows(
        (struct sweep){
            &next, &tile, {POWERS, NO_PIVOT, true, false}, {Y, form, true, false}, is_short},
        totals);
}

/* Where columns are lines, the terms of dgamma and dbeta are summed along each row of dx. */
static __attribute__((noinline, unused)) void
write_and_sum_across(const struct tile *shared, const struct totals *totals, bool writes) {
    struct tile tile = own_copy(shared);
    if (!writes) tile.out.data = NULL;
    sweep_rows((struct sweep){&tile,
                              &tile,
                              {ACROSS_LINES, CROSSED, false, false},
                              {DX, CROSSED, false, false},
                              false},
               totals);
}

static __attribute__((unused)) void write_and_sum_gradients(const struct tile *written,
                                                            const struct tile *summed,
                                                            const struct totals *totals) {
    struct tile tile = *written;
    const struct tile next = own_copy(summed);
    /* Only what is summed is far, so the fetches go there. */
    tile.ahead = (int64_t)((uintptr_t)next.x.data - (uintptr_t)tile.x.data) + next.ahead;
    sweep_rows(
        (struct sweep){
            &next, &tile, {GRADIENTS, PLAIN, true, false}, {DX, PLAIN, true, false}, false},
        totals);
}

#endif
