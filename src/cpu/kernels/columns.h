/* The loops down a tile's columns: batch, instance and group norm in NHWC, and layer norm across
 * the channels of NCHW. They go through memory from front to back, a few rows at a time. */
#ifndef NORMKIT_CPU_KERNELS_COLUMNS_H
#define NORMKIT_CPU_KERNELS_COLUMNS_H

#include "cpu/kernels/formulas.h"

enum {
    /* Their sums wait in an array until a run is whole. No f32 term is rounded over 11 times. */
    ROWS_AT_ONCE = 8,
    RUN_ROWS = sizeof(stored) < 4 ? 64 : 32,
    WAITING_COLUMNS = SMALL_STACK ? 128 : 512
};

/* Sums in f64 go straight to their totals. */
INLINE bool waits(struct variant how) { return !NORMKIT_WIDE && !is_exact(how); }

/* Where some rows stand in their run. */
struct place_in_run {
    int rows;
    bool first, last;
    int64_t spread; /* The bytes by which each column moves the fetching on, if rows adjoin. */
};

INLINE void sum_row(struct run *run, const struct tile *tile, struct variant how, struct line line,
                    struct place top, int row, int64_t ahead) {
    struct place at = {top.row + row, top.column, top.count};
    /* Lines that cross the sum change at each step, and were read just before. */
    if (how.by_row) line = line_at(tile, how, at);
    if (!how.by_row) read_ahead(address_of(tile->x, top), ahead);
    if (!how.by_row && reads_dy(how)) read_ahead(address_of(tile->dy, top), ahead);
    sum_step(run, tile, how, &line, at);
}

INLINE void sum_rows_at_once(const struct tile *tile, const struct totals *totals,
                             struct variant how, struct place at, struct place_in_run turn,
                             vec *waiting) {
    struct run run = empty_run();
    struct line line = line_at(tile, how, at);
    /* Hardware prefetchers lose track of several rows at once. Where rows adjoin, they are fetched
     * in the order of memory. */
    int64_t ahead = tile->ahead + at.column * turn.spread, size = sizeof(stored);
    int64_t down = turn.spread ? LANES * size : tile->x.stride * size;
    if (how.form != ANY && __builtin_constant_p(turn.rows)) {
#pragma GCC unroll 4
        for (int i = 0; i < turn.rows; i++) sum_row(&run, tile, how, line, at, i, ahead + i * down);
    } else {
        for (int i = 0; i < turn.rows; i++) sum_row(&run, tile, how, line, at, i, ahead + i * down);
    }
    if (waits(how) && !turn.first) {
        run.sums[PRODUCTS] = vec_add(run.sums[PRODUCTS], waiting[PRODUCTS]);
        run.sums[TERMS] = vec_add(run.sums[TERMS], waiting[TERMS]);
    }
    if (waits(how) && !turn.last) {
        waiting[PRODUCTS] = run.sums[PRODUCTS];
        waiting[TERMS] = run.sums[TERMS];
        return;
    }
    if (defers_xhat(tile, how))
        run.sums[PRODUCTS] =
            vec_fma(run.sums[PRODUCTS], coefficient_at(tile->gradient, SLOPE, false, at),
                    vec_mul(run.sums[TERMS], coefficient_at(tile->gradient, OFFSET, false, at)));
    add_lanes(&run, PRODUCTS, is_exact(how), totals, at.column, at.count);
    if (how.formula != ACROSS_LINES || totals->arrays > TERMS)
        add_lanes(&run, TERMS, is_exact(how), totals, at.column, at.count);
}

/* Sums the columns from `left` to `right` over one run of rows, from `top` to `bottom`. */
INLINE void sum_column_run(const struct tile *tile, const struct totals *totals, struct variant how,
                           int64_t top, int64_t bottom, int64_t left, int64_t right,
                           vec (*waiting)[2]) {
    int at_once = ROWS_AT_ONCE;
    int64_t spread = right - left == tile->x.stride ? (at_once - 1) * (int64_t)sizeof(stored) : 0;
    for (int64_t row = top; row < bottom; row += at_once) {
        struct place_in_run turn = {at_once, row == top, row + at_once >= bottom, spread};
        struct place at = {row, left, LANES};
        vec(*pair)[2] = waiting;
        for (; has_whole_steps(how) && row + at_once <= bottom && at.column + LANES <= right;
             at.column += LANES, pair += waits(how))
            sum_rows_at_once(tile, totals, how, at, turn, *pair);
        if (turn.last) turn.rows = (int)(bottom - row);
        for (; at.column < right; at.column += LANES, pair += waits(how)) {
            at.count = (int)(right - at.column < LANES ? right - at.column : LANES);
            sum_rows_at_once(tile, totals, how, at, turn, *pair);
        }
    }
}

INLINE void sum_columns(const struct tile *shared, const struct totals *shared_totals,
                        struct variant how) {
    const struct tile tile = *shared;
    const struct totals totals = *shared_totals;
    vec waiting[NORMKIT_WIDE ? 1 : WAITING_COLUMNS / LANES][2];
    int64_t height = waits(how) ? RUN_ROWS : tile.rows;
    int64_t width = waits(how) ? WAITING_COLUMNS : tile.columns;
    for (int64_t top = 0; top < tile.rows; top += height)
        for (int64_t left = 0; left < tile.columns; left += width)
            sum_column_run(&tile, &totals, how, top,
                           top + height < tile.rows ? top + height : tile.rows, left,
                           left + width < tile.columns ? left + width : tile.columns, waiting);
}

#endif
