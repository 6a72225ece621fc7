/* The kernels that reduce a tile: along its rows or down its columns, in short runs that are then
 * added to f64 totals. Run lengths are what the error bounds in docs/accuracy.md allow. */
#ifndef NORMKIT_CPU_KERNELS_SUMS_H
#define NORMKIT_CPU_KERNELS_SUMS_H

#include "cpu/kernels/operands.h"

enum terms {
    SQUARES,        /* x^2 */
    POWERS,         /* x, x^2 */
    SHIFTED_POWERS, /* d, d^2, and the count if there is a mask */
    GRADIENTS,      /* dy, dy * xhat */
    WEIGHTED,       /* g, g * xhat */
    ACROSS          /* dy, dy * xhat, over elements of different lines */
};

/* A sum, and whether it takes the care that a pivot or a mask calls for. */
struct summing {
    enum terms terms;
    bool by_row, careful;
};

enum { COLUMN_RUN = COLUMN_RUN_BYTES / sizeof(real), QUARTERS = 4 };
/* No more rows than a set of the first-level cache has ways. */
enum { ROWS_AT_ONCE = 8 };

/* f32 data is measured in f64, where its squares are exact. */
INLINE bool widens(enum terms terms) {
    return NORMKIT_STORED == NORMKIT_F32 && terms <= SHIFTED_POWERS;
}

/* Each divides a tile's capacity, so that a staged row sums to the same bits as a direct one. */
INLINE int64_t row_run(enum terms terms) {
    int64_t capacity = TILE_BYTES / sizeof(real);
    if (widens(terms)) return capacity;
    int64_t steps = terms > SHIFTED_POWERS ? 16 : NORMKIT_WIDE ? 4 : 32;
    return steps * LANES < capacity ? steps * LANES : capacity;
}

INLINE bool has_sum(const struct tile *tile, const struct totals *totals, enum terms terms,
                    int which) {
    if (which == FIRST) return terms == ACROSS ? totals->hi[FIRST] != NULL : terms != SQUARES;
    return which == SECOND || (terms == SHIFTED_POWERS && tile->mask);
}

struct run {
    vec sums[3];
#if !NORMKIT_WIDE
    dreg wide[2][QUARTERS];
#endif
};

#if NORMKIT_WIDE

INLINE struct run empty_run(void) {
    return (struct run){{vec_splat(0), vec_splat(0), vec_splat(0)}};
}

INLINE double run_total(const struct run *run, enum terms terms, int which) {
    (void)terms;
    return vec_sum(run->sums[which]);
}

INLINE void add_columns(const struct run *run, enum terms terms, int which, double *hi, double *lo,
                        int count) {
    (void)terms;
    vec term = run->sums[which];
    vec old = vec_load(hi, count);
    vec sum = vec_add(old, term);
    vec_store(hi, sum, count, false);
    if (!lo) return;
    vec taken = vec_sub(sum, old);
    vec dropped = vec_add(vec_sub(old, vec_sub(sum, taken)), vec_sub(term, taken));
    vec_store(lo, vec_add(vec_load(lo, count), dropped), count, false);
}

#else

INLINE struct run empty_run(void) {
    dreg zero = dreg_zero();
    return (struct run){{vec_splat(0), vec_splat(0), vec_splat(0)},
                        {{zero, zero, zero, zero}, {zero, zero, zero, zero}}};
}

INLINE dreg quarter_of(vec v, int quarter) {
    reg half = quarter < 2 ? v.low : v.high;
    return quarter % 2 ? dreg_high(half) : dreg_low(half);
}

INLINE double run_total(const struct run *run, enum terms terms, int which) {
    if (!widens(terms) || which == THIRD) return vec_sum(run->sums[which]);
    const dreg *parts = run->wide[which];
    return dreg_sum(dreg_add(dreg_add(parts[0], parts[1]), dreg_add(parts[2], parts[3])));
}

INLINE void add_columns(const struct run *run, enum terms terms, int which, double *hi, double *lo,
                        int count) {
    (void)lo;
    double tail[LANES];
#pragma GCC unroll 4
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        int lane = quarter * (LANES / QUARTERS);
        dreg term = widens(terms) && which != THIRD ? run->wide[which][quarter]
                                                    : quarter_of(run->sums[which], quarter);
        if (count == LANES)
            dreg_store(hi + lane, dreg_add(dreg_load(hi + lane), term));
        else
            dreg_store(tail + lane, term);
    }
    if (count < LANES)
        for (int lane = 0; lane < count; lane++) hi[lane] += tail[lane];
}

#endif

