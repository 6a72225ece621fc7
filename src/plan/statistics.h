/* The scalar arithmetic of statistics, which every back end shares. */
#ifndef NORMKIT_PLAN_STATISTICS_H
#define NORMKIT_PLAN_STATISTICS_H

#include <float.h>
#include <math.h>
#include <normkit/normkit.h>

#ifdef __CUDACC__
#define FORMULA static inline __host__ __device__
#else
#define FORMULA static inline
#endif

/* f64 data whose squares would leave f64's range is measured in units of 2^600 or 2^-600. */
enum { EXTREME_EXPONENT = 600 };

/* Adds `term` to hi + lo, keeping in lo what the rounding of hi drops (Knuth's two-sum). */
FORMULA void add_exactly(double *hi, double *lo, double term) {
    double sum = *hi + term;
    double taken = sum - *hi;
    *lo += (*hi - (sum - taken)) + (term - taken);
    *hi = sum;
}

/* hi + lo, where an infinite hi has made lo NaN. */
FORMULA double pair_value(double hi, double lo) { return fabs(hi) > DBL_MAX ? hi : hi + lo; }

/* eps in each of its three places, so that one formula serves every mode. */
struct eps_terms {
    double inside, outside, floor;
};

FORMULA struct eps_terms eps_terms_of(normkit_eps_mode mode, double eps) {
    /* The least floor keeps the reciprocal of a subnormal eps finite. */
    struct eps_terms terms = {mode == NORMKIT_EPS_INSIDE ? eps : 0,
                              mode == NORMKIT_EPS_OUTSIDE ? eps : 0, eps > 0 ? DBL_MIN : 0};
    if (mode == NORMKIT_EPS_FLOOR && eps > DBL_MIN) terms.floor = eps;
    return terms;
}

FORMULA double inverse_of_rstd(double var, struct eps_terms eps) {
    double spread = sqrt(var + eps.inside) + eps.outside;
    return spread < eps.floor ? eps.floor : spread;
}

FORMULA double rstd_of(double var, struct eps_terms eps) {
    double spread = inverse_of_rstd(var, eps);
    return (spread == 0 ? 0 : 1) / (spread == 0 ? 1 : spread);
}

/* The var that gives `rstd`. One that was rounded to f32 still counts as on the floor. */
FORMULA double var_of(double rstd, normkit_eps_mode mode, double eps) {
    if (rstd == 0 || (mode == NORMKIT_EPS_FLOOR && rstd * eps > 1 - 0x1p-22)) return 0;
    double sd = 1 / rstd - (mode == NORMKIT_EPS_OUTSIDE ? eps : 0);
    double var = sd < 0 ? 0 : sd * sd - (mode == NORMKIT_EPS_INSIDE ? eps : 0);
    return var < 0 ? 0 : var;
}

/* The k of dx = rstd (g - mean(g) - k xhat mean(g xhat)). */
FORMULA double spread_weight(double var, normkit_method method, normkit_eps_mode mode, double eps) {
    if (method == NORMKIT_MEAN_ONLY) return 0;
    if (mode == NORMKIT_EPS_INSIDE) return 1;
    if (mode == NORMKIT_EPS_FLOOR) return sqrt(var) < eps ? 0 : 1;
    return var == 0 ? 0 : 1 + (eps > 0x1p1000 * sqrt(var) ? 0x1p1000 : eps / sqrt(var));
}

/* The same group about 0, as RMS and L2 see it. A NaN mean stays NaN. */
FORMULA normkit_moments without_mean(normkit_moments moments) {
    moments.squares_hi += moments.count * moments.mean_hi * moments.mean_hi;
    moments.mean_hi = moments.mean_lo = 0 * moments.mean_hi;
    return moments;
}

/* A record's exponent, made safe to convert whatever the record holds. */
FORMULA int exponent_of(const normkit_moments *moments) {
    return fabs(moments->exponent) <= 1000 ? (int)moments->exponent : 0;
}

/* The binary exponent of the largest of a record's mean and root of squares. */
FORMULA int magnitude_of(const normkit_moments *moments) {
    double largest = fmax(fabs(moments->mean_hi), sqrt(moments->squares_hi));
    return largest > 0 && largest <= DBL_MAX ? ilogb(largest) + exponent_of(moments) : -4000;
}

FORMULA void set_exponent(normkit_moments *moments, int exponent) {
    int shift = exponent_of(moments) - exponent;
    moments->mean_hi = ldexp(moments->mean_hi, shift);
    moments->mean_lo = ldexp(moments->mean_lo, shift);
    moments->squares_hi = ldexp(moments->squares_hi, 2 * shift);
    moments->squares_lo = ldexp(moments->squares_lo, 2 * shift);
    moments->exponent = exponent;
}

FORMULA void share_exponent(normkit_moments *a, normkit_moments *b) {
    int magnitude = magnitude_of(a) > magnitude_of(b) ? magnitude_of(a) : magnitude_of(b);
    int exponent = 0;
    if (magnitude > 440) exponent = EXTREME_EXPONENT;
    if (magnitude < -400 && magnitude > -4000) exponent = -EXTREME_EXPONENT;
    set_exponent(a, exponent);
    set_exponent(b, exponent);
}

/* Chan's update, starting from the larger part so that the mean's step stays below the spread. */
FORMULA normkit_moments merged_moments(normkit_moments a, normkit_moments b) {
    normkit_moments total = a.count < b.count ? b : a;
    normkit_moments part = a.count < b.count ? a : b;
    if (part.count == 0) return total;
    if (total.exponent != 0 || part.exponent != 0 ||
        fabs(total.mean_hi) + fabs(part.mean_hi) > 0x1p440 ||
        total.squares_hi + part.squares_hi > 0x1p900)
        share_exponent(&total, &part);

    double delta = (part.mean_hi - total.mean_hi) + (part.mean_lo - total.mean_lo);
    double step = delta * (part.count / (total.count + part.count));
    add_exactly(&total.mean_hi, &total.mean_lo, step);
    total.squares_lo += part.squares_lo;
    add_exactly(&total.squares_hi, &total.squares_lo, part.squares_hi);
    add_exactly(&total.squares_hi, &total.squares_lo, delta * step * total.count);
    total.count += part.count;

    double drift = total.mean_lo;
    total.mean_lo = 0;
    add_exactly(&total.mean_hi, &total.mean_lo, drift);
    return total;
}

#endif
