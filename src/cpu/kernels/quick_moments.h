/* From saved moments straight to a block's statistics. The bits are those of groups.h, which takes
 * over wherever a group is not ordinary. */
#ifndef NORMKIT_CPU_KERNELS_QUICK_MOMENTS_H
#define NORMKIT_CPU_KERNELS_QUICK_MOMENTS_H

#include "cpu/kernels/quick_z.h"

/* As in quick_z.h, the checks are stricter than the general ones, and count on eps <= 1. */
static int64_t read_plain_moments(const struct groups *shared, struct strip moments,
                                  const normkit_op *op, double slack) {
    const struct groups groups = *shared;
    const struct eps_terms eps = eps_terms_of(op->eps_mode, op->eps);
    const bool centered = takes_mean(op), divides = op->method != NORMKIT_L2;
    const dreg least_var = dreg_splat(least_plain_var(eps)), zero = dreg_splat(0);
    dreg sizes = zero, excess = zero, pivots = zero; /* The first keeps any NaN. */
    for (int64_t next = 0; next < groups.count; next += DREG_LANES) {
        int64_t i = step_at(next, DREG_LANES, groups.count);
        const double *record = (double *)moments.data + i * moments.stride;
        for (int line = 0; line < DREG_LANES * (int)sizeof(normkit_moments); line += 64)
            __builtin_prefetch(moved_by(record, AHEAD_BYTES + line));
        dreg count, mean, rest, squares, squares_lo, exponent;
        dreg_load_pairs(record, moments.stride, &count, &mean);
        dreg_load_pairs(record + 2, moments.stride, &rest, &squares);
        dreg_load_pairs(record + 4, moments.stride, &squares_lo, &exponent);
        dreg var = dreg_add(squares, squares_lo), odd = dreg_abs(exponent);
        if (divides) var = dreg_div(var, dreg_max(dreg_splat(1), count));
        if (!centered) {
            odd = dreg_add(odd, dreg_add(dreg_abs(mean), dreg_abs(rest)));
            rest = mean; /* The zero that without_mean gives. */
        }
        dreg pivot = pivots_for(mean, var, slack);
        dreg_store(field_of(&groups, COUNT) + i, count);
        dreg_store(field_of(&groups, SPREAD) + i, var);
        dreg_store(field_of(&groups, GROUP_RSTD) + i, plain_rstds(var, eps));
        dreg_store(field_of(&groups, MEAN_HI) + i, pivot);
        dreg_store(field_of(&groups, MEAN_LO) + i, dreg_add(rest, dreg_sub(mean, pivot)));
        dreg_store(field_of(&groups, GROUP_SCALE) + i, dreg_splat(1));
        dreg_store(field_of(&groups, EXTREME) + i, zero);
        sizes = dreg_add(sizes, dreg_add(dreg_fma(mean, mean, odd), var));
        excess = dreg_max(excess, dreg_max(odd, shortfall_of(var, least_var)));
        pivots = dreg_max(pivots, dreg_abs(pivot));
    }
    if (!are_plain(sizes, excess)) return SOME_MISFIT;
    return dreg_less(zero, pivots) ? SOME_PIVOT : 0;
}

#endif
