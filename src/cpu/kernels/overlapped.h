/* Normalizes one tile while measuring the next, so that the loads of one overlap the stores of the
 * other; prefetching does not achieve that. It gives the bits that the two kernels give apart. */
#ifndef NORMKIT_CPU_KERNELS_OVERLAPPED_H
#define NORMKIT_CPU_KERNELS_OVERLAPPED_H

#include "cpu/kernels/maps.h"
#include "cpu/kernels/sums.h"

/* Takes `steps` whole steps of a row from `at` on, and then `rest` more columns. */
INLINE void overlap_run(const struct tile *tile, const struct tile *next,
                        const struct totals *totals, struct variant variant, enum terms terms,
                        struct place at, int64_t steps, int rest) {
    struct summing how = {terms, true, false};
    struct line line = line_at(tile, true, false, at);
    struct run run = empty_run();
    for (int64_t end = at.column + steps * LANES; at.column < end; at.column += LANES) {
        add_terms(&run, next, how, at);
        write_at(tile, variant, at, normalized(tile, variant, &line, at));
    }
    if (rest) {
        at.count = rest;
        add_terms(&run, next, how, at);
        write_at(tile, variant, at, normalized(tile, variant, &line, at));
    }
    add_run_to_row(&run, next, totals, terms, at.row);
}

INLINE void overlap_rows(const struct tile *shared, int64_t distance,
                         const struct totals *shared_totals, struct variant variant,
                         enum terms terms) {
    const struct tile tile = *shared;
    const struct totals totals = *shared_totals;
    struct tile next = tile;
    next.x.data = (stored *)tile.x.data + distance;
    int64_t length = row_run(terms), steps = tile.columns % length / LANES;
    int rest = (int)((uint64_t)tile.columns % LANES);
    /* Short rows feel each instruction between them, so they get a loop of their own. */
    for (int64_t row = 0; tile.columns < length && row < tile.rows; row++)
        overlap_run(&tile, &next, &totals, variant, terms, (struct place){row, 0, LANES}, steps,
                    rest);
    for (int64_t row = 0; tile.columns >= length && row < tile.rows; row++)
        for (int64_t column = 0; column < tile.columns; column += length) {
            bool is_whole = column + length <= tile.columns;
            overlap_run(&tile, &next, &totals, variant, terms, (struct place){row, column, LANES},
                        is_whole ? length / LANES : steps, is_whole ? 0 : rest);
        }
}

INLINE void overlap_at_pace(const struct tile *tile, int64_t distance, const struct totals *totals,
                            enum formula formula, bool crossed, enum terms terms) {
    if (tile->stream)
        overlap_rows(tile, distance, totals,
                     (struct variant){formula, STREAMING, true, crossed, false}, terms);
    else if (tile->pivoted || formula == CLAMPED) /* An activation nearly always has a pivot. */
        overlap_rows(tile, distance, totals,
                     (struct variant){formula, CACHED, true, crossed, false}, terms);
    else
        overlap_rows(tile, distance, totals,
                     (struct variant){formula, UNPIVOTED, true, crossed, false}, terms);
}

static void normalize_and_sum(const struct tile *tile, int64_t distance,
                              const struct totals *totals) {
    if (tile->crossed && tile->clamp)
        overlap_at_pace(tile, distance, totals, CLAMPED, true, POWERS);
    else if (tile->crossed && !tile->centered)
        overlap_at_pace(tile, distance, totals, NORMALIZED, true, SQUARES);
    else if (tile->crossed)
        overlap_at_pace(tile, distance, totals, NORMALIZED, true, POWERS);
    else if (tile->clamp)
        overlap_at_pace(tile, distance, totals, CLAMPED, false, POWERS);
    else
        overlap_at_pace(tile, distance, totals, NORMALIZED, false, POWERS);
}

#endif
