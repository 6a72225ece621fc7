/* From sums to statistics, for many groups at once: with short groups this is most of the work. */
#ifndef NORMKIT_CPU_KERNELS_GROUPS_H
#define NORMKIT_CPU_KERNELS_GROUPS_H

#include "cpu/kernels/table.h"
#include "cpu/simd/simd.h"
#include "plan/operation.h"

static void add_sums(double *hi, double *lo, const double *more_hi, const double *more_lo,
                     int64_t count) {
    if (!lo) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) hi[i] += more_hi[i];
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        lo[i] += more_lo[i];
        add_exactly(hi + i, lo + i, more_hi[i]);
    }
}

static void add_totals(const struct totals *to, const struct totals *from, int64_t count) {
    for (int which = FIRST; which <= THIRD; which++) {
        if (!to->hi[which] || !from->hi[which]) continue;
        bool paired = which != THIRD;
        add_sums(to->hi[which], paired ? to->lo[which] : NULL, from->hi[which],
                 paired ? from->lo[which] : NULL, count);
    }
}

INLINE double sum_of(const double *values, int64_t count) {
    enum { WAYS = 8 };
    double parts[WAYS] = {0};
    int64_t i = 0;
    for (; i + WAYS <= count; i += WAYS)
        for (int way = 0; way < WAYS; way++) parts[way] += values[i + way];
    double rest = 0;
    for (; i < count; i++) rest += values[i];
    return ((parts[0] + parts[4]) + (parts[2] + parts[6])) +
           ((parts[1] + parts[5]) + (parts[3] + parts[7])) + rest;
}

static void collapse_sums(double *hi, double *lo, int64_t count, int64_t repeat, int64_t fold) {
    int64_t width = count * repeat;
    /* By halves, so that a narrow width still fills vectors. */
    for (int64_t kept; fold > 1; fold = kept) {
        kept = (fold + 1) / 2;
        add_sums(hi, lo, hi + kept * width, lo ? lo + kept * width : NULL, (fold - kept) * width);
    }
    for (int64_t i = 0; repeat > 1 && i < count; i++) {
        if (!lo) {
            hi[i] = sum_of(hi + i * repeat, repeat);
            continue;
        }
        double sum = 0, dropped = sum_of(lo + i * repeat, repeat);
        for (int64_t line = 0; line < repeat; line++)
            add_exactly(&sum, &dropped, hi[i * repeat + line]);
        hi[i] = sum;
        lo[i] = dropped;
    }
}

static void collapse(const struct totals *totals, int64_t count, int64_t repeat, int64_t fold) {
    for (int which = FIRST; repeat * fold > 1 && which <= THIRD; which++)
        if (totals->hi[which])
            collapse_sums(totals->hi[which], which != THIRD ? totals->lo[which] : NULL, count,
                          repeat, fold);
}

static bool settle(const struct groups *groups, const struct totals *totals, struct trust trust) {
    const double *counts = field_of(groups, COUNT), *pivots = field_of(groups, MEAN_HI);
    const double *sums = totals->hi[FIRST], *squares = totals->hi[SECOND];
    double *offsets = field_of(groups, MEAN_LO), *spreads = field_of(groups, SPREAD);
    int64_t count = groups->count, doubtful = 0;
#pragma omp simd reduction(| : doubtful)
    for (int64_t i = 0; i < count; i++) {
        double sum = trust.centered ? sums[i] : 0;
        double offset = sum / (counts[i] > 1 ? counts[i] : 1);
        double spread = squares[i] - sum * offset;
        offsets[i] = offset;
        spreads[i] = spread;
        doubtful |= (int64_t)is_too_large(squares[i]) |
                    (int64_t)is_too_small(trust, pivots[i], squares[i], counts[i]) |
                    (int64_t)is_off_center(trust, offset, spread, counts[i]);
    }
    return !doubtful;
}

/* The limits leave xhat, and its products with any dy that backward keeps in f32, in the normal
 * range. NaN is within them, since it comes out as NaN in any precision. */