INLINE vec valid_only(vec v, const struct tile *tile, struct summing how, struct place at) {
    if (how.careful && tile->mask) v = vec_keep(v, tile->mask + at.row * tile->columns + at.column);
    return vec_first(v, at.count);
}

INLINE void add_powers(struct run *run, const struct tile *tile, struct summing how,
                       const struct line *line, struct place at) {
    vec d = read_at(tile->x, at);
    if (how.terms == SHIFTED_POWERS) {
        d = valid_only(scaled_deviation(d, line), tile, how, at);
        run->sums[THIRD] = vec_add(run->sums[THIRD], valid_only(vec_splat(1), tile, how, at));
    }
#if !NORMKIT_WIDE && !STORED_16
    /* Widening straight from memory saves a shuffle for each register. */
    bool from_memory = how.terms != SHIFTED_POWERS && at.count == LANES;
#pragma GCC unroll 4
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        dreg part = from_memory
                        ? dreg_load_f32(address_of(tile->x, at) + quarter * (LANES / QUARTERS))
                        : quarter_of(d, quarter);
        run->wide[FIRST][quarter] = dreg_add(run->wide[FIRST][quarter], part);
        run->wide[SECOND][quarter] = dreg_fma(part, part, run->wide[SECOND][quarter]);
    }
#else
    run->sums[FIRST] = vec_add(run->sums[FIRST], d);
    run->sums[SECOND] = vec_fma(d, d, run->sums[SECOND]);
#endif
}

/* Along a line, f32 sums g * d and turns that into g * xhat once for each run. */
INLINE bool defers_xhat(enum terms terms) {
    return !NORMKIT_WIDE && (terms == GRADIENTS || terms == WEIGHTED);
}

INLINE void add_terms(struct run *run, const struct tile *tile, struct summing how,
                      struct place at) {
    struct line line = line_at(tile, how.by_row, false, at);
    if (how.terms <= SHIFTED_POWERS) {
        add_powers(run, tile, how, &line, at);
        return;
    }
    vec xhat = deviation(read_at(tile->x, at), &line, how.careful);
    if (!defers_xhat(how.terms)) xhat = vec_fma(xhat, line.slope, line.offset);
    vec g = read_at(tile->dy, at);
    if (how.terms == WEIGHTED) g = vec_mul(g, crossed_at(tile->gamma, how.by_row, at));
    run->sums[FIRST] = vec_add(run->sums[FIRST], g);
    run->sums[SECOND] = vec_fma(g, valid_only(xhat, tile, how, at), run->sums[SECOND]);
}

INLINE void end_run(struct run *run, const struct tile *tile, struct summing how, struct place at) {
    if (!defers_xhat(how.terms)) return;
    struct line line = line_at(tile, how.by_row, false, at);
    run->sums[SECOND] =
        vec_fma(run->sums[SECOND], line.slope, vec_mul(run->sums[FIRST], line.offset));
}

INLINE void add_run_to_row(const struct run *run, const struct tile *tile,
                           const struct totals *totals, enum terms terms, int64_t row) {
#pragma GCC unroll 3
    for (int which = FIRST; which <= THIRD; which++) {
        if (!has_sum(tile, totals, terms, which)) continue;
        double total = run_total(run, terms, which);
        if (NORMKIT_WIDE && which != THIRD && totals->lo[which])
            add_exactly(totals->hi[which] + row, totals->lo[which] + row, total);
        else
            totals->hi[which][row] += total;
    }
}

/* Sums `steps` whole steps of a row from `at` on, and then `rest` more columns. */
INLINE void sum_row_run(const struct tile *tile, const struct totals *totals, struct summing how,
                        struct place at, int64_t steps, int rest) {
    struct run run = empty_run();
    for (int64_t end = at.column + steps * LANES; at.column < end; at.column += LANES)
        add_terms(&run, tile, how, at);
    if (rest) add_terms(&run, tile, how, (struct place){at.row, at.column, rest});
    end_run(&run, tile, how, at);
    add_run_to_row(&run, tile, totals, how.terms, at.row);
}

INLINE void sum_along_rows(const struct tile *tile, const struct totals *totals,
                           struct summing how) {
    int64_t length = row_run(how.terms);
    int64_t last = (tile->columns - 1) / length * length;
    int64_t steps = (tile->columns - last) / LANES;
    int rest = (int)((uint64_t)tile->columns % LANES);
    for (int64_t row = 0; row < tile->rows; row++) {
        for (int64_t column = 0; column < last; column += length)
            sum_row_run(tile, totals, how, (struct place){row, column, LANES}, length / LANES, 0);
        sum_row_run(tile, totals, how, (struct place){row, last, LANES}, steps, rest);
    }
}

