/* Batch norm's training on a few rows of f32, from x to y in one loop.
 *
 * Nearly all the work is on statistics there, and nearly all the memory is parameters and records.
 * A pass over a block for each step would wait for those in turn. Here a few columns at a time go
 * through every step, so that arithmetic hides the waits. The bits are those of the passes. */
#ifndef NORMKIT_CPU_KERNELS_SHORT_COLUMNS_H
#define NORMKIT_CPU_KERNELS_SHORT_COLUMNS_H

#include "cpu/kernels/batches.h"
#include "cpu/kernels/coefficients.h"

enum { COLUMNS_AT_ONCE = MAX_LANES };

struct few_columns {
    double means[COLUMNS_AT_ONCE], spreads[COLUMNS_AT_ONCE];
    double vars[COLUMNS_AT_ONCE], rstds[COLUMNS_AT_ONCE];
    float z[OFFSET + 1][COLUMNS_AT_ONCE];
};

INLINE void fetch_few(const float *first) {
#pragma GCC unroll 4
    for (size_t at = 0; at < COLUMNS_AT_ONCE * sizeof *first; at += 64)
        __builtin_prefetch(moved_by(first, (int64_t)(at + HALF_AHEAD_BYTES)));
}

INLINE void fetch_columns(const struct short_columns *all, int64_t first) {
    for (int64_t row = 0; row < all->rows; row++) {
        fetch_few(place_in(all->x, row, first));
        fetch_few(place_in(all->y, row, first));
    }
    fetch_few(all->gamma + first);
    fetch_few(all->beta + first);
    if (all->running_mean) fetch_few(all->running_mean + first);
    if (all->running_var) fetch_few(all->running_var + first);
}

INLINE void measure_few(struct few_columns *few, const struct short_columns *all, int64_t first) {
    enum { HELD = 4 };
    const dreg count = dreg_splat((double)all->rows);
    for (int left = 0; left < COLUMNS_AT_ONCE; left += HELD * DREG_LANES) {
        dreg sums[HELD], squares[HELD];
#pragma GCC unroll 4
        for (int i = 0; i < HELD; i++) sums[i] = squares[i] = dreg_splat(0);
        for (int64_t row = 0; row < all->rows; row++) {
#pragma GCC unroll 4
            for (int i = 0; i < HELD; i++) {
                dreg x = dreg_load_f32(place_in(all->x, row, first + left + i * DREG_LANES));
                sums[i] = dreg_add(sums[i], x);
                squares[i] = dreg_fma(x, x, squares[i]);
            }
        }
#pragma GCC unroll 4
        for (int i = 0; i < HELD; i++) {
            dreg mean = dreg_div(sums[i], count);
            dreg spread = dreg_sub(squares[i], dreg_mul(sums[i], mean));
            dreg_store(few->means + left + i * DREG_LANES, mean);
            dreg_store(few->spreads + left + i * DREG_LANES, spread);
            dreg_store(few->vars + left + i * DREG_LANES, dreg_div(spread, count));
        }
    }
}

INLINE void find_few_rstds(struct few_columns *few, const struct short_columns *all) {
#pragma omp simd
    for (int i = 0; i < COLUMNS_AT_ONCE; i++)
        few->rstds[i] = 1 / inverse_of_rstd(few->vars[i], all->eps);
}

/* This and the next are stricter than the passes' checks, and take a third of their time. While
 * eps <= 1 and the amplification is below 2^40, they imply that the sums can be trusted, and that
 * set_measured_z finds no misfit. */
INLINE bool has_plain_statistics(const struct few_columns *few, const struct short_columns *all) {
    const dreg plain_var = dreg_splat(0x1p-50); /* Or more, or 0. */
    const dreg allowance = dreg_splat(-0.99 * all->trust.amplification);
    const dreg rstd_weight = dreg_splat(MOST_NARROW_VAR / MOST_RSTD);
    dreg sizes = dreg_splat(0), excess = dreg_splat(0); /* The first keeps any NaN. */
#pragma GCC unroll 8
    for (int i = 0; i < COLUMNS_AT_ONCE; i += DREG_LANES) {
        dreg mean = dreg_load(few->means + i), var = dreg_load(few->vars + i);
        sizes = dreg_add(sizes, dreg_fma(dreg_load(few->rstds + i), rstd_weight, var));
        excess = dreg_max(excess, dreg_max(dreg_fma(var, allowance, dreg_mul(mean, mean)),
                                           dreg_mul(var, dreg_sub(plain_var, var))));
    }
    return dreg_less(sizes, dreg_splat(MOST_NARROW_VAR)) == EVERY_LANE &&
           !dreg_less(dreg_splat(0), excess);
}

