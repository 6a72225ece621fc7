/* A group's statistics in any of their forms, and the terms that its elements need from them. */
#ifndef NORMKIT_CUDA_TERMS_CUH
#define NORMKIT_CUDA_TERMS_CUH

#include "cuda/team.cuh"

namespace normkit {

/* Terms for f32 arithmetic. One that f32 cannot hold well is NaN, which sends each element that
 * uses it through f64. */
struct QuickTerms {
    float mean_hi, rstd, shift; /* xhat = (x - mean_hi) * rstd + shift */
    float gain, mean_g, slope;
};

template <class Real> struct alignas(8) Parameters { Real gamma, beta; };

/*     xhat = (x * scale - mean_hi - mean_lo) * rstd
 *     dx   = (g - mean_g - xhat * slope) * gain * gain_scale */
struct Terms {
    double scale, mean_hi, mean_lo, rstd;
    double gain, gain_scale, mean_g, slope;
    double count; /* For complete_terms, with the next. */
    union {
        double spread_weight;
        bool has_line; /* In forward. See lines.cuh. */
    };
    QuickTerms quick;
    /* The cell's, unless they vary within it. */
    union {
        Parameters<double> wide;
        Parameters<float> narrow;
    };

    template <class Real> DEVICE Parameters<Real> &parameters() {
        if constexpr (sizeof(Real) == sizeof(double))
            return wide;
        else
            return narrow;
    }
};
static_assert(sizeof(Terms) == TERMS_BYTES, "as the route reserves");

/* Those of the cell that this thread owns. */
DEVICE Terms &owned_terms(const Call &call) {
    return shared_at<Terms>(call.tiling.shared.terms)[thread_in_block()];
}

/* In units of 2^exponent. The count is negative where it is not known. */
struct Statistics {
    double count, mean_hi, mean_lo, var, rstd;
    int exponent;
};

OUT_OF_LINE double times_extreme_power(double value, int exponent) {
    return ldexp(value, exponent);
}

/* ldexp, where the exponent is nearly always 0. */
DEVICE double times_power(double value, int exponent) {
    return exponent == 0 ? value : times_extreme_power(value, exponent);
}

DEVICE double divisor_of(const normkit_op &op, double count) {
    return op.method == NORMKIT_L2 || count == 0 ? 1 : count;
}

DEVICE double eps_in_units(const normkit_op &op, int exponent) {
    return times_power(op.eps, op.eps_mode == NORMKIT_EPS_INSIDE ? -2 * exponent : -exponent);
}

DEVICE double rstd_in_units(const normkit_op &op, double var, int exponent) {
    if (op.method == NORMKIT_MEAN_ONLY) return times_power(1, exponent);
    if (exponent != 0 && op.eps_mode == NORMKIT_EPS_INSIDE) {
        /* An eps that dwarfs var may be out of range in these units, when its root is not. */
        double root = times_power(sqrt(op.eps), -exponent);
        if (sqrt(var) < root * 0x1p-30) return 1 / root;
    }
    return rstd_of(var, eps_terms_of(op.eps_mode, eps_in_units(op, exponent)));
}

/* All but rstd. */
DEVICE Statistics spread_of(const Call &call, normkit_moments moments) {
    if (!call.takes_mean()) moments = without_mean(moments);
    double var =
        pair_value(moments.squares_hi, moments.squares_lo) / divisor_of(call.op, moments.count);
    return {moments.count, moments.mean_hi, moments.mean_lo, var, 0, exponent_of(&moments)};
}

DEVICE Statistics with_rstd(const Call &call, Statistics s) {
    s.rstd = rstd_in_units(call.op, s.var, s.exponent);
    return s;
}

DEVICE Statistics statistics_of(const Call &call, const normkit_moments &moments) {
    return with_rstd(call, spread_of(call, moments));
}

/* The statistics that the call was given, or that an earlier launch measured. */
template <class Where> DEVICE Statistics read_statistics(const Call &call, Where group) {
    Statistics s{-1, 0, 0, 0, 0, 0};
    if (call.has(MOMENTS)) {
        s = spread_of(call, record_at<normkit_moments>(call, MOMENTS, group));
    } else {
        if (call.has(MEAN)) s.mean_hi = load_scalar(call, MEAN, group);
        if (call.has(RSTD)) {
            s.rstd = load_scalar(call, RSTD, group);
            s.var = var_of(s.rstd, call.op.eps_mode, call.op.eps);
            return s;
        }
        if (call.has(VAR)) s.var = load_scalar(call, VAR, group);
    }
    return with_rstd(call, s);
}

DEVICE double plain_mean(const Statistics &s) {
    return times_power(pair_value(s.mean_hi, s.mean_lo), s.exponent);
}
DEVICE double plain_var(const Statistics &s) { return times_power(s.var, 2 * s.exponent); }

/* Returns the statistics that the moments give. */
template <class Where>
DEVICE Statistics save_statistics(const Call &call, Where group, normkit_moments moments) {
    if (!call.takes_mean()) moments = without_mean(moments);
    if (call.has(SAVED_MOMENTS)) record_at<normkit_moments>(call, SAVED_MOMENTS, group) = moments;
    Statistics s = statistics_of(call, moments);
    if (call.has(SAVED_MEAN)) store_scalar(call, SAVED_MEAN, group, plain_mean(s));
    if (call.has(SAVED_VAR)) store_scalar(call, SAVED_VAR, group, plain_var(s));
    if (call.has(SAVED_RSTD))
        store_scalar(call, SAVED_RSTD, group, times_power(s.rstd, -s.exponent));
    return s;
}

/* Leaves room for the products that a term enters, without overflow or loss to subnormals. */
DEVICE float quick_or_nan(double term) {
    bool fits = term == 0 || (fabs(term) > 0x1p-80 && fabs(term) < 0x1p80);
    return fits ? static_cast<float>(term) : NAN;
}

/* Those that come from the statistics. mean_g and slope are 0 until complete_terms. */
DEVICE void start_terms(const Call &call, const Statistics &s, Terms &terms) {
    double scale = times_power(1, -s.exponent), gain = s.rstd * scale;
    bool gain_fits = gain >= DBL_MIN && gain <= DBL_MAX;
    terms.gain = gain = gain_fits ? gain : s.rstd;
    terms.gain_scale = gain_fits ? 1 : scale;
    terms.quick.gain = gain_fits || scale == 1 ? quick_or_nan(gain) : NAN;

    double mean_hi = s.mean_hi, mean_lo = s.mean_lo, rstd = s.rstd;
    if (call.from_y) {
        scale = rstd = 1;
        mean_hi = mean_lo = 0;
    } else if (fabs(mean_hi) > 0x1p960) {
        /* x - mean could overflow. */
        scale /= 2, mean_hi /= 2, mean_lo /= 2, rstd *= 2;
    }
    terms.scale = scale, terms.mean_hi = mean_hi, terms.mean_lo = mean_lo, terms.rstd = rstd;
    auto narrow_mean = static_cast<float>(mean_hi);
    /* Up to there, no f32 overflows when the mean is taken from it. */
    float narrow_rstd = scale == 1 && fabs(mean_hi) <= 0x1p100 ? quick_or_nan(rstd) : NAN;
    terms.quick.mean_hi = narrow_mean;
    terms.quick.rstd = narrow_rstd;
    terms.quick.shift = quick_or_nan((narrow_mean - mean_hi - mean_lo) * narrow_rstd);
    terms.mean_g = terms.slope = terms.quick.mean_g = terms.quick.slope = 0;
}

DEVICE void start_gradient_terms(const Call &call, const Statistics &s, Terms &terms) {
    const normkit_op &op = call.op;
    start_terms(call, s, terms);
    terms.count = s.count;
    terms.spread_weight =
        spread_weight(s.var, op.method, op.eps_mode, eps_in_units(op, s.exponent));
}

/* `count` is how many elements were summed, which serves where the statistics do not say. */
DEVICE void complete_terms(const Call &call, const normkit_sums &sums, double count, Terms &terms) {
    double divisor = divisor_of(call.op, terms.count < 0 ? count : terms.count);
    double k = terms.spread_weight;
    double projection = pair_value(sums.g_xhat_hi, sums.g_xhat_lo) / divisor;
    double mean_g = call.takes_mean() ? pair_value(sums.g_hi, sums.g_lo) / divisor : 0;
    double slope = k == 0 ? 0 : (k > DBL_MAX ? DBL_MAX : k) * projection;
    terms.mean_g = mean_g, terms.quick.mean_g = quick_or_nan(mean_g);
    terms.slope = slope, terms.quick.slope = quick_or_nan(slope);
}

/* 1 + gamma is rounded to Real, as it is where gamma varies within the cell. */
template <class Real> DEVICE void read_parameters(const Call &call, Cell cell, Terms &terms) {
    Real gamma = 1;
    if (call.has(GAMMA) && !call.weighs_elements) {
        gamma = static_cast<Real>(load_scalar(call, GAMMA, cell));
        if (call.op.flags & NORMKIT_GAMMA_PLUS_ONE) gamma += 1;
    }
    double beta = call.has(BETA) && !call.parameters_vary ? load_scalar(call, BETA, cell) : 0;
    terms.parameters<Real>() = {gamma, static_cast<Real>(beta)};
}

} // namespace normkit

#endif
