/* What only 8-bit tiles have: sums in integers, and a test that spares most of them a clamp. */
#ifndef NORMKIT_CPU_KERNELS_STEPS_H
#define NORMKIT_CPU_KERNELS_STEPS_H

#include "cpu/kernels/formulas.h"

/* Sums the rows' first columns, in a third of the instructions, and leaves the tile with the rest.
 * Short rows would spend that on their ends. */
INLINE void sum_as_integers(struct tile *tile, const struct totals *totals) {
#if REG_SUMS_BYTES
    enum { LEAST_COLUMNS = 128, RUN = 1 << 15 };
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

/* The largest |value - center|, or NaN. */
static __attribute__((noinline)) float reach_of(const float *values, int64_t count, float center) {
    magnitude_bits largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) {
        union {
            float value;
            int32_t bits;
        } distance = {values[i] - center};
        largest = larger_magnitude(largest, distance.bits);
    }
    float reach;
    memcpy(&reach, &largest, sizeof reach);
    return reach;
}

/* Whether no x could give a y that is NaN, or beyond what reg_store_8 saturates. */
INLINE bool is_storable(const struct tile *tile) {
    const float *z = tile->z.data;
    int64_t lines = tile->by_row ? tile->rows : tile->columns;
    int64_t along = tile->by_row ? tile->columns : tile->rows;
    double reach = (reach_of(z + PIVOT * tile->z.pitch, lines, RAISED_0) + 255) *
                       reach_of(z + SLOPE * tile->z.pitch, lines, 0) +
                   reach_of(z + OFFSET * tile->z.pitch, lines, 0);
    if (tile->crossed)
        reach = reach * reach_of(tile->gamma, along, 0) +
                in_steps(tile, reach_of(tile->beta, along, 0));
    if (tile->clamp) reach += in_steps(tile, fmax(0, fmax(tile->low, -tile->high)));
    return reach <= 0x1p21;
}

#endif
