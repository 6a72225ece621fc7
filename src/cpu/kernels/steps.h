/* What only 8-bit data has: sums in integers, a test that spares most tiles a clamp, and a beta
 * that must be rounded to the right step. */
#ifndef NORMKIT_CPU_KERNELS_STEPS_H
#define NORMKIT_CPU_KERNELS_STEPS_H

#include "cpu/kernels/formulas.h"
#include "cpu/kernels/single.h"

enum { BYTE_LANES = 2 * LANES };

INLINE byte_reg steps_at(const stored *from, uint8_t flip) {
    return (byte_reg)reg_load(from) ^ flip;
}

/* A row ends with a whole register, which may overlap the one before. These are its own bytes. */
INLINE byte_reg own_bytes_of_last(int64_t length) {
    byte_reg places;
    for (int i = 0; i < BYTE_LANES; i++) places[i] = (uint8_t)i;
    return (byte_reg)(places >= (uint8_t)((uint64_t)-length % BYTE_LANES));
}

struct byte_sums {
    reg terms, squares;
};

INLINE void add_steps(struct byte_sums *sums, byte_reg steps) {
    sums->terms = reg_add_bytes(sums->terms, (reg)steps);
    sums->squares = reg_add_byte_squares(sums->squares, (reg)steps);
}

INLINE struct byte_sums sums_of(byte_reg steps) {
    struct byte_sums sums = {reg_splat(0), reg_splat(0)};
    add_steps(&sums, steps);
    return sums;
}

/* As reg_byte_totals gives them. The length is from BYTE_LANES to 2^15. */
static __attribute__((noinline)) uint64_t sum_steps(const stored *x, int64_t length, uint8_t flip) {
    int64_t last = length - BYTE_LANES;
    struct byte_sums sums = sums_of(steps_at(x + last, flip) & own_bytes_of_last(length));
    for (int64_t column = 0; column < last; column += BYTE_LANES)
        add_steps(&sums, steps_at(x + column, flip));
    return reg_byte_totals(sums.terms, sums.squares);
}

/* Takes a third of the instructions of sums in f32. */
INLINE void sum_as_integers(const struct tile *tile, const struct totals *totals) {
    enum { RUN = 1 << 14 };
    for (int64_t row = 0; row < tile->rows; row++) {
        for (struct place at = {row, 0, 0}; at.column < tile->columns; at.column += at.count) {
            int64_t left = tile->columns - at.column;
            at.count = left < 2 * RUN ? (int)left : RUN;
            uint64_t both = sum_steps(address_of(tile->x, at), at.count, sign_bit_of(tile->steps));
            total_of(totals, TERMS)[row] += (uint32_t)both;
            total_of(totals, PRODUCTS)[row] += (uint32_t)(both >> 32);
        }
    }
}

INLINE bool is_below(vec sizes, double limit) {
    return reg_less(reg_add(sizes.low, sizes.high), reg_splat((float)limit)) ==
           (1U << REG_LANES) - 1;
}

INLINE vec sizes_at(const void *values, int64_t first, int64_t count) {
    const float *from = (const float *)values + first;
    return vec_abs(first + LANES <= count ? vec_load(from, LANES)
                                          : vec_load(from, (int)(count - first)));
}

/* Whether no x could give a y that is NaN, or beyond the 2^31 steps that reg_pack_8 saturates. A
 * pivot is itself a step. Crossed parameters that only a few lines share are not worth a look. */
INLINE bool is_bounded(const struct tile *tile) {
    enum { LEAST_SHARING_LINES = 4 };
    int64_t lines = tile->by_row ? tile->rows : tile->columns;
    int64_t along = tile->by_row ? tile->columns : tile->rows;
    if (tile->crossed && lines < LEAST_SHARING_LINES) return false;
    const float *z = tile->z.data;
    double most = 0x1p29 * tile->steps.scale, most_xhat = 0x1p14;
    bool bounded = !tile->clamp || (tile->low < most && tile->high > -most);
    for (int64_t i = 0; i < lines; i += LANES)
        bounded &= is_below(vec_fma(sizes_at(z + SLOPE * tile->z.pitch, i, lines), vec_splat(255),
                                    sizes_at(z + OFFSET * tile->z.pitch, i, lines)),
                            tile->crossed ? most_xhat : 0x1p29);
    for (int64_t i = 0; tile->crossed && i < along; i += LANES) {
        vec gamma = tile->gamma ? sizes_at(tile->gamma, i, along) : vec_splat(1);
        vec beta = tile->beta ? sizes_at(tile->beta, i, along) : vec_splat(0);
        bounded &= is_below(vec_fma(gamma, vec_splat((float)most_xhat), beta), most);
    }
    return bounded;
}

/* A constant group gives exactly beta. Its steps, formed in f32, may have the wrong nearest whole
 * number only if they are this near halfway between two. */
INLINE bool nears_half(vec steps) {
    reg low = reg_abs(reg_sub(steps.low, reg_round(steps.low)));
    reg high = reg_abs(reg_sub(steps.high, reg_round(steps.high)));
    reg limit = reg_splat(0.5F - 0x1p-13F);
    return reg_less(limit, low) | reg_less(limit, high);
}

INLINE bool has_zero(const float *values, int64_t count) {
    int found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = 0; i < count; i++) found |= values[i] == 0;
    return found;
}

/* Writes again each place of a crossed tile where such a beta meets a line with a SLOPE of 0. */
static __attribute__((noinline)) void mend_flat_lines(const struct tile *shared) {
    const struct tile tile = *shared;
    if (tile.silu) return;
    const struct variant how = {Y, ANY, tile.by_row, false};
    int64_t lines = tile.by_row ? tile.rows : tile.columns;
    int64_t along = tile.by_row ? tile.columns : tile.rows;
    const float *slopes = (const float *)tile.z.data + SLOPE * tile.z.pitch;
    const float *gamma = tile.gamma, *beta = tile.beta;
    if (!has_zero(slopes, lines)) return;
    for (int64_t first = 0; first < along; first += LANES) {
        if (!nears_half(scaled_as_z(&tile, sizes_at(beta, first, along)))) continue;
        for (int64_t i = first; i < first + LANES && i < along; i++) {
            float exact = rounded_to_odd(beta[i] / tile.steps.scale);
            if (!nears_half(vec_splat(exact)) || exact == beta[i] * (float)one_in_z(&tile))
                continue;
            /* A gamma that is not finite still gives NaN. */
            vec z = vec_splat(exact + (gamma ? 0 * gamma[i] : 0));
            for (int64_t line = 0; line < lines; line++) {
                struct place at = {tile.by_row ? line : i, tile.by_row ? i : line, 1};
                if (slopes[line] == 0)
                    write_at(&tile, how, tile.out, at, y_of(z, &tile, how, at), false);
            }
        }
    }
}

#endif
