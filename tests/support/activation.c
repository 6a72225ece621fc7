/* The oracle's activations and their derivatives, with the errors that each may add or carry. */
#include "activation.h"

#include <math.h>

#define SQRT_HALF 0.707106781186547524400844362104849039L
#define SQRT_TWO_OVER_PI 0.797884560802865355879892119868763737L
#define GELU_CUBIC 0.044715L

typedef struct point {
    wide value, slope;
} point;

static point logistic(wide z) {
    wide small = expl(-fabsl(z));
    return (point){(z < 0 ? small : 1) / (1 + small), small / ((1 + small) * (1 + small))};
}

/* z times a gate. */
static point gated(wide z, wide gate, wide gate_slope) {
    return (point){z * gate, gate + z * gate_slope};
}

static wide outer_scale(normkit_activation f) { return f.kind == NORMKIT_SELU ? f.b : 1; }

/* At a kink, the slope is PyTorch's. */
static point evaluate(normkit_activation f, wide z) {
    switch (f.kind) {
    case NORMKIT_RELU: return z <= 0 ? (point){0, 0} : (point){z, 1};
    case NORMKIT_CLAMP:
        return z <= f.a ? (point){f.a, 0} : z >= f.b ? (point){f.b, 0} : (point){z, 1};
    case NORMKIT_LEAKY_RELU: return z > 0 ? (point){z, 1} : (point){f.a * z, f.a};
    case NORMKIT_ELU:
    case NORMKIT_SELU: {
        wide lambda = outer_scale(f);
        if (z > 0) return (point){lambda * z, lambda};
        wide below_one = expm1l(z);
        return (point){lambda * f.a * below_one, lambda * f.a * (below_one + 1)};
    }
    case NORMKIT_TANH: {
        wide value = tanhl(z);
        return (point){value, 1 - value * value};
    }
    case NORMKIT_SIGMOID: return logistic(z);
    case NORMKIT_SILU: {
        point gate = logistic(z);
        return gated(z, gate.value, gate.slope);
    }
    case NORMKIT_GELU:
        return gated(z, erfcl(-z * SQRT_HALF) / 2, SQRT_TWO_OVER_PI / 2 * expl(-z * z / 2));
    case NORMKIT_GELU_TANH: {
        point gate = logistic(2 * SQRT_TWO_OVER_PI * (z + GELU_CUBIC * z * z * z));
        return gated(z, gate.value,
                     gate.slope * 2 * SQRT_TWO_OVER_PI * (1 + 3 * GELU_CUBIC * z * z));
    }
    case NORMKIT_HARD_SWISH:
        return z <= -3 ? (point){0, 0} : z >= 3 ? (point){z, 1} : gated(z, (z + 3) / 6, 1 / 6.0L);
    default: return (point){z, 1};
    }
}

static bool is_smooth(normkit_activation f) { return f.kind >= NORMKIT_ELU; }

static wide steepness(normkit_activation f) {
    bool exponential = f.kind == NORMKIT_ELU || f.kind == NORMKIT_SELU;
    return exponential ? fmaxl(1, fmaxl(1, fabs(f.a)) * fabsl(outer_scale(f))) : 1;
}

/* How far the slope can move within z's bound, kinks aside. For every kind, |f''| / steepness is
 * under 1, and under exp(-(|z| - 3) / 2) beyond 3. */
static wide slope_drift(normkit_activation f, estimate z) {
    if (!is_smooth(f)) return 0;
    wide beyond = fabsl(z.value) - z.bound - 3;
    wide drift = z.bound * (beyond > 0 ? exp(-(double)beyond / 2) : 1);
    return steepness(f) * (drift < 2 ? drift : 2);
}

static bool reaches(estimate z, wide kink) {
    return z.bound > 0 && fabsl(z.value - kink) <= z.bound;
}

static bool reaches_kink(normkit_activation f, estimate z) {
    switch (f.kind) {
    case NORMKIT_RELU:
    case NORMKIT_LEAKY_RELU:
    case NORMKIT_ELU:
    case NORMKIT_SELU: return reaches(z, 0);
    case NORMKIT_CLAMP: return reaches(z, f.a) || reaches(z, f.b);
    case NORMKIT_HARD_SWISH: return reaches(z, -3) || reaches(z, 3);
    default: return false;
    }
}

