/* The kernels that write one element for each that they read: y forward, and dx or a gated dy
 * backward. */
#ifndef NORMKIT_CPU_KERNELS_MAPS_H
#define NORMKIT_CPU_KERNELS_MAPS_H

#include "cpu/kernels/elementary.h"
#include "cpu/kernels/operands.h"

/* Fused steps cost code, so other kernels leave them to passes over a buffer. */
#define FUSES (NORMKIT_TUNED && !NORMKIT_WIDE)

enum formula { NORMALIZED, CLAMPED, SILU, GATED, GRADIENT, FROZEN_GRADIENT };

/* All give the same bits. PREFETCHING suits any tile, and the others are faster where they apply.
 */
enum pace { UNPIVOTED, CACHED, PREFETCHING, STREAMING };

struct variant {
    enum formula formula;
    enum pace pace;
    bool by_row, crossed, adds;
};

/* Columns keep their coefficients in registers for this many rows. */
enum { ROW_BATCH = 4 };

INLINE vec normalized(const struct tile *tile, struct variant variant, const struct line *line,
                      struct place at) {
    vec d = deviation(read_at(tile->x, at), line, variant.pace != UNPIVOTED);
    vec z = vec_fma(d, line->slope, line->offset);
    if (variant.crossed)
        z = vec_fma(z, crossed_at(tile->gamma, variant.by_row, at),
                    crossed_at(tile->beta, variant.by_row, at));
    else if (NORMKIT_WIDE)
        z = vec_fma(z, line->gain, line->shift);
    if (variant.adds) z = vec_add(z, read_at(tile->addend, at));
    if (variant.formula == NORMALIZED) return z;
    if (variant.formula == SILU) return (vec){silu(z.low), silu(z.high)};
    reg low = reg_splat((real)tile->low), high = reg_splat((real)tile->high);
    if (variant.formula == CLAMPED) return vec_clamp(z, low, high);
    vec dy = read_at(tile->dy, at);
    return (vec){clamp_gradient(low, high, z.low, dy.low),
                 clamp_gradient(low, high, z.high, dy.high)};
}

INLINE vec gradient(const struct tile *tile, struct variant variant, const struct line *line,
                    struct place at) {
    vec g = read_at(tile->dy, at);
    if (variant.crossed) g = vec_mul(g, crossed_at(tile->gamma, variant.by_row, at));
    vec through_statistics = vec_splat(0);
    if (variant.formula == GRADIENT)
        through_statistics =
            vec_fma(deviation(read_at(tile->x, at), line, variant.pace != UNPIVOTED),
                    line->dx_slope, line->dx_offset);
    vec dx = vec_fma(g, line->weight, through_statistics);
    if (variant.adds) dx = vec_add(dx, read_at(tile->addend, at));
    return NORMKIT_WIDE ? vec_mul(vec_mul(dx, line->gain), line->scale) : dx;
}

INLINE vec result_at(const struct tile *tile, struct variant variant, const struct line *line,
                     struct place at) {
    bool backward = variant.formula >= GRADIENT;
    if (variant.pace >= PREFETCHING && at.count == LANES) {
        if (variant.formula != FROZEN_GRADIENT) read_ahead(tile->x, at, tile->ahead);
        if (backward) read_ahead(tile->dy, at, tile->ahead);
        if (variant.pace == PREFETCHING) read_ahead(tile->out, at, tile->ahead);
    }
    return backward ? gradient(tile, variant, line, at) : normalized(tile, variant, line, at);
}

INLINE void write_at(const struct tile *tile, struct variant variant, struct place at, vec result) {
    vec_write(address_of(tile->out, at), result, at.count, variant.pace == STREAMING);
}

INLINE void map_step(const struct tile *tile, struct variant variant, const struct line *line,
                     struct place at) {
    write_at(tile, variant, at, result_at(tile, variant, line, at));
}

INLINE void map_row_lines(const struct tile *tile, struct variant variant, int rest) {
    for (int64_t row = 0; row < tile->rows; row++) {
        struct place at = {row, 0, LANES};
        struct line line = line_at(tile, true, variant.formula >= GRADIENT, at);
        for (; at.column < tile->columns - rest; at.column += LANES)
            map_step(tile, variant, &line, at);
        if (rest) map_step(tile, variant, &line, (struct place){row, at.column, rest});
    }
}

