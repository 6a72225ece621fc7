/* Counts each line's unmasked elements, in bytes. */
#ifndef NORMKIT_CPU_KERNELS_MASKS_H
#define NORMKIT_CPU_KERNELS_MASKS_H

#include "cpu/kernels/table.h"
#include "cpu/simd/simd.h"

#include <string.h>

typedef uint8_t mask_bytes __attribute__((vector_size(16)));
enum { MASK_STEP = sizeof(mask_bytes) };

/* 1 in each place that is unmasked. It may read on into the next row, or the bytes to spare. */
INLINE mask_bytes ones_at(const uint8_t *mask) {
    mask_bytes bytes;
    memcpy(&bytes, mask, sizeof bytes);
    return (mask_bytes)(bytes != 0) & 1;
}

INLINE int64_t count_in_row(const uint8_t *mask, int64_t columns) {
    static const mask_bytes places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    int64_t count = 0;
    for (int64_t column = 0; column < columns;) {
        /* The total of eight places then fits a byte, where a product leaves it. */
        int64_t end = columns - column < 30 * MASK_STEP ? columns : column + 30 * MASK_STEP;
        mask_bytes counts = {0};
        for (; column + MASK_STEP <= end; column += MASK_STEP) counts += ones_at(mask + column);
        counts += ones_at(mask + column) & (mask_bytes)(places < (uint8_t)(end - column));
        column = end;
        uint64_t halves[2];
        memcpy(halves, &counts, sizeof halves);
        for (int i = 0; i < 2; i++) count += (int64_t)(halves[i] * 0x0101010101010101 >> 56);
    }
    return count;
}

static void count_unmasked(const struct tile *tile, const struct totals *totals) {
    double *tally = total_of(totals, TALLY);
    const int64_t rows = tile->rows, columns = tile->columns;
    for (int64_t row = 0; tile->by_row && row < rows; row++)
        tally[row] += (double)count_in_row(tile->mask + row * columns, columns);
    for (int64_t top = 0; !tile->by_row && top < rows; top += UINT8_MAX)
        for (int64_t left = 0; left < columns; left += MASK_STEP) {
            mask_bytes counts = {0};
            for (int64_t row = top; row < rows && row < top + UINT8_MAX; row++)
                counts += ones_at(tile->mask + row * columns + left);
            int count = columns - left < MASK_STEP ? (int)(columns - left) : MASK_STEP;
            for (int i = 0; i < count; i++) tally[left + i] += counts[i];
        }
}

#endif
