/* How every loop adds up: in short *runs* in the working type, which then go into f64.
 *
 * A check can see cancellation and range, but not rounding, so the runs' lengths bound that: a run
 * of n steps whose two registers are then added is off by at most (n + 1)u of its terms' sizes.
 *
 * bf16 does better about 0, as its squares have only 16 bits. With u = 2^-24, a run whose squares
 * total S is exact unless a term is below sqrt(S) / 16, and each such term causes roundings of
 * under 3u S. Its plain sum is exact unless a term is nearly 0. In a run of up to 64 terms, that
 * term or an outlier then lies far from the mean, and adds to var as well. So var is within 1,000u,
 * however large the mean is; the worst data known loses 250. Columns and long rows use all 64.
 *
 * f16's squares have 22 bits. In a tile one meets at most 16 roundings, and in a whole run 8.75 on
 * average down columns, or 9.5 along planes. With r = |mean| / deviation, they put var off by under
 * (average r^2 + 16 r + 16) u. A run's plain sum is exact unless a term is below 2^-13 of T, the
 * sum of their sizes. Each such term causes roundings of under 2u T, but adds about mean^2 to the
 * spread. So they put var off by about 4u times the run's length: 64 in columns, and 32 in planes.
 * A mask may raise the average a little, but only by shortening the run. So var is within 1,000u
 * while r^2 is below 56; the worst data known loses 480. */
#ifndef NORMKIT_CPU_KERNELS_SUMS_H
#define NORMKIT_CPU_KERNELS_SUMS_H

#include "cpu/kernels/vector.h"

#if NORMKIT_WIDE
typedef reg dreg;
#define dreg_splat reg_splat
#define dreg_load reg_load
#define dreg_store reg_store
#define dreg_add reg_add
#define dreg_sum reg_sum
#endif

enum { DREG_LANES = sizeof(reg) / sizeof(double), DREGS = LANES / DREG_LANES };
/* The bits that a comparison of dregs gives where it holds throughout. */
enum { EVERY_LANE = (1 << DREG_LANES) - 1 };

/* Of a run along a plane of f32 or 16 bits. A short plane has only one. */
enum { RUN_STEPS = 16 };

/* The compiler drops the members that a loop does not use. */
struct run {
    vec sums[2];
    dreg exact[2][DREGS]; /* For f32 terms that are summed in f64, where their squares are exact. */
};

INLINE struct run empty_run(void) {
    /* Adding to -0 is no step at all. */
    struct run run = {.sums = {vec_splat(-(real)0), vec_splat(-(real)0)}};
#pragma GCC unroll 4
    for (int i = 0; i < DREGS; i++) run.exact[PRODUCTS][i] = run.exact[TERMS][i] = dreg_splat(-0.0);
    return run;
}

INLINE void add_to_run(struct run *run, vec term, vec a, vec b) {
    run->sums[TERMS] = vec_add(run->sums[TERMS], term);
    run->sums[PRODUCTS] = vec_fma(a, b, run->sums[PRODUCTS]);
}

INLINE void join_runs(struct run *run, const struct run *other) {
    run->sums[TERMS] = vec_add(run->sums[TERMS], other->sums[TERMS]);
    run->sums[PRODUCTS] = vec_add(run->sums[PRODUCTS], other->sums[PRODUCTS]);
}

#if NORMKIT_WIDE

/* Knuth's two-sum, as add_exactly. */
INLINE void add_lanes_exactly(reg *hi, reg *lo, reg term) {
    reg sum = reg_add(*hi, term), taken = reg_sub(sum, *hi);
    *lo = reg_add(*lo, reg_add(reg_sub(*hi, reg_sub(sum, taken)), reg_sub(term, taken)));
    *hi = sum;
}

INLINE dreg run_total(const struct run *run, int sum, bool exact) {
    (void)exact;
    return reg_add(run->sums[sum].low, run->sums[sum].high);
}

/* Adds each of the first `count` lanes to a total of its own. */
INLINE void add_lanes(const struct run *run, int sum, const struct totals *totals, int64_t first,
                      int count) {
    double *hi = total_of(totals, sum) + first, *lo = dropped_from(totals, sum);
    vec total = vec_load(hi, count), dropped = lo ? vec_load(lo + first, count) : vec_splat(0);
    add_lanes_exactly(&total.low, &dropped.low, run->sums[sum].low);
    add_lanes_exactly(&total.high, &dropped.high, run->sums[sum].high);
    vec_store(hi, total, count, false);
    if (lo) vec_store(lo + first, dropped, count, false);
}

