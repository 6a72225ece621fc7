/* A group's statistics in any of their forms, and the terms that its elements need from them. */
#ifndef NORMKIT_CUDA_TERMS_CUH
#define NORMKIT_CUDA_TERMS_CUH

#include "cuda/pack.cuh"

namespace normkit {

/* Terms for f32 arithmetic. One that f32 cannot hold well is NaN, which sends each element that
 * uses it through f64. */
struct QuickTerms {
    float mean_hi, mean_lo, rstd;
    float gain, mean_g, slope;
};

/*     xhat = (x * scale - mean_hi - mean_lo) * rstd
 *     dx   = (g - mean_g - xhat * slope) * gain * gain_scale */
struct Terms {
    double scale, mean_hi, mean_lo, rstd;
    double gain, gain_scale, mean_g, slope;
    QuickTerms quick;
};
static_assert(sizeof(Terms) == TERMS_BYTES, "as the policy reserves");

/* In units of 2^exponent. The count is negative where it is not known. */
struct Statistics {
    double count, mean_hi, mean_lo, var, rstd;
    int exponent;
};

DEVICE double divisor_of(const normkit_op &op, double count) {
    return op.method == NORMKIT_L2 || count == 0 ? 1 : count;
}

DEVICE double eps_in_units(const normkit_op &op, int exponent) {
    if (exponent == 0) return op.eps;
    return ldexp(op.eps, op.eps_mode == NORMKIT_EPS_INSIDE ? -2 * exponent : -exponent);
}

DEVICE double rstd_in_units(const normkit_op &op, double var, int exponent) {
    if (op.method == NORMKIT_MEAN_ONLY) return ldexp(1.0, exponent);
    if (exponent != 0 && op.eps_mode == NORMKIT_EPS_INSIDE) {
        /* An eps that dwarfs var may be out of range in these units, when its root is not. */
        double root = ldexp(sqrt(op.eps), -exponent);
        if (sqrt(var) < root * 0x1p-30) return 1 / root;
    }
    return rstd_of(var, eps_terms_of(op.eps_mode, eps_in_units(op, exponent)));
}

OUT_OF_LINE Statistics statistics_of(const Call &call, normkit_moments moments) {
    if (!call.takes_mean()) moments = without_mean(moments);
    int exponent = exponent_of(&moments);
    double var =
        pair_value(moments.squares_hi, moments.squares_lo) / divisor_of(call.op, moments.count);
    return {
        moments.count, moments.mean_hi, moments.mean_lo, var, rstd_in_units(call.op, var, exponent),
        exponent};
}

/* The statistics that the call was given, or that an earlier launch measured. */
OUT_OF_LINE Statistics read_statistics(const Call &call, Site group) {
    const normkit_op &op = call.op;
    if (call.has(MOMENTS))
        return statistics_of(call, record_at<normkit_moments>(call, MOMENTS, group));
    Statistics s{-1, call.has(MEAN) ? load_scalar(call, MEAN, group) : 0, 0, 0, 0, 0};
    if (call.has(RSTD)) {
        s.rstd = load_scalar(call, RSTD, group);
        s.var = var_of(s.rstd, op.eps_mode, op.eps);
    } else {
        s.var = call.has(VAR) ? load_scalar(call, VAR, group) : 0;
        s.rstd = rstd_in_units(op, s.var, 0);
    }
    return s;
}

DEVICE double plain_mean(const Statistics &s) {
    return ldexp(pair_value(s.mean_hi, s.mean_lo), s.exponent);
}
DEVICE double plain_var(const Statistics &s) { return ldexp(s.var, 2 * s.exponent); }

OUT_OF_LINE void save_statistics(const Call &call, Site group, normkit_moments moments) {
    if (!call.takes_mean()) moments = without_mean(moments);
    if (call.has(SAVED_MOMENTS)) record_at<normkit_moments>(call, SAVED_MOMENTS, group) = moments;
    if (!call.has(SAVED_MEAN) && !call.has(SAVED_VAR) && !call.has(SAVED_RSTD)) return;
    Statistics s = statistics_of(call, moments);
    if (call.has(SAVED_MEAN)) store_scalar(call, SAVED_MEAN, group, plain_mean(s));
    if (call.has(SAVED_VAR)) store_scalar(call, SAVED_VAR, group, plain_var(s));
    if (call.has(SAVED_RSTD)) store_scalar(call, SAVED_RSTD, group, ldexp(s.rstd, -s.exponent));
}

/* Leaves room for the products that a term enters, without overflow or loss to subnormals. */
DEVICE float quick_or_nan(double term) {
    bool fits = term == 0 || (fabs(term) > 0x1p-80 && fabs(term) < 0x1p80);
    return fits ? static_cast<float>(term) : NAN;
}

/* All but mean_g and slope, which are 0 until complete_terms. */
OUT_OF_LINE void start_terms(const Call &call, Statistics s, Terms *terms) {
    double scale = ldexp(1.0, -s.exponent);
    double rstd = s.rstd * scale;
    bool rstd_fits = rstd >= DBL_MIN && rstd <= DBL_MAX;
    Terms t{scale, s.mean_hi, s.mean_lo, s.rstd, rstd_fits ? rstd : s.rstd, rstd_fits ? 1 : scale,
            0,     0,         {}};
    if (call.from_y) {
        t.scale = t.rstd = 1;
        t.mean_hi = t.mean_lo = 0;
    } else if (fabs(t.mean_hi) > 0x1p960) {
        /* x - mean could overflow. */
        t.scale /= 2, t.mean_hi /= 2, t.mean_lo /= 2, t.rstd *= 2;
    }
    t.quick.mean_hi = static_cast<float>(t.mean_hi);
    t.quick.mean_lo = quick_or_nan(t.mean_hi - t.quick.mean_hi + t.mean_lo);
    t.quick.rstd = t.scale == 1 ? quick_or_nan(t.rstd) : NAN;
    t.quick.gain = t.gain_scale == 1 ? quick_or_nan(t.gain) : NAN;
    *terms = t;
}

/* `count` is how many elements were summed, which serves where the statistics do not say. */
OUT_OF_LINE void complete_terms(const Call &call, Statistics s, normkit_sums sums, double count,
                                Terms *terms) {
    const normkit_op &op = call.op;
    double divisor = divisor_of(op, s.count < 0 ? count : s.count);
    double k = spread_weight(s.var, op.method, op.eps_mode, eps_in_units(op, s.exponent));
    double projection = pair_value(sums.g_xhat_hi, sums.g_xhat_lo) / divisor;
    terms->mean_g = call.takes_mean() ? pair_value(sums.g_hi, sums.g_lo) / divisor : 0;
    terms->slope = k == 0 ? 0 : (k > DBL_MAX ? DBL_MAX : k) * projection;
    terms->quick.mean_g = quick_or_nan(terms->mean_g);
    terms->quick.slope = quick_or_nan(terms->slope);
}

} // namespace normkit

#endif
