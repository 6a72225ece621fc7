/* The loops that write a tile's y or dx, from front to back, whichever way its lines lie.
 *
 * Where lines are columns and the rows adjoin, the tile is one run, and the coefficients repeat
 * along it. Their *period* is a few rows that make whole steps, so that no step is cut short. */
#ifndef NORMKIT_CPU_KERNELS_OUTPUTS_H
#define NORMKIT_CPU_KERNELS_OUTPUTS_H

#include "cpu/kernels/formulas.h"

enum {
    /* Of a period's coefficients, where they cannot be read from the tile's. */
    PERIOD_VALUES = SMALL_STACK ? 256 : 1152,
    LEAST_PERIODS = 8, /* That pay for copying or arranging those. */
    FAIR_PERIOD = 128, /* A shorter one spends too long between its steps. */
    /* More coefficients than this do not stay in the first cache beside the data. */
    NEAR_PERIOD_BYTES = 16 * 1024,
    PAGE_BYTES = 4096,
    LEAST_SKEW = 512
};

enum { PERIOD_STEP = (1 + GOES_BY_FOURS) * LANES };

struct period {
    int64_t rows, length;
    real *values[DX_COEFFICIENTS]; /* SLOPE and OFFSET are those of z. */
};

/* Whether each row follows on from the last, in the output and in x and dy. */
INLINE bool adjoins(const struct tile *tile, struct variant how) {
    return tile->x.stride == tile->columns && tile->out.stride == tile->columns &&
           (how.formula == Y || tile->dy.stride == tile->columns);
}

INLINE bool is_one_run(const struct tile *tile, struct variant how) {
    /* The extras have strides of their own, and for 16 bits a run is not worth its code. */
    if (how.form == CLAMPED && how.formula == DX && (STORED_16 || has_extras(tile))) return false;
    return NORMKIT_TUNED && !NORMKIT_WIDE && !how.by_row && how.form < CROSSED &&
           adjoins(tile, how);
}

INLINE unsigned coefficients_used(struct variant how) {
    unsigned z = 1U << SLOPE | 1U << OFFSET, dx = 1U << WEIGHT | 1U << BIAS | 1U << DX_SLOPE;
    return (how.form == NO_PIVOT ? 0 : 1U << PIVOT) | (how.formula == DX ? dx : 0) |
           (how.formula == Y || how.form == CLAMPED ? z : 0);
}

INLINE void arrange_by_fours(real *values, int64_t count) {
    for (real own[PERIOD_STEP]; count > 0; count -= PERIOD_STEP, values += PERIOD_STEP) {
        memcpy(own, values, sizeof own);
        for (int four = 0; four < PERIOD_STEP / 4; four++)
            memcpy(values + four % 4 * REG_LANES + four / 4 * 4, own + 4 * four, 4 * sizeof *own);
    }
}

/* Returns false if the tile is better taken row by row. */
static __attribute__((noinline, unused)) bool find_period(struct period *period, real *room,
                                                          const struct tile *tile, unsigned used) {
    int64_t columns = tile->columns, most = PERIOD_VALUES / __builtin_popcount(used);
    int64_t rows = PERIOD_STEP >> __builtin_ctzll((uint64_t)columns | PERIOD_STEP);
    while (rows * columns < FAIR_PERIOD && 2 * rows * columns <= most &&
           2 * rows * LEAST_PERIODS <= tile->rows)
        rows *= 2;
    bool copies = rows > 1 || GOES_BY_FOURS;
    if (copies && rows * columns > most) return false;
    if ((copies || ALTERNATES) && rows * LEAST_PERIODS > tile->rows) return false;
    period->rows = rows;
    period->length = rows * columns;
    bool is_dx = used >> WEIGHT & 1;
    for (; used; used &= used - 1) {
        int which = __builtin_ctz(used);
        struct coefficients set =
            is_dx && which != SLOPE && which != OFFSET ? tile->gradient : tile->z;
        real *own = (real *)set.data + which * set.pitch, *values = copies ? room : own;
        period->values[which] = values;
        for (int64_t row = 0; copies && row < rows; row++, room += columns)
            memcpy(room, own, (size_t)columns * sizeof *room);
        if (ALTERNATES) arrange(values, values, period->length);
        if (GOES_BY_FOURS) arrange_by_fours(values, period->length);
    }
    return true;
}