#else

INLINE dreg quarter_of(vec v, int quarter) {
    reg half = quarter < 2 ? v.low : v.high;
    return quarter % 2 ? dreg_high(half) : dreg_low(half);
}

/* GCC would put off a chain of additions to its end, and AVX2 must then spill their terms. */
INLINE dreg dreg_added_now(dreg a, dreg b) {
#if REG_RELOADS
    if (!MANY_REGISTERS) return (dreg)reg_held((reg)dreg_add(a, b));
#endif
    return dreg_add(a, b);
}

/* `from` is NULL, or holds d as f32: widening straight from memory saves a shuffle. `along` a row,
 * one sum of the terms spares registers, and leaves less to add up at its end. Squares would then
 * wait for each other. */
INLINE void add_exact_powers(struct run *run, vec d, const void *from, bool along) {
    dreg parts[DREGS];
#pragma GCC unroll 4
    for (int i = 0; i < DREGS; i++) {
        parts[i] = from ? dreg_load_f32((const float *)from + i * DREG_LANES) : quarter_of(d, i);
        dreg *squares = &run->exact[PRODUCTS][i];
        *squares = dreg_fma(parts[i], parts[i], *squares);
        if (along) continue;
        /* Widening keeps the adders busy, so the multipliers take half of the terms. */
        dreg *terms = &run->exact[TERMS][i];
        *terms =
            i % 2 ? dreg_fma(parts[i], dreg_splat(1), *terms) : dreg_added_now(*terms, parts[i]);
    }
    if (!along) return;
    /* Beside a row's writing, the multipliers have time for one of these additions. */
    dreg step = dreg_add(dreg_fma(parts[0], dreg_splat(1), parts[1]), dreg_add(parts[2], parts[3]));
    run->exact[TERMS][0] = dreg_add(run->exact[TERMS][0], step);
}

INLINE dreg run_total(const struct run *run, int sum, bool exact) {
    const dreg *parts = run->exact[sum];
    if (exact) return dreg_add(dreg_add(parts[0], parts[1]), dreg_add(parts[2], parts[3]));
    reg both = reg_add(run->sums[sum].low, run->sums[sum].high);
    return dreg_add(dreg_low(both), dreg_high(both));
}

/* Adds each of the first `count` lanes to a total of its own. */
INLINE void add_lanes(const struct run *run, int sum, const struct totals *totals, int64_t first,
                      int count) {
    double *total = total_of(totals, sum) + first;
    if (__builtin_constant_p(count) && count == LANES) {
#pragma GCC unroll 4
        for (int i = 0; i < DREGS; i++, total += DREG_LANES)
            dreg_store(total, dreg_add(dreg_load(total), quarter_of(run->sums[sum], i)));
        return;
    }
    float terms[LANES];
    vec_store(terms, run->sums[sum], LANES, false);
    int lane = 0;
#pragma GCC unroll 1
    for (; lane + DREG_LANES <= count; lane += DREG_LANES)
        dreg_store(total + lane, dreg_add(dreg_load(total + lane), dreg_load_f32(terms + lane)));
#pragma GCC unroll 1
    for (; lane < count; lane++) total[lane] += terms[lane];
}

#endif

/* Takes the first `count` lanes' exact sums from their totals, or puts them `back`. */
INLINE void move_exact_sums(struct run *run, const struct totals *totals, int64_t first, int count,
                            bool back) {
#pragma GCC unroll 8
    for (int i = 0; i < 2 * DREGS; i++) {
        dreg *lanes = &run->exact[i / DREGS][i % DREGS];
        double *total = total_of(totals, i / DREGS) + first + i % DREGS * DREG_LANES;
        /* The spare lanes add zeros, to the padding or to totals that are this task's too. */
        if (count <= i % DREGS * DREG_LANES) continue;
        if (back)
            dreg_store(total, *lanes);
        else
            *lanes = dreg_load(total);
    }
}

#endif
