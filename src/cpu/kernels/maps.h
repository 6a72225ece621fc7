/* The kernels that write one element for each that they read: y forward, and dx backward. */
#ifndef NORMKIT_CPU_KERNELS_MAPS_H
#define NORMKIT_CPU_KERNELS_MAPS_H

#include "cpu/kernels/operands.h"

enum formula { NORMALIZED, CLAMPED, GRADIENT };

struct variant {
    enum formula formula;
    bool by_row, crossed;
};

INLINE vec normalized(const struct tile *tile, struct variant variant, const struct line *line,
                      struct place at) {
    vec z = standardize(read_at(tile->x, at), line);
    if (variant.crossed)
        z = vec_fma(z, crossed_at(tile->gamma, variant.by_row, at),
                    crossed_at(tile->beta, variant.by_row, at));
    else if (NORMKIT_WIDE)
        z = vec_fma(z, line->gain, line->shift);
    if (variant.formula != CLAMPED) return z;
    return vec_clamp(z, reg_splat((real)tile->low), reg_splat((real)tile->high));
}

INLINE vec gradient(const struct tile *tile, struct variant variant, const struct line *line,
                    struct place at) {
    vec g = read_at(tile->dy, at);
    if (variant.crossed) g = vec_mul(g, crossed_at(tile->gamma, variant.by_row, at));
    vec through_statistics = vec_splat(0);
    if (!tile->frozen)
        through_statistics = vec_fma(deviation(read_at(tile->x, at), line, NORMKIT_WIDE),
                                     line->dx_slope, line->dx_offset);
    vec dx = vec_fma(g, line->weight, through_statistics);
    return NORMKIT_WIDE ? vec_mul(vec_mul(dx, line->gain), line->scale) : dx;
}

INLINE void map_step(const struct tile *tile, struct variant variant, const struct line *of_row,
                     struct place at) {
    bool backward = variant.formula == GRADIENT;
    struct line line = variant.by_row ? *of_row : line_at(tile, false, backward, at);
    if (tile->ahead) {
        read_ahead(tile->x, at, tile->ahead);
        if (backward) read_ahead(tile->dy, at, tile->ahead);
    }
    vec result =
        backward ? gradient(tile, variant, &line, at) : normalized(tile, variant, &line, at);
    vec_write(address_of(tile->out, at), result, at.count, tile->stream);
}

INLINE void map_rows(const struct tile *shared, struct variant variant) {
    /* A private copy, which the compiler knows that no store can change. */
    const struct tile copy = *shared, *tile = &copy;
    int rest = (int)(tile->columns % LANES);
    for (int64_t row = 0; row < tile->rows; row++) {
        struct place at = {row, 0, LANES};
        struct line line = {0};
        if (variant.by_row) line = line_at(tile, true, variant.formula == GRADIENT, at);
        for (; at.column + LANES <= tile->columns; at.column += LANES)
            map_step(tile, variant, &line, at);
        if (rest) map_step(tile, variant, &line, (struct place){row, at.column, rest});
    }
}

INLINE void map_tile(const struct tile *tile, enum formula formula) {
    if (tile->by_row && tile->crossed)
        map_rows(tile, (struct variant){formula, true, true});
    else if (tile->by_row)
        map_rows(tile, (struct variant){formula, true, false});
    else if (tile->crossed)
        map_rows(tile, (struct variant){formula, false, true});
    else
        map_rows(tile, (struct variant){formula, false, false});
}

static void normalize(const struct tile *tile) {
    if (tile->clamp)
        map_tile(tile, CLAMPED);
    else
        map_tile(tile, NORMALIZED);
}

static void input_gradient(const struct tile *tile) { map_tile(tile, GRADIENT); }

#endif