/* A period of one row arranges the tile's own coefficients, which other loops will read. */
static __attribute__((noinline, unused)) void undo_arranging(const struct period *period,
                                                             unsigned used) {
    for (; used; used &= used - 1) {
        real *values = period->values[__builtin_ctz(used)];
        for (int64_t column = 0; column < period->length; column += LANES)
            vec_store(values + column, vec_interleaved(vec_load(values + column, LANES)), LANES,
                      false);
    }
}

INLINE vec period_at(const struct period *period, struct variant how, enum coefficient which,
                     int64_t column) {
    if (!(coefficients_used(how) >> which & 1)) return vec_splat(0);
    return vec_load(period->values[which] + column, LANES);
}

INLINE struct line period_line(const struct period *period, struct variant how, int64_t column) {
    struct line line = {.pivot = period_at(period, how, PIVOT, column),
                        .weight = period_at(period, how, WEIGHT, column),
                        .bias = period_at(period, how, BIAS, column),
                        .dx_slope = period_at(period, how, DX_SLOPE, column)};
    line.slope = line.z_slope = period_at(period, how, SLOPE, column);
    line.offset = line.z_offset = period_at(period, how, OFFSET, column);
    return line;
}

INLINE void write_period_step(const struct tile *tile, struct variant how,
                              const struct period *period, int64_t column, int bands) {
    struct line line = period_line(period, how, column);
    if (GOES_BY_FOURS) {
        const struct line lines[] = {line, period_line(period, how, column + LANES)};
        write_by_fours(tile, how, lines, (struct place){0, column, LANES});
        return;
    }
#pragma GCC unroll 2
    for (int band = 0; band < bands; band++)
        write_step(tile, how, &line, (struct place){band, column, LANES});
}

/* Two streams at one place in their pages take up to nine times as long. Returns the periods in
 * each of two bands, or 0 if streams cannot be kept apart; the rows then go one by one. */
static __attribute__((noinline, unused)) int64_t band_periods(const struct tile *tile,
                                                              int64_t rows) {
    int64_t count = tile->rows / rows / 2, bytes = rows * tile->columns * (int)sizeof(stored);
    for (int64_t fewer = count; fewer > 0 && fewer >= count - 2; fewer--)
        if ((fewer * bytes + PAGE_BYTES - LEAST_SKEW) % PAGE_BYTES <= PAGE_BYTES - 2 * LEAST_SKEW)
            return fewer;
    return tile->stream ? 0 : count;
}

/* Writes `count` periods in each of so many `bands`, side by side, and returns their rows. */
INLINE int64_t write_periods(struct tile tile, struct variant how, struct period period,
                             int64_t count, int bands) {
    how.alternate = ALTERNATES;
    /* A run has no extras, which the compiler cannot tell. */
    tile.skip.data = tile.dskip.data = NULL;
    tile.frozen = false;
    tile.x.stride = tile.dy.stride = tile.out.stride = count * period.length;
    tile.ahead = tile.out_ahead = AHEAD_BYTES / bands;
    for (int64_t done = 0; done < count; done++) {
        for (int64_t column = 0; column < period.length; column += PERIOD_STEP)
            write_period_step(&tile, how, &period, column, bands);
        tile.x.data = (stored *)tile.x.data + period.length;
        tile.out.data = (stored *)tile.out.data + period.length;
        if (how.formula == DX) tile.dy.data = (stored *)tile.dy.data + period.length;
    }
    return bands * count * period.rows;
}

INLINE void stream_narrow_rows(struct tile tile, struct variant how) {
    tile.x.stride = tile.dy.stride = tile.out.stride = NARROW_COLUMNS;
    struct line lines[] = {line_at(&tile, how, (struct place){0, 0, LANES}),
                           line_at(&tile, how, (struct place){0, LANES, LANES})};
    for (int64_t row = 0; row < tile.rows; row++) {
#pragma GCC unroll 2
        for (int step = 0; step < 2; step++) {
            struct place at = {row, step * LANES, LANES};
            vec dz;
            stream_at(&tile, how, at, dx_at(&tile, how, &lines[step], at, &dz));
        }
    }
}

