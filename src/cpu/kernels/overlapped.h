/* Normalizes one tile while measuring the next, so that the loads of one overlap the stores of the
 * other; prefetching does not achieve that. It gives the bits that the two kernels give apart. */
#ifndef NORMKIT_CPU_KERNELS_OVERLAPPED_H
#define NORMKIT_CPU_KERNELS_OVERLAPPED_H

#include "cpu/kernels/maps.h"
#include "cpu/kernels/sums.h"

INLINE void overlap_rows(const struct tile *shared, int64_t distance,
                         const struct totals *shared_totals, struct variant variant,
                         enum terms terms) {
    const struct tile tile = *shared;
    const struct totals totals = *shared_totals;
    struct tile next = tile;
    next.x.data = (stored *)tile.x.data + distance;
    struct summing how = {terms, true, false};
    int64_t length = row_run(terms);
    for (int64_t row = 0; row < tile.rows; row++) {
        struct place at = {row, 0, LANES};
        struct line line = line_at(&tile, true, false, at);
        while (at.column < tile.columns) {
            int64_t end = at.column + length < tile.columns ? at.column + length : tile.columns;
            struct run run = empty_run();
            for (; at.column + LANES <= end; at.column += LANES) {
                add_terms(&run, &next, how, at);
                write_at(&tile, variant, at, normalized(&tile, variant, &line, at));
            }
            if (at.column < end) {
                struct place tail = {row, at.column, (int)((uint64_t)end % LANES)};
                add_terms(&run, &next, how, tail);
                write_at(&tile, variant, tail, normalized(&tile, variant, &line, tail));
                at.column = end;
            }
            add_run_to_row(&run, &next, &totals, terms, row);
        }
    }
}

INLINE void overlap_at_pace(const struct tile *tile, int64_t distance, const struct totals *totals,
                            enum formula formula, bool crossed, enum terms terms) {
    if (tile->stream)
        overlap_rows(tile, distance, totals, (struct variant){formula, STREAMING, true, crossed},
                     terms);
    else if (tile->pivoted)
        overlap_rows(tile, distance, totals, (struct variant){formula, CACHED, true, crossed},
                     terms);
    else
        overlap_rows(tile, distance, totals, (struct variant){formula, UNPIVOTED, true, crossed},
                     terms);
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