INLINE bool has_plain_parameters(const struct short_columns *all, int64_t first) {
    reg sizes = reg_splat(0);
    unsigned tiny = 0;
#pragma GCC unroll 4
    for (int i = 0; i < COLUMNS_AT_ONCE; i += REG_LANES) {
        reg gamma = reg_abs(reg_load(all->gamma + first + i));
        sizes = reg_add(sizes, reg_add(gamma, reg_abs(reg_load(all->beta + first + i))));
        tiny |= reg_less(reg_splat(0), gamma) & reg_less(gamma, reg_splat(0x1p-80F));
    }
    return !tiny && reg_less(sizes, reg_splat(0x1p80F)) == (1U << REG_LANES) - 1;
}

INLINE void find_few_z(struct few_columns *few, const struct short_columns *all, int64_t first) {
    const struct quick_z quick = {.gamma = all->gamma + first,
                                  .beta = all->beta + first,
                                  .out = {few->z, COLUMNS_AT_ONCE},
                                  .slack = all->slack};
#pragma omp simd
    for (int i = 0; i < COLUMNS_AT_ONCE; i++)
        set_measured_z(&quick, i, few->means[i], 0, few->vars[i], few->rstds[i]);
}

INLINE void write_few(const struct few_columns *few, const struct short_columns *all,
                      int64_t first) {
    for (int64_t row = 0; row < all->rows; row++) {
#pragma GCC unroll 4
        for (int i = 0; i < COLUMNS_AT_ONCE; i += REG_LANES) {
            reg d =
                reg_sub(reg_load(place_in(all->x, row, first + i)), reg_load(few->z[PIVOT] + i));
            reg z = reg_fma(d, reg_load(few->z[SLOPE] + i), reg_load(few->z[OFFSET] + i));
            reg_store(place_in(all->y, row, first + i),
                      reg_min(reg_splat(all->high), reg_max(reg_splat(all->low), z)));
        }
    }
}

INLINE void update_running(const struct few_columns *few, const struct short_columns *all,
                           int64_t first) {
    if (all->running_mean)
        blend(all->running_mean + first, few->means, 1, all->momentum, COLUMNS_AT_ONCE);
    if (all->running_var)
        blend(all->running_var + first, few->vars, all->correction, all->momentum, COLUMNS_AT_ONCE);
}

INLINE void save_few(const struct few_columns *few, const struct short_columns *all,
                     int64_t first) {
    if (!all->moments) return;
    for (int i = 0; i < COLUMNS_AT_ONCE; i++) {
        normkit_moments record = {
            .count = (double)all->rows, .mean_hi = few->means[i], .squares_hi = few->spreads[i]};
        normkit_moments *to = (void *)(all->moments + (first + i) * all->moments_step);
        if (all->streams_moments)
            stream_record(to, record);
        else
            *to = record;
    }
}

/* The next columns' divisions and roots are a long chain, so they start between these ones' stores.
 */
static int64_t normalize_short_columns(const struct short_columns *shared, int64_t first) {
    const struct short_columns all = *shared;
    _Alignas(64) struct few_columns both[2];
    struct few_columns *few = both, *next = both + 1;
    if (first + COLUMNS_AT_ONCE > all.columns) return first;
    measure_few(few, &all, first);
    find_few_rstds(few, &all);
    for (bool more = true; more; first += COLUMNS_AT_ONCE) {
        more = first + 2 * COLUMNS_AT_ONCE <= all.columns;
        if (all.far) fetch_columns(&all, first);
        if (!has_plain_statistics(few, &all) || !has_plain_parameters(&all, first)) break;
        find_few_z(few, &all, first);
        if (more) measure_few(next, &all, first + COLUMNS_AT_ONCE);
        save_few(few, &all, first);
        if (more) find_few_rstds(next, &all);
        write_few(few, &all, first);
        update_running(few, &all, first);
        struct few_columns *done = few;
        few = next;
        next = done;
    }
    return first;
}

#endif
