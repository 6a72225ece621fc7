/* From a group's gradient sums to the f32 coefficients of its dx, formed in f64 and rounded once.
 * Everything is chosen by numbers, not by branches, so that loops over this become vector code. */
#ifndef NORMKIT_CPU_KERNELS_DX_H
#define NORMKIT_CPU_KERNELS_DX_H

#include "cpu/kernels/table.h"
#include "cpu/simd/simd.h"
#include "plan/operation.h"

/* Whether a factor would overflow, or lose bits to underflow, in f32. */
INLINE int64_t is_outside(double factor, double least, double most) {
    double size = fabs(factor);
    return (int64_t)(size > most) | ((int64_t)(size < least) & (int64_t)(size > 0));
}

struct averaging {
    double least_size, most_divisor, least_centered;
};

INLINE struct averaging averaging_of(const normkit_op *op, bool frozen) {
    return (struct averaging){frozen ? INFINITY : 0, op->method == NORMKIT_L2 ? 1 : INFINITY,
                              takes_mean(op) ? 0 : INFINITY};
}

struct averages {
    double g, g_xhat; /* The second is times k. */
};

INLINE struct averages averaged(struct averaging how, double g, double g_xhat, double count,
                                double k) {
    double size = count > 1 ? count : 1;
    double share =
        (count > how.least_size ? 1 : 0) / (size < how.most_divisor ? size : how.most_divisor);
    double weight = share * k, mean = g * share, weighted = g_xhat * weight;
    /* A term that is left out must not bring in an overflow of its own. */
    return (struct averages){share > how.least_centered ? mean : 0,
                             ((share > 0) & (weight != 0)) ? weighted : 0};
}

/* Sets entry i of WEIGHT, DX_SLOPE and BIAS, and returns 0 if they fit. */
INLINE int64_t set_narrow_dx(float *out, int64_t pitch, int64_t i, const struct groups *groups,
                             int64_t group, struct averages means, double gamma) {
    double gain = field_of(groups, DX_GAIN)[group];
    double weight = gamma * gain;
    double slope = 0 - means.g_xhat * gain * field_of(groups, GROUP_RSTD)[group];
    double bias = 0 - means.g * gain - field_of(groups, MEAN_LO)[group] * slope;
    out[WEIGHT * pitch + i] = (float)weight;
    out[DX_SLOPE * pitch + i] = (float)slope;
    out[BIAS * pitch + i] = (float)bias;
    /* The slope's product with d is a term of its own, so it must stay well clear of overflow. */
    return is_outside(weight, FLT_MIN, 0x1p127) | is_outside(slope, FLT_MIN, 0x1p60) |
           is_outside(bias, FLT_MIN, 0x1p120);
}

#endif
