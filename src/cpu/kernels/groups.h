/* From sums to statistics, for many groups at once: with short groups this is most of the work. */
#ifndef NORMKIT_CPU_KERNELS_GROUPS_H
#define NORMKIT_CPU_KERNELS_GROUPS_H

#include "cpu/kernels/dx.h"
#include "cpu/kernels/sums.h"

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
    for (int sum = PRODUCTS; sum < to->arrays && sum < from->arrays; sum++)
        add_sums(total_of(to, sum), dropped_from(to, sum), total_of(from, sum),
                 dropped_from(from, sum), count);
}

static __attribute__((noinline)) void weigh_sums(double *sums, const double *weights,
                                                 int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) sums[i] *= weights[i];
}

static void weigh_totals(const struct totals *totals, const double *weights, int64_t count) {
    for (int sum = PRODUCTS; sum <= TERMS; sum++) {
        weigh_sums(total_of(totals, sum), weights, count);
        if (totals->paired) weigh_sums(dropped_from(totals, sum), weights, count);
    }
}

static __attribute__((unused)) void move_parts(double *totals, float *parts, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        totals[i] += parts[i];
        parts[i] = 0;
    }
}

/* One transposed reduction serves several rows, which tells where they are short. */
static void end_rows(const struct totals *totals, int64_t first, int64_t count,
                     const void *product_lanes, const void *term_lanes,
                     const struct coefficients *xhat) {
    const dreg *lanes[] = {[PRODUCTS] = product_lanes, [TERMS] = term_lanes};
    double *products = total_of(totals, PRODUCTS) + first;
    double *terms = totals->arrays > TERMS ? total_of(totals, TERMS) + first : NULL;
    const float *slopes = xhat ? (const float *)xhat->data + SLOPE * xhat->pitch + first : NULL;
    const float *offsets = xhat ? (const float *)xhat->data + OFFSET * xhat->pitch + first : NULL;
    int64_t i = 0;
    for (; i + DREG_LANES <= count; i += DREG_LANES) {
        dreg product = dreg_sums(lanes[PRODUCTS] + i), term = dreg_sums(lanes[TERMS] + i);
        if (xhat)
            product = dreg_add(dreg_mul(product, dreg_load_f32(slopes + i)),
                               dreg_mul(term, dreg_load_f32(offsets + i)));
        dreg_store(products + i, dreg_add(dreg_load(products + i), product));
        if (terms) dreg_store(terms + i, dreg_add(dreg_load(terms + i), term));
    }
    for (; i < count; i++) {
        double product = dreg_sum(lanes[PRODUCTS][i]), term = dreg_sum(lanes[TERMS][i]);
        products[i] += xhat ? product * slopes[i] + term * offsets[i] : product;
        if (terms) terms[i] += term;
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

static void collapse_sums(double *hi, double *lo, int64_t count, int64_t repeat, int64_t join) {
    int64_t width = count * repeat;
    /* By halves, so that a narrow width still fills vectors. */
    for (int64_t kept; join > 1; join = kept) {
        kept = (join + 1) / 2;
        add_sums(hi, lo, hi + kept * width, lo ? lo + kept * width : NULL, (join - kept) * width);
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

static void collapse(const struct totals *totals, int64_t count, int64_t repeat, int64_t join) {
    for (int sum = PRODUCTS; repeat * join > 1 && sum < totals->arrays; sum++)
        collapse_sums(total_of(totals, sum), dropped_from(totals, sum), count, repeat, join);
}

static bool settle(const struct groups *groups, const struct totals *totals, struct trust trust) {
    const double *counts = field_of(groups, COUNT), *pivots = field_of(groups, MEAN_HI);
    const double *sums = total_of(totals, TERMS), *squares = total_of(totals, PRODUCTS);
    double *offsets = field_of(groups, MEAN_LO), *spreads = field_of(groups, SPREAD);
    int64_t count = groups->count, doubtful = 0;
    double least_centered = trust.centered ? -1 : INFINITY; /* A branch would keep this scalar. */
#pragma omp simd reduction(| : doubtful)
    for (int64_t i = 0; i < count; i++) {
        double sum = sums[i];
        sum = counts[i] > least_centered ? sum : 0;
        double offset = sum / (counts[i] > 1 ? counts[i] : 1);
        double spread = squares[i] - sum * offset;
        offsets[i] = offset;
        spreads[i] = spread;
        doubtful |= is_too_large(trust, squares[i]) ? 1 : 0;
        doubtful |= is_too_small(trust, pivots[i], squares[i], counts[i]) ? 1 : 0;
        doubtful |= is_off_center(trust, offset, spread, counts[i]) ? 1 : 0;
    }
    return !doubtful;
}

#define MOST_NARROW_VAR 0x1p80
#define LEAST_XHAT_SQUARE 0x1p-64

/* Never -0, or subtracting it would differ from having no pivot. */
INLINE float pivot_for(double mean, double var, double slack) {
    return (float)(mean * mean < slack * var ? 0 : mean) + 0.0F;
}

/* The limits leave xhat, and its products with any dy that backward keeps in f32, in the normal
 * range. NaN is within them, since it comes out as NaN in any precision. */
static bool narrow_groups(const struct groups *groups, bool has_var, double slack) {
    const double *rstds = field_of(groups, GROUP_RSTD), *scales = field_of(groups, GROUP_SCALE);
    const double *vars = field_of(groups, SPREAD);
    double *hi = field_of(groups, MEAN_HI), *lo = field_of(groups, MEAN_LO);
    double *extreme = field_of(groups, EXTREME);
    double most_var = has_var ? MOST_NARROW_VAR : INFINITY,
           least_xhat_square = has_var ? LEAST_XHAT_SQUARE : 0;
    int64_t count = groups->count, pivoted = 0;
#pragma omp simd reduction(| : pivoted)
    for (int64_t i = 0; i < count; i++) {
        double mean = hi[i], var = fabs(vars[i]), rstd = fabs(rstds[i]);
        double flag = scales[i] != 1 ? 1 : 0;
        flag = fabs(mean) > MOST_PIVOT ? 1 : flag;
        flag = rstd > MOST_RSTD ? 1 : flag;
        flag += rstd < 1 / MOST_RSTD ? rstd : 0; /* An rstd of 0 is exact, and adds nothing. */
        flag = var > most_var ? 1 : flag;
        flag += var * rstd * rstd < least_xhat_square ? var : 0; /* Likewise a var of 0. */
        double pivot = flag != 0 ? mean : pivot_for(mean, var, slack);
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

static void blend(float *running, const double *values, double factor, double momentum,
                  int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        running[i] = (float)blended(running[i], values[i] * factor, momentum);
}

/* As vectors, or GCC may pass the pairs through the stack, where each load would stall. */
INLINE void put_record(void *to, normkit_moments record, bool streams) {
    typedef double pair __attribute__((vector_size(16)));
    const pair pairs[] = {{record.count, record.mean_hi},
                          {record.mean_lo, record.squares_hi},
                          {record.squares_lo, record.exponent}};
#pragma GCC unroll 3
    for (int i = 0; i < 3; i++)
        if (streams)
            reg_stream_16((pair *)to + i, pairs + i);
        else
            memcpy((char *)to + i * sizeof(pair), pairs + i, sizeof(pair));
}

static void stream_moments(normkit_moments *to, const struct groups *shared) {
    const struct groups groups = *shared;
    for (int64_t i = 0; i < groups.count; i++) put_record(to + i, record_of(&groups, i), true);
}

static bool all_fit_f32(const struct totals *totals, int64_t count) {
    const double *g = total_of(totals, TERMS), *g_xhat = total_of(totals, PRODUCTS);
    int64_t misfits = 0;
#pragma omp simd reduction(| : misfits)
    for (int64_t i = 0; i < count; i++) misfits |= fits_f32(g[i], g_xhat[i]) ? 0 : 1;
    return !misfits;
}

static void average_gradients(const struct groups *groups, const struct totals *totals,
                              const normkit_op *op, bool frozen) {
    const double *g = total_of(totals, TERMS), *g_xhat = total_of(totals, PRODUCTS);
    const double *sizes = field_of(groups, COUNT);
    double *mean_g = field_of(groups, MEAN_G), *mean_g_xhat = field_of(groups, MEAN_G_XHAT);
    struct averaging averaging = averaging_of(op, frozen);
    int64_t count = groups->count;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        struct averages means = averaged(averaging, g[i], g_xhat[i], sizes[i], mean_g_xhat[i]);
        mean_g[i] = means.g;
        mean_g_xhat[i] = means.g_xhat;
    }
}

#endif
