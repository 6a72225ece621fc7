/* The loops down a tile's columns: batch, instance and group norm in NHWC, and layer norm across
 * the channels of NCHW.
 *
 * A *turn* sums a few rows in registers. They are spread over the tile's height, so that each of
 * its *bands* is read from front to back: hardware prefetchers lose track of neighbouring rows that
 * go in step. Only narrow rows that adjoin, and are read or fetched as one run, need no bands. */
#ifndef NORMKIT_CPU_KERNELS_COLUMNS_H
#define NORMKIT_CPU_KERNELS_COLUMNS_H

#include "cpu/kernels/formulas.h"

enum { LONG_BAND = 32, WAITING_COLUMNS = SMALL_STACK ? 128 : 512 };

/* More than eight streams are slower. */
INLINE int bands_of(struct variant how) { return reads_dy(how) ? 4 : 8; }

/* The turns' sums wait in an array until a run is whole. A term is then rounded at most 11 times,
 * or 15 for 16-bit data, whose powers may have no longer runs: see sums.h. */
INLINE int run_turns(struct variant how) { return (sizeof(stored) < 4 ? 16 : 12) - bands_of(how); }

/* Sums in f64 go straight to their totals. */
INLINE bool waits(struct variant how) { return !NORMKIT_WIDE && !is_exact(how); }

struct turn {
    int rows;
    int64_t gap; /* From each of them to the next. */
};

INLINE struct place below(struct place top, int64_t rows) {
    return (struct place){top.row + rows, top.column, top.count};
}

INLINE void sum_row(struct run *run, const struct tile *tile, struct variant how, struct line line,
                    struct place at) {
    /* Lines that cross the sum change at each step, and were read just before. */
    if (how.by_row) line = line_at(tile, how, at);
    sum_step(run, tile, how, &line, at);
}

INLINE bool unrolls(struct variant how, struct turn turn) {
    return NORMKIT_TUNED && !NORMKIT_WIDE && how.form != ANY && how.form != CLAMPED &&
           __builtin_constant_p(turn.rows);
}

INLINE void fetch_bands(const struct tile *tile, struct variant how, struct place top,
                        struct turn turn, int64_t ahead) {
    if (unrolls(how, turn)) {
#pragma GCC unroll 4
        for (int i = 0; i < turn.rows; i++)
            fetch_inputs(tile, how, below(top, i * turn.gap), ahead);
    } else {
        for (int i = 0; i < turn.rows; i++)
            fetch_inputs(tile, how, below(top, i * turn.gap), ahead);
    }
}

/* What is left to do to a run's sums. */
struct ending {
    const struct coefficients *xhat; /* NULL, or what turns sums of g * d into those of g * xhat. */
    bool alternate, has_terms;
};

INLINE struct ending ending_of(const struct tile *tile, const struct totals *totals,
                               struct variant how) {
    return (struct ending){defers_xhat(tile, how) ? &tile->gradient : NULL, how.alternate,
                           how.formula != ACROSS_LINES || totals->arrays > TERMS};
}

INLINE void add_to_totals(struct run run, const struct totals *totals, struct ending ending,
                          struct place at) {
    if (NORMKIT_STORED == NORMKIT_BF16 && ending.alternate) {
        run.sums[PRODUCTS] = vec_interleaved(run.sums[PRODUCTS]);
        run.sums[TERMS] = vec_interleaved(run.sums[TERMS]);
    }
    if (ending.xhat)
        run.sums[PRODUCTS] =
            vec_fma(run.sums[PRODUCTS], coefficient_at(*ending.xhat, SLOPE, false, at),
                    vec_mul(run.sums[TERMS], coefficient_at(*ending.xhat, OFFSET, false, at)));
    add_lanes(&run, PRODUCTS, totals, at.column, at.count);
    if (ending.has_terms) add_lanes(&run, TERMS, totals, at.column, at.count);
}

INLINE void sum_turn(const struct tile *tile, const struct totals *totals, struct variant how,
                     struct place at, struct turn turn, vec *waiting) {
    struct run run = empty_run();
    if (is_exact(how)) move_exact_sums(&run, totals, at.column, at.count, false);
    struct line line = line_at(tile, how, at);
    if (!how.by_row && is_far(tile)) {
        /* The usual distance is part of each address, and takes no register. */
        if (how.form <= PLAIN && unrolls(how, turn) && tile->ahead == HALF_AHEAD_BYTES)
            fetch_bands(tile, how, at, turn, HALF_AHEAD_BYTES);
        else
            fetch_bands(tile, how, at, turn, tile->ahead);
    }
    if (unrolls(how, turn)) {
#pragma GCC unroll 8
        for (int i = 0; i < turn.rows; i++) sum_row(&run, tile, how, line, below(at, i * turn.gap));
    } else {
        for (int i = 0; i < turn.rows; i++) sum_row(&run, tile, how, line, below(at, i * turn.gap));
    }
    if (is_exact(how)) {
        move_exact_sums(&run, totals, at.column, at.count, true);
    } else if (waits(how)) {
        waiting[PRODUCTS] = vec_add(run.sums[PRODUCTS], waiting[PRODUCTS]);
        waiting[TERMS] = vec_add(run.sums[TERMS], waiting[TERMS]);
    } else {
        add_to_totals(run, totals, ending_of(tile, totals, how), at);
    }
}

