/* From statistics and parameters to the coefficients of lines, formed in f64 and rounded once.
 *
 * The pivot, MEAN_HI, is near enough to the mean that x - pivot does not cancel; the rest of the
 * mean is folded into the offset. */
#ifndef NORMKIT_CPU_KERNELS_COEFFICIENTS_H
#define NORMKIT_CPU_KERNELS_COEFFICIENTS_H

#include "cpu/kernels/table.h"
#include "cpu/simd/simd.h"

/* Whether a factor would overflow, or lose bits to underflow, in f32. */
INLINE int64_t is_outside(double factor, double least, double most) {
    double size = fabs(factor);
    return (int64_t)(size > most) | ((int64_t)(size < least) & (int64_t)(size > 0));
}

static void wide_forward_coefficients(const struct cells *cells) {
    const struct groups *groups = &cells->groups;
    const double *hi = field_of(groups, MEAN_HI), *lo = field_of(groups, MEAN_LO);
    const double *rstd = field_of(groups, GROUP_RSTD), *scale = field_of(groups, GROUP_SCALE);
    const double *gamma = cells->gamma, *beta = cells->beta;
    double(*out)[F64_PITCH] = cells->coefficients;
    int64_t count = groups->count;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        out[PIVOT][i] = hi[i];
        out[SLOPE][i] = rstd[i];
        out[OFFSET][i] = -lo[i] * rstd[i];
        out[SCALE][i] = scale[i];
        out[GAIN][i] = gamma[i];
        out[SHIFT][i] = beta[i];
    }
}

static bool forward_coefficients(const struct cells *cells, bool wide) {
    if (wide) {
        wide_forward_coefficients(cells);
        return false;
    }
    const struct groups *groups = &cells->groups;
    const double *hi = field_of(groups, MEAN_HI), *lo = field_of(groups, MEAN_LO);
    const double *rstd = field_of(groups, GROUP_RSTD), *flagged = field_of(groups, EXTREME);
    const double *gamma = cells->gamma, *beta = cells->beta;
    float(*out)[F32_PITCH] = cells->coefficients;
    int64_t count = groups->count, any = 0, *extreme = cells->extreme;
#pragma omp simd reduction(| : any)
    for (int64_t i = 0; i < count; i++) {
        double slope = gamma[i] * rstd[i];
        double offset = beta[i] - lo[i] * slope;
        out[PIVOT][i] = (float)hi[i];
        out[SLOPE][i] = (float)slope;
        out[OFFSET][i] = (float)offset;
        int64_t flag = (int64_t)(flagged[i] != 0) | is_outside(slope, FLT_MIN, 0x1p127) |
                       (int64_t)(fabs(offset) > 0x1p127);
        extreme[i] = flag;
        any |= flag;
    }
    return any;
}

static void wide_gradient_coefficients(const struct cells *cells) {
    const struct groups *groups = &cells->groups;
    const double *lo = field_of(groups, MEAN_LO), *rstd = field_of(groups, GROUP_RSTD);
    const double *mean_g = field_of(groups, MEAN_G), *mean_g_xhat = field_of(groups, MEAN_G_XHAT);
    const double *gain = field_of(groups, DX_GAIN), *gamma = cells->gamma;
    double(*out)[F64_PITCH] = cells->coefficients;
    int64_t count = groups->count;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        double slope = -mean_g_xhat[i] * rstd[i];
        out[GAIN][i] = gain[i];
        out[WEIGHT][i] = gamma[i];
        out[DX_SLOPE][i] = slope;
        out[DX_OFFSET][i] = -mean_g[i] - lo[i] * slope;
    }
}

static bool gradient_coefficients(const struct cells *cells, bool wide) {
    if (wide) {
        wide_gradient_coefficients(cells);
        return false;
    }
    const struct groups *groups = &cells->groups;
    const double *lo = field_of(groups, MEAN_LO);
    const double *rstd = field_of(groups, GROUP_RSTD), *gain = field_of(groups, DX_GAIN);
    const double *mean_g = field_of(groups, MEAN_G), *mean_g_xhat = field_of(groups, MEAN_G_XHAT);
    const double *flagged = field_of(groups, DX_EXTREME), *gamma = cells->gamma;
    float(*out)[F32_PITCH] = cells->coefficients;
    int64_t count = groups->count, any = 0, *extreme = cells->extreme;
#pragma omp simd reduction(| : any)
    for (int64_t i = 0; i < count; i++) {
        double weight = gamma[i] * gain[i];
        double slope = -mean_g_xhat[i] * gain[i] * rstd[i];
        double offset = -mean_g[i] * gain[i] - lo[i] * slope;
        out[WEIGHT][i] = (float)weight;
        out[DX_SLOPE][i] = (float)slope;
        out[DX_OFFSET][i] = (float)offset;
        /* The slope's product with d is a term of its own, so it must stay well clear of overflow.
         */
        int64_t flag = (int64_t)(flagged[i] != 0) | is_outside(weight, FLT_MIN, 0x1p127) |
                       is_outside(slope, FLT_MIN, 0x1p60) | is_outside(offset, FLT_MIN, 0x1p120);
        extreme[i] = flag;
        any |= flag;
    }
    return any;
}

#endif