/* The range of the slopes within a bound that reaches a kink. */
static estimate either_slope(normkit_activation f, estimate z) {
    wide lowest = INFINITY;
    wide highest = -INFINITY;
    for (int side = -2; side <= 2; side += 2) {
        wide slope = evaluate(f, z.value + side * z.bound).slope;
        lowest = fminl(lowest, slope);
        highest = fmaxl(highest, slope);
    }
    if (f.kind == NORMKIT_CLAMP) highest = 1;
    return (estimate){(lowest + highest) / 2, (highest - lowest) / 2};
}

estimate activate(normkit_activation activation, estimate z, normkit_dtype compute) {
    if (activation.kind == NORMKIT_NO_ACTIVATION || isnan(z.value)) return z;
    point at = evaluate(activation, z.value);
    estimate slope =
        reaches_kink(activation, z) ? either_slope(activation, z) : (estimate){at.slope, 0};
    wide carried = z.bound * (fabsl(slope.value) + slope.bound + slope_drift(activation, z));
    /* Away from slope 1, a linear piece rounds its parameter and perhaps a product. */
    wide own = at.slope == 1 ? 0 : 2 * fabsl(at.value);
    if (is_smooth(activation)) own = 8 * (fabsl(at.value) + fminl(fabsl(z.value), 1));
    return (estimate){at.value, carried + unit_of(compute) * own};
}

/* A point on the same side of the kink as forward's z was, or NaN if y does not tell. */
static wide side_shown(normkit_activation f, normkit_dtype compute, wide y, normkit_dtype y_type) {
    if (!y_type || is_quantized(y_type) || f.kind == NORMKIT_HARD_SWISH) return NAN;
    /* A narrower y may have been rounded onto the kink. */
    bool unrounded = element_size(y_type) >= element_size(compute);
    if (f.kind == NORMKIT_CLAMP) {
        if (y > round_to(y_type, f.a) && y < round_to(y_type, f.b) && y > round_to(compute, f.a) &&
            y < round_to(compute, f.b)) {
            return y;
        }
        return unrounded ? -INFINITY : NAN;
    }
    if (f.kind != NORMKIT_RELU && (f.a < 0 || outer_scale(f) <= 0)) return NAN;
    return y > 0 ? 1 : y < 0 || unrounded ? 0 : NAN;
}

estimate activation_slope(normkit_activation activation, estimate z, normkit_dtype compute, wide y,
                          normkit_dtype y_type) {
    estimate slope = {evaluate(activation, z.value).slope, 0};
    if (reaches_kink(activation, z)) {
        wide side = side_shown(activation, compute, y, y_type);
        slope = isnan(side) ? either_slope(activation, z)
                            : (estimate){evaluate(activation, side).slope, 0};
        slope.bound += slope_drift(activation, z);
    }
    slope.bound += slope_drift(activation, z);
    if (is_smooth(activation)) slope.bound += 16 * unit_of(compute) * steepness(activation);
    return slope;
}

static point evaluate_gate(uint32_t flags, wide gate) {
    normkit_activation_kind kind = flags & NORMKIT_GATE_SIGMOID ? NORMKIT_SIGMOID : NORMKIT_SILU;
    return evaluate((normkit_activation){.kind = kind}, gate);
}

estimate gate_value(uint32_t flags, wide gate, normkit_dtype compute) {
    wide value = evaluate_gate(flags, gate).value;
    bool vanishes = gate < (compute == NORMKIT_F64 ? -708 : -87);
    wide share = vanishes ? 1 : 8 * unit_of(compute);
    return (estimate){value, share * fabsl(value) + half_ulp(compute, 0)};
}

estimate gate_slope(uint32_t flags, wide gate, normkit_dtype compute) {
    return (estimate){evaluate_gate(flags, gate).slope, 16 * unit_of(compute)};
}