INLINE bool is_far_period(int64_t length, struct variant how) {
    return length * __builtin_popcount(coefficients_used(how)) >
           NEAR_PERIOD_BYTES / (int)sizeof(real);
}

/* Two bands share the loads of the coefficients. Long periods are often whole pages, and
 * could then not be kept apart. */
INLINE bool spares_loads(struct period period) {
    return WAITS_FOR_LOADS && period.length * (int)sizeof(stored) < PAGE_BYTES;
}

INLINE int64_t write_all_periods(const struct tile *shared, struct variant how,
                                 struct period period) {
    /* Such a loop is short, so it pays to have one that asks nothing. Two bands gain where data or
     * coefficients are far, unless their steps would stream halves of cache lines in turn. */
    struct tile tile = *shared;
    if (STORED_16 && sizeof(reg) < 64 && tile.stream) {
        tile.far = true; /* As it is, which the compiler cannot tell. */
        return write_periods(tile, how, period, tile.rows / period.rows, 1);
    }
    if (!GOES_BY_FOURS && (tile.far || is_far_period(period.length, how) || spares_loads(period)))
        return write_periods(tile, how, period, band_periods(shared, period.rows), 2);
    return write_periods(tile, how, period, tile.rows / period.rows, 1);
}

/* Returns how many rows it wrote. */
INLINE int64_t write_run(const struct tile *shared, struct variant how) {
    if (HOLDS_NARROW_ROWS && how.formula == DX && how.form <= PLAIN &&
        shared->stream == STREAM_64 && shared->columns == NARROW_COLUMNS) {
        stream_narrow_rows(*shared, how);
        return shared->rows;
    }
    _Alignas(64) real room[PERIOD_VALUES];
    struct period period;
    if (!find_period(&period, room, shared, coefficients_used(how))) return 0;
    int64_t rows = write_all_periods(shared, how, period);
    if (ALTERNATES && period.rows == 1) undo_arranging(&period, coefficients_used(how));
    return rows;
}

/* Whether a row's tail may be a whole step, which runs on into rows that are written after it. That
 * gains 7x7 planes twice in 8 bits, a fifth in 16 without masks, and nothing in f32. */
INLINE bool may_overrun(const struct tile *tile, struct variant how) {
    if (!STORED_8 && !(STORED_16 && !REG_HAS_MASKS)) return false;
    if (!how.by_row || how.form >= CROSSED || tile->stream || has_extras(tile)) return false;
    const void *out = tile->out.data;
    return adjoins(tile, how) && out != tile->x.data && out != tile->dy.data;
}

INLINE void write_tile(const struct tile *shared, struct variant how) {
    int64_t row = is_one_run(shared, how) ? write_run(shared, how) : 0;
    /* A private copy, which the compiler knows that no store can change. */
    const struct tile tile = *shared;
    int rest = (int)((uint64_t)tile.columns % LANES);
    int64_t overrunning =
        rest && may_overrun(&tile, how) ? tile.rows - 1 - (LANES - rest - 1) / tile.columns : 0;
    for (; row < tile.rows; row++) {
        /* The first test lets the compiler drop all this from loops that never overrun. */
        bool overruns = overrunning > 0 && row < overrunning;
        int64_t end = tile.columns - rest + (overruns ? LANES : 0);
        struct place at = {row, 0, LANES};
        struct line line;
        if (how.by_row) line = line_at(&tile, how, at);
        for (; GOES_BY_FOURS && how.by_row && how.form < CROSSED && at.column + 2 * LANES <= end;
             at.column += 2 * LANES)
            write_by_fours(&tile, how, (const struct line[]){line, line}, at);
        if (how.by_row && takes_far_copy(&tile, how))
            for (; at.column < end; at.column += LANES)
                write_step(&tile, for_whole_steps(how), &line, at);
        else
            for (; at.column < end; at.column += LANES) {
                if (!how.by_row) line = line_at(&tile, how, at);
                write_step(&tile, for_whole_steps(how), &line, at);
            }
        if (!rest || overruns) continue;
        at.count = rest;
        if (!how.by_row) line = line_at(&tile, how, at);
        write_step(&tile, how, &line, at);
    }
}

#endif
