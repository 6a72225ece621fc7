/* dx and the sums across lines in one sweep, for rows with crossed parameters: layer and RMS norm.
 * It gives the bits that input_gradient and sum_across give apart. */
#ifndef NORMKIT_CPU_KERNELS_CROSSED_GRADIENT_H
#define NORMKIT_CPU_KERNELS_CROSSED_GRADIENT_H

#include "cpu/kernels/maps.h"
#include "cpu/kernels/sums.h"

/* Columns whose running sums stay in the first-level cache. */
enum { SWEEP_COLUMNS = TILE_BYTES / sizeof(real) };

struct sweep {
    enum pace pace;
    bool with_first, adds;
};

/* `runs` holds the step's two sums side by side. */
INLINE void sweep_step(const struct tile *tile, struct sweep how, const struct line *line,
                       struct place at, vec *runs) {
    struct variant variant = {GRADIENT, how.pace, true, true, how.adds};
    vec d = deviation(read_at(tile->x, at), line, how.pace != UNPIVOTED);
    vec xhat = vec_first(vec_fma(d, line->slope, line->offset), at.count);
    vec dy = read_at(tile->dy, at);
    vec dx = result_at(tile, variant, line, at);
    if (how.with_first) runs[FIRST] = vec_add(runs[FIRST], dy);
    runs[SECOND] = vec_fma(dy, xhat, runs[SECOND]);
    write_at(tile, variant, at, dx);
}

INLINE void flush_step(const struct totals *totals, struct sweep how, struct place at, vec *runs) {
    struct run run = {.sums = {runs[FIRST], runs[SECOND]}};
#pragma GCC unroll 2
    for (int which = how.with_first ? FIRST : SECOND; which <= SECOND; which++) {
        double *lo = totals->lo[which] ? totals->lo[which] + at.column : NULL;
        add_columns(&run, ACROSS, which, totals->hi[which] + at.column, lo, at.count);
        runs[which] = vec_splat(0);
    }
}

INLINE void sweep_tile(const struct tile *shared, const struct totals *totals, struct sweep how) {
    const struct tile tile = *shared;
    vec runs[SWEEP_COLUMNS / LANES][2];
    for (int64_t step = 0; step < SWEEP_COLUMNS / LANES && step * LANES < tile.columns; step++)
        runs[step][FIRST] = runs[step][SECOND] = vec_splat(0);

    for (int64_t first = 0; first < tile.columns; first += SWEEP_COLUMNS) {
        int64_t width = tile.columns - first < SWEEP_COLUMNS ? tile.columns - first : SWEEP_COLUMNS;
        int64_t steps = width / LANES;
        int rest = (int)((uint64_t)width % LANES);
        for (int64_t row = 0; row < tile.rows; row++) {
            struct place tail = {row, first + steps * LANES, rest};
            struct line line = line_at(&tile, true, true, tail);
            for (int64_t step = 0; step < steps; step++)
                sweep_step(&tile, how, &line, (struct place){row, first + step * LANES, LANES},
                           runs[step]);
            if (rest) sweep_step(&tile, how, &line, tail, runs[steps]);
            if ((row + 1) % COLUMN_RUN && row + 1 < tile.rows) continue;
            for (int64_t step = 0; step < steps; step++)
                flush_step(totals, how, (struct place){row, first + step * LANES, LANES},
                           runs[step]);
            if (rest) flush_step(totals, how, tail, runs[steps]);
        }
    }
}

INLINE void sweep_at_pace(const struct tile *tile, const struct totals *totals, bool with_first) {
    if (FUSES && tile->addend.data && tile->stream)
        sweep_tile(tile, totals, (struct sweep){STREAMING, with_first, true});
    else if (FUSES && tile->addend.data)
        sweep_tile(tile, totals, (struct sweep){CACHED, with_first, true});
    else if (NORMKIT_TUNED && tile->stream)
        sweep_tile(tile, totals, (struct sweep){STREAMING, with_first, false});
    else if (!NORMKIT_TUNED || NORMKIT_WIDE || tile->pivoted)
        sweep_tile(tile, totals, (struct sweep){CACHED, with_first, false});
    else
        sweep_tile(tile, totals, (struct sweep){UNPIVOTED, with_first, false});
}

static void gradient_and_across(const struct tile *tile, const struct totals *totals) {
    if (totals->hi[FIRST])
        sweep_at_pace(tile, totals, true);
    else
        sweep_at_pace(tile, totals, false);
}

#endif
