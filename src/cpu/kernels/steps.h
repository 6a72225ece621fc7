/* What only 8-bit tiles have: sums in integers, and a test that spares most of them a clamp. */
#ifndef NORMKIT_CPU_KERNELS_STEPS_H
#define NORMKIT_CPU_KERNELS_STEPS_H

#include "cpu/kernels/formulas.h"

/* Sums the rows' first columns, in a third of the instructions, and leaves the tile with the rest.
 * Short rows would spend that on their ends. */
INLINE void sum_as_integers(struct tile *tile, const struct totals *totals) {
#if REG_SUMS_BYTES
    enum { LEAST_COLUMNS = 128, RUN = 1 << 15 /* The most that reg_sum_bytes takes. */ };
    if (tile->columns < LEAST_COLUMNS) return;
    int64_t columns = tile->columns - tile->columns % (int64_t)sizeof(reg);
    for (int64_t row = 0; row < tile->rows; row++) {
        for (struct place at = {row, 0, 0}; at.column < columns; at.column += RUN) {
            uint32_t squares;
            at.count = (int)(columns - at.column < RUN ? columns - at.column : RUN);
            total_of(totals, TERMS)[row] +=
                reg_sum_bytes(address_of(tile->x, at), at.count, sign_bit_of(tile), &squares);
            total_of(totals, PRODUCTS)[row] += squares;
        }
    }
    tile->x.data = (stored *)tile->x.data + columns;
    tile->columns -= columns;
#else
    (void)tile, (void)totals;
#endif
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

/* Whether no x could give a y that is NaN, or beyond the 2^31 steps that reg_store_8 saturates. A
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

#endif