INLINE void map_column_lines(const struct tile *tile, struct variant variant, int rest) {
    bool backward = variant.formula >= GRADIENT;
    /* Streaming stores combine only in order, and rows far apart may share a cache set. */
    int batch = variant.pace == PREFETCHING || variant.adds || variant.formula == GATED
                    ? ROW_BATCH / 2
                    : ROW_BATCH;
    if (variant.pace == STREAMING || variant.formula == SILU || !NORMKIT_TUNED) batch = 1;
    for (int64_t row = 0; row < tile->rows; row += batch) {
        int64_t end = row + batch < tile->rows ? row + batch : tile->rows;
        int64_t column = 0;
        for (; end == row + batch && column < tile->columns - rest; column += LANES) {
            struct line line = line_at(tile, false, backward, (struct place){row, column, LANES});
            /* All loads first: rows a page apart would seem to wait for one another's stores. */
            vec results[ROW_BATCH];
#pragma GCC unroll 4
            for (int next = 0; next < batch; next++)
                results[next] =
                    result_at(tile, variant, &line, (struct place){row + next, column, LANES});
#pragma GCC unroll 4
            for (int next = 0; next < batch; next++)
                write_at(tile, variant, (struct place){row + next, column, LANES}, results[next]);
        }
        for (; column < tile->columns; column += LANES) {
            struct place at = {row, column, column < tile->columns - rest ? LANES : rest};
            struct line line = line_at(tile, false, backward, at);
            for (; at.row < end; at.row++) map_step(tile, variant, &line, at);
        }
    }
}

INLINE void map_lines(const struct tile *shared, struct variant variant) {
    /* A private copy, which the compiler knows that no store can change. */
    const struct tile tile = *shared;
    int rest = (int)((uint64_t)tile.columns % LANES);
    if (variant.by_row)
        map_row_lines(&tile, variant, rest);
    else
        map_column_lines(&tile, variant, rest);
}

INLINE void map_at_pace(const struct tile *tile, enum formula formula, bool by_row, bool crossed) {
    /* Code size goes to the everyday variants. */
    bool tuned = NORMKIT_TUNED && formula != FROZEN_GRADIENT && (by_row || !crossed);
    if (tuned && tile->stream)
        map_lines(tile, (struct variant){formula, STREAMING, by_row, crossed, false});
    else if (!tuned || NORMKIT_WIDE || tile->ahead)
        map_lines(tile, (struct variant){formula, PREFETCHING, by_row, crossed, false});
    else if (tile->pivoted)
        map_lines(tile, (struct variant){formula, CACHED, by_row, crossed, false});
    else
        map_lines(tile, (struct variant){formula, UNPIVOTED, by_row, crossed, false});
}

INLINE void map_tile(const struct tile *tile, enum formula formula) {
    if (tile->by_row && tile->crossed)
        map_at_pace(tile, formula, true, true);
    else if (tile->by_row)
        map_at_pace(tile, formula, true, false);
    else if (tile->crossed)
        map_at_pace(tile, formula, false, true);
    else
        map_at_pace(tile, formula, false, false);
}

INLINE void map_fused(const struct tile *tile, enum formula formula, bool by_row, bool crossed) {
    bool adds = formula != SILU;
    if (tile->stream)
        map_lines(tile, (struct variant){formula, STREAMING, by_row, crossed, adds});
    else
        map_lines(tile, (struct variant){formula, CACHED, by_row, crossed, adds});
}

INLINE void map_fused_folded(const struct tile *tile, enum formula formula) {
    if (tile->by_row)
        map_fused(tile, formula, true, false);
    else
        map_fused(tile, formula, false, false);
}

static void normalize(const struct tile *tile) {
    if (FUSES && tile->addend.data)
        map_fused_folded(tile, CLAMPED);
    else if (FUSES && tile->silu)
        map_fused_folded(tile, SILU);
    else if (tile->clamp)
        map_tile(tile, CLAMPED);
    else
        map_tile(tile, NORMALIZED);
}

static void input_gradient(const struct tile *tile) {
    if (FUSES && tile->addend.data)
        map_fused(tile, GRADIENT, true, true);
    else if (tile->frozen)
        map_tile(tile, FROZEN_GRADIENT);
    else
        map_tile(tile, GRADIENT);
}

INLINE void gate_lines(const struct tile *tile, bool by_row) {
    if (tile->addend.data)
        map_lines(tile, (struct variant){GATED, CACHED, by_row, false, true});
    else
        map_lines(tile, (struct variant){GATED, CACHED, by_row, false, false});
}

static void gate(const struct tile *tile) {
    if (tile->by_row)
        gate_lines(tile, true);
    else
        gate_lines(tile, false);
}

#endif
