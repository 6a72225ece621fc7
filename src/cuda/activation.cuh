/* The activations and their derivatives. With u = 2^-24 or 2^-53,
 *
 *   f(z)   is within  8u (|f(z)| + min(|z|, 1))
 *   f'(z)  is within 16u max(1, |alpha lambda|)
 *
 * NaN gives NaN, and an infinity gives the limit. Derivatives at kinks are PyTorch's. */
#ifndef NORMKIT_CUDA_ACTIVATION_CUH
#define NORMKIT_CUDA_ACTIVATION_CUH

#include "cuda/hardware.cuh"
#include "cuda/pack.cuh"

#include <float.h>

namespace normkit {

template <class Real> struct Point { Real value, slope; };

/* A flat side stays 0 at an infinite z. */
template <class Real> DEVICE Real times(Real factor, Real z) {
    return factor == 0 ? 0 : factor * z;
}

/* From e^-|z|, which cannot overflow. */
template <class Real> DEVICE Point<Real> logistic(Real z) {
    Real small = exp(-fabs(z));
    Real sum = 1 + small;
    return {(z < 0 ? small : 1) / sum, small / (sum * sum)};
}

/* These use the special function unit. The rounding of z log2(e) costs |z| u of a result that
 * shrinks as e^-|z|, which the bounds allow. The limits keep infinity from meeting 0, and a NaN
 * comes through the exponential. */
constexpr float LOG2_E = 1.44269504088896340736F;

template <bool IS_FINITE = false> DEVICE float quick_silu(float z) {
    return (IS_FINITE ? z : fmaxf(z, -FLT_MAX)) * quick_reciprocal(1 + quick_exp2(z * -LOG2_E));
}

DEVICE float quick_silu_slope(float z) {
    float small = quick_exp2(fabsf(z) * -LOG2_E), large = quick_reciprocal(1 + small);
    return fmaf(small * large * large, fminf(fmaxf(z, -FLT_MAX), FLT_MAX),
                z < 0 ? small * large : large);
}

/* z times a gate. */
template <class Real> DEVICE Point<Real> gated(Real z, Real gate, Real gate_slope) {
    return {times(gate, z), gate + times(gate_slope, z)};
}

template <class Real> DEVICE Point<Real> exponential_unit(Real z, Real below, Real above) {
    if (z > 0) return {times(above, z), above};
    return {below * expm1(z), below * exp(z)};
}

template <class Real> DEVICE Point<Real> gelu(Real z) {
    constexpr auto ROOT_HALF = static_cast<Real>(0.707106781186547524401);
    constexpr auto NORMAL_PEAK = static_cast<Real>(0.398942280401432677940); /* 1 / sqrt(2 pi) */
    Real tail = erfc(fabs(z) * ROOT_HALF) / 2;
    return gated(z, z < 0 ? tail : 1 - tail, NORMAL_PEAK * exp(-z * z / 2));
}

/* z logistic(LINEAR z + CUBIC z^3). */
template <class Real> DEVICE Point<Real> gelu_tanh(Real z) {
    constexpr auto LINEAR = static_cast<Real>(1.59576912160573071176); /* sqrt(8 / pi) */
    constexpr auto CUBIC = static_cast<Real>(0.044715 * 1.59576912160573071176);
    Point<Real> gate = logistic(z * fma(z * z, CUBIC, LINEAR));
    return gated(z, gate.value, times(gate.slope, fma(z * z, 3 * CUBIC, LINEAR)));
}

template <class Real> DEVICE Point<Real> hard_swish(Real z) {
    if (z <= -3) return {0, 0};
    if (z >= 3) return {z, 1};
    return {z * ((z + 3) / 6), z / 3 + static_cast<Real>(0.5)};
}

template <class Real> DEVICE Point<Real> leaky_relu(Real z, Real a) {
    return z <= 0 ? Point<Real>{times(a, z), a} : Point<Real>{z, isnan(z) ? z : 1};
}

/* Every kind but the clamps and leaky ReLU. */
template <class Real>
OUT_OF_LINE Point<Real> curve_at(normkit_activation_kind kind, Real a, Real b, Real z) {
    if (isnan(z)) return {z, z};
    switch (kind) {
    case NORMKIT_ELU: return exponential_unit<Real>(z, a, 1);
    case NORMKIT_SELU: return exponential_unit(z, a * b, b);
    case NORMKIT_TANH: return {tanh(z), 4 * logistic(2 * z).slope};
    case NORMKIT_SIGMOID: return logistic(z);
    case NORMKIT_SILU: {
        Point<Real> gate = logistic(z);
        return gated(z, gate.value, gate.slope);
    }
    case NORMKIT_GELU: return gelu(z);
    case NORMKIT_GELU_TANH: return gelu_tanh(z);
    default: return hard_swish(z);
    }
}

/* The operation's activation, in the kernel's arithmetic. */
template <class Real> class Activation {
  public:
    DEVICE explicit Activation(const Call &call) : kind_(call.op.activation.kind) {
        if constexpr (sizeof(Real) == sizeof(double))
            a_ = call.op.activation.a, b_ = call.op.activation.b;
        else
            a_ = call.narrow_a, b_ = call.narrow_b;
    }

    DEVICE bool is_present() const { return kind_ != NORMKIT_NO_ACTIVATION; }

    template <int LANES> DEVICE Pack<LANES> of(Pack<LANES> z) const {
        if (!is_present()) return z;
        if (is_clamp())
            for (Real &lane : z.lane) lane = clamped(lane, a_, b_);
        else
            for_each_point(z, [&](int lane, Point<Real> point) { z[lane] = point.value; });
        return z;
    }

    /* Calls use(f), where f gives one element what `of` would, and asks nothing. The activation
     * must be SiLU, a clamp or none. */
    template <bool IS_FINITE, class Use> DEVICE void choose(Use use) const {
        if (kind_ == NORMKIT_SILU)
            use([](float z) { return quick_silu<IS_FINITE>(z); });
        else if (is_clamp())
            use([&](float z) { return clamped(z, a_, b_); });
        else
            use([](float z) { return z; });
    }

    /* dy f'(z). Where a clamp is flat it is 0, whatever dy holds. An f32 product that underflows
     * is NaN, since gamma or rstd may bring it back into range. */
    template <int LANES> DEVICE Pack<LANES> gradient(const Pack<LANES> &z, Pack<LANES> dy) const {
        if (is_clamp()) {
            for (int lane = 0; lane < LANES; lane++) dy[lane] = clamp_gradient(z[lane], dy[lane]);
            return dy;
        }
        Pack<LANES> slope;
        for_each_point(z, [&](int lane, Point<Real> point) { slope[lane] = point.slope; });
        if constexpr (LANES == 2)
            return dy * slope;
        else
            return screened(FLT_MIN, dy * slope,
                            [&](int lane) { return dy[lane] == 0 || slope[lane] == 0; });
    }

    /* The same for one element, with the product in f64. */
    DEVICE double wide_gradient(Real z, Real dy) const {
        if (is_clamp()) return clamp_gradient(z, dy);
        double dz = dy;
        for_each_point(Pack<1>{z}, [&](int /*lane*/, Point<Real> point) { dz *= point.slope; });
        return dz;
    }

  private:
    normkit_activation_kind kind_;
    Real a_, b_;

    /* The curves that most often follow a norm are in line. */
    template <int LANES, class Visit>
    DEVICE void for_each_point(const Pack<LANES> &z, Visit visit) const {
        if constexpr (LANES != 2) {
            if (kind_ == NORMKIT_SILU) {
                for (int lane = 0; lane < LANES; lane++)
                    visit(lane, {quick_silu(z[lane]), quick_silu_slope(z[lane])});
                return;
            }
        }
        if (kind_ == NORMKIT_LEAKY_RELU) {
            for (int lane = 0; lane < LANES; lane++) visit(lane, leaky_relu(z[lane], a_));
            return;
        }
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) visit(lane, curve_at(kind_, a_, b_, z[lane]));
    }

    DEVICE bool is_clamp() const { return kind_ == NORMKIT_CLAMP; }

    /* An infinite limit is never reached. */
    DEVICE Real clamp_gradient(Real z, Real dy) const {
        bool flat = (z <= a_ && a_ != -INFINITY) || (z >= b_ && b_ != INFINITY);
        return isnan(z) ? z : flat ? 0 : dy;
    }
};

} // namespace normkit

#endif
