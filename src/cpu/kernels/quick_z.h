/* From the usual batch norm's sums, or its given statistics, straight to z. The bits are those of
 * groups.h and coefficients.h, which take over wherever a group is not ordinary. */
#ifndef NORMKIT_CPU_KERNELS_QUICK_Z_H
#define NORMKIT_CPU_KERNELS_QUICK_Z_H

#include "cpu/kernels/coefficients.h"

/* Strict, since rstd and the slope have been rounded. An rstd of 0, and a NaN, are rare, and count
 * as misfits. */
INLINE int32_t given_z_fits(float mean, float rstd, float gamma, float slope, float beta) {
    int32_t is_normal = (int32_t)(fabsf(slope) > FLT_MIN) & (int32_t)(fabsf(slope) < 0x1p127F);
    return (int32_t)(fabsf(mean) <= (float)MOST_PIVOT) & (int32_t)(rstd < (float)MOST_RSTD) &
           (int32_t)(rstd > (float)(1 / MOST_RSTD)) & (int32_t)(fabsf(beta) <= 0x1p127F) &
           (is_normal | (int32_t)(gamma == 0));
}

/* In one loop, the checks would wait on the divisions. Between the two, each rstd lies in its
 * offset's place. */
static int64_t given_z(const struct quick_z *shared, const float *means, const float *vars) {
    const struct quick_z quick = *shared;
    float *out = quick.out.data, *pivots = out + PIVOT * quick.out.pitch;
    float *slopes = out + SLOPE * quick.out.pitch, *offsets = out + OFFSET * quick.out.pitch;
#pragma omp simd
    for (int64_t i = 0; i < quick.count; i++) {
        double rstd = 1 / inverse_of_rstd(vars[i], quick.eps);
        slopes[i] = (float)(quick.gamma[i] * rstd);
        offsets[i] = (float)rstd;
    }
    int32_t fit = 1;
#pragma omp simd reduction(& : fit)
    for (int64_t i = 0; i < quick.count; i++) {
        fit &= given_z_fits(means[i], offsets[i], quick.gamma[i], slopes[i], quick.beta[i]);
        /* The pivot is the whole mean. Its rest of 0 is still subtracted, for a zero's sign. */
        pivots[i] = means[i] + 0.0F;
        offsets[i] = quick.beta[i] - 0 * slopes[i];
    }
    return fit ? SOME_PIVOT : SOME_MISFIT;
}

#if NORMKIT_TUNED

/* The checks below are stricter than the general ones, and take a third of their time. While
 * eps <= 1, which the route sees to, and the amplification is below 2^40, they imply that the sums
 * can be trusted, and that no group is extreme or has a coefficient that does not fit. */
#define PLAIN_VAR 0x1p-50    /* Or more, or 0. */
#define PLAIN_GAMMA 0x1p-80F /* Likewise. */
#define MOST_PLAIN_PARAMETER 0x1p80F

INLINE double least_plain_var(struct eps_terms eps) {
    return inverse_of_rstd(0, eps) >= 1 / MOST_RSTD ? 0 : PLAIN_VAR;
}

/* Above 0 where var is too small to be plain. */
INLINE dreg shortfall_of(dreg var, dreg least_var) {
    return dreg_sub(dreg_if_less(dreg_splat(0), var, dreg_splat(PLAIN_VAR), least_var), var);
}

INLINE bool are_plain(dreg sizes, dreg excess) {
    return dreg_less(sizes, dreg_splat(MOST_NARROW_VAR)) == EVERY_LANE &&
           !dreg_less(dreg_splat(0), excess);
}

/* As pivot_for. */
INLINE dreg pivots_for(dreg mean, dreg var, double slack) {
    const dreg zero = dreg_splat(0);
    dreg pivot = dreg_if_less(dreg_mul(mean, mean), dreg_mul(dreg_splat(slack), var), zero, mean);
    return dreg_add(dreg_low(reg_narrowed(pivot, pivot)), zero);
}

/* As rstd_of, where that is not 0. */
INLINE dreg plain_rstds(dreg var, struct eps_terms eps) {
    dreg spread =
        dreg_add(dreg_sqrt(dreg_add(var, dreg_splat(eps.inside))), dreg_splat(eps.outside));
    return dreg_div(dreg_splat(1), dreg_max(dreg_splat(eps.floor), spread));
}