static __attribute__((noinline, unused)) void clear_waiting(vec (*waiting)[2], int64_t columns) {
    for (int64_t step = 0; step * LANES < columns; step++) {
        vec_store((real *)&waiting[step][PRODUCTS], vec_splat(-(real)0), LANES, false);
        vec_store((real *)&waiting[step][TERMS], vec_splat(-(real)0), LANES, false);
    }
}

INLINE void end_step(vec *waiting, const struct totals *totals, struct ending ending,
                     struct place at) {
    /* GCC would copy a vec as a struct, in halves of registers, which stalls the next load. */
    struct run run = empty_run();
#pragma GCC unroll 2
    for (int sum = PRODUCTS; sum <= TERMS; sum++) {
        run.sums[sum] = vec_load((real *)&waiting[sum], LANES);
        vec_store((real *)&waiting[sum], vec_splat(-(real)0), LANES, false);
    }
    add_to_totals(run, totals, ending, at);
}

/* Once for each run, which is not worth a copy in every loop. */
static __attribute__((noinline, unused)) void end_waiting(vec (*waiting)[2],
                                                          const struct totals *shared,
                                                          struct ending ending, int64_t left,
                                                          int64_t right) {
    const struct totals totals = *shared;
    for (; !FAVORS_SIZE && left + LANES <= right; left += LANES)
        end_step(*waiting++, &totals, ending, (struct place){0, left, LANES});
    for (; left < right; left += LANES)
        end_step(*waiting++, &totals, ending,
                 (struct place){0, left, (int)(right - left < LANES ? right - left : LANES)});
}

/* Where a tile's turns lie. */
struct turns {
    int64_t whole;     /* Those after them take the rows that are left over. */
    int64_t pace, gap; /* In rows: from turn to turn, and within one. */
};

/* Sums the columns from `left` to `right` over one run, from turn `first` to `end`. */
INLINE void sum_column_run(const struct tile *tile, const struct totals *totals, struct variant how,
                           struct turns turns, int64_t first, int64_t end, int64_t left,
                           int64_t right, vec (*waiting)[2]) {
    for (int64_t row = first; row < end; row++) {
        struct turn turn = {bands_of(how), turns.gap};
        struct place at = {row * turns.pace, left, LANES};
        vec(*pair)[2] = waiting;
        for (; has_whole_steps(how) && row < turns.whole && at.column + LANES <= right;
             at.column += LANES, pair += waits(how))
            sum_turn(tile, totals, how, at, turn, *pair);
        if (__builtin_expect(at.column == right, 1)) continue;
        if (row >= turns.whole) {
            at.row = bands_of(how) * row;
            if (at.row + turn.rows > tile->rows) turn.rows = (int)(tile->rows - at.row);
            turn.gap = 1;
        }
        for (; at.column < right; at.column += LANES, pair += waits(how)) {
            at.count = (int)(right - at.column < LANES ? right - at.column : LANES);
            sum_turn(tile, totals, how, at, turn, *pair);
        }
    }
}

INLINE bool is_narrow(const struct tile *tile, struct variant how) {
    return HOLDS_NARROW_ROWS && how.formula != ACROSS_LINES && !how.by_row && tile->narrow;
}

/* GCC would shuffle the loads of unrolled steps, and the prefetcher then falls behind. */
INLINE void keep_in_order(struct run *run) {
    run->sums[PRODUCTS] = vec_held(run->sums[PRODUCTS]);
    run->sums[TERMS] = vec_held(run->sums[TERMS]);
    __asm__ volatile("" ::: "memory");
}

