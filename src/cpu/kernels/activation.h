/* The activations and their derivatives, on arrays of `real`.
 *
 * With u = 2^-24 or 2^-53, and whether or not reg_fma is fused:
 *
 *   f(z)   is within  8u (|f(z)| + min(|z|, 1))
 *   f'(z)  is within 16u max(1, |alpha lambda|), or the largest slope where that is steeper
 *
 * NaN gives NaN, and an infinity gives the limit. Derivatives at kinks are PyTorch's. */
#ifndef NORMKIT_CPU_KERNELS_ACTIVATION_H
#define NORMKIT_CPU_KERNELS_ACTIVATION_H

#include "cpu/kernels/elementary.h"
#include "cpu/simd/simd.h"
#include "plan/features.h"

#include <math.h>
#include <normkit/normkit.h>
#include <stdbool.h>
#include <stdint.h>

/* Beyond this, both forms of GELU have reached their limits in either type. */
#define GELU_REACH 40
/* The tanh form is z sigmoid(GELU_LINEAR z + GELU_CUBIC z^3). */
#define GELU_LINEAR 1.59576912160573071176 /* sqrt(8 / pi) */
#define GELU_CUBIC (0.044715 * GELU_LINEAR)
#define NORMAL_PEAK 0.398942280401432677940 /* 1 / sqrt(2 pi) */

/* The parameters of the kinds that have any. */
typedef struct curve {
    reg low, high;    /* z is clamped to these. */
    reg below, above; /* The factors on each side of 0. */
} curve;

INLINE curve clamp_curve(double low, double high) {
    return (curve){constant(low), constant(high), constant(1), constant(1)};
}

/* A flat side is clamped away, so that 0 never multiplies an infinity. */
INLINE curve two_sided_curve(double below, double above) {
    return (curve){constant((real)below == 0 ? 0 : -INFINITY),
                   constant((real)above == 0 ? 0 : INFINITY), constant(below), constant(above)};
}

INLINE reg if_positive(reg z, reg yes, reg no) { return reg_if_less(constant(0), z, yes, no); }

INLINE reg unless_nan(reg z, reg v) {
    return reg_if_less(reg_min(constant(0), z), constant(1), v, z);
}

INLINE reg odd_cubic(reg z, double linear, double cubic) {
    return reg_mul(z, reg_fma(reg_mul(z, z), constant(cubic), constant(linear)));
}

INLINE reg bell(reg t) { return decay(reg_mul(reg_mul(t, constant(0.5)), t)); }

INLINE reg activation_value(normkit_activation_kind kind, curve c, reg z) {
    switch (kind) {
    case NORMKIT_LEAKY_RELU: return if_positive(z, z, reg_mul(c.below, reg_max(c.low, z)));
    case NORMKIT_SELU:
        return if_positive(z, reg_mul(c.above, reg_min(c.high, z)),
                           reg_mul(c.below, decay_minus_one(reg_abs(z))));
    case NORMKIT_TANH: {
        reg m = decay_minus_one(reg_add(z, z));
        return reg_div(m, reg_sub(constant(-2), m));
    }
    case NORMKIT_SIGMOID: return sigmoid(reg_max(constant(DECAY_FIRST), z));
    case NORMKIT_SILU: return silu(z);
    case NORMKIT_GELU: {
        reg t = reg_min(constant(GELU_REACH), reg_abs(z));
        reg shortfall = reg_mul(reg_mul(t, scaled_normal_tail(t)), bell(t));
        return reg_sub(reg_max(constant(0), z), shortfall);
    }
    case NORMKIT_GELU_TANH: {
        reg x = reg_max(constant(-GELU_REACH), z);
        reg gate = reg_max(constant(DECAY_FIRST), odd_cubic(x, GELU_LINEAR, GELU_CUBIC));
        return reg_mul(x, sigmoid(gate));
    }
    case NORMKIT_HARD_SWISH: {
        reg x = reg_max(constant(-3), z);
        reg gate = reg_min(constant(6), reg_add(x, constant(3)));
        return reg_mul(x, reg_mul(gate, constant(1.0 / 6)));
    }
    default: return reg_min(c.high, reg_max(c.low, z));
    }
}

/* Even in x, so e^-|x| serves, which cannot overflow. */
INLINE reg sigmoid_slope(reg x) {
    reg e = decay(reg_abs(x));
    reg sum = reg_add(e, constant(1));
    return reg_div(e, reg_mul(sum, sum));
}