static bool narrow_groups(const struct groups *groups, bool has_var, double slack) {
    const double *rstds = field_of(groups, GROUP_RSTD), *scales = field_of(groups, GROUP_SCALE);
    const double *vars = field_of(groups, SPREAD);
    double *hi = field_of(groups, MEAN_HI), *lo = field_of(groups, MEAN_LO);
    double *extreme = field_of(groups, EXTREME);
    double most_var = has_var ? 0x1p80 : INFINITY, least_xhat_square = has_var ? 0x1p-64 : 0;
    int64_t count = groups->count, pivoted = 0;
#pragma omp simd reduction(| : pivoted)
    for (int64_t i = 0; i < count; i++) {
        double mean = hi[i], var = fabs(vars[i]), rstd = fabs(rstds[i]);
        double flag = scales[i] != 1 ? 1 : 0;
        flag = fabs(mean) > 0x1p60 ? 1 : flag;
        flag = rstd > 0x1p44 ? 1 : flag;
        flag += rstd < 0x1p-44 ? rstd : 0; /* An rstd of 0 is exact, and adds nothing. */
        flag = var > most_var ? 1 : flag;
        flag += var * rstd * rstd < least_xhat_square ? var : 0; /* Likewise a var of 0. */
        double pivot = mean * mean < slack * var ? 0 : mean;
        pivot = flag != 0 ? mean : (double)(float)pivot;
        extreme[i] = flag;
        hi[i] = pivot;
        lo[i] += flag != 0 ? 0 : mean - pivot;
        pivoted |= (int64_t)(pivot != 0);
    }
    return pivoted;
}

static void derive(const struct groups *groups, const normkit_op *op, bool measured) {
    const double *counts = field_of(groups, COUNT);
    double *vars = field_of(groups, SPREAD), *rstds = field_of(groups, GROUP_RSTD);
    struct eps_terms eps = eps_terms_of(op->eps_mode, op->eps);
    int64_t count = groups->count;
    if (measured && op->method != NORMKIT_L2) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) vars[i] /= counts[i] > 1 ? counts[i] : 1;
    }
    if (op->method == NORMKIT_MEAN_ONLY) {
        for (int64_t i = 0; i < count; i++) rstds[i] = 1;
    } else {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) rstds[i] = rstd_of(vars[i], eps);
    }
}

static bool all_fit_f32(const struct totals *totals, int64_t count) {
    const double *g = totals->hi[FIRST], *g_xhat = totals->hi[SECOND];
    int64_t misfits = 0;
#pragma omp simd reduction(| : misfits)
    for (int64_t i = 0; i < count; i++) misfits |= fits_f32(g[i], g_xhat[i]) ? 0 : 1;
    return !misfits;
}

static void average_gradients(const struct groups *groups, const struct totals *totals,
                              const normkit_op *op, bool frozen) {
    const double *g = totals->hi[FIRST], *g_xhat = totals->hi[SECOND];
    const double *sizes = field_of(groups, COUNT);
    double *mean_g = field_of(groups, MEAN_G), *mean_g_xhat = field_of(groups, MEAN_G_XHAT);
    /* Selecting by a number, not a bool, keeps the loop in vectors. */
    double least_size = frozen ? INFINITY : 0,
           most_divisor = op->method == NORMKIT_L2 ? 1 : INFINITY;
    double least_centered = takes_mean(op) ? 0 : INFINITY;
    int64_t count = groups->count;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        double size = sizes[i] > 1 ? sizes[i] : 1;
        double share =
            (sizes[i] > least_size ? 1 : 0) / (size < most_divisor ? size : most_divisor);
        double weight = share * mean_g_xhat[i];
        double mean = g[i] * share, weighted = g_xhat[i] * weight;
        /* A term that is left out must not bring in an overflow of its own. */
        mean_g[i] = share > least_centered ? mean : 0;
        mean_g_xhat[i] = ((share > 0) & (weight != 0)) ? weighted : 0;
    }
}

#endif