/* Sums one run of whole turns, in adjoining rows. */
INLINE void sum_narrow_run(struct tile tile, const struct totals *totals, struct variant how,
                           int64_t first) {
    tile.x.stride = tile.dy.stride = NARROW_COLUMNS;
    const struct place steps[] = {{0, 0, LANES}, {0, LANES, LANES}};
    struct line lines[] = {line_at(&tile, how, steps[0]), line_at(&tile, how, steps[1])};
    struct run runs[] = {empty_run(), empty_run()};
    for (int64_t turn = first; turn < first + run_turns(how); turn++) {
        struct run sums[] = {empty_run(), empty_run()};
#pragma GCC unroll 8
        for (int i = 0; i < 2 * bands_of(how); i++) {
            struct place at = {turn * bands_of(how) + i / 2, i % 2 * LANES, LANES};
            sum_step(&sums[i % 2], &tile, how, &lines[i % 2], at);
            keep_in_order(&sums[i % 2]);
        }
        join_runs(&runs[0], &sums[0]);
        join_runs(&runs[1], &sums[1]);
    }
    add_to_totals(runs[0], totals, ending_of(&tile, totals, how), steps[0]);
    add_to_totals(runs[1], totals, ending_of(&tile, totals, how), steps[1]);
}

/* Whether a plain loop has the narrow rows whole. */
INLINE bool is_one_stream(const struct tile *tile, struct variant how) {
    return is_narrow(tile, how) && how.form <= PLAIN && tile->columns % LANES == 0 &&
           tile->columns <= WAITING_COLUMNS && tile->x.stride == tile->columns &&
           (!reads_dy(how) || tile->dy.stride == tile->columns);
}

/* Each step fetches its share of a later turn, from front to back. Bands do as well on one thread,
 * but on two they often take a third longer. */
INLINE void sum_stream(struct tile tile, const struct totals *totals, struct variant how,
                       int64_t first, int64_t end, vec (*waiting)[2]) {
    const struct turn turn = {bands_of(how), 1};
    tile.far = false;
    int64_t early = first * turn.rows * tile.columns * (int64_t)sizeof(stored) + tile.ahead;
    for (int64_t row = first * turn.rows; row < end * turn.rows; row += turn.rows) {
        vec(*pair)[2] = waiting;
        for (int64_t column = 0; column < tile.columns; column += LANES, pair += waits(how)) {
#pragma GCC unroll 8
            for (int i = 0; i < turn.rows; i++, early += LANES * (int64_t)sizeof(stored)) {
                read_ahead(tile.x.data, early);
                if (reads_dy(how)) read_ahead(tile.dy.data, early);
            }
            sum_turn(&tile, totals, how, (struct place){row, column, LANES}, turn, *pair);
        }
    }
}

INLINE void sum_columns(const struct tile *shared, const struct totals *shared_totals,
                        struct variant how) {
    const struct tile tile = own_copy(shared);
    const struct totals totals = *shared_totals;
    vec waiting[NORMKIT_WIDE ? 1 : WAITING_COLUMNS / LANES][2];
    /* An odd gap keeps long bands out of one cache set. Last come the rows left over. */
    int64_t gap = tile.rows / bands_of(how);
    if (gap > LONG_BAND) gap = (gap - 1) | 1;
    struct turns turns = {gap, 1, gap};
    if (is_narrow(&tile, how)) turns = (struct turns){tile.rows / bands_of(how), bands_of(how), 1};
    int64_t all = (tile.rows + bands_of(how) - 1) / bands_of(how);
    int64_t height = waits(how) ? run_turns(how) : all;
    int64_t width = waits(how) ? WAITING_COLUMNS : tile.columns;
    if (waits(how)) clear_waiting(waiting, tile.columns < width ? tile.columns : width);
    /* Where a sum needs no coefficient, bf16 is read without a shuffle. */
    how.alternate =
        NORMKIT_TUNED && NORMKIT_STORED == NORMKIT_BF16 && !how.by_row && how.form == NO_PIVOT;
    int64_t first = 0;
    const bool streams = is_one_stream(&tile, how);
    if (streams && how.formula == GRADIENTS && tile.columns == NARROW_COLUMNS)
        for (; first + height <= turns.whole; first += height)
            sum_narrow_run(tile, &totals, how, first);
    for (; first < all; first += height)
        for (int64_t left = 0; left < tile.columns; left += width) {
            int64_t right = left + width < tile.columns ? left + width : tile.columns;
            int64_t end = first + height < all ? first + height : all, done = first;
            if (streams) {
                done = end < turns.whole ? end : turns.whole;
                sum_stream(tile, &totals, how, first, done, waiting);
            }
            sum_column_run(&tile, &totals, how, turns, done, end, left, right, waiting);
            if (!waits(how)) continue;
            vec(*pair)[2] = waiting;
            int64_t column = left;
            /* Only the lightest loop would notice a call. */
            for (; how.formula == POWERS && how.form == NO_PIVOT && column + LANES <= right;
                 column += LANES)
                end_step(*pair++, &totals, ending_of(&tile, &totals, how),
                         (struct place){0, column, LANES});
            if (column < right)
                end_waiting(pair, shared_totals, ending_of(shared, shared_totals, how), column,
                            right);
        }
}

#endif
