/* The gate's function G, which is SiLU or the sigmoid, and its derivative.
 *
 * Normalizing can make a small G large again, so unlike an activation it needs a small relative
 * error: G is within 8u |G| until it underflows, at a gate of -87 in f32, and G' is within 16u. */
#ifndef NORMKIT_CPU_KERNELS_GATE_H
#define NORMKIT_CPU_KERNELS_GATE_H

#include "cpu/kernels/elementary.h"
#include "cpu/kernels/vector.h"

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define LN_2_HIGH (NORMKIT_WIDE ? 0x1.62e42feep-1 : 0x1.62e4p-1)
#define LN_2_LOW (NORMKIT_WIDE ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cf79abcap-20)

/* sigmoid(-|gate|). This is all the costly work, and G and G' follow from it without cancelling.
 * As in `sigmoid`, e^-r is (c - r) / (c + r), but f32 needs one more term of c's series. */
INLINE reg lesser_sigmoid(reg gate) {
    reg x = reg_min(constant(DECAY_LAST), reg_abs(gate));
    reg n = reg_round(reg_mul(x, constant(-1 / LN_2)));
    reg rest = reg_fma(n, constant(LN_2_LOW), reg_fma(n, constant(LN_2_HIGH), x));
    reg square = reg_mul(rest, rest), power = reg_power_of_two(n);
#if NORMKIT_WIDE
    reg series = polynomial(coth_terms, TERM_COUNT(coth_terms) - 1, square);
#else
    reg series = reg_fma(square, constant(-1.0 / 360), constant(1.0 / 6));
#endif
    reg above = reg_fma(square, series, reg_sub(constant(2), rest));
    reg below = reg_fma(square, series, reg_add(constant(2), rest));
    return reg_div(reg_mul(above, power), reg_fma(above, power, below));
}

INLINE reg sigmoid_from(reg gate, reg lesser) {
    return reg_if_less(constant(0), gate, reg_sub(constant(1), lesser), lesser);
}

INLINE reg gate_value(reg gate, reg lesser, bool is_sigmoid) {
    reg s = sigmoid_from(gate, lesser);
    return is_sigmoid ? s : reg_mul(s, reg_max(constant(-DECAY_LAST), gate));
}

INLINE reg gate_slope(reg gate, reg lesser, bool is_sigmoid) {
    reg both = reg_mul(lesser, reg_sub(constant(1), lesser));
    if (is_sigmoid) return both;
    return reg_fma(limited(-DECAY_LAST, DECAY_LAST, gate), both, sigmoid_from(gate, lesser));
}

struct gate {
    vec gate, lesser;
    bool is_sigmoid;
};

INLINE struct gate gate_of(vec gate, bool is_sigmoid) {
    return (struct gate){gate, {lesser_sigmoid(gate.low), lesser_sigmoid(gate.high)}, is_sigmoid};
}

INLINE vec times_gate(vec v, struct gate g) {
    return vec_mul(v, (vec){gate_value(g.gate.low, g.lesser.low, g.is_sigmoid),
                            gate_value(g.gate.high, g.lesser.high, g.is_sigmoid)});
}

/* The slope is at most 1.1, so in this order nothing overflows before the result does. */
INLINE vec gate_gradient(vec gated, struct gate g, vec gradient) {
    vec slope = {gate_slope(g.gate.low, g.lesser.low, g.is_sigmoid),
                 gate_slope(g.gate.high, g.lesser.high, g.is_sigmoid)};
    return vec_mul(vec_mul(gated, slope), gradient);
}

#endif
