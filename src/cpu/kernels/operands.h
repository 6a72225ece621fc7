/* How a kernel reads its tile at one place: a row, and up to LANES columns of it. */
#ifndef NORMKIT_CPU_KERNELS_OPERANDS_H
#define NORMKIT_CPU_KERNELS_OPERANDS_H

#include "cpu/kernels/vector.h"

struct place {
    int64_t row, column;
    int count;
};

INLINE stored *address_of(struct strip strip, struct place at) {
    return (stored *)strip.data + at.row * strip.stride + at.column;
}

INLINE vec read_at(struct strip strip, struct place at) {
    return vec_read(address_of(strip, at), at.count);
}

/* The address may lie outside the view, so it is formed as an integer and only ever a hint. */
INLINE void read_ahead(struct strip strip, struct place at, int64_t bytes) {
    uintptr_t address = (uintptr_t)address_of(strip, at) + (uintptr_t)bytes;
    for (size_t line = 0; line < LANES * sizeof(stored); line += 64)
        reg_prefetch((const void *)(address + line)); // NOLINT(performance-no-int-to-ptr)
}

INLINE vec coefficient_at(const struct tile *tile, enum coefficient which, bool by_row,
                          struct place at) {
    const real *values =
        (const real *)tile->coefficients + which * (NORMKIT_WIDE ? F64_PITCH : F32_PITCH);
    return by_row ? vec_splat(values[at.row]) : vec_load(values + at.column, at.count);
}

INLINE vec crossed_at(struct crossed parameter, bool by_row, struct place at) {
    const real *values = parameter.data;
    if (!by_row) return vec_splat(values[at.row * parameter.step]);
    return vec_load(values + at.row * parameter.stride + at.column * parameter.step, at.count);
}

/* The coefficients of a line. The compiler drops those that a kernel does not use. */
struct line {
    vec pivot, slope, offset, scale, gain, shift, weight, dx_slope, dx_offset;
};

INLINE struct line line_at(const struct tile *tile, bool by_row, bool gradient, struct place at) {
    struct line line = {.pivot = coefficient_at(tile, PIVOT, by_row, at),
                        .slope = coefficient_at(tile, SLOPE, by_row, at),
                        .offset = coefficient_at(tile, OFFSET, by_row, at),
                        .scale = coefficient_at(tile, SCALE, by_row, at),
                        .gain = coefficient_at(tile, GAIN, by_row, at),
                        .shift = coefficient_at(tile, SHIFT, by_row, at)};
    if (gradient) {
        line.weight = coefficient_at(tile, WEIGHT, by_row, at);
        line.dx_slope = coefficient_at(tile, DX_SLOPE, by_row, at);
        line.dx_offset = coefficient_at(tile, DX_OFFSET, by_row, at);
    }
    return line;
}

/* Scaling by a power of two is exact, so this rounds once, and not at all near the pivot. */
INLINE vec scaled_deviation(vec x, const struct line *line) {
    return vec_sub(vec_mul(x, line->scale), line->pivot);
}

INLINE vec deviation(vec x, const struct line *line, bool pivoted) {
    if (NORMKIT_WIDE) return scaled_deviation(x, line);
    return pivoted ? vec_sub(x, line->pivot) : x;
}

#endif
