/* Steps on f32 or f64 tiles that come before or after the main kernels: the gate, xhat from y, and
 * the scales of y. */
#ifndef NORMKIT_CPU_KERNELS_BETWEEN_H
#define NORMKIT_CPU_KERNELS_BETWEEN_H

#include "cpu/kernels/formulas.h"
#include "cpu/kernels/gate.h"
#include "plan/features.h"

/* One loop serves whole steps and tails, since the work dwarfs the asking. */
INLINE struct place step_at(int64_t row, int64_t column, int64_t columns) {
    return (struct place){row, column, columns - column < LANES ? (int)(columns - column) : LANES};
}

INLINE vec load_at(struct strip strip, struct place at) {
    const real *from = address_of(strip, at);
    return at.count == LANES ? vec_load(from, LANES) : vec_load(from, at.count);
}

INLINE void store_at(struct strip strip, struct place at, vec v) {
    if (at.count == LANES)
        vec_store(address_of(strip, at), v, LANES, false);
    else
        vec_store(address_of(strip, at), v, at.count, false);
}

static void apply_gate(const struct gating *shared) {
    const struct gating tile = *shared;
    for (int64_t row = 0; row < tile.rows; row++)
        for (int64_t column = 0; column < tile.columns; column += LANES) {
            struct place at = step_at(row, column, tile.columns);
            struct gate gate = gate_of(load_at(tile.gate, at), tile.sigmoid);
            vec values = load_at(tile.values, at);
            if (NORMKIT_WITH_BACKWARD && tile.dgate.data)
                store_at(tile.dgate, at, gate_gradient(load_at(tile.gated, at), gate, values));
            store_at(tile.out, at, times_gate(values, gate));
        }
}

INLINE vec spread_at(struct spread_parameter parameter, struct place at) {
    if (parameter.along_rows) return load_at(parameter.values, at);
    return vec_splat(*address_of(parameter.values, (struct place){at.row, 0, 1}));
}

static void recover(const struct recovery *shared) {
    const struct recovery tile = *shared;
    for (int64_t row = 0; row < tile.rows; row++)
        for (int64_t column = 0; column < tile.columns; column += LANES) {
            struct place at = step_at(row, column, tile.columns);
            vec gamma = vec_add(spread_at(tile.gamma, at), vec_splat((real)tile.gamma_addend));
            vec scaled = vec_sub(load_at(tile.y, at), spread_at(tile.beta, at));
            store_at(tile.xhat, at, vec_quotient_or_0(scaled, gamma));
        }
}

/* Magnitudes are ordered as their bits are, with NaN above all. */
#if NORMKIT_WIDE
typedef int64_t __attribute__((may_alias)) magnitude_bits;
#define MAGNITUDE_MASK INT64_MAX
#else
typedef int32_t __attribute__((may_alias)) magnitude_bits;
#define MAGNITUDE_MASK INT32_MAX
#endif

INLINE magnitude_bits larger_magnitude(magnitude_bits largest, magnitude_bits bits) {
    bits &= MAGNITUDE_MASK;
    return bits > largest ? bits : largest;
}

static void find_largest(const struct lined *lined) {
    const magnitude_bits *values = lined->values;
    magnitude_bits *entries = lined->entries;
    int64_t columns = lined->columns;
    if (!lined->by_row) memset(entries, 0, (size_t)columns * sizeof *entries);
    for (int64_t row = 0; row < lined->rows; row++, values += columns) {
        if (lined->by_row) {
            magnitude_bits largest = 0;
#pragma omp simd reduction(max : largest)
            for (int64_t i = 0; i < columns; i++) largest = larger_magnitude(largest, values[i]);
            entries[row] = largest;
        } else {
#pragma omp simd
            for (int64_t i = 0; i < columns; i++)
                entries[i] = larger_magnitude(entries[i], values[i]);
        }
    }
}

static void scale_lines(const struct lined *shared) {
    const struct lined tile = *shared;
    struct strip values = {tile.values, tile.columns};
    struct spread_parameter factors = {{tile.entries, tile.by_row}, !tile.by_row};
    for (int64_t row = 0; row < tile.rows; row++)
        for (int64_t column = 0; column < tile.columns; column += LANES) {
            struct place at = step_at(row, column, tile.columns);
            store_at(values, at, vec_mul(load_at(values, at), spread_at(factors, at)));
        }
}

#endif