/* Copies only the sums that `terms` keeps. */
INLINE void copy_run(struct run *to, const struct run *from, enum terms terms) {
    if (terms == SHIFTED_POWERS) to->sums[THIRD] = from->sums[THIRD];
#pragma GCC unroll 2
    for (int which = terms == SQUARES ? SECOND : FIRST; which <= SECOND; which++) {
        if (!widens(terms)) to->sums[which] = from->sums[which];
#if !NORMKIT_WIDE
        if (!widens(terms)) continue;
#pragma GCC unroll 4
        for (int quarter = 0; quarter < QUARTERS; quarter++)
            to->wide[which][quarter] = from->wide[which][quarter];
#endif
    }
}

/* Adds the rows from `at` to `end` to a run of column sums, which waits in `paused` between calls.
 */
INLINE void sum_column_step(const struct tile *tile, const struct totals *totals,
                            struct summing how, struct place at, int64_t end, struct run *paused) {
    struct run run = empty_run();
    if (how.terms != ACROSS && at.row % COLUMN_RUN) copy_run(&run, paused, how.terms);
    /* Sums across lines come second, so their rows are near already. */
    int64_t ahead = how.terms == ACROSS ? 128 : tile->ahead;
#pragma GCC unroll 2
    for (; at.row < end; at.row++) {
        /* Hardware prefetchers lose track of this many rows at once. */
        read_ahead(tile->x, at, ahead);
        if (how.terms > SHIFTED_POWERS) read_ahead(tile->dy, at, ahead);
        add_terms(&run, tile, how, at);
    }
    if (how.terms != ACROSS && end % COLUMN_RUN && end < tile->rows) {
        copy_run(paused, &run, how.terms);
        return;
    }
    end_run(&run, tile, how, at);
#pragma GCC unroll 3
    for (int which = FIRST; which <= THIRD; which++) {
        if (!has_sum(tile, totals, how.terms, which)) continue;
        double *lo = which != THIRD && totals->lo[which] ? totals->lo[which] + at.column : NULL;
        add_columns(&run, how.terms, which, totals->hi[which] + at.column, lo, at.count);
    }
}

INLINE void sum_down_columns(const struct tile *tile, const struct totals *totals,
                             struct summing how) {
    struct run paused[(NORMKIT_WIDE ? MAX_LINES : MAX_JOINED_LINES) / LANES + 1];
    int rest = (int)((uint64_t)tile->columns % LANES);
    bool is_near = tile->x.stride * (int64_t)sizeof(stored) <= NEAR_ROW_BYTES;
    int64_t batch = how.terms == ACROSS || is_near ? COLUMN_RUN : ROWS_AT_ONCE;
    for (int64_t row = 0; row < tile->rows; row += batch) {
        int64_t end = row + batch < tile->rows ? row + batch : tile->rows;
        int64_t column = 0;
        struct run *run = paused;
        for (; column + LANES <= tile->columns; column += LANES, run += how.terms != ACROSS)
            sum_column_step(tile, totals, how, (struct place){row, column, LANES}, end, run);
        if (rest) sum_column_step(tile, totals, how, (struct place){row, column, rest}, end, run);
    }
}

INLINE void sum_tile(const struct tile *shared_tile, const struct totals *shared_totals,
                     enum terms terms, bool careful) {
    /* Private copies, which the compiler knows that no store can change. */
    const struct tile tile = *shared_tile;
    const struct totals totals = *shared_totals;
    bool across = terms == ACROSS;
    if (tile.by_row != across)
        sum_along_rows(&tile, &totals, (struct summing){terms, !across, careful});
    else
        sum_down_columns(&tile, &totals, (struct summing){terms, across, careful});
}

INLINE void sum_products(const struct tile *tile, const struct totals *totals, enum terms terms) {
    if (NORMKIT_WIDE || !NORMKIT_TUNED || tile->pivoted || tile->mask)
        sum_tile(tile, totals, terms, true);
    else
        sum_tile(tile, totals, terms, false);
}

static void sum_powers(const struct tile *tile, const struct totals *totals) {
    if (tile->shifted)
        sum_tile(tile, totals, SHIFTED_POWERS, true);
    else if (tile->centered)
        sum_tile(tile, totals, POWERS, false);
    else
        sum_tile(tile, totals, SQUARES, false);
}

static void sum_gradients(const struct tile *tile, const struct totals *totals) {
    if (tile->crossed)
        sum_products(tile, totals, WEIGHTED);
    else
        sum_products(tile, totals, GRADIENTS);
}

static void sum_across(const struct tile *tile, const struct totals *totals) {
    sum_products(tile, totals, ACROSS);
}

#endif