INLINE void save_lanes(const struct quick_sums *sums, int64_t first, dreg mean, dreg spread) {
    double means[DREG_LANES], spreads[DREG_LANES];
    dreg_store(means, mean);
    dreg_store(spreads, spread);
#pragma GCC unroll 8
    for (int i = 0; i < DREG_LANES; i++)
        if (first + i < sums->groups.count)
            put_record((double *)sums->moments.data + (first + i) * sums->moments.stride,
                       (normkit_moments){.count = sums->group_size,
                                         .mean_hi = means[i],
                                         .squares_hi = spreads[i]},
                       sums->streams_moments);
}

/* Sets COUNT, MEAN_HI and SPREAD, which is var. Returns whether they are all plain. */
INLINE bool settle_plainly(const struct quick_z *quick, const struct quick_sums *sums) {
    const struct trust trust = sums->trust;
    const dreg count = dreg_splat(sums->group_size);
    const dreg least_var =
        dreg_splat(trust.least_square == 0 ? least_plain_var(quick->eps) : PLAIN_VAR);
    const dreg allowance = dreg_splat(-0.99 * trust.amplification);
    const dreg weight = dreg_splat(MOST_NARROW_VAR / trust.most_squares);
    dreg sizes = dreg_splat(0), excess = dreg_splat(0); /* The first keeps any NaN. */
    for (int64_t next = 0; next < quick->count; next += DREG_LANES) {
        int64_t i = step_at(next, DREG_LANES, quick->count);
        dreg sum = dreg_load(total_of(&sums->totals, TERMS) + i);
        dreg squares = dreg_load(total_of(&sums->totals, PRODUCTS) + i);
        dreg mean = dreg_div(sum, count), spread = dreg_sub(squares, dreg_mul(sum, mean));
        dreg var = dreg_div(spread, count);
        dreg_store(field_of(&sums->groups, COUNT) + i, count);
        dreg_store(field_of(&sums->groups, MEAN_HI) + i, mean);
        dreg_store(field_of(&sums->groups, SPREAD) + i, var);
        if (sums->moments.data) save_lanes(sums, i, mean, spread);
        dreg off_center = dreg_fma(var, allowance, dreg_mul(mean, mean));
        sizes = dreg_add(sizes, dreg_fma(squares, weight, var));
        excess = dreg_max(excess, dreg_max(shortfall_of(var, least_var), off_center));
    }
    return are_plain(sizes, excess);
}

/* In one loop, the chain of divisions would be too long for neighbouring steps to overlap. */
static int64_t measured_z(const struct quick_z *shared, const struct quick_sums *shared_sums) {
    const struct quick_z quick = *shared;
    const struct quick_sums sums = *shared_sums;
    if (!settle_plainly(&quick, &sums)) return SOME_MISFIT;
    const double *means = field_of(&sums.groups, MEAN_HI), *vars = field_of(&sums.groups, SPREAD);
    double *rstds = field_of(&sums.groups, GROUP_RSTD);
    float *out = quick.out.data;
    dreg pivots = dreg_splat(0);
    for (int64_t next = 0; next < quick.count; next += DREG_LANES) {
        int64_t i = step_at(next, DREG_LANES, quick.count);
        dreg mean = dreg_load(means + i), var = dreg_load(vars + i);
        dreg rstd = plain_rstds(var, quick.eps), pivot = pivots_for(mean, var, sums.slack);
        dreg rest = dreg_add(dreg_splat(0), dreg_sub(mean, pivot));
        dreg slope = dreg_mul(dreg_load_f32(quick.gamma + i), rstd);
        dreg_store(rstds + i, rstd);
        dreg_store_f32(out + PIVOT * quick.out.pitch + i, pivot);
        dreg_store_f32(out + SLOPE * quick.out.pitch + i, slope);
        dreg_store_f32(out + OFFSET * quick.out.pitch + i,
                       dreg_sub(dreg_load_f32(quick.beta + i), dreg_mul(rest, slope)));
        pivots = dreg_max(pivots, dreg_abs(pivot));
    }
    const reg zero = reg_splat(0);
    reg sizes = zero;
    unsigned tiny = 0;
    for (int64_t next = 0; next < quick.count; next += REG_LANES) {
        int64_t i = step_at(next, REG_LANES, quick.count);
        reg gamma = reg_abs(reg_load(quick.gamma + i));
        sizes = reg_add(sizes, reg_add(gamma, reg_abs(reg_load(quick.beta + i))));
        tiny |= reg_less(zero, gamma) & reg_less(gamma, reg_splat(PLAIN_GAMMA));
    }
    if (tiny || reg_less(sizes, reg_splat(MOST_PLAIN_PARAMETER)) != (1U << REG_LANES) - 1)
        return SOME_MISFIT;
    return dreg_less(dreg_splat(0), pivots) ? SOME_PIVOT : 0;
}

#endif

#endif
