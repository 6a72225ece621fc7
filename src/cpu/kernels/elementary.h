/* The exponential and the normal distribution's tail on registers, for the activations.
 *
 * All pass NaN on. The reduction by ln 2 takes one step, which adds a relative error of up to
 * |x| u: no more than the rounding of x itself has already cost. */
#ifndef NORMKIT_CPU_KERNELS_ELEMENTARY_H
#define NORMKIT_CPU_KERNELS_ELEMENTARY_H

#include "cpu/kernels/polynomials.h"
#include "cpu/simd/simd.h"

#include <float.h>

#if NORMKIT_WIDE
#define LARGEST_REAL DBL_MAX
#define EXPONENT_BIAS 1023
#else
#define LARGEST_REAL FLT_MAX
#define EXPONENT_BIAS 127
#endif

#define LN_2 0.693147180559945309417
/* Beyond these, the power of two in reduce_decay is infinite or 0, never subnormal. */
#define DECAY_FIRST (-(EXPONENT_BIAS + 0.75) * LN_2)
#define DECAY_LAST ((EXPONENT_BIAS - 0.25) * LN_2)
#define TERM_COUNT(terms) ((int)(sizeof(terms) / sizeof(real)))

INLINE reg constant(double value) { return reg_splat((real)value); }

INLINE reg limited(double low, double high, reg v) {
    return reg_min(constant(high), reg_max(constant(low), v));
}

/* dy where z is strictly between the limits, NaN where z is NaN, and otherwise 0. */
INLINE reg clamp_gradient(reg low, reg high, reg z, reg dy) {
    /* Made finite, an infinite z lies inside an infinite limit. */
    reg x = limited(-LARGEST_REAL, LARGEST_REAL, z);
    reg flat = reg_sub(x, x);
    /* Held, or GCC merges the two choices into more instructions on AVX2. */
    return reg_if_less(low, x, reg_held(reg_if_less(x, high, dy, flat)), flat);
}

INLINE reg polynomial(const real *terms, int count, reg x) {
    reg sum = reg_splat(terms[0]);
/* Clang unrolls unasked, and does worse when asked. */
#if !defined(__clang__) && (NORMKIT_TUNED || !NORMKIT_WIDE)
#pragma GCC unroll 32
#endif
    for (int i = 1; i < count; i++) sum = reg_fma(sum, x, reg_splat(terms[i]));
    return sum;
}

/* e^-x = power e^-rest, with |rest| <= ln(2) / 2. */
typedef struct reduced_decay {
    reg power, rest;
} reduced_decay;

INLINE reduced_decay reduce_decay(reg x) {
    reg n = reg_round(reg_mul(x, constant(-1 / LN_2)));
    return (reduced_decay){reg_power_of_two(n), reg_fma(n, constant(LN_2), x)};
}

/* e^-x for x >= 0. */
INLINE reg decay(reg x) {
    reduced_decay e = reduce_decay(reg_min(constant(DECAY_LAST), x));
    reg slope = polynomial(decay_terms, TERM_COUNT(decay_terms), e.rest);
    return reg_mul(reg_fma(slope, e.rest, constant(1)), e.power);
}

/* 1 / (1 + e^-x) for x >= DECAY_FIRST, where it is 0. As it must divide anyway, it takes e^-r as
 * (c - r) / (c + r), where c = r coth(r / 2) is even and needs half the terms of e^-r. */
INLINE reg sigmoid(reg x) {
    reduced_decay e = reduce_decay(reg_min(constant(DECAY_LAST), x));
    reg c = polynomial(coth_terms, TERM_COUNT(coth_terms), reg_mul(e.rest, e.rest));
    reg sum = reg_add(c, e.rest);
    return reg_div(sum, reg_fma(reg_sub(c, e.rest), e.power, sum));
}

INLINE reg silu(reg z) {
    reg x = reg_max(constant(DECAY_FIRST), z);
    return reg_mul(x, sigmoid(x));
}

/* The derivative of z sigmoid(gate(z)), given the finite `growth` z gate'(z). */
INLINE reg gated_slope(reg gate, reg growth) {
    reg e = decay(reg_abs(gate));
    reg larger = reg_div(constant(1), reg_add(e, constant(1)));
    reg smaller = reg_mul(e, larger);
    return reg_fma(reg_mul(growth, larger), smaller,
                   reg_if_less(constant(0), gate, larger, smaller));
}

INLINE reg silu_slope(reg z) { return gated_slope(z, limited(-DECAY_LAST, DECAY_LAST, z)); }

/* e^-x - 1, with a small relative error near 0 too. Below -40, x counts as -40. */
INLINE reg decay_minus_one(reg x) {
    reduced_decay e = reduce_decay(limited(-40, 40, x));
    reg slope = polynomial(decay_minus_one_terms, TERM_COUNT(decay_minus_one_terms), e.rest);
    return reg_fma(reg_mul(slope, e.rest), e.power, reg_sub(e.power, constant(1)));
}

/* Phi(-t) e^(t^2 / 2) for finite t >= 0: Mills' ratio over sqrt(2 pi). It falls like 1 / t, so
 * that little is left for a polynomial in 4 / (t + 4). */
INLINE reg scaled_normal_tail(reg t) {
    reg s = reg_div(constant(4), reg_add(t, constant(4)));
    return reg_mul(s, polynomial(mills_terms, TERM_COUNT(mills_terms), reg_sub(s, constant(0.5))));
}

#endif