INLINE reg activation_gradient(normkit_activation_kind kind, curve c, reg z, reg dy) {
    switch (kind) {
    case NORMKIT_LEAKY_RELU: return unless_nan(z, if_positive(z, dy, reg_mul(dy, c.below)));
    case NORMKIT_SELU:
        return reg_mul(dy, if_positive(z, c.above, reg_mul(c.below, decay(reg_abs(z)))));
    case NORMKIT_TANH: return reg_mul(dy, reg_mul(constant(4), sigmoid_slope(reg_add(z, z))));
    case NORMKIT_SIGMOID: return reg_mul(dy, sigmoid_slope(z));
    case NORMKIT_SILU: return reg_mul(dy, silu_slope(z));
    case NORMKIT_GELU: {
        reg t = reg_min(constant(GELU_REACH), reg_abs(z));
        reg left = reg_mul(reg_fma(t, constant(-NORMAL_PEAK), scaled_normal_tail(t)), bell(t));
        return reg_mul(dy, if_positive(z, reg_sub(constant(1), left), left));
    }
    case NORMKIT_GELU_TANH: {
        reg x = limited(-GELU_REACH, GELU_REACH, z);
        return reg_mul(dy, gated_slope(odd_cubic(x, GELU_LINEAR, GELU_CUBIC),
                                       odd_cubic(x, GELU_LINEAR, 3 * GELU_CUBIC)));
    }
    case NORMKIT_HARD_SWISH: {
        reg ramp = reg_mul(dy, reg_fma(z, constant(1.0 / 3), constant(0.5)));
        reg unless_flat = reg_if_less(z, constant(3), ramp, dy);
        return unless_nan(z, reg_if_less(constant(-3), z, unless_flat, constant(0)));
    }
    default: return clamp_gradient(c.low, c.high, z, dy);
    }
}

/* One or more whole registers to map. Forward does not read dy. */
typedef struct activation_run {
    const char *z, *dy;
    char *out;
    int64_t bytes;
} activation_run;

INLINE void map_curve(normkit_activation_kind kind, curve c, bool backward, activation_run run) {
    if (run.bytes <= 0) __builtin_unreachable();
    for (int64_t at = 0; at < run.bytes; at += (int64_t)sizeof(reg)) {
        reg z = reg_load(run.z + at);
        reg_store(run.out + at, NORMKIT_WITH_BACKWARD && backward
                                    ? activation_gradient(kind, c, z, reg_load(run.dy + at))
                                    : activation_value(kind, c, z));
    }
}

/* One loop for each shape of curve: the identity and ReLU are clamps, and ELU is a SELU. */
INLINE void map_activation(const normkit_activation *activation, bool backward,
                           activation_run run) {
    double a = activation->a, b = activation->b;
    curve c = clamp_curve(-INFINITY, INFINITY);
    switch (activation->kind) {
    case NORMKIT_LEAKY_RELU:
        map_curve(NORMKIT_LEAKY_RELU, two_sided_curve(a, 1), backward, run);
        return;
    case NORMKIT_ELU: b = 1; /* fall through */
    case NORMKIT_SELU: map_curve(NORMKIT_SELU, two_sided_curve(a * b, b), backward, run); return;
    case NORMKIT_TANH: map_curve(NORMKIT_TANH, c, backward, run); return;
    case NORMKIT_SIGMOID: map_curve(NORMKIT_SIGMOID, c, backward, run); return;
    case NORMKIT_SILU: map_curve(NORMKIT_SILU, c, backward, run); return;
    case NORMKIT_GELU: map_curve(NORMKIT_GELU, c, backward, run); return;
    case NORMKIT_GELU_TANH: map_curve(NORMKIT_GELU_TANH, c, backward, run); return;
    case NORMKIT_HARD_SWISH: map_curve(NORMKIT_HARD_SWISH, c, backward, run); return;
    case NORMKIT_RELU: c = clamp_curve(0, INFINITY); break;
    case NORMKIT_CLAMP: c = clamp_curve(a, b); break;
    default: break;
    }
    map_curve(NORMKIT_CLAMP, c, backward, run);
}

static __attribute__((noinline)) void map_registers(const normkit_activation *activation,
                                                    const void *z, const void *dy, void *out,
                                                    int64_t bytes) {
    activation_run run = {z, dy, out, bytes};
    if (NORMKIT_WITH_BACKWARD && dy) {
        map_activation(activation, true, run);
    } else {
        map_activation(activation, false, run);
    }
}

/* The tail goes through the body's own loop, so it rounds alike and adds no code. */
INLINE void map_elements(const normkit_activation *activation, const char *z, const char *dy,
                         char *out, int64_t count) {
    int tail = (int)(count & (REG_LANES - 1)) * (int)sizeof(real);
    int64_t body = count * (int64_t)sizeof(real) - tail;
    if (body) map_registers(activation, z, dy, out, body);
    if (!tail) return;
    reg last_z = reg_load_bytes(z + body, tail);
    reg last_dy = dy ? reg_load_bytes(dy + body, tail) : last_z;
    map_registers(activation, &last_z, dy ? &last_dy : NULL, &last_z, sizeof(reg));
    reg_store_bytes(out + body, last_z, tail);
}

/* y = f(z). y may be z. */
static void activate(const normkit_activation *activation, const void *z, void *y, int64_t count) {
    map_elements(activation, z, NULL, y, count);
}

/* dz = dy f'(z). dz may be z or dy. Where a clamp is flat, dz is 0 whatever dy holds. */
static void activate_backward(const normkit_activation *activation, const void *z, const void *dy,
                              void *dz, int64_t count) {
    map_elements(activation, z, dy, dz, count);
}

#endif
